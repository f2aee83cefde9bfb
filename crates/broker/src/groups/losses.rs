//! Carries what `tidelog inspect cut` has given up into the ledgers of the groups that had not read it.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tidelog_coordinator::Part;
use tidelog_wire::{Offset, PartitionId, TopicId};
use tokio::time::{sleep, timeout};

use super::{ask_coordinators, on_shard};
use crate::node::Node;
use crate::queries::Query;

/// A line for each range that no ledger has been told of: topic id, partition, first offset, end.
const FILE: &str = "lost";
const RETRY_DELAY: Duration = Duration::from_millis(100);
const MAX_DELAY_OF_START: Duration = Duration::from_secs(10);

pub type Loss = (PartitionId, Range<Offset>);

/// Call it before the records go.
pub fn note(data_dir: &Path, losses: &[Loss]) -> io::Result<()> {
    let line =
        |(id, range): &Loss| format!("\n{} {} {} {} .", id.topic, id.partition, range.start, range.end);
    let mut file = File::options().create(true).append(true).open(data_dir.join(FILE))?;
    file.write_all(losses.iter().map(line).collect::<String>().as_bytes())?;
    file.sync_all()?;
    File::open(data_dir)?.sync_all()
}

/// A line that was torn is one whose records were not cut.
pub fn parse(line: &str) -> Option<Loss> {
    let [topic, partition, first, end, "."] = Vec::from_iter(line.split(' '))[..] else { return None };
    let id = PartitionId { topic: TopicId::parse(topic)?, partition: partition.parse().ok()? };
    Some((id, Offset(first.parse().ok()?)..Offset(end.parse().ok()?)))
}

/// No client is served meanwhile, since a group that commits past a gap would seem to have read it. If the
/// coordinators are slow, it gives the rest of the work back.
pub async fn enter(node: Arc<Node>) -> impl Future<Output = ()> {
    let mut entering = Box::pin(keep_trying(node));
    let is_done = timeout(MAX_DELAY_OF_START, &mut entering).await.is_ok();
    async move {
        if !is_done {
            entering.await;
        }
    }
}

async fn keep_trying(node: Arc<Node>) {
    let path = node.config.data_dir.join(FILE);
    let text = match fs::read(&path) {
        Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        Err(error) if error.kind() == ErrorKind::NotFound => return,
        Err(error) => {
            return tracing::error!(
                "{} cannot be read, so no ledger lists what `tidelog inspect cut` gave up: {error}\n  help: let \
                 this user read the file, and start the broker again",
                path.display()
            );
        }
    };
    let named = |(id, range): Loss| {
        Some(((node.catalog.read().image.topic(id.topic)?.name.clone(), id.partition), range))
    };
    let losses: Vec<_> = text.lines().filter_map(parse).filter_map(named).collect();
    let question = |shards| EnterLosses { shards, losses: losses.clone() };
    while !ask_coordinators(&node, question).await.into_iter().all(|answer| answer == Ok(true)) {
        sleep(RETRY_DELAY).await;
    }
    // If this is undone, entering them again changes nothing.
    let _ = fs::remove_file(path);
}

#[derive(Serialize, Deserialize)]
pub struct EnterLosses {
    shards: Vec<usize>,
    losses: Vec<(Part, Range<Offset>)>,
}

impl Query for EnterLosses {
    const NAME: &str = "EnterLosses";
    type Answer = bool;

    async fn answer(self, node: &Node) -> bool {
        let enter = async |index: usize| {
            let step = on_shard(node, index, |turn| {
                turn.check_writable().ok()?;
                turn.shard.enter_losses(turn.now, &self.losses, turn.effects);
                Some(())
            });
            step.await.ok()?.confirmed(node).await.ok()?
        };
        join_all(self.shards.iter().copied().map(enter)).await.iter().all(Option::is_some)
    }
}
