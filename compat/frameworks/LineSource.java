import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.errors.ConnectException;
import org.apache.kafka.connect.source.ExactlyOnceSupport;
import org.apache.kafka.connect.source.SourceConnector;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.source.SourceTask;

/** A connector that copies a growing file to a topic. Its offset is the number of lines that it has copied. */
public final class LineSource extends SourceConnector {
    private Map<String, String> settings;

    @Override
    public String version() {
        return "1";
    }

    @Override
    public ConfigDef config() {
        return new ConfigDef()
                .define("file", ConfigDef.Type.STRING, ConfigDef.Importance.HIGH, "The file to read")
                .define("topic", ConfigDef.Type.STRING, ConfigDef.Importance.HIGH, "The topic to write");
    }

    @Override
    public ExactlyOnceSupport exactlyOnceSupport(Map<String, String> given) {
        return ExactlyOnceSupport.SUPPORTED;
    }

    @Override
    public void start(Map<String, String> given) {
        settings = given;
    }

    @Override
    public Class<? extends Task> taskClass() {
        return Copier.class;
    }

    @Override
    public List<Map<String, String>> taskConfigs(int most) {
        return List.of(settings);
    }

    @Override
    public void stop() {}

    /** Takes a line at a time, so that a broker can die in the middle of the file. */
    public static final class Copier extends SourceTask {
        private static final int PAUSE_MS = 10;

        private String topic;
        private Map<String, String> source;
        private int copied;

        @Override
        public String version() {
            return "1";
        }

        @Override
        public void start(Map<String, String> settings) {
            topic = settings.get("topic");
            source = Map.of("file", settings.get("file"));
            var stored = context.offsetStorageReader().offset(source);
            copied = stored == null ? 0 : ((Number) stored.get("lines")).intValue();
        }

        @Override
        public List<SourceRecord> poll() throws InterruptedException {
            Thread.sleep(PAUSE_MS);
            try {
                var lines = Files.readAllLines(Path.of(source.get("file")));
                if (copied == lines.size()) {
                    return null;
                }
                String line = lines.get(copied++);
                return List.of(new SourceRecord(source, Map.of("lines", copied), topic, 0, Schema.STRING_SCHEMA, line));
            } catch (IOException error) {
                throw new ConnectException(error);
            }
        }

        @Override
        public void stop() {}
    }
}
