import com.fasterxml.jackson.databind.JsonNode;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.common.utils.internals.Exit;

/** Runs the main method of one of Kafka's tools as if it were a process, which saves starting a JVM for it. */
final class StockTool {
    /** Unwinds a tool that asked to exit. */
    private static final class Exited extends Error {
        private static final long serialVersionUID = 1;
    }

    private StockTool() {}

    static Map<String, Object> run(JsonNode request) throws ReflectiveOperationException {
        var main = Class.forName(request.get("class").asText()).getMethod("main", String[].class);
        Object arguments = Driver.JSON.convertValue(request.get("arguments"), String[].class);

        // The first status counts: a tool may catch Exited and exit again.
        var status = new CompletableFuture<Integer>();
        Exit.setExitProcedure((code, message) -> {
            status.complete(code);
            throw new Exited();
        });
        var hooks = new ArrayList<Runnable>();
        Exit.setShutdownHookAdder((name, hook) -> hooks.add(hook));

        var stdout = new ByteArrayOutputStream();
        var stderr = new ByteArrayOutputStream();
        var ownStderr = System.err;
        System.setIn(new ByteArrayInputStream(request.get("stdin").asText().getBytes(StandardCharsets.UTF_8)));
        System.setOut(new PrintStream(stdout, true, StandardCharsets.UTF_8));
        System.setErr(new PrintStream(stderr, true, StandardCharsets.UTF_8));
        try {
            main.invoke(null, arguments);
        } catch (InvocationTargetException thrown) {
            if (status.complete(1)) {
                thrown.getCause().printStackTrace();
            }
        } finally {
            hooks.forEach(Runnable::run);
            System.setErr(ownStderr);
        }
        return Map.of(
                "status", status.getNow(0),
                "stdout", stdout.toString(StandardCharsets.UTF_8),
                "stderr", stderr.toString(StandardCharsets.UTF_8));
    }
}
