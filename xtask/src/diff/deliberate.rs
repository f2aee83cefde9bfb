//! The differences from Kafka that are meant. `docs/differences.md` lists the same table for users.

use std::collections::BTreeSet;

use super::compare::Difference;

struct Deliberate {
    what: &'static str,
    why: &'static str,
    /// Each is `API | scenario / part / step | path | Kafka's value | ours`, where `*` stands for any
    /// text. Keep them narrow: whatever they match is never looked at again.
    patterns: &'static [&'static str],
}

/// A run need not see this one.
const OCCASIONAL: Deliberate = Deliberate {
    what: "A write or commit outside its transaction gets TRANSACTION_ABORTABLE from Produce v11 and \
           TxnOffsetCommit v4, and INVALID_TXN_STATE before.",
    why: "The answer follows the version. A busy Kafka sometimes gives the other one.",
    patterns: &[
        "* | transactional * | *.error_code | 48 | 120",
        "* | transactional * | *.error_code | 120 | 48",
    ],
};

const TABLE: &[Deliberate] = &[
    Deliberate {
        what: "ApiVersions also lists key 20000.",
        why: "It carries Tidelog's own requests. Clients pass over keys that they do not know.",
        patterns: &["ApiVersions | * | api_keys[20000] | absent | {*"],
    },
    Deliberate {
        what: "Only the APIs, versions and features in ApiVersions are served. Those for \
               share and streams groups and log levels are \
               not.",
        why: "Clients ask first, and fall back or say what is missing.",
        patterns: &[
            "ApiVersions | * | api_keys[*] | {* | absent",
            "ApiVersions | * | api_keys[*].max_version | * | *",
            "ApiVersions | * | *_features[*] | {* | absent",
            "ApiVersions | * | supported_features[*].min_version | 0 | *",
            // Before v4, Kafka leaves out the features that can be turned off.
            "ApiVersions | * | supported_features[*] | absent | {*",
            "ListConfigResources | * | config_resources[8:1] | {* | absent",
        ],
    },
    Deliberate {
        what: "A request on which Kafka fails with UNKNOWN_SERVER_ERROR, hangs up or never replies gets an \
               answer: null records, a batch that does not decompress, an unknown operation or isolation \
               level, a negative size limit, the waiting SyncGroup of a member that leaves.",
        why: "The client is served, or learns the cause.",
        patterns: &[
            "Produce | produce targets / null records | reply | silence | *error_code=87 *",
            "Produce | bad batch * | *.error_code | -1 | 87",
            "Produce | bad batch compression / codec * | *.error_code | -1 | 2",
            "AlterConfigs | * / a resource twice | reply | silence | *error_code=42 *",
            "IncrementalAlterConfigs | * / unknown operation / * | *.error_code | -1 | 42",
            "DescribeAcls | bad bodies / * | reply | hang-up | *error_code=42*",
            "CreateAcls | create acls / any * | *.error_code | -1 | *",
            "AddPartitionsToTxn | bad bodies / * | reply | silence | *error_code=0*",
            "* | * / unknown isolation | *error_code | -1 | 0",
            "Fetch | fetch limits / * | *.error_code | -1 | 0",
            "SyncGroup | group walk * | reply | silence | *error_code=25 *",
        ],
    },
    Deliberate {
        what: "Malformed batches that Kafka stores are refused: wrong offset deltas or lengths, bytes \
               after the batch or its compressed stream, a producer id without an epoch, a producer's claim \
               of LogAppendTime.",
        why: "Consumers would fail on them, see an offset twice, or trust a false time.",
        patterns: &[
            "Produce | bad batch compression / junk after* | *.error_code | 0 | 87",
            "Produce | bad batch compression / two streams, Xerial* | *.error_code | 0 | 87",
            "Produce | bad batch framing / * after / write | *.error_code | 0 | 87",
            "Produce | bad batch headers / offset delta* | *.error_code | 0 | 87",
            "Produce | bad batch headers / producer without an epoch* | *.error_code | 0 | 87",
            "Produce | bad batch records / *length* | *.error_code | 0 | 87",
            "Produce | bad batch headers / append time claimed* | *.error_code | 0 | 32",
        ],
    },
    Deliberate {
        what: "A batch with broken framing fails only its own partition, and may get INVALID_RECORD where \
               Kafka says CORRUPT_MESSAGE.",
        why: "Good batches in the same request are stored, and clients do not retry what can never \
              succeed.",
        patterns: &[
            "Produce | produce targets / some partitions bad | *.error_code | 2 | *",
            "Produce | bad batch framing / zeros after / write | *.error_code | 2 | 87",
            "Produce | bad batch framing / length one short / write | *.error_code | 2 | 87",
        ],
    },
    Deliberate {
        what: "A Produce that names a partition twice has both batches stored and answered.",
        why: "Kafka drops one of them without a word.",
        patterns: &[
            "Produce | produce targets / a partition twice | *partition_responses[2] | absent | *",
            "Produce | produce targets / illegal name | responses[nil] | absent | *",
        ],
    },
    Deliberate {
        what: "A group, partition or resource that another request names twice is answered once.",
        why: "A small request cannot ask for a huge reply.",
        patterns: &[
            "DescribeConfigs | describe configs / twice | results[*] | {* | absent",
            "AddPartitionsToTxn | transaction partitions / again and more | *partition[1] | {* | absent",
            "DescribeGroups | * / twice, with operations | groups[*] | {* | absent",
            "IncrementalAlterConfigs | * / a resource twice | responses[*] | {* | absent",
            "OffsetFetch | fetch commits / repeated* | *partitions[0] | {* | absent",
            "OffsetFetch | fetch commits / a group twice | groups[*] | {* | absent",
        ],
    },
    Deliberate {
        what: "The reply to a repeated batch has no append time, unless the topic uses LogAppendTime.",
        why: "Kafka reports the producer's own timestamp as the broker's.",
        patterns: &[
            "Produce | idempotent * | *.log_append_time_ms | 17000000* | -1",
            "Produce | transactional writes / repeat | *.log_append_time_ms | 17000000* | -1",
        ],
    },
    Deliberate {
        what: "Beside an error, a partition's log start offset in Produce is always -1, and its aborted \
               transactions in Fetch are always null.",
        why: "An error has one shape. In Kafka these fields depend on which check failed.",
        patterns: &[
            "Produce | bad batch * / write | *.log_start_offset | 0 | -1",
            "Produce | idempotent * | *.log_start_offset | * | -1",
            "Produce | transactional writes / * | *.log_start_offset | 0 | -1",
            "Produce | produce limits / no key* | *.log_start_offset | 0 | -1",
            "Produce | produce timestamps / * / write | *.log_start_offset | 0 | -1",
            "Fetch | * | *.aborted_transactions | [] | null",
        ],
    },
    Deliberate {
        what: "A fetch lists only the aborted transactions that overlap the batches in its reply.",
        why: "Kafka also lists some that begin after them, which clients pass over.",
        patterns: &["Fetch | transactional reads / 1 from * | *.aborted_transactions[*] | {* | absent"],
    },
    OCCASIONAL,
    Deliberate {
        what: "An EndTxn v5 that commits what has been aborted, such as by a timeout, gets PRODUCER_FENCED.",
        why: "Kafka Streams recovers from it, and dies of Kafka's INVALID_TXN_STATE.",
        patterns: &[
            "EndTxn | transaction ends / commits: false / the opposite | error_code | 48 | 90",
            "EndTxn | transactional ids / a timeout / commit | error_code | 48 | 90",
        ],
    },
    Deliberate {
        what: "Timestamps below -1 count when the largest is worked out.",
        why: "A batch's header and a lookup agree with the records.",
        patterns: &[
            "Fetch | produce timestamps / negative / read back | *.max_timestamp | -1 | *",
            "ListOffsets | produce timestamps / negative / largest | * | -1 | *",
            "Fetch | produce timestamps / least / read back | *.max_timestamp | -1 | *",
            "ListOffsets | produce timestamps / least / largest | * | -1 | *",
        ],
    },
    Deliberate {
        what: "A lookup of the largest timestamp ignores deleted records.",
        why: "Kafka can answer with an offset that cannot be fetched.",
        patterns: &["ListOffsets | offsets by time / -3 in the emptied log | * | * | -1"],
    },
    Deliberate {
        what: "A fetch never ends a partition with part of a batch, so the reply's size limit leaves more \
               room for other partitions.",
        why: "Clients throw a partial batch away.",
        patterns: &[
            "Fetch | fetch limits / limit on the whole | *.records[*] | absent | {*",
            "Fetch | fetch limits / limit on the whole | *.records[*] | {* | absent",
        ],
    },
    Deliberate {
        what: "A fetch that names an unknown partition does not wait, and a deleted topic's id always gets \
               UNKNOWN_TOPIC_ID.",
        why: "The client refreshes its metadata at once.",
        patterns: &[
            "Fetch | fetch waits / not at all / unknown partition | reply | silence | *error_code=3 *",
            "Fetch | fetch session rules / re-created topic / * | *.error_code | *3 | 100",
            "Fetch | fetch waits / until the topic is deleted / fetch | *.error_code | 3 | 100",
        ],
    },
    Deliberate {
        what: "A fetch of no partitions opens no session.",
        why: "It would take a slot from a client that reads.",
        patterns: &["Fetch | fetch session rules / opened on nothing / * | session_id | <session 1> | 0"],
    },
    Deliberate {
        what: "A Metadata request that creates a topic describes it in the same reply.",
        why: "The first send needs no retry.",
        patterns: &["Metadata | metadata / created by asking / ask | *.error_code | 3 | 0"],
    },
    Deliberate {
        what: "A Metadata request that mixes names and ids, or gives an id before v12, has each topic \
               answered on its own.",
        why: "Kafka fails the whole request, or leaves the named topics out.",
        patterns: &[
            "Metadata | metadata / by * | brokers[] | absent | *",
            "Metadata | metadata / by * | cluster_id | null | *",
            "Metadata | metadata / by * | controller_id | -1 | 1",
            "Metadata | metadata / by neither | * | * | *",
            "Metadata | metadata / by id and by name | topics[~0u]* | * | *",
            "Metadata | metadata / by id with another's name | topics[~0u] | *error_code=42 * | absent",
        ],
    },
    Deliberate {
        what: "After a change in its group, a member of the consumer protocol is given a shorter \
               heartbeat interval, which then grows back to the configured one.",
        why: "Members learn of changes only by asking, so the group settles sooner.",
        patterns: &["ConsumerGroupHeartbeat | * | heartbeat_interval_ms | 5000 | *"],
    },
    Deliberate {
        what: "An empty group that changes protocol goes on counting its generations or epochs.",
        why: "The guards after a replay tell old commits from new ones by that number.",
        patterns: &[
            "ConsumerGroupHeartbeat | consumer migration / while empty / new joins | member_epoch | 2 | 3",
            "JoinGroup | consumer migration / while empty / old joins | generation_id | 1 | 5",
        ],
    },
    Deliberate {
        what: "Quotas for addresses and `controller_mutation_rate` are refused.",
        why: "They would not be enforced.",
        patterns: &[
            "AlterClientQuotas | alter quotas / address* | *.error_code | 0 | 42",
            "AlterClientQuotas | alter quotas / mutations* | *.error_code | 0 | 42",
        ],
    },
    Deliberate {
        what: "Topics have one more setting, `durability`.",
        why: "It chooses whether `acks=all` waits for a sync.",
        patterns: &["* | * | *configs[durability] | absent | {*"],
    },
    Deliberate {
        what: "An unset `min.insync.replicas` is shown as a default, not as a cluster-wide setting.",
        why: "Its default follows the topic's replica count, and nobody set it.",
        patterns: &[
            "* | * | *configs[min.insync.replicas]*source | 3 | 5",
            "DescribeConfigs | * | *configs[min.insync.replicas].synonyms[1] | {* | absent",
        ],
    },
    Deliberate {
        what: "A setting's synonyms always end with its default, and CreateTopics shows each value as it \
               was understood.",
        why: "The reply says what is in force, and what would be without the setting.",
        patterns: &[
            "DescribeConfigs | * | *.synonyms[*] | absent | *source=5}",
            "CreateTopics | config values on creation / * | *.value | * | *",
        ],
    },
    Deliberate {
        what: "An ACL whose host is a name, and a filter with an unknown operation, are refused.",
        why: "Neither can ever match, so such a denial would only seem to protect.",
        patterns: &[
            "CreateAcls | create acls / a host's name | *.error_code | 0 | 42",
            "DescribeAcls | * acls / an unknown operation / describe | error_code | 0 | 42",
        ],
    },
    Deliberate {
        what: "An unknown broker setting is refused.",
        why: "Kafka stores a mistyped name and ignores it.",
        patterns: &["IncrementalAlterConfigs | edit broker configs / *=1 | *.error_code | 0 | 40"],
    },
];

