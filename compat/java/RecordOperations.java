import com.fasterxml.jackson.databind.JsonNode;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.RangeAssignor;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.RebalanceInProgressException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The operations that use a producer or a consumer. */
final class RecordOperations {
    private static final Duration POLL = Duration.ofMillis(100);

    private final Map<String, Object> common;
    private final Transactions transactions;
    /** Outside any group, and kept, so that one consumer both looks up a time and seeks there. */
    private KafkaConsumer<String, String> reader;

    RecordOperations(Map<String, Object> common, Transactions transactions) {
        this.common = common;
        this.transactions = transactions;
    }

    void produce(JsonNode request) throws Exception {
        var settings = new HashMap<>(common);
        settings.put("acks", request.get("acks").asText());
        settings.put("compression.type", request.get("codec").asText());
        settings.put("enable.idempotence", request.get("idempotent").asBoolean());
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            var sends = new ArrayList<Future<?>>();
            for (JsonNode given : request.get("records")) {
                int index = sends.size();
                sends.add(producer.send(toRecord(request.get("topic").asText(), given), (sent, error) -> {
                    if (error == null) {
                        Driver.emit("acked", Map.of("index", index, "partition", sent.partition(), "offset", sent.offset()));
                    }
                }));
            }
            for (var send : sends) {
                send.get();
            }
        }
    }

    void read(JsonNode request) {
        reader().assign(List.of(partitionOf(request)));
        reader().seek(partitionOf(request), request.get("offset").asLong());
        int left = request.get("count").asInt();
        while (left > 0) {
            for (var got : reader().poll(POLL)) {
                if (left-- > 0) {
                    emitRecord(got);
                }
            }
        }
    }

    void scan(JsonNode request) {
        var partition = partitionOf(request);
        var settings = Map.<String, Object>of(
                "isolation.level", request.get("isolation").asText(),
                "auto.offset.reset", "earliest",
                "fetch.max.wait.ms", 10);
        try (var consumer = consumer(settings)) {
            consumer.assign(List.of(partition));
            long end = consumer.endOffsets(List.of(partition)).get(partition);
            while (consumer.position(partition) < end) {
                consumer.poll(POLL).forEach(RecordOperations::emitRecord);
            }
        }
    }

    List<Long> offsetRange(JsonNode request) {
        var partition = partitionOf(request);
        return List.of(
                reader().beginningOffsets(List.of(partition)).get(partition),
                reader().endOffsets(List.of(partition)).get(partition));
    }

    Long offsetAt(JsonNode request) {
        var partition = partitionOf(request);
        var found = reader().offsetsForTimes(Map.of(partition, request.get("time").asLong())).get(partition);
        return found == null ? null : found.offset();
    }

    void consume(JsonNode request, Future<?> closed) throws InterruptedException {
        String commit = request.get("commit").asText();
        boolean eager = request.get("assignor").asText().equals("eager");
        var settings = new HashMap<String, Object>();
        settings.put("group.id", request.get("group").asText());
        settings.put("group.instance.id", request.get("instance").textValue());
        settings.put("auto.offset.reset", request.get("reset").asText());
        settings.put("enable.auto.commit", commit.equals("auto"));
        settings.put("auto.commit.interval.ms", 200);
        settings.put("max.poll.records", 1);
        if (request.get("assignor").asText().equals("server")) {
            settings.put("group.protocol", "consumer");
        } else {
            settings.put("group.protocol", "classic");
            settings.put("partition.assignment.strategy", (eager ? RangeAssignor.class : CooperativeStickyAssignor.class).getName());
            settings.put("session.timeout.ms", request.get("session_ms").asInt());
            settings.put("heartbeat.interval.ms", 300);
        }
        if (commit.equals("transaction")) {
            settings.put("isolation.level", "read_committed");
        }

        try (var consumer = consumer(settings)) {
            consumer.subscribe(List.of(request.get("topic").asText()), new Listener());
            int seen = 0;
            while (!closed.isDone()) {
                for (var got : consumer.poll(POLL)) {
                    emitRecord(got);
                    Thread.sleep(request.get("work_ms").asLong());
                    if (commit.equals("sync")) {
                        commitSync(consumer, eager);
                    } else if (commit.equals("async")) {
                        consumer.commitAsync();
                    } else if (commit.equals("transaction")) {
                        transactions.copy(got, consumer.groupMetadata());
                    }
                    if (++seen == request.get("limit").asInt()) {
                        consumer.pause(consumer.assignment());
                    }
                }
            }
        }
    }

    /** A cooperative consumer gets records during any rebalance, and then declines by itself to commit them. */
    private static void commitSync(KafkaConsumer<?, ?> consumer, boolean eager) {
        try {
            consumer.commitSync();
        } catch (RebalanceInProgressException error) {
            if (eager) {
                throw error;
            }
        }
    }

    static TopicPartition partitionOf(JsonNode request) {
        return new TopicPartition(request.get("topic").asText(), request.get("partition").asInt());
    }

    private KafkaConsumer<String, String> reader() {
        if (reader == null) {
            reader = consumer(Map.of("auto.offset.reset", "none"));
        }
        return reader;
    }

    private KafkaConsumer<String, String> consumer(Map<String, Object> settings) {
        var all = new HashMap<>(settings);
        all.putAll(common);
        return new KafkaConsumer<>(all, new StringDeserializer(), new StringDeserializer());
    }

    static ProducerRecord<String, String> toRecord(String topic, JsonNode given) {
        var record = new ProducerRecord<>(
                topic,
                given.get("partition").asInt(),
                given.get("timestamp").asLong(),
                given.get("key").textValue(),
                given.get("value").textValue());
        for (JsonNode header : given.get("headers")) {
            record.headers().add(header.get(0).asText(), header.get(1).asText().getBytes(StandardCharsets.UTF_8));
        }
        return record;
    }

    private static void emitRecord(ConsumerRecord<String, String> got) {
        var headers = Arrays.stream(got.headers().toArray())
                .map(header -> List.of(header.key(), new String(header.value(), StandardCharsets.UTF_8)))
                .toList();
        var record = Driver.JSON.createObjectNode()
                .put("partition", got.partition())
                .put("offset", got.offset())
                .put("timestamp", got.timestamp())
                .put("key", got.key())
                .put("value", got.value())
                .putPOJO("headers", headers);
        Driver.emit("record", Map.of("record", record));
    }

    private static final class Listener implements ConsumerRebalanceListener {
        @Override
        public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
            report("assigned", partitions);
        }

        @Override
        public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
            report("revoked", partitions);
        }

        private static void report(String event, Collection<TopicPartition> partitions) {
            Driver.emit(event, Map.of("partitions", partitions.stream().map(TopicPartition::partition).toList()));
        }
    }
}
