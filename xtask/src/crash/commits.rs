//! A group that commits 1, 2, 3 and so on to every partition, so that a lost commit shows as a step back.

use anyhow::{Result, ensure};
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{FindCoordinatorRequest, OffsetCommitRequest, OffsetFetchRequest};

use super::ledger::Violation;
use super::link::{Link, accepted, text};
use super::workload::{PARTITIONS, TOPIC};

/// Bulk, so that the offsets topic rolls and is compacted many times in a run.
const METADATA_BYTES: usize = 200;

pub struct Committer {
    group: String,
    /// How many commits may be unanswered.
    window: i64,
    sent: i64,
    /// The latest commit that was acknowledged or read back, or 0.
    promised: i64,
    pub acknowledged: u64,
}

impl Committer {
    pub fn new(group: &str, window: i64) -> Committer {
        Committer { group: group.to_owned(), window, sent: 0, promised: 0, acknowledged: 0 }
    }

    /// Commits until the connection breaks.
    pub fn run(&mut self, link: &mut Link) -> Result<()> {
        let mut unanswered = 0;
        loop {
            while unanswered < self.window {
                self.sent += 1;
                link.send(&self.request())?;
                unanswered += 1;
            }
            for topic in link.receive::<OffsetCommitRequest>()?.topics {
                topic.partitions.iter().try_for_each(|answer| accepted(answer.error_code, "a commit"))?;
            }
            unanswered -= 1;
            self.promised = self.sent - unanswered;
            self.acknowledged += 1;
        }
    }

    fn request(&self) -> OffsetCommitRequest {
        let partitions = (0..PARTITIONS as i32).map(|index| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(index)
                .with_committed_offset(self.sent)
                .with_committed_metadata(Some(text(&"m".repeat(METADATA_BYTES))))
        });
        let topic =
            OffsetCommitRequestTopic::default().with_name(text(TOPIC)).with_partitions(partitions.collect());
        OffsetCommitRequest::default().with_group_id(text(&self.group)).with_topics(vec![topic])
    }

    /// All partitions must stand at one commit that was sent, and none before the promised one.
    pub fn check(&mut self, link: &mut Link) -> Result<()> {
        let find = FindCoordinatorRequest::default().with_key(text(&self.group));
        accepted(
            link.call_until_served(&find, |reply| reply.error_code)?.error_code,
            "to name a coordinator",
        )?;
        let request = OffsetFetchRequest::default().with_group_id(text(&self.group)).with_topics(None);
        let reply = link.call_until_served(&request, |reply| reply.error_code)?;
        accepted(reply.error_code, "to read commits")?;

        let answers = reply.topics.iter().flat_map(|topic| &topic.partitions);
        let mut found: Vec<i64> = answers.map(|answer| answer.committed_offset).collect();
        found.resize(PARTITIONS, 0);
        let Committer { group, sent, promised, .. } = &*self;
        ensure!(
            found == [found[0]; PARTITIONS] && (promised..=sent).contains(&&found[0]),
            Violation(format!("group {group} stands at {found:?}; {promised} was promised and {sent} sent"))
        );
        self.promised = found[0];
        Ok(())
    }
}
