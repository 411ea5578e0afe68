import java.time.LocalDate;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Random;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/** Healthy cases that look like leaks. */
class Healthy {
    static volatile Object lastMessage;

    /** Makes 8 KB of garbage for each. */
    static void encodeMessages(int count) {
        for (int index = 0; index < count; index++) {
            lastMessage = new byte[8000];
        }
    }

    /** So little garbage that RSS climbs for long, as the young generation is first touched. */
    static Driver.Step churn() {
        return number -> encodeMessages(25);
    }

    static final Map<Integer, byte[]> schemas = new LinkedHashMap<>(16, 0.75f, true) {
        @Override
        protected boolean removeEldestEntry(Map.Entry<Integer, byte[]> eldest) {
            return size() > 4000;
        }
    };

    /** Evicted entries die in the old generation, where they pile up until it is collected. */
    static Driver.Step fullCache() {
        Random random = new Random(1);
        Runnable lookUp = () -> schemas.computeIfAbsent(random.nextInt(100_000), key -> new byte[6000]);
        while (schemas.size() < 4000) {
            lookUp.run();
        }
        return number -> {
            for (int request = 0; request < 20; request++) {
                lookUp.run();
            }
            encodeMessages(100);
        };
    }

    /** Library code gets hot bit by bit, so the compilers and the code cache grow. */
    static Driver.Step warmUp() {
        Pattern date = Pattern.compile("(\\d+)-(\\d+)-(\\d+)");
        return number -> lastMessage = IntStream.range(0, 30)
                .mapToObj(day -> String.format("%s %.2f", LocalDate.ofEpochDay(number + day), day / 7.0))
                .map(line -> date.matcher(line).replaceAll("$3.$2.$1"))
                .sorted()
                .collect(Collectors.groupingBy(String::length));
    }
}
