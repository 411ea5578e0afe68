package shop;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.invoke.MethodHandles;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.function.IntConsumer;
import java.util.zip.Inflater;

/** Leaks known amounts. Arguments: the JNI library and a scenario. It says "ready", then "done" to each line. */
public class Shop {
    public static void main(String[] arguments) throws Exception {
        System.load(arguments[0]);
        switch (arguments[1]) {
            case "known":
                Orders.known(0);
                break;
            case "warm":
                Orders.known(20_000);
                break;
            case "reload":
                serve(Plugins::reload);
                break;
            case "plugin":
                serve(Plugins::step);
                break;
            case "steady":
                repeat(() -> Cart.checkout(200_000, "steady"));
                break;
            case "healthy":
                repeat(Cart::browse);
                break;
            default:
                Memory.fill();
                break;
        }
    }

    static void serve(Callable<?> request) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in));
        System.out.println("ready");
        while (input.readLine() != null) {
            Object answer = request.call();
            System.out.println("done ".concat(answer == null ? "" : answer.toString()));
        }
    }

    static void repeat(Runnable work) throws Exception {
        var worker = new Thread(() -> {
            while (true) {
                work.run();
                java.util.concurrent.locks.LockSupport.parkNanos(50_000_000);
            }
        });
        worker.setDaemon(true);
        worker.start();
        serve(() -> null);
    }

    /** Public for the classes of other loaders. */
    public static void resize(int bytes) {
        Images.resize(bytes);
    }
}

class Images {
    /** Mallocs, and frees only the smallest size. */
    static native void resize(int bytes);

    /** Calls {@link #onRow}. */
    static native void eachRow(int bytes);

    static void onRow(int bytes) {
        resize(bytes);
    }
}

class Cart {
    /** A ring, so that a warm-up takes the same branches as a leak. */
    static final Object[] KEPT = new Object[1024];
    static int next;

    static void keep(Object object) {
        KEPT[next++ % KEPT.length] = object;
    }

    static void checkout(int bytes, String customer) {
        keep(ByteBuffer.allocateDirect(bytes)); // the direct buffer
    }

    static Inflater unzip() {
        return new Inflater(); // the inflater
    }

    static void browse() {
        unzip().end();
        Images.resize(1);
        keep(new byte[1000]);
    }
}

class Orders {
    static class Discount {
        int apply(int bytes) {
            return bytes;
        }
    }

    static class Coupon extends Discount {
        @Override
        int apply(int bytes) {
            return bytes + 1;
        }
    }

    static final Inflater[] OPEN = new Inflater[100];
    static Discount discount = new Discount();

    /** Each size is 1 during the warm-up. */
    static void known(int warmUp) throws Exception {
        for (int round = 0; round < warmUp; round++) {
            place(0, 0);
            OPEN[0].end();
            oddities(0);
        }
        Shop.serve(() -> {
            for (int order = 0; order < OPEN.length; order++) {
                place(order, 1);
            }
            oddities(1);
            onVirtualThread();
            return null;
        });
    }

    static void place(int order, int scale) {
        Cart.checkout(1 + 9_999 * scale, "Ada"); // the checkout
        Images.resize(1 + 6_999 * scale);
        OPEN[order] = Cart.unzip();
    }

    static void oddities(int scale) {
        descend(2 + 198 * scale, 1 + 2000 * scale);
        Images.eachRow(1 + 2001 * scale);
        IntConsumer lambda = bytes -> Images.resize(bytes);
        lambda.accept(1 + 2002 * scale);
        invalidated(1 + 2003 * scale);
    }

    static void descend(int depth, int bytes) {
        if (depth > 1) {
            descend(depth - 1, bytes);
        } else {
            Images.resize(bytes);
        }
    }

    /** Compiled for a single kind of discount, and still running when its callee loads a second. */
    static int invalidated(int bytes) {
        return discount.apply(loadCoupon(bytes));
    }

    static int loadCoupon(int bytes) {
        try {
            Class.forName(new String[] {"shop.Orders$Discount", "shop.Orders$Coupon"}[bytes / 2004]);
        } catch (ClassNotFoundException impossible) {
            throw new AssertionError(impossible);
        }
        Images.resize(bytes);
        return bytes;
    }

    static void onVirtualThread() throws Exception {
        if (Runtime.version().feature() >= 21) {
            Runnable work = Orders::ship;
            ((Thread) Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, work)).join();
        }
    }

    static void ship() {
        Images.resize(2005);
    }
}

/** Loads and unloads classes of one shape, so that each takes the addresses of one before it. */
class Plugins extends ClassLoader {
    static final int COUNT = 11;
    static String original;
    static int steps;

    /** By turns, runs the next and unloads it. */
    static Object step() throws Exception {
        if (steps % 2 == 0) {
            run(10 + steps / 2);
        } else {
            System.gc();
        }
        return steps++;
    }

    static Object reload() throws Exception {
        for (int number = 10; number < 10 + COUNT; number++) {
            run(number);
            // Every other one is gone before anyone can look.
            Thread.sleep(number % 2 * 50);
            System.gc();
        }
        // The last one stays.
        Thread.sleep(200);
        run(10 + COUNT);
        return null;
    }

    static void run(int number) throws Exception {
        if (original == null) {
            original = new String(Shop.class.getResourceAsStream("Plugin00.class").readAllBytes(), StandardCharsets.ISO_8859_1);
        }
        byte[] code = original.replace("Plugin00", "Plugin" + number).getBytes(StandardCharsets.ISO_8859_1);
        var constructor = new Plugins().defineClass(null, code, 0, code.length).getDeclaredConstructor();
        constructor.setAccessible(true);
        ((IntConsumer) constructor.newInstance()).accept(5000 + number);
    }
}

class Plugin00 implements IntConsumer {
    @Override
    public void accept(int bytes) {
        Shop.resize(bytes);
    }
}

class Memory {
    /** Answers with the committed bytes of the heap, of metaspace and of the code cache, as the JVM counts them. */
    static void fill() throws Exception {
        List<byte[]> live = new ArrayList<>();
        for (int i = 0; i < 400; i++) {
            live.add(new byte[100_000]);
        }
        Cart.keep(live);
        byte[] plugin = Shop.class.getResourceAsStream("Plugin00.class").readAllBytes();
        for (int i = 0; i < 2000; i++) {
            KEPT.add(MethodHandles.lookup().defineHiddenClass(plugin, false).lookupClass());
        }
        Shop.serve(() -> {
            long metaspace = 0, code = 0;
            for (var pool : ManagementFactory.getMemoryPoolMXBeans()) {
                long committed = pool.getUsage().getCommitted();
                metaspace += pool.getName().equals("Metaspace") ? committed : 0;
                code += pool.getName().startsWith("Code") ? committed : 0;
            }
            return new StringBuilder().append(Runtime.getRuntime().totalMemory()).append(' ').append(metaspace)
                .append(' ').append(code);
        });
    }

    static final List<Class<?>> KEPT = new ArrayList<>();
}