/// The number of the entry that covers a difference.
pub fn excuse(difference: &Difference) -> Option<usize> {
    let Difference { api, path, reference, subject, .. } = difference;
    let fields = [&format!("{api:?}"), &difference.place(), path, reference, subject];
    let covers = |pattern: &&str| pattern.split(" | ").zip(fields).all(|(glob, text)| matches(glob, text));
    TABLE.iter().position(|entry| entry.patterns.iter().any(covers))
}

pub fn unused(seen: &BTreeSet<usize>) -> impl Iterator<Item = String> {
    let unseen = TABLE
        .iter()
        .enumerate()
        .filter(|(number, entry)| !seen.contains(number) && entry.what != OCCASIONAL.what);
    unseen.map(|(_, entry)| entry.row())
}

impl Deliberate {
    fn row(&self) -> String {
        format!("| {} | {} |", self.what, self.why)
    }
}

fn matches(glob: &str, text: &str) -> bool {
    let Some((head, tail)) = glob.split_once('*') else { return glob == text };
    text.strip_prefix(head).is_some_and(|rest| {
        (0..=rest.len()).filter_map(|skipped| rest.get(skipped..)).any(|rest| matches(tail, rest))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_docs_list_the_same_differences() {
        let docs = include_str!("../../../docs/differences.md");
        let table = docs.lines().skip_while(|line| *line != "| Difference | Why |").skip(2);
        let listed: Vec<_> = table.take_while(|line| line.starts_with('|')).collect();
        let rows: Vec<_> = TABLE.iter().map(Deliberate::row).collect();
        assert!(listed == rows, "the table in docs/differences.md should be:\n{}", rows.join("\n"));
    }

    #[test]
    fn every_pattern_names_all_five_fields() {
        for pattern in TABLE.iter().flat_map(|entry| entry.patterns) {
            assert_eq!(pattern.split(" | ").count(), 5, "{pattern}");
        }
    }

    #[test]
    fn a_star_stands_for_any_text() {
        assert!(matches("topics[*].error_code", "topics[a].partitions[0].error_code"));
        assert!(!matches("topics[*].error_code", "topics[a].error_code_2"));
    }
}
