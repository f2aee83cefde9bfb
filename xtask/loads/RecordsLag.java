import java.lang.management.ManagementFactory;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import javax.management.JMException;
import javax.management.ObjectName;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/**
 * Reads one poll's worth of a topic, commits it, and prints the consumer's records-lag-max as JMX has it.
 *
 * <p>Arguments: addresses, topic, group, records in a poll.
 */
public final class RecordsLag {
    private RecordsLag() {}

    public static void main(String[] arguments) throws JMException {
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", arguments[0],
                "group.id", arguments[2],
                "client.id", "measured",
                "max.poll.records", arguments[3],
                "auto.offset.reset", "earliest",
                "enable.auto.commit", "false");
        var bytes = new ByteArrayDeserializer();
        try (var consumer = new KafkaConsumer<>(settings, bytes, bytes)) {
            consumer.subscribe(List.of(arguments[1]));
            if (consumer.poll(Duration.ofMinutes(2)).isEmpty()) {
                throw new IllegalStateException("no record came");
            }
            consumer.commitSync();
            var name = new ObjectName("kafka.consumer:type=consumer-fetch-manager-metrics,client-id=measured");
            System.out.println(ManagementFactory.getPlatformMBeanServer().getAttribute(name, "records-lag-max"));
        }
    }
}
