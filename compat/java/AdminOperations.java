import com.fasterxml.jackson.core.type.TypeReference;
import com.fasterxml.jackson.databind.JsonNode;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.GroupListing;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.common.config.ConfigResource;

/** The operations that use the admin client. */
final class AdminOperations {
    private final Map<String, Object> common;

    AdminOperations(Map<String, Object> common) {
        this.common = common;
    }

    Object perform(JsonNode request) throws Exception {
        try (var admin = Admin.create(common)) {
            return perform(admin, request);
        }
    }

    private static Object perform(Admin admin, JsonNode request) throws Exception {
        String operation = request.get("op").asText();
        String topic = request.path("topic").asText();
        String group = request.path("group").asText();
        String key = request.path("key").asText();
        int partitions = request.path("partitions").asInt();
        var resource = new ConfigResource(ConfigResource.Type.TOPIC, topic);

        return switch (operation) {
            case "create_topic" -> {
                var configs = Driver.JSON.convertValue(request.get("configs"), new TypeReference<Map<String, String>>() {});
                var created = new NewTopic(topic, Optional.of(partitions), Optional.empty()).configs(configs);
                yield admin.createTopics(List.of(created)).all().get();
            }
            case "list_topics" -> admin.listTopics().names().get();
            case "count_partitions" ->
                admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic).partitions().size();
            case "grow_topic" -> admin.createPartitions(Map.of(topic, NewPartitions.increaseTo(partitions))).all().get();
            case "delete_topic" -> admin.deleteTopics(List.of(topic)).all().get();
            case "set_config" -> {
                var change = new AlterConfigOp(new ConfigEntry(key, request.get("value").asText()), AlterConfigOp.OpType.SET);
                yield admin.incrementalAlterConfigs(Map.of(resource, List.of(change))).all().get();
            }
            case "get_config" -> admin.describeConfigs(List.of(resource)).all().get().get(resource).get(key).value();
            case "delete_records" -> {
                var before = RecordsToDelete.beforeOffset(request.get("offset").asLong());
                yield admin.deleteRecords(Map.of(RecordOperations.partitionOf(request), before)).all().get();
            }
            case "list_groups" -> admin.listGroups().all().get().stream().map(GroupListing::groupId).toList();
            case "describe_group" -> {
                var described = admin.describeConsumerGroups(List.of(group)).all().get().get(group);
                yield List.of(described.groupState().toString(), described.members().size());
            }
            case "committed" -> {
                var commits = admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get();
                var commit = commits.get(RecordOperations.partitionOf(request));
                yield commit == null ? null : commit.offset();
            }
            case "delete_group" -> admin.deleteConsumerGroups(List.of(group)).all().get();
            default -> throw new IllegalArgumentException("unknown operation " + operation);
        };
    }
}
