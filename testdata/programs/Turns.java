import java.lang.management.ManagementFactory;
import java.util.*;
import java.util.concurrent.*;
import java.util.regex.Pattern;
import java.util.stream.*;

/** Usage: Turns MILLISECONDS [service|unload]. hotA calls only leafA, and hotB only leafB, in short turns. */
public class Turns {
    public static volatile long sink;
    static int rounds = 5000;

    static long leafA(long n) {
        for (int i = 0; i < rounds; i++) n = n * 31 + i;
        return n + Objects.hashCode(sink);
    }

    static long leafB(long n) {
        for (int i = 0; i < rounds; i++) n = n * 37 ^ i;
        return n + Objects.hashCode(sink);
    }

    static void hotA() {
        for (int i = 0; i < 10; i++) sink = leafA(i);
    }

    static void hotB() {
        for (int i = 0; i < 10; i++) sink = leafB(i);
    }

    static final Pattern FIELD = Pattern.compile("(\\w+)=(\\d+)");

    /** What a server does for a request: text, collections, lambdas, exceptions and native code. */
    static long serve(int id) throws Exception {
        String text = IntStream.range(0, 200).mapToObj(i -> String.format("key%d=%d", i, i * id)).collect(Collectors.joining("&"));
        Map<String, Long> fields = new TreeMap<>();
        for (java.util.regex.Matcher found = FIELD.matcher(text); found.find(); ) {
            try {
                fields.merge(found.group(1), (long) Short.parseShort(found.group(2).substring(0, 1) + (fields.size() == 7 ? "x" : "")), Long::sum);
            } catch (NumberFormatException e) {
                fields.put("bad", 1L);
            }
        }
        java.util.zip.Deflater deflater = new java.util.zip.Deflater();
        deflater.setInput(text.getBytes());
        deflater.finish();
        int size = deflater.deflate(new byte[8192]);
        deflater.end();
        return size + fields.size() + java.security.MessageDigest.getInstance("SHA-256").digest(text.getBytes())[0];
    }

    /** Loaded again and again under other names, so that its code and methods are freed and reused. */
    public static class Plugin0000 implements Runnable {
        public void run() {
            for (int i = 0; i < 400; i++) sink = step0000(i);
        }

        static long step0000(long n) {
            for (int i = 0; i < 3000; i++) n = n * 31 + i;
            return n;
        }
    }

    static void runPlugin(int number) throws Exception {
        var latin1 = java.nio.charset.StandardCharsets.ISO_8859_1;
        String original = new String(Turns.class.getResourceAsStream("Turns$Plugin0000.class").readAllBytes(), latin1);
        byte[] bytes = original.replace("0000", "" + (1000 + number % 9000)).getBytes(latin1);
        Class<?> plugin = new ClassLoader() {
            Class<?> define() { return defineClass(null, bytes, 0, bytes.length); }
        }.define();
        ((Runnable) plugin.getConstructor().newInstance()).run();
        if (number % 4 == 0) System.gc();
    }

    public static void main(String[] arguments) throws Exception {
        long end = Long.parseLong(arguments[0]) * 1_000_000;
        var system = (com.sun.management.OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean();
        ExecutorService pool = Executors.newFixedThreadPool(4);
        for (int round = 0; system.getProcessCpuTime() < end; round++) {
            if (List.of(arguments).contains("unload")) {
                runPlugin(round);
            } else if (List.of(arguments).contains("service")) {
                pool.invokeAll(IntStream.range(0, 50).mapToObj(id -> (Callable<Long>) () -> serve(id)).collect(Collectors.toList()));
            } else {
                for (int turn = 0; turn < 100; turn++) {
                    hotA();
                    hotB();
                }
            }
        }
        pool.shutdown();
    }
}
