import com.fasterxml.jackson.databind.JsonNode;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerGroupMetadata;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringSerializer;

/** The driver's one transactional producer. */
final class Transactions {
    private final String bootstrap;
    private KafkaProducer<String, String> producer;

    Transactions(String bootstrap) {
        this.bootstrap = bootstrap;
    }

    void init(JsonNode request) {
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", bootstrap,
                "transactional.id", request.get("id").asText(),
                "transaction.timeout.ms", request.get("timeout_ms").asInt());
        producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
        producer.initTransactions();
    }

    /** Returns once the records are stored, and leaves the transaction open. */
    void begin(JsonNode request) throws Exception {
        producer.beginTransaction();
        for (JsonNode given : request.get("records")) {
            producer.send(RecordOperations.toRecord(request.get("topic").asText(), given)).get();
        }
    }

    void end(JsonNode request) {
        if (request.get("commit").asBoolean()) {
            producer.commitTransaction();
        } else {
            producer.abortTransaction();
        }
    }

    /** Writes a copy of the record and commits its offset, both or neither. */
    void copy(ConsumerRecord<String, String> got, ConsumerGroupMetadata group) {
        producer.beginTransaction();
        producer.send(new ProducerRecord<>(got.topic() + "-copy", got.partition(), got.key(), got.value()));
        var next = new OffsetAndMetadata(got.offset() + 1);
        producer.sendOffsetsToTransaction(Map.of(new TopicPartition(got.topic(), got.partition()), next), group);
        producer.commitTransaction();
    }
}
