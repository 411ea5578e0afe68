import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;

/** Runs the case that the first argument names. docs/internals/corpus.md has the protocol. */
public class Driver {
    interface Step {
        void run(int number) throws Exception;
    }

    static Step prepare(String name) throws Exception {
        return switch (name) {
            case "nio" -> Broker.nio();
            case "deflaters" -> Broker.deflaters();
            case "sessions" -> Broker.sessions();
            case "classes" -> Broker.classes();
            case "spike" -> Broker.spike();
            case "churn" -> Healthy.churn();
            case "full-cache" -> Healthy.fullCache();
            case "warm-up" -> Healthy.warmUp();
            default -> throw new IllegalArgumentException(name);
        };
    }

    static int setting(String name, int otherwise) {
        String text = System.getenv(name);
        return text == null ? otherwise : Integer.parseInt(text);
    }

    public static void main(String[] arguments) throws Exception {
        run(prepare(arguments[0]));
    }

    static void run(Step step) throws Exception {
        // A failed step must end the process, whatever other threads there are.
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            System.exit(1);
        });
        BlockingQueue<String> lines = new LinkedBlockingQueue<>();
        new Thread(() -> {
            new BufferedReader(new InputStreamReader(System.in)).lines().forEach(lines::add);
            System.exit(0);
        }).start();
        drive(step, lines);
    }

    static void drive(Step step, BlockingQueue<String> lines) throws Exception {
        int number = 0;
        while (number < setting("CORPUS_HEAD_START", 0)) {
            step.run(number++);
        }
        System.out.println("ready");

        String line = null;
        long due = System.nanoTime();
        for (int left = 10 * setting("CORPUS_SECONDS", 600); left > 0 && line == null; left--) {
            step.run(number++);
            due += 100_000_000;
            line = lines.poll(due - System.nanoTime(), TimeUnit.NANOSECONDS);
        }
        for (line = line == null ? lines.take() : line; ; line = lines.take()) {
            if (line.equals("step")) {
                step.run(number++);
            }
            System.out.println("done");
        }
    }
}
