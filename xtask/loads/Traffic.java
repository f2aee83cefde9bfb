import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Random;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLongArray;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * The load of `cargo xtask bench` with many producers, and groups that follow them.
 *
 * <p>Arguments: address, topic, and any of these as NAME=VALUE:
 *
 * <ul>
 *   <li>partitions, producers, groups, keys: how many. Without keys, each partition in turn gets a batch.
 *   <li>rate: records a second. A wait then counts from when the record was due. Without it, all that is taken.
 *   <li>cold: megabytes of another topic, which are read during the second half of each turn.
 *   <li>client.KEY and topic.KEY: settings.
 * </ul>
 *
 * <p>A wait ends with the record's receipt, or where there are no groups with its acknowledgement.
 */
public final class Traffic {
    private static final int RECORD_BYTES = 1000;
    private static final int RECORDS_PER_BATCH = 16;
    private static final int OUTSTANDING_RECORDS = 32_000;
    private static final int OUTSTANDING_AT_A_RATE = 1_000_000;
    /** At full speed the client alone would take one of the cores that the followers need. */
    private static final double COLD_BYTES_PER_SECOND = 100e6;

    private static final int PATIENCE_SECONDS = 120;

    private final Map<String, String> options = new HashMap<>();
    private final Map<String, Object> client = new HashMap<>();
    private final List<Producer<byte[], byte[]>> producers = new ArrayList<>();
    private final List<AtomicLongArray> positions = new ArrayList<>();
    private final Random random = new Random(RECORD_BYTES);
    private final byte[] value = new byte[RECORD_BYTES];
    private final String topic;
    private final int partitions;
    private final int rate;
    private final int keys;
    private final int groups;
    private final Admin admin;
    private final AtomicLongArray ends;
    private LongStream.Builder waits = LongStream.builder();
    private long sent;

    private Traffic(String[] arguments) throws Exception {
        for (String pair : List.of(arguments).subList(2, arguments.length)) {
            options.put(pair.split("=", 2)[0], pair.split("=", 2)[1]);
        }
        client.put("bootstrap.servers", arguments[0]);
        client.put("enable.metrics.push", false);
        client.put("metric.reporters", "");
        client.putAll(under("client."));
        topic = arguments[1];
        partitions = number("partitions", 16);
        rate = number("rate", 0);
        keys = number("keys", 0);
        groups = number("groups", 0);
        ends = new AtomicLongArray(partitions);
        random.nextBytes(value);
        admin = Admin.create(client);
        create(topic, partitions, under("topic."));

        while (producers.size() < number("producers", 1)) {
            producers.add(new KafkaProducer<>(client, new ByteArraySerializer(), new ByteArraySerializer()));
        }
        for (int group = 0; group < groups; group++) {
            Consumer<byte[], byte[]> consumer = consumer(Map.of("group.id", topic + "-" + group));
            AtomicLongArray position = new AtomicLongArray(partitions);
            positions.add(position);
            new Thread(() -> follow(consumer, position)).start();
        }
        // Connecting, joining and a partition's first write are no part of steady running.
        Semaphore room = new Semaphore(0);
        int count = Math.max(partitions, producers.size());
        IntStream.range(0, count).forEach(it -> send(it, it % partitions, System.nanoTime(), room));
        drain(room, count);
    }

    private int number(String name, int otherwise) {
        return options.containsKey(name) ? Integer.parseInt(options.get(name)) : otherwise;
    }

    private Map<String, String> under(String prefix) {
        Map<String, String> found = new HashMap<>();
        options.forEach((name, setting) -> {
            if (name.startsWith(prefix)) {
                found.put(name.substring(prefix.length()), setting);
            }
        });
        return found;
    }

    private void create(String name, int count, Map<String, String> settings) throws Exception {
        NewTopic created = new NewTopic(name, Optional.of(count), Optional.empty()).configs(settings);
        admin.createTopics(List.of(created)).all().get();
    }

