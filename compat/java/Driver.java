import com.fasterxml.jackson.core.type.TypeReference;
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

    private static Transactions transactions;
    private static RecordOperations records;
    private static AdminOperations admin;

    /** Gives a request's result. */
    interface Operations {
        Object perform(JsonNode request) throws Exception;
    }

    private Driver() {}

    public static void main(String[] arguments) throws IOException {
        transactions = new Transactions(arguments[0]);
        configure(Map.of("bootstrap.servers", arguments[0]));
        serve(Driver::perform);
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

    private static void configure(Map<String, Object> settings) {
        records = new RecordOperations(settings, transactions);
        admin = new AdminOperations(settings);
    }

    private static Object perform(JsonNode request) throws Exception {
        switch (request.get("op").asText()) {
            case "configure" -> configure(JSON.convertValue(request.get("settings"), new TypeReference<>() {}));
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
