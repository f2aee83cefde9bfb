//! The clients under test, and which features each has.

use std::fmt;

#[derive(Clone, Copy, PartialEq)]
pub enum Library {
    Java,
    KafkaPython2,
    KafkaPython3,
    ConfluentKafka,
    Aiokafka,
    FranzGo,
    Sarama,
    KafkaJs,
}

use Library::*;

/// A library, perhaps told that the broker is an old Kafka release so that it sends old requests.
#[derive(Clone, Copy, PartialEq)]
pub struct Client {
    pub library: Library,
    pub release: Option<&'static str>,
    /// It joins groups with `group.protocol=consumer` (KIP-848).
    pub has_new_groups: bool,
}

impl Library {
    pub const fn current(self) -> Client {
        Client { library: self, release: None, has_new_groups: false }
    }

    pub const fn with_new_groups(self) -> Client {
        Client { has_new_groups: true, ..self.current() }
    }

    const fn pinned(self, release: &'static str) -> Client {
        Client { release: Some(release), ..self.current() }
    }
}

pub const CURRENT: [Client; 8] = [
    Java.current(),
    KafkaPython2.current(),
    KafkaPython3.current(),
    ConfluentKafka.current(),
    Aiokafka.current(),
    FranzGo.current(),
    Sarama.current(),
    KafkaJs.current(),
];

pub const NEW_GROUPS: [Client; 3] =
    [Java.with_new_groups(), ConfluentKafka.with_new_groups(), FranzGo.with_new_groups()];

/// 0.11 brought the record format that Kafka 4 requires, 2.1 zstd and leader epochs, 2.4 flexible
/// encoding, and 3.1 topic ids in Fetch.
pub const PINNED: [Client; 8] = [
    KafkaPython2.pinned("0.11"),
    KafkaPython2.pinned("2.1"),
    Sarama.pinned("0.11.0.0"),
    Sarama.pinned("1.1.0"),
    Sarama.pinned("2.3.0"),
    FranzGo.pinned("0.11.0"),
    FranzGo.pinned("2.4"),
    FranzGo.pinned("3.1"),
];

/// Those whose drivers can use transactions.
pub const TRANSACTIONAL: [Client; 2] = [Java.current(), ConfluentKafka.current()];

impl Client {
    pub fn codecs(self) -> &'static [&'static str] {
        let all = &["none", "gzip", "snappy", "lz4", "zstd"];
        match (self.library, self.release) {
            (KafkaJs, _) => &all[..2],
            (_, Some(release)) if release.starts_with(['0', '1']) => &all[..4],
            _ => all,
        }
    }

    pub fn commit_modes(self) -> &'static [&'static str] {
        match self.library {
            Aiokafka | Sarama | KafkaJs => &["sync", "auto"],
            _ => &["sync", "async", "auto"],
        }
    }

    pub fn has_cooperative_rebalancing(self) -> bool {
        !matches!(self.library, KafkaPython2 | Aiokafka | KafkaJs)
    }

    pub fn has_static_membership(self) -> bool {
        self.library != KafkaJs
    }

    pub fn is_an_iterator(self) -> bool {
        matches!(self.library, KafkaPython2 | KafkaPython3 | Aiokafka)
    }

    pub fn can_delete_groups(self) -> bool {
        self.library != Aiokafka
    }

    /// What `auto.offset.reset=none` raises without a commit, and with one that is out of range.
    pub fn errors_without_reset(self) -> Option<[&'static str; 2]> {
        match self.library {
            Java => Some(["NoOffsetForPartitionException", "OffsetOutOfRangeException"]),
            KafkaPython2 | KafkaPython3 | Aiokafka => {
                Some(["NoOffsetForPartitionError", "OffsetOutOfRangeError"])
            }
            ConfluentKafka => Some(["No offset stored", "Offset out of range"]),
            FranzGo => Some(["no prior committed offset", "OFFSET_OUT_OF_RANGE"]),
            Sarama | KafkaJs => None,
        }
    }
}

impl fmt::Display for Client {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self.library {
            Java => "java",
            KafkaPython2 => "kafka-python-2",
            KafkaPython3 => "kafka-python-3",
            ConfluentKafka => "confluent-kafka",
            Aiokafka => "aiokafka",
            FranzGo => "franz-go",
            Sarama => "sarama",
            KafkaJs => "kafkajs",
        })?;
        let variant = self.release.or(self.has_new_groups.then_some("848"));
        variant.map_or(Ok(()), |variant| write!(formatter, "@{variant}"))
    }
}
