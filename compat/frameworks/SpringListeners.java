import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.core.env.Environment;
import org.springframework.core.env.MapPropertySource;
import org.springframework.kafka.annotation.EnableKafka;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.config.ConcurrentKafkaListenerContainerFactory;
import org.springframework.kafka.config.KafkaListenerEndpointRegistry;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.listener.AbstractConsumerSeekAware;
import org.springframework.kafka.listener.ContainerProperties.AckMode;
import org.springframework.kafka.support.Acknowledgment;

/** A Spring application with two listeners on one topic, each in a group of its own. */
@Configuration(proxyBeanMethods = false)
@EnableKafka
class SpringListeners {
    /** Acknowledges the records before an offset, and no others. */
    static final class Acknowledging {
        final List<Long> received = new CopyOnWriteArrayList<>();
        volatile long before;

        @KafkaListener(id = "acknowledging", groupId = "${group}", topics = "${topic}", autoStartup = "false")
        void listen(ConsumerRecord<String, String> record, Acknowledgment acknowledgment) throws InterruptedException {
            received.add(record.offset());
            Thread.sleep(10);
            if (record.offset() < before) {
                acknowledgment.acknowledge();
            }
        }
    }

    static final class Seeking extends AbstractConsumerSeekAware {
        final List<Long> received = new CopyOnWriteArrayList<>();

        @KafkaListener(groupId = "${group}-seeking", topics = "${topic}")
        void listen(ConsumerRecord<String, String> record) {
            received.add(record.offset());
        }

        void seekToOffset(long offset) {
            getTopicsAndCallbacks().forEach((where, callbacks) ->
                    callbacks.forEach(callback -> callback.seek(where.topic(), where.partition(), offset)));
        }
    }

    @Bean
    ConcurrentKafkaListenerContainerFactory<String, String> kafkaListenerContainerFactory(Environment environment) {
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", environment.getRequiredProperty("bootstrap"), "auto.offset.reset", "earliest");
        var factory = new ConcurrentKafkaListenerContainerFactory<String, String>();
        factory.setConsumerFactory(
                new DefaultKafkaConsumerFactory<>(settings, StringDeserializer::new, StringDeserializer::new));
        factory.getContainerProperties().setAckMode(AckMode.MANUAL_IMMEDIATE);
        factory.getContainerProperties().setPollTimeout(100);
        return factory;
    }

    public static void main(String[] arguments) throws IOException {
        var context = new AnnotationConfigApplicationContext();
        Map<String, Object> given = Map.of("bootstrap", arguments[0], "topic", arguments[1], "group", arguments[2]);
        context.getEnvironment().getPropertySources().addFirst(new MapPropertySource("arguments", given));
        context.register(SpringListeners.class, Acknowledging.class, Seeking.class);
        context.refresh();
        var acknowledging = context.getBean(Acknowledging.class);
        var seeking = context.getBean(Seeking.class);
        var container = context.getBean(KafkaListenerEndpointRegistry.class).getListenerContainer("acknowledging");

        Driver.serve(request -> {
            switch (request.get("op").asText()) {
                case "acknowledge" -> {
                    container.stop();
                    acknowledging.received.clear();
                    acknowledging.before = request.get("before").asLong();
                    container.start();
                }
                case "seek" -> {
                    seeking.received.clear();
                    if (request.has("time")) {
                        seeking.seekToTimestamp(request.get("time").asLong());
                    } else {
                        seeking.seekToOffset(request.get("offset").asLong());
                    }
                }
                default -> {
                    return Map.of("acknowledging", acknowledging.received, "seeking", seeking.received);
                }
            }
            return null;
        });
    }
}
