import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * The load of `cargo xtask bench` that keeps every partition of a topic active. The Java client is
 * used because it puts many partitions in one request.
 *
 * <p>Arguments: address, topic, partitions, records outstanding in each partition.
 */
public final class ManyPartitions {
    /** Kafka serves one request of a connection at a time, and by default has this many threads for them. */
    private static final int PRODUCERS = 8;

    private static final int RECORD_BYTES = 1000;

    private record Reply(int partition, long waitNanos, Exception failure) {}

    private final List<Producer<byte[], byte[]>> producers = new ArrayList<>();
    private final BlockingQueue<Reply> replies = new LinkedBlockingQueue<>();
    private final byte[] value = new byte[RECORD_BYTES];
    private final String topic;
    private final int partitions;

    private ManyPartitions(String address, String topic, int partitions) throws Exception {
        this.topic = topic;
        this.partitions = partitions;
        new Random(RECORD_BYTES).nextBytes(value);
        try (Admin admin = Admin.create(Map.of("bootstrap.servers", address))) {
            admin.createTopics(List.of(new NewTopic(topic, partitions, (short) 1))).all().get();
        }
        Map<String, Object> settings =
                Map.of("bootstrap.servers", address, "acks", "all", "enable.idempotence", true);
        for (int number = 0; number < PRODUCERS; number++) {
            producers.add(new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer()));
        }
    }

    private void send(int partition) {
        long start = System.nanoTime();
        producers
                .get(partition % PRODUCERS)
                .send(
                        new ProducerRecord<>(topic, partition, null, value),
                        (written, failure) -> replies.add(new Reply(partition, System.nanoTime() - start, failure)));
    }

    /** Replaces each acknowledged record with another until the time is up, then waits for the rest. */
    private String turn(int outstanding, double seconds) throws Exception {
        long start = System.nanoTime();
        int sent = 0;
        while (sent < outstanding * partitions) {
            send(sent++ % partitions);
        }
        List<Long> waits = new ArrayList<>();
        while (waits.size() < sent) {
            Reply reply = replies.take();
            if (reply.failure() != null) {
                throw new IllegalStateException("a send failed", reply.failure());
            }
            waits.add(reply.waitNanos());
            if (System.nanoTime() - start < seconds * 1e9) {
                send(reply.partition());
                sent++;
            }
        }
        waits.sort(null);
        return "operations=" + sent + " bytes=" + (long) sent * RECORD_BYTES
                + " median_seconds=" + waits.get(sent / 2) / 1e9;
    }

    public static void main(String[] arguments) throws Exception {
        ManyPartitions load = new ManyPartitions(arguments[0], arguments[1], Integer.parseInt(arguments[2]));
        // A partition's first write creates its files, which is no part of steady running.
        load.turn(1, 0);
        Turns.take(seconds -> load.turn(Integer.parseInt(arguments[3]), seconds), () -> {});
        load.producers.forEach(Producer::close);
    }
}
