import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.Collections;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;

/** Drives the Java client and Kafka's tools. docs/compatibility.md describes the protocol that it speaks. */
final class Driver {
    static final ObjectMapper JSON = new ObjectMapper();

    // Taken once, because a running tool has System.in and System.out replaced.
    private static final BufferedReader REQUESTS =
            new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    private static final PrintStream EVENTS = new PrintStream(System.out, true, StandardCharsets.UTF_8);

    /** Gives a request's result. */
    interface Operations {
        Object perform(JsonNode request) throws Exception;
    }

    private Driver() {}

    public static void main(String[] arguments) throws IOException {
        var transactions = new Transactions(arguments[0]);
        var records = new RecordOperations(arguments[0], transactions);
        var admin = new AdminOperations(arguments[0]);
        serve(request -> perform(records, transactions, admin, request));
    }

    /** Answers requests until there are no more, and then ends the process. */
    static void serve(Operations operations) throws IOException {
        for (String line = REQUESTS.readLine(); line != null; line = REQUESTS.readLine()) {
            try {
                emit("done", Collections.singletonMap("result", operations.perform(JSON.readTree(line))));
            } catch (Exception error) {
                error.printStackTrace();
                emit("failed", Map.of("error", error.toString()));
            }
        }
        // A tool may have left threads behind.
        Runtime.getRuntime().halt(0);
    }

    private static Object perform(
            RecordOperations records, Transactions transactions, AdminOperations admin, JsonNode request)
            throws Exception {
        switch (request.get("op").asText()) {
            case "produce" -> records.produce(request);
            case "read" -> records.read(request);
            case "consume" -> records.consume(request, stdinClosed());
            case "scan" -> records.scan(request);
            case "init_transactions" -> transactions.init(request);
            case "begin" -> transactions.begin(request);
            case "end" -> transactions.end(request);
            case "offset_range" -> {
                return records.offsetRange(request);
            }
            case "offset_at" -> {
                return records.offsetAt(request);
            }
            case "tool" -> {
                return StockTool.run(request);
            }
            default -> {
                return admin.perform(request);
            }
        }
        return null;
    }

    private static Future<Long> stdinClosed() {
        return CompletableFuture.supplyAsync(() -> REQUESTS.lines().count());
    }

    static void emit(String event, Map<String, ?> fields) {
        var body = new HashMap<String, Object>(fields);
        body.put("event", event);
        EVENTS.println(JSON.<JsonNode>valueToTree(body));
    }
}
