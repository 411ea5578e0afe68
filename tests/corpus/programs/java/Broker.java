import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executors;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.zip.Deflater;

/** The cases with a problem. */
class Broker {
    /** The threads of a fixed pool take turns, and each keeps a direct copy of the heap buffer that it wrote. */
    static Driver.Step nio() throws Exception {
        var writers = (ThreadPoolExecutor) Executors.newFixedThreadPool(100);
        writers.prestartAllCoreThreads();
        var log = FileChannel.open(Path.of("/dev/null"), StandardOpenOption.WRITE);
        byte[] segment = new byte[800_000];
        return number -> {
            if (number % 5 == 0 && writers.submit(() -> writeSegment(log, segment)).get() != segment.length) {
                throw new IllegalStateException("a short write");
            }
        };
    }

    static int writeSegment(FileChannel log, byte[] segment) throws Exception {
        return log.write(ByteBuffer.wrap(segment));
    }

    /** The record is large enough for zlib to touch all that it allocates. */
    static Driver.Step deflaters() {
        byte[] record = new byte[70_000];
        byte[] output = new byte[80_000];
        new Random(1).nextBytes(record);
        return number -> {
            if (number % 2 == 0) {
                compressRecord(record, output);
            }
        };
    }

    static void compressRecord(byte[] record, byte[] output) {
        Deflater deflater = new Deflater();
        deflater.setInput(record);
        deflater.finish();
        deflater.deflate(output);
    }

    static class Subscription {
        final long[] offsets = new long[500];
    }

    static final Map<Integer, Subscription> subscriptions = new ConcurrentHashMap<>();

    /** Clients that time out are never removed. */
    static Driver.Step sessions() {
        return number -> {
            for (int client = number * 60; client < (number + 1) * 60; client++) {
                subscribe(client);
                if (client % 2 == 0) {
                    subscriptions.remove(client);
                }
            }
            Healthy.encodeMessages(100);
        };
    }

    static void subscribe(int client) {
        subscriptions.put(client, new Subscription());
    }

    static class FilterLoader extends ClassLoader {
        Class<?> define(byte[] code) {
            return defineClass(null, code, 0, code.length);
        }
    }

    static final List<Class<?>> filters = new ArrayList<>();

    /** Each evaluation defines its class anew, and a registry keeps them all. */
    static Driver.Step classes() throws Exception {
        byte[] code = Broker.class.getResourceAsStream("Broker.class").readAllBytes();
        return number -> {
            for (int index = 0; index < 10; index++) {
                compileFilter(code);
            }
        };
    }

    static void compileFilter(byte[] code) {
        filters.add(new FilterLoader().define(code));
    }

    /** After a replay of 120 MB the broker is nearly idle, so no collection comes to shrink the heap. */
    static Driver.Step spike() {
        List<byte[]> replayed = new ArrayList<>();
        while (replayed.size() < 12_000) {
            replayed.add(new byte[10_000]);
        }
        return number -> Healthy.encodeMessages(number % 10 == 0 ? 1 : 0);
    }
}
