//! Reading for a group. A record is committed only after it has reached stdout.

use std::time::Duration;

use anyhow::{Context, Result};
use tidelog_client::{Client, Member, PerPartition, TopicPartition};
use tokio::time::timeout;

use super::reader::Reader;
use crate::failure::failure;
use crate::output::quoted;
use crate::process::stop_signals;

/// Somebody is waiting for the process to end, and the session runs out by itself anyway.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);

/// Shares the topic's partitions with the group's other members.
pub async fn read_as_member(
    client: &Client,
    group: &str,
    topic: &str,
    mut reader: Reader,
    commits: bool,
) -> Result<()> {
    let mut member = Member::new(client.clone(), group, topic);
    let mut committed = PerPartition::new();
    let read = until_signal(async {
        loop {
            if member.must_join()? {
                reader.unassign();
                // A replay may move the commits before the partitions come back.
                committed.clear();
                let partitions =
                    member.join().await.with_context(|| format!("cannot join {}", quoted(group)))?;
                reader.assign(&partitions, &client.starts(group, &partitions).await?).await?;
                if reader.is_done() {
                    // The ledger of skips learns where a member starts from its first fetch.
                    client.fetch(reader.positions().clone(), Duration::ZERO).await;
                }
            }
            if !reader.is_done() {
                reader.print_more().await?;
            }
            if reader.is_done() {
                return Ok(());
            }
            if commits && *reader.positions() != committed && member.commit(reader.positions()).await? {
                committed.clone_from(reader.positions());
            }
        }
    });
    read.await?;
    let is_committed =
        !commits || *reader.positions() == committed || member.commit(reader.positions()).await?;
    let _ = timeout(LEAVE_TIMEOUT, member.leave()).await;
    if !is_committed {
        let cause = format!("group {} rebalanced before the last commit", quoted(group));
        return Err(failure(cause, "nothing is lost, but the group will read the last records again"));
    }
    Ok(())
}

/// Reads chosen partitions without joining, which a broker allows only while the group has no members.
pub async fn read_chosen(
    client: &Client,
    group: &str,
    partitions: &[TopicPartition],
    mut reader: Reader,
) -> Result<()> {
    let commit = async |reader: &Reader| {
        let outcome = client.set_commits(group, reader.positions()).await;
        outcome.with_context(|| format!("cannot commit for {}", quoted(group)))
    };
    reader.assign(partitions, &client.commits(group).await?).await?;
    let mut committed = PerPartition::new();
    let read = until_signal(async {
        while !reader.is_done() {
            if *reader.positions() != committed {
                commit(&reader).await?;
                committed.clone_from(reader.positions());
            }
            reader.print_more().await?;
        }
        Ok(())
    });
    read.await?;
    commit(&reader).await
}

async fn until_signal(work: impl Future<Output = Result<()>>) -> Result<()> {
    let mut stop_wanted = stop_signals()?;
    tokio::select! {
        outcome = work => outcome,
        () = stop_wanted() => Ok(()),
    }
}
