// Runs the Java compiler on this file, in process, for 10 seconds.
public class Compile {
    public static void main(String[] arguments) {
        var compiler = javax.tools.ToolProvider.getSystemJavaCompiler();
        for (long deadline = System.currentTimeMillis() + 10_000; System.currentTimeMillis() < deadline; ) {
            compiler.run(null, null, null, "-d", "classes", arguments[0]);
        }
    }
}
