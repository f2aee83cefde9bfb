import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * The load of `cargo xtask bench` in which each producer commits one transaction after another, of one small
 * record to each of two partitions. The Java client is used because it speaks
 * the newer protocol.
 *
 * <p>Arguments: address, topic, producers.
 */
public final class SmallTransactions {
    private static final int PARTITIONS = 2;
    private static final byte[] VALUE = new byte[100];

    private SmallTransactions() {}

    /** Gives how long each took. */
    private static List<Long> transact(Producer<byte[], byte[]> producer, String topic, double seconds) {
        List<Long> waits = new ArrayList<>();
        long first = System.nanoTime();
        for (long start = first; start - first <= seconds * 1e9; start = System.nanoTime()) {
            producer.beginTransaction();
            for (int partition = 0; partition < PARTITIONS; partition++) {
                producer.send(new ProducerRecord<>(topic, partition, null, VALUE));
            }
            producer.commitTransaction();
            waits.add(System.nanoTime() - start);
        }
        return waits;
    }

    public static void main(String[] arguments) throws Exception {
        String address = arguments[0];
        String topic = arguments[1];
        try (Admin admin = Admin.create(Map.of("bootstrap.servers", address))) {
            admin.createTopics(List.of(new NewTopic(topic, PARTITIONS, (short) 1))).all().get();
        }
        List<Producer<byte[], byte[]>> producers = new ArrayList<>();
        while (producers.size() < Integer.parseInt(arguments[2])) {
            Map<String, Object> settings =
                    Map.of("bootstrap.servers", address, "transactional.id", topic + "-" + producers.size());
            Producer<byte[], byte[]> producer =
                    new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
            producer.initTransactions();
            // A partition's first write creates its files, which is no part of steady running.
            transact(producer, topic, 0);
            producers.add(producer);
        }
        ExecutorService threads = Executors.newCachedThreadPool();
        Turns.take(seconds -> {
            List<Callable<List<Long>>> turns = new ArrayList<>();
            producers.forEach(producer -> turns.add(() -> transact(producer, topic, seconds)));
            List<Long> waits = new ArrayList<>();
            for (Future<List<Long>> turn : threads.invokeAll(turns)) {
                waits.addAll(turn.get());
            }
            waits.sort(null);
            return "operations=" + waits.size() + " median_seconds=" + waits.get(waits.size() / 2) / 1e9;
        }, () -> {});
        threads.shutdown();
        producers.forEach(Producer::close);
    }
}