    private Consumer<byte[], byte[]> consumer(Map<String, Object> own) {
        Map<String, Object> settings = new HashMap<>(client);
        settings.put("auto.offset.reset", "earliest");
        settings.put("allow.auto.create.topics", false);
        settings.putAll(own);
        return new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    private void follow(Consumer<byte[], byte[]> consumer, AtomicLongArray position) {
        consumer.subscribe(List.of(topic));
        while (true) {
            for (ConsumerRecord<byte[], byte[]> record : consumer.poll(Duration.ofSeconds(1))) {
                note(ByteBuffer.wrap(record.value()).getLong());
                position.set(record.partition(), record.offset() + 1);
            }
        }
    }

    private synchronized void note(long due) {
        waits.add(System.nanoTime() - due);
    }

    private void send(long producer, Integer partition, long due, Semaphore room) {
        byte[] key = keys == 0 ? null : ByteBuffer.allocate(4).putInt(random.nextInt(keys)).array();
        // The producer has copied the value when it returns.
        var record = new ProducerRecord<>(topic, partition, key, ByteBuffer.wrap(value).putLong(due).array());
        producers.get((int) (producer % producers.size())).send(record, (written, failure) -> {
            if (failure != null) {
                fail(failure);
            }
            ends.accumulateAndGet(written.partition(), written.offset() + 1, Math::max);
            if (groups == 0) {
                note(due);
            }
            room.release();
        });
    }

    /** Gives the waits in order, once all is acknowledged and every group is at the end. */
    private long[] drain(Semaphore room, int permits) throws Exception {
        long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(PATIENCE_SECONDS);
        while (room.availablePermits() < permits || positions.stream().anyMatch(this::isBehind)) {
            if (System.nanoTime() > deadline) {
                throw new IllegalStateException("records were not acknowledged, or never received");
            }
            Thread.sleep(1);
        }
        synchronized (this) {
            LongStream taken = waits.build();
            waits = LongStream.builder();
            return taken.sorted().toArray();
        }
    }

    private boolean isBehind(AtomicLongArray position) {
        return IntStream.range(0, partitions).anyMatch(it -> position.get(it) < ends.get(it));
    }

    private String turn(double seconds, String prefix) throws Exception {
        int permits = rate == 0 ? OUTSTANDING_RECORDS : OUTSTANDING_AT_A_RATE;
        Semaphore room = new Semaphore(permits);
        long start = System.nanoTime();
        long count = 0;
        for (; rate == 0 ? System.nanoTime() - start < seconds * 1e9 : count < seconds * rate; count++, sent++) {
            room.acquire();
            long due = rate == 0 ? System.nanoTime() : start + (long) (count * 1e9 / rate);
            parkUntil(due);
            long batch = sent / RECORDS_PER_BATCH;
            send(keys == 0 ? batch : sent, keys == 0 ? (int) (batch % partitions) : null, due, room);
        }
        long[] all = drain(room, permits);
        Map<String, Number> tally = Map.of(
                "operations", count,
                "bytes", count * RECORD_BYTES,
                "median_seconds", all[all.length / 2] / 1e9,
                "p99_seconds", all[(int) (all.length * 0.99)] / 1e9,
                "p999_seconds", all[(int) (all.length * 0.999)] / 1e9);
        StringBuilder line = new StringBuilder();
        tally.forEach((name, number) -> line.append(' ').append(prefix).append(name).append('=').append(number));
        return line.toString();
    }

    private static void parkUntil(long due) {
        while (System.nanoTime() < due) {
            LockSupport.parkNanos(due - System.nanoTime());
        }
    }

    private Turns.Turn besideColdReader(int megabytes) throws Exception {
        TopicPartition cold = new TopicPartition(topic + "-cold", 0);
        create(cold.topic(), 1, Map.of());
        for (long bytes = 0; bytes < megabytes * 1e6; bytes += RECORD_BYTES) {
            producers.get(0).send(new ProducerRecord<>(cold.topic(), value), (written, failure) -> {
                if (failure != null) {
                    fail(failure);
                }
            });
        }
        producers.get(0).flush();
        Consumer<byte[], byte[]> consumer = consumer(Map.of());
        consumer.assign(List.of(cold));
        return seconds -> {
            String alone = turn(seconds, "alone_");
            Thread reader = new Thread(() -> {
                consumer.seek(cold, 0);
                long start = System.nanoTime();
                for (long bytes = 0; System.nanoTime() - start < seconds * 1e9; ) {
                    bytes += (long) consumer.poll(Duration.ofMillis(100)).count() * RECORD_BYTES;
                    parkUntil(start + (long) (bytes / COLD_BYTES_PER_SECOND * 1e9));
                }
            });
            reader.start();
            String beside = turn(seconds, "");
            reader.join();
            return alone + beside + " cold_bytes_per_second=" + consumer.position(cold) * RECORD_BYTES / seconds;
        };
    }

    /**
     * So that the logs never outgrow the page cache. The last record stays, or a broker that deletes at once would
     * spend its next turn on making every partition's files again.
     */
    private void trim() throws Exception {
        if (rate == 0) {
            Map<TopicPartition, RecordsToDelete> all = new HashMap<>();
            for (int partition = 0; partition < partitions; partition++) {
                all.put(new TopicPartition(topic, partition), RecordsToDelete.beforeOffset(ends.get(partition) - 1));
            }
            admin.deleteRecords(all).all().get();
        }
    }

    private static void fail(Throwable failure) {
        failure.printStackTrace();
        Runtime.getRuntime().halt(1);
    }

    public static void main(String[] arguments) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, failure) -> fail(failure));
        Traffic load = new Traffic(arguments);
        int cold = load.number("cold", 0);
        Turns.take(cold == 0 ? seconds -> load.turn(seconds, "") : load.besideColdReader(cold), load::trim);
        // Or the next load would run beside this one's partitions.
        load.admin.deleteTopics(List.of(load.topic)).all().get();
        // Closing thousands of producers one by one would take longer than their turns.
        System.exit(0);
    }
}
