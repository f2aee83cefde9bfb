//! The settings of a group.

use super::Kind::{self, Long, OneOf};
use super::Setting;
use super::topic::setting;

/// In the order of their names.
#[rustfmt::skip]
pub static GROUP: &[Setting] = &[
    setting("added.partitions", OneOf(&["earliest", "client"]), "earliest", &[("group.added.partitions", 1)],
        "Where a partition starts that is added to a topic the group already reads: at its first record, or where the client chooses."),
    setting("consumer.assignment.interval.ms", Kind::at_least(0), "0", &[("group.consumer.assignment.interval.ms", 1)],
        "With the consumer protocol, the least time from one assignment to the next. A large group waits a little anyway."),
    setting("consumer.heartbeat.interval.ms", Kind::at_least(1), "5000", &[("group.consumer.heartbeat.interval.ms", 1)],
        "With the consumer protocol, the time between a member's heartbeats while nothing changes."),
    setting("consumer.session.timeout.ms", Kind::at_least(1), "45000", &[("group.consumer.session.timeout.ms", 1)],
        "With the consumer protocol, how long a member may be silent before it is removed."),
    setting("retention.hold.bytes", Long(0), "0", &[("group.retention.hold.bytes", 1)],
        "Per partition, how much unread data retention keeps for the group beyond the topic's limits."),
    setting("start.position", OneOf(&["client", "first-assignment", "earliest"]), "client", &[("group.start.position", 1)],
        "Where a partition with no commit starts: by the client's auto.offset.reset, at the log's end when the group first got it, or at its first record."),
];
