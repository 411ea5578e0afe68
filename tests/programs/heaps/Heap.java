// Holds known objects in known ways. Prints the MXBeans' figures when it is ready and after each line that it reads:
// "gc" collects, "histogram" also counts the live objects, "litter" leaves dead ones, and "churn" replaces entries and
// makes garbage until the next line.
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.management.BufferPoolMXBean;
import java.lang.management.ManagementFactory;
import java.lang.ref.Cleaner;
import java.lang.ref.WeakReference;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.locks.LockSupport;
import javax.management.ObjectName;

public class Heap {
    static class Order {
        final byte[] note = new byte[1000];
    }

    static class Session {
        final long[] state = new long[100];
    }

    static class OnStack {
        final int[] values = new int[1 << 16];
    }

    static class Forgotten {
        final char[] text = new char[1 << 17];
    }

    static class SelfCleaning {
        final short[] data = new short[1000];

        SelfCleaning() {
            CLEANER.register(this, () -> data[0] = 1);
        }
    }

    static class Stuck {
        final double[] data = new double[500];

        @Override
        @SuppressWarnings({"deprecation", "removal"})
        protected void finalize() {
            parkForever();
        }
    }

    static final Cleaner CLEANER = Cleaner.create();
    static final Map<Integer, Order> ORDERS = new HashMap<>();
    static final ThreadLocal<List<Session>> SESSIONS = ThreadLocal.withInitial(ArrayList::new);
    static final ByteBuffer DIRECT = ByteBuffer.allocateDirect(1 << 20);
    static WeakReference<Forgotten> weak;
    static volatile Object litter;

    static void parkForever() {
        for (;;) LockSupport.park();
    }

    static void work(CountDownLatch done) {
        OnStack local = new OnStack();
        for (int i = 0; i < 1000; i++) SESSIONS.get().add(new Session());
        try (FileChannel sink = FileChannel.open(Path.of("/dev/null"), StandardOpenOption.WRITE)) {
            sink.write(ByteBuffer.wrap(new byte[2 << 20]));
        } catch (java.io.IOException error) {
            throw new IllegalStateException(error);
        }
        done.countDown();
        parkForever();
        litter = local;
    }

    // A thread that lives on could keep stale references in its stack.
    static void leaveLitter() throws InterruptedException {
        Thread thread = new Thread(() -> {
            weak = new WeakReference<>(new Forgotten());
            litter = ByteBuffer.allocateDirect(3 << 20);
            litter = null;
        });
        thread.start();
        thread.join();
    }

    // The JVM's own count, as `jcmd PID GC.class_histogram` gives it.
    static void addHistogram(StringBuilder line) throws Exception {
        ObjectName commands = new ObjectName("com.sun.management:type=DiagnosticCommand");
        Object[] arguments = {new String[0]};
        String[] types = {String[].class.getName()};
        String text = (String) ManagementFactory.getPlatformMBeanServer().invoke(commands, "gcClassHistogram", arguments, types);
        for (String row : text.split("\n")) {
            String[] cells = row.trim().split(" +");
            if (cells.length >= 3 && cells[0].equals("Total")) line.append(" total=").append(cells[2]);
            if (cells.length >= 4 && cells[3].startsWith("Heap$")) line.append(' ').append(cells[3]).append('=').append(cells[2]);
        }
    }

    static void report(StringBuilder line) {
        var memory = ManagementFactory.getMemoryMXBean();
        for (var pool : ManagementFactory.getPlatformMXBeans(BufferPoolMXBean.class)) {
            if (pool.getName().equals("direct")) line.append(" direct=").append(pool.getMemoryUsed());
        }
        long left = 0;
        for (var pool : ManagementFactory.getMemoryPoolMXBeans()) {
            if (pool.getCollectionUsage() != null) left += pool.getCollectionUsage().getUsed();
        }
        line.append(" left=").append(left);
        line.append(" finalizable=").append(memory.getObjectPendingFinalizationCount());
        line.append(" classes=").append(ManagementFactory.getClassLoadingMXBean().getLoadedClassCount());
        var usage = memory.getHeapMemoryUsage();
        System.out.println(line.append(" used=").append(usage.getUsed()).append(" committed=").append(usage.getCommitted()));
    }

    public static void main(String[] args) throws Exception {
        for (int i = 0; i < 16_000; i++) {
            ORDERS.put(i, new Order());
            // The gaps make the collectors that move only sparse pages move these.
            litter = new byte[1000];
        }
        for (int i = 0; i < 500; i++) new SelfCleaning();
        for (int i = 0; i < 301; i++) new Stuck();
        CountDownLatch done = new CountDownLatch(2);
        for (int i = 0; i < 2; i++) {
            Thread worker = new Thread(() -> work(done));
            worker.setDaemon(true);
            worker.start();
        }
        done.await();
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String command = ""; command != null; command = input.readLine()) {
            StringBuilder line = new StringBuilder();
            if (command.equals("gc")) System.gc();
            if (command.equals("histogram")) addHistogram(line);
            if (command.equals("litter")) leaveLitter();
            report(line);
            for (int i = 0; command.equals("churn") && !input.ready(); Thread.sleep(5)) {
                for (int j = 0; j < 2; j++) ORDERS.put(i++ % ORDERS.size(), new Order());
                for (int j = 0; j < 100; j++) litter = new byte[4000];
            }
        }
    }
}
