import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.ElectionType;
import org.apache.kafka.common.Node;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * The load of `cargo xtask bench` on three nodes: a trickle of records to three partitions, each led by
 * another node. It answers one command a line with a tally.
 *
 * <p>Arguments: addresses, topic, request timeout in milliseconds.
 */
public final class Steady {
    private static final int NODES = 3;
    private static final int PAUSE_MILLIS = 5;

    private final AtomicLong sent = new AtomicLong();
    private final AtomicLong failed = new AtomicLong();
    private final AtomicLong longestNanos = new AtomicLong();
    private final Producer<byte[], byte[]> producer;
    private final String addresses;
    private final String topic;

    private Steady(String addresses, String topic, int timeoutMillis) throws Exception {
        this.addresses = addresses;
        this.topic = topic;
        // Partition n prefers node n + 1.
        var replicas = Map.of(0, List.of(1, 2, 3), 1, List.of(2, 3, 1), 2, List.of(3, 1, 2));
        try (Admin admin = admin()) {
            while (admin.describeCluster().nodes().get().size() < NODES) {
                Thread.sleep(100);
            }
            admin.createTopics(List.of(new NewTopic(topic, replicas))).all().get();
        }
        Map<String, Object> settings =
                Map.of("bootstrap.servers", addresses, "acks", "all", "request.timeout.ms", timeoutMillis);
        producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
    }

    private Admin admin() {
        return Admin.create(Map.of("bootstrap.servers", addresses));
    }

    private ProducerRecord<byte[], byte[]> record(int partition) {
        return new ProducerRecord<>(topic, partition, null, new byte[100]);
    }

    private void sendNext() {
        long start = System.nanoTime();
        try {
            producer.send(record((int) (sent.getAndIncrement() % NODES)), (written, failure) -> {
                failed.addAndGet(failure == null ? 0 : 1);
                longestNanos.accumulateAndGet(System.nanoTime() - start, Math::max);
            });
        } catch (RuntimeException failure) {
            failed.incrementAndGet();
        }
    }

    /** Waits until every replica is in sync and every partition has its preferred leader. */
    private String settle() throws Exception {
        try (Admin admin = admin()) {
            while (!isWhole(admin)) {
                Thread.sleep(100);
            }
            Map<TopicPartition, OffsetSpec> ends = new HashMap<>();
            for (int partition = 0; partition < NODES; partition++) {
                producer.send(record(partition)).get();
                ends.put(new TopicPartition(topic, partition), OffsetSpec.latest());
            }
            int epochs = admin.listOffsets(ends).all().get().values().stream()
                    .mapToInt(end -> end.leaderEpoch().orElseThrow())
                    .sum();
            var quorum = admin.describeMetadataQuorum().quorumInfo().get();
            return "controller=" + quorum.leaderId() + " term=" + quorum.leaderEpoch() + " epochs=" + epochs;
        }
    }

    private boolean isWhole(Admin admin) throws InterruptedException {
        try {
            admin.electLeaders(ElectionType.PREFERRED, null).partitions().get();
            var described = admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic);
            return described.partitions().stream().allMatch(partition -> {
                Node leader = partition.leader();
                return partition.isr().size() == NODES && leader != null && leader.id() == partition.partition() + 1;
            });
        } catch (ExecutionException notYet) {
            return false;
        }
    }

    /** What happened to the records that were sent since the last time. */
    private String tally() {
        producer.flush();
        return "sent=" + sent.getAndSet(0) + " failed=" + failed.getAndSet(0)
                + " longest_seconds=" + longestNanos.getAndSet(0) / 1e9;
    }

    public static void main(String[] arguments) throws Exception {
        Steady load = new Steady(arguments[0], arguments[1], Integer.parseInt(arguments[2]));
        load.settle();
        ScheduledExecutorService sender = Executors.newSingleThreadScheduledExecutor();
        sender.scheduleWithFixedDelay(load::sendNext, 0, PAUSE_MILLIS, TimeUnit.MILLISECONDS);
        System.out.println("ready");
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            String[] words = line.split(" ");
            System.out.println(switch (words[0]) {
                case "settle" -> load.settle();
                case "tally" -> load.tally();
                case "write" -> "offset=" + load.producer.send(load.record(Integer.parseInt(words[1]))).get().offset();
                default -> throw new IllegalArgumentException(line);
            });
        }
        sender.shutdown();
        load.producer.close();
    }
}
