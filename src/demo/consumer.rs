//! An ordinary member of a group. It follows rebalances, so replays and pauses work on it as on any other.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::time::Duration;

use serde::de::IgnoredAny;
use tidelog_client::{Client, Error, Member, PerPartition, Result};
use tidelog_wire::{ErrorCode, Offset};
use tokio::time::sleep;

use super::TICK;

const DOWN_AFTER_CRASH: Duration = Duration::from_secs(4);
/// A partition with this many records in hand is not fetched.
const ENOUGH_IN_HAND: usize = 5000;

pub struct Consumer {
    pub group: &'static str,
    pub number: u8,
    pub topic: &'static str,
    /// From each partition.
    pub most_per_tick: usize,
    /// Without a commit it starts at the end, and it goes down before it has made one.
    pub crashes_once: bool,
}

/// How far one partition has been read.
struct Progress {
    processed: Offset,
    fetched: Offset,
    /// The records between the two, and whether each is JSON.
    in_hand: VecDeque<(Offset, bool)>,
}

impl Progress {
    fn at(offset: Offset) -> Self {
        Self { processed: offset, fetched: offset, in_hand: VecDeque::new() }
    }

    /// A record that is not JSON is tried again and again. Says how many it got through.
    fn process(&mut self, most: usize) -> usize {
        let count = self.in_hand.iter().take(most).take_while(|(_, is_json)| *is_json).count();
        self.in_hand.drain(..count);
        self.processed = self.in_hand.front().map_or(self.fetched, |(offset, _)| *offset);
        count
    }
}

impl Consumer {
    pub const fn healthy(group: &'static str, number: u8, topic: &'static str) -> Self {
        Self { group, number, topic, most_per_tick: 100, crashes_once: false }
    }

    pub fn client_id(&self) -> String {
        format!("{}-{}", self.group, self.number)
    }

    /// Returns only if the broker refuses something.
    pub async fn run(&self, client: Client) -> Result<()> {
        if self.crashes_once {
            let mut member = Member::new(client.clone(), self.group, self.topic);
            let mut partitions = self.join(&client, &mut member).await?;
            while self.read(&client, &mut partitions).await? == 0 {}
            member.leave().await;
            sleep(DOWN_AFTER_CRASH).await;
        }
        let (mut member, mut partitions) =
            (Member::new(client.clone(), self.group, self.topic), PerPartition::new());
        loop {
            if member.must_join()? {
                partitions = self.join(&client, &mut member).await?;
            }
            self.read(&client, &mut partitions).await?;
            if !partitions.is_empty() {
                member
                    .commit(&partitions.iter().map(|(key, it)| (key.clone(), it.processed)).collect())
                    .await?;
            }
        }
    }

    async fn join(&self, client: &Client, member: &mut Member) -> Result<PerPartition<Progress>> {
        let partitions = member.join().await?;
        let commits = client.starts(self.group, &partitions).await?;
        let starts = client.bounds(&partitions).await?.into_iter().map(|(partition, log)| {
            let without_commit = if self.crashes_once { log.end } else { log.start };
            let start = commits.get(&partition).map_or(without_commit, |commit| commit.offset);
            (partition, Progress::at(start))
        });
        Ok(starts.collect())
    }

    /// One tick's work. Says how many records it processed.
    async fn read(&self, client: &Client, partitions: &mut PerPartition<Progress>) -> Result<usize> {
        sleep(TICK).await;
        let wanted = partitions.iter().filter(|(_, progress)| progress.in_hand.len() < ENOUGH_IN_HAND);
        let positions = wanted.map(|(partition, progress)| (partition.clone(), progress.fetched)).collect();
        for (partition, outcome) in client.fetch(positions, Duration::ZERO).await {
            let progress = partitions.get_mut(&partition).expect("it was asked for");
            match outcome {
                Ok(fetched) => {
                    progress.fetched = fetched.read(|record| {
                        let parsed = serde_json::from_slice::<IgnoredAny>(record.value.unwrap_or_default());
                        progress.in_hand.push_back((record.offset, parsed.is_ok()));
                        ControlFlow::Continue(())
                    })?;
                }
                Err(Error::Refused { code: ErrorCode::OffsetOutOfRange, .. }) => {
                    let logs = client.bounds(std::slice::from_ref(&partition)).await?;
                    *progress = Progress::at(logs[&partition].start);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(partitions.values_mut().map(|progress| progress.process(self.most_per_tick)).sum())
    }
}
