//! Kafka's broker settings that are not Tidelog's.

/// What to do about such a setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Foreign {
    /// It tunes something that Tidelog does not have, or asks for what Tidelog does anyway.
    Moot,
    /// It asks for this, which Tidelog does not give. Ignoring that would mislead the operator.
    Lacking(&'static str),
}

/// Names, or prefixes that end in a dot; what they ask for; and the values that ask for nothing.
#[rustfmt::skip]
const LACKING: &[(&[&str], &str, &[&str])] = &[
    (&["ssl.engine.factory.class", "ssl.provider", "security.providers"], "TLS plug-ins", &[]),
    (&["sasl.server.callback.handler.class", "principal.builder.class"], "authentication plug-ins",
        &["org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder"]),
    (&["delegation.token."], "delegation tokens", &[]),
    (&["listener.name."], "a value of its own for one listener", &[]),
    (&["create.topic.policy.class.name", "alter.config.policy.class.name"], "policy plug-ins", &[]),
    (&["client.quota.callback.class"], "quota plug-ins", &[]),
    (&["max.connection.creation.rate"], "a limit on the rate of new connections", &["2147483647"]),
    (&["config.providers", "config.providers."], "configuration providers", &[]),
    (&["remote.log.storage.system.enable"], "tiered storage", &["false"]),
    (&["transaction.two.phase.commit.enable"], "two-phase commits", &["false"]),
    (&["process.roles"], "nodes that are not brokers", &["broker", "broker,controller", "controller,broker"]),
];

/// Families of settings for machinery that does not exist here.
const MOOT_PREFIXES: &str = "add.partitions.to.txn. alter.log.dirs. controller.performance. controller.quorum. \
    controller.quota. errors.deadletterqueue. group.coordinator. group.share. group.streams. \
    internal.metadata. kafka.metrics. log.cleaner.io. metadata.log. metadata.max. metrics. quota.window. \
    remote.fetch. remote.list. remote.log. replica.fetch. replica.socket. replication.quota. \
    sasl.client. sasl.kerberos. sasl.login. sasl.mechanism. sasl.oauthbearer. share.coordinator. \
    share.fetch. socket.connection. unstable. zookeeper.";

const MOOT: &str = "background.threads broker.heartbeat.interval.ms \
    broker.id.generation.enable \
    controlled.shutdown.enable controller.socket.timeout.ms \
    delete.records.purgatory.purge.interval.requests early.start.listeners fetch.purgatory.purge.interval.requests \
    group.consumer.assignor.offload.enable group.consumer.regex.refresh.interval.ms \
    follower.fetch.last.tiered.offset.enable initial.broker.registration.timeout.ms \
    inter.broker.protocol.version leader.imbalance.per.broker.percentage \
    log.cleaner.threads log.dir.failure.timeout.ms log.flush.offset.checkpoint.interval.ms \
    log.flush.scheduler.interval.ms log.flush.start.offset.checkpoint.interval.ms log.initial.task.delay.ms \
    log.message.format.version log.roll.jitter.hours metric.reporters num.io.threads num.network.threads \
    num.recovery.threads.per.data.dir num.replica.alter.log.dirs.threads num.replica.fetchers \
    offsets.load.buffer.size offsets.topic.compression.codec producer.id.expiration.check.interval.ms \
    producer.purgatory.purge.interval.requests queued.max.requests replica.high.watermark.checkpoint.interval.ms \
    replica.selector.class request.timeout.ms reserved.broker.max.id \
    server.max.startup.time.ms socket.listen.backlog.size socket.receive.buffer.bytes socket.send.buffer.bytes \
    telemetry.max.bytes transaction.abort.timed.out.transaction.cleanup.interval.ms \
    transaction.partition.verification.enable transaction.remove.expired.transaction.cleanup.interval.ms \
    transaction.state.log.load.buffer.size \
    ssl.allow.dn.changes ssl.allow.san.changes ssl.key.password ssl.keymanager.algorithm ssl.keystore.password \
    ssl.protocol ssl.secure.random.implementation ssl.trustmanager.algorithm ssl.truststore.password \
    unclean.leader.election.interval.ms";

pub(super) fn moot_names() -> impl Iterator<Item = &'static str> {
    MOOT.split_whitespace()
}

/// Each name, or prefix that ends in a dot, with what comes of a value that asks for something.
pub fn all_foreign() -> impl Iterator<Item = (&'static str, Foreign)> {
    let lacking =
        LACKING.iter().flat_map(|(names, what, _)| names.iter().map(|name| (*name, Foreign::Lacking(what))));
    lacking.chain(MOOT_PREFIXES.split_whitespace().chain(moot_names()).map(|name| (name, Foreign::Moot)))
}

/// `None` if Kafka has no such setting either.
pub fn foreign(name: &str, value: &str) -> Option<Foreign> {
    let covers = |known: &str| name == known || known.ends_with('.') && name.starts_with(known);
    if let Some((_, what, harmless)) = LACKING.iter().find(|(names, ..)| names.iter().copied().any(covers)) {
        let value = value.replace(' ', "");
        let asks_nothing = value.is_empty() || harmless.contains(&value.as_str());
        return Some(if asks_nothing { Foreign::Moot } else { Foreign::Lacking(what) });
    }
    MOOT_PREFIXES.split_whitespace().chain(moot_names()).any(covers).then_some(Foreign::Moot)
}
