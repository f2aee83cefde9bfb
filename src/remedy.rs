//! What a user can do about each error of the Kafka client.

use tidelog_client::Error;
use tidelog_wire::ErrorCode;

pub fn remedy(error: &Error) -> String {
    let help = match error {
        Error::GaveUp { last, .. } => match **last {
            Error::Refused { code, .. } => for_code(code).unwrap_or("check the brokers' logs, and try again"),
            _ => return remedy(last),
        },
        Error::UnknownPartition { count, .. } => {
            return format!("its partitions are 0 to {}", count.saturating_sub(1));
        }
        Error::Refused { code, .. } => {
            for_code(*code).unwrap_or("see to what the broker has named, and try again")
        }
        Error::Unreachable { .. } => {
            "start a broker with `tidelog serve`, or name one with -b HOST:PORT; \
             if you did not give this address, a broker advertises it"
        }
        Error::Disconnected { .. } | Error::BadReply { .. } => {
            "check that this is a broker's Kafka port, and look at its log; \
             one with TLS or a login needs --command-config"
        }
        Error::Untrusted { .. } => {
            "check security.protocol, ssl.truststore.location and ssl.keystore.location in --command-config"
        }
        Error::LoginFailed { .. } => {
            "check security.protocol, sasl.mechanism and sasl.jaas.config in --command-config"
        }
        Error::Silent { .. } => "check that this is a broker's Kafka port, and that the broker is not stuck",
        Error::Unsupported { .. } => "use Tidelog, or Apache Kafka 2.4 or later",
        Error::NotTidelog { .. } => {
            "other brokers keep no pauses, history or skips; `tidelog replay` moves their stopped groups"
        }
        Error::Unencodable { .. } => "shorten the names and values that you gave",
        Error::UnknownTopic(_) => {
            "`tidelog topics list` shows the topics, and `tidelog topics create` makes one"
        }
        Error::UnknownGroup(_) => "`tidelog groups --list` shows the groups",
        Error::UnknownBroker(_) => "`tidelog cluster status` shows the brokers",
        Error::DamagedBatch { .. } => "look at the broker's log; --from with a later offset reads on",
        Error::Omitted(_) => "look at the broker's log",
    };
    help.to_owned()
}

pub fn replay_remedy(error: &tidelog_replay::Error) -> String {
    match error {
        tidelog_replay::Error::Client(error) => remedy(error),
        tidelog_replay::Error::Refused { help, .. } => help.clone(),
        tidelog_replay::Error::Row { error, .. } => replay_remedy(error),
    }
}

fn for_code(code: ErrorCode) -> Option<&'static str> {
    use ErrorCode::*;
    Some(match code {
        TopicAlreadyExists => "choose another name, or pass --if-not-exists",
        InvalidTopicException => "a topic's name is 1 to 249 letters, digits, dots, underscores and hyphens",
        InvalidPartitions => "give the number of partitions that the topic is to have; it can only grow",
        InvalidReplicationFactor => "give a --replication-factor from 1 to the number of brokers",
        InvalidConfig => "`tidelog config` with no KEY=VALUE lists the settings and their values",
        MessageTooLarge | RecordListTooLarge => {
            "raise it with `tidelog config topic NAME max.message.bytes=N`"
        }
        InvalidRecord => "a compacted topic needs keys, which --key-separator splits off each line",
        NotEnoughReplicas | NotEnoughReplicasAfterAppend => {
            "bring the missing brokers back, or lower the topic's min.insync.replicas"
        }
        BrokerIdNotRegistered | VoterNotFound => "`tidelog cluster status` shows the brokers and the voters",
        ResourceNotFound => "`tidelog alerts list` and `tidelog users list` show what there is",
        PolicyViolation => "check the topic's cleanup.policy and the broker's policies",
        NonEmptyGroup => "stop the group's consumers first",
        UnknownMemberId => "stop the group's consumers first: only its members can commit while it has any",
        GroupSubscribedToTopic => "stop the group's consumers of this topic first",
        InconsistentGroupProtocol => "the group's members do not offer the range assignor; use another group",
        TopicAuthorizationFailed | GroupAuthorizationFailed | ClusterAuthorizationFailed => {
            "ask the cluster's operator for access, which `tidelog acls add` gives"
        }
        SecurityDisabled => "ACLs need brokers that were started with authorizer.class.name",
        _ => return None,
    })
}
