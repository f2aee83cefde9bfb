import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.util.Properties;
import java.util.concurrent.Semaphore;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;

/** A Kafka Streams application that counts words exactly once, and writes each new count. */
final class StreamsCount {
    private static KafkaStreams streams;

    private StreamsCount() {}

    public static void main(String[] arguments) throws IOException {
        Driver.serve(request -> {
            switch (request.get("op").asText()) {
                case "count" -> count(arguments[0], request);
                case "stop" -> {
                    streams.close();
                    streams.cleanUp();
                }
                default -> {
                    return StockTool.run(request);
                }
            }
            return null;
        });
    }

    private static void count(String bootstrap, JsonNode request) {
        var builder = new StreamsBuilder();
        var counts = builder.stream(request.get("input").asText(), Consumed.with(Serdes.String(), Serdes.String()))
                .groupBy((key, word) -> word, Grouped.with(Serdes.String(), Serdes.String()))
                .count()
                .toStream()
                .mapValues(count -> count.toString());
        counts.to(request.get("output").asText());
        // The count has been sent by now, so the thread hangs inside a transaction.
        counts.filter((word, count) -> word.equals(request.get("hang_on").textValue()))
                .foreach((word, count) -> new Semaphore(0).acquireUninterruptibly());

        var settings = new Properties();
        settings.put("bootstrap.servers", bootstrap);
        settings.put("application.id", request.get("group").asText());
        settings.put("state.dir", request.get("state").asText());
        settings.put("processing.guarantee", StreamsConfig.EXACTLY_ONCE_V2);
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        settings.put("statestore.cache.max.bytes", 0);
        settings.put("session.timeout.ms", request.get("session_ms").asInt());
        settings.put("heartbeat.interval.ms", 300);
        settings.put("transaction.timeout.ms", 60_000);
        streams = new KafkaStreams(builder.build(), settings);
        streams.start();
    }
}
