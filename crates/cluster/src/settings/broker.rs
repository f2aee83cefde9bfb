//! The settings of a broker, apart from those that only mirror a topic's or a group's.

use super::Kind::{self, Flag, Int, ListOf, Long, OneOf, Text};
use super::Setting;

const POSITIVE: Kind = Kind::at_least(1);
const COUNT: Kind = Kind::at_least(0);
const REPLICAS: Kind = Int(1, i16::MAX as i32);

pub(super) const fn fixed(
    name: &'static str,
    kind: Kind,
    default: &'static str,
    doc: &'static str,
) -> Setting {
    Setting { default: Some(default), ..optional(name, kind, doc) }
}

pub(super) const fn optional(name: &'static str, kind: Kind, doc: &'static str) -> Setting {
    Setting { name, kind, default: None, doc, synonyms: &[], dynamic: false }
}

const fn live(name: &'static str, kind: Kind, doc: &'static str) -> Setting {
    Setting { dynamic: true, ..optional(name, kind, doc) }
}

#[rustfmt::skip]
pub(super) static OWN: &[Setting] = &[
    optional("advertised.listeners", Text, "The addresses that clients are told to use. By default, the listeners'."),
    fixed("auto.create.topics.enable", Flag, "true", "Whether a client that asks for a missing topic creates it."),
    fixed("auto.leader.rebalance.enable", Flag, "true", "Whether leadership returns to the preferred replicas by itself."),
    optional("broker.id", COUNT, "Another name for node.id."),
    optional("broker.rack", Text, "The rack or zone of this broker. Replicas are spread over racks."),
    fixed("broker.session.timeout.ms", Kind::at_least(500), "2000", "How long a broker may be silent before it is fenced."),
    fixed("cluster.name", Text, "local", "The name of the cluster in metrics and in Burrow's routes."),
    fixed("connections.max.idle.ms", Long(-1), "600000", "A connection is closed when it has been idle this long."),
    fixed("controller.listener.names", Text, "CONTROLLER", "The listeners that are not for clients."),
    optional("controller.quorum.voters", Text, "Kafka's spelling of peers. One voter alone is ignored."),
    live("cordoned.log.dirs", Text, "While this is set on a running broker, usually to *, it is given no new replicas."),
    optional("default.replication.factor", REPLICAS, "The replicas of a new topic. By default 3, or the voters if fewer."),
    fixed("delete.topic.enable", Flag, "true", "Whether topics can be deleted."),
    fixed("fetch.max.bytes", Kind::at_least(1024), "57671680", "The most record bytes in one reply to a fetch."),
    live("follower.replication.throttled.rate", Long(0),
        "The bytes a second at which each leader sends this broker the replicas that a reassignment adds."),
    fixed("group.audit.enable", Flag, "true", "Whether groups have a history and a ledger of skips. It is there to measure their cost."),
    fixed("group.consumer.assignors", ListOf(&["uniform", "range"]), "uniform,range",
        "The assignors that members of the consumer protocol may ask for. The first is the default."),
    fixed("group.consumer.max.assignment.interval.ms", COUNT, "15000", "The most that a group may set consumer.assignment.interval.ms to."),
    fixed("group.consumer.max.bytes", Long(1), "67108864",
        "The memory for the consumer protocol's groups in each partition of __consumer_offsets. Beyond it nobody joins."),
    fixed("group.consumer.max.heartbeat.interval.ms", POSITIVE, "15000", "The most that a group may set consumer.heartbeat.interval.ms to."),
    fixed("group.consumer.max.session.timeout.ms", POSITIVE, "60000", "The most that a group may set consumer.session.timeout.ms to."),
    fixed("group.consumer.max.size", POSITIVE, "10000", "The most members of one group with the consumer protocol."),
    fixed("group.consumer.migration.policy", OneOf(&["bidirectional", "upgrade", "downgrade", "disabled"]), "bidirectional",
        "Which way a running group may change between the classic and the consumer protocol."),
    fixed("group.consumer.min.assignment.interval.ms", COUNT, "0", "The least that a group may set consumer.assignment.interval.ms to."),
    fixed("group.consumer.min.heartbeat.interval.ms", POSITIVE, "5000", "The least that a group may set consumer.heartbeat.interval.ms to."),
    fixed("group.consumer.min.session.timeout.ms", POSITIVE, "45000", "The least that a group may set consumer.session.timeout.ms to."),
    fixed("group.coordinator.rebalance.protocols", ListOf(&["classic", "consumer", "share", "streams"]), "classic,consumer",
        "Without consumer, that protocol is refused. classic is always served, and the others never."),
    fixed("group.history.retention.ms", Long(1), "2592000000", "How long a group's history and skips are kept."),
    fixed("group.initial.rebalance.delay.ms", COUNT, "0", "How long an empty group waits for more members. 3000 with peers."),
    fixed("group.max.session.timeout.ms", COUNT, "1800000", "The longest session timeout that a member may ask for."),
    fixed("group.max.size", POSITIVE, "2147483647", "The most members of one classic group."),
    fixed("group.min.session.timeout.ms", COUNT, "6000", "The shortest session timeout that a member may ask for."),
    fixed("group.replay.hold.bytes", Long(0), "1073741824",
        "Per partition, how much retention keeps beyond the topic's limits for a group that is reading it again."),
    optional("http.advertised.url", Text, "The URL by which people reach the HTTP routes. Links in alerts start with it."),
    fixed("http.allow.remote.changes", Flag, "false",
        "For development: whether anybody who reaches an HTTP address other than loopback may read records and change things."),
    fixed("http.listener", Text, "127.0.0.1:9308", "The address of the HTTP routes, after https:// for TLS."),
    fixed("lag.window.ms", Int(600, 3_600_000), "60000", "How long a group's trouble must last before it is a fault."),
    fixed("leader.imbalance.check.interval.seconds", Int(1, 86_400), "10", "How often leadership returns to the preferred replicas."),
    live("leader.replication.throttled.rate", Long(0),
        "The bytes a second at which this broker fills the replicas that a reassignment adds."),
    optional("listener.security.protocol.map", Text, "The protocol of each named listener."),
    fixed("listeners", Text, "PLAINTEXT://127.0.0.1:9092", "The addresses on which clients are served."),
    fixed("log.checkpoint.interval.ms", Long(1), "30000", "How often every log is synced and its state saved."),
    fixed("log.cleaner.backoff.ms", Long(0), "15000", "How long compaction rests when it has nothing to do."),
    fixed("log.cleaner.dedupe.buffer.size", Long(1024), "134217728", "The most memory that compaction uses for keys."),
    fixed("log.cleaner.enable", Flag, "true", "Whether logs are compacted."),
    optional("log.dir", Text, "Another name for log.dirs."),
    optional("log.dirs", Text, "The data directory. There is one."),
    live("log.disk.min.free.bytes", Long(0),
        "Producers are refused while the disk has less room than this. By default 256 MiB, or a tenth of a smaller disk."),
    fixed("log.journal.threshold.bytes", Long(0), "262144",
        "A log with fewer unsynced bytes than this is synced through the shared journal. 0 syncs each log's own file."),
    fixed("log.retention.check.interval.ms", Long(1), "300000", "How often retention looks for segments to delete."),
    fixed("log.retention.hours", Kind::at_least(-1), "168", "log.retention.ms, in hours."),
    optional("log.retention.minutes", Kind::at_least(-1), "log.retention.ms, in minutes."),
    fixed("log.roll.hours", POSITIVE, "168", "log.roll.ms, in hours."),
    fixed("log.scrub.bytes.per.second", Long(0), "4194304", "How fast logs are read through to find damage. 0 is never."),
    fixed("log.scrub.interval.ms", Long(1), "604800000", "How often they are."),
    fixed("max.incremental.fetch.session.cache.slots", COUNT, "1000", "The most fetch sessions."),
    fixed("max.partitions", POSITIVE, "500000", "The most partitions in the cluster."),
    fixed("max.request.partition.size.limit", POSITIVE, "2000", "The most partitions in one page of topic descriptions."),
    fixed("metrics.series", ListOf(&["tidelog", "kafka_exporter", "kafka_lag_exporter", "partitions"]),
        "tidelog,kafka_exporter,kafka_lag_exporter,partitions",
        "Whose metric names are served, and whether by partition. Tidelog's own always are."),
    optional("node.id", COUNT, "This broker's id. By default the one in its data directory, or 1."),
    fixed("num.partitions", POSITIVE, "1", "The partitions of a new topic."),
    fixed("offset.metadata.max.bytes", Int(0, i16::MAX as i32), "4096", "The longest note beside a committed offset."),
    fixed("offsets.commit.timeout.ms", POSITIVE, "5000", "How long a commit waits for its replicas."),
    fixed("offsets.retention.check.interval.ms", Long(1), "600000", "How often expired commits are deleted."),
    fixed("offsets.retention.minutes", POSITIVE, "10080", "How long a group that has no members keeps its commits."),
    fixed("offsets.topic.num.partitions", POSITIVE, "50", "The partitions of __consumer_offsets."),
    fixed("offsets.topic.replication.factor", REPLICAS, "3", "The replicas that __consumer_offsets grows to as brokers join."),
    fixed("offsets.topic.segment.bytes", Kind::at_least(1 << 20), "104857600", "The segment size of __consumer_offsets."),
    optional("peer.listener", Text, "The address on which other nodes are served. By default this node's in peers."),
    optional("peers", Text, "The voters' node-to-node addresses, as ID=HOST:PORT with commas between."),
    fixed("producer.id.expiration.ms", POSITIVE, "86400000", "How long a partition remembers a silent producer."),
    fixed("queued.max.request.bytes", Long(-1), "268435456", "The memory for requests that are still arriving. -1 is no limit."),
    fixed("replica.lag.time.max.ms", Long(1), "30000", "How long a follower may keep a record waiting and stay in sync."),
    fixed("socket.request.max.bytes", POSITIVE, "104857600", "The largest request."),
    fixed("transaction.max.timeout.ms", POSITIVE, "900000", "The longest transaction timeout that a producer may ask for."),
    optional("transaction.state.log.min.isr", POSITIVE, "The min.insync.replicas that __transaction_state is created with."),
    fixed("transaction.state.log.num.partitions", POSITIVE, "50", "The partitions of __transaction_state."),
    fixed("transaction.state.log.replication.factor", REPLICAS, "3", "The replicas that __transaction_state grows to as brokers join."),
    fixed("transaction.state.log.segment.bytes", Kind::at_least(1 << 20), "104857600", "The segment size of __transaction_state."),
    fixed("transactional.id.expiration.ms", POSITIVE, "604800000", "How long a transactional id is remembered after its last use."),
];
