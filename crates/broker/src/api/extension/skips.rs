use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tidelog_wire::extension::skips::{DismissSkip, GetSkips, Skip};
use tidelog_wire::{Offset, Refusal};
use tokio::time::sleep;

use super::Serve;
use crate::api::Caller;
use crate::groups::{self, audit};
use crate::node::Node;
use crate::queries::Query;

/// Whoever asks just after a restart is best served by waiting for the verdict on it.
const WAITS_FOR_VERDICT: usize = 10;
const WAIT: Duration = Duration::from_millis(200);

impl Serve for GetSkips {
    async fn serve(self, caller: &Caller<'_>, _: &str) -> Result<Vec<Skip>, Refusal> {
        caller.sight().skips(self.group).await
    }
}

pub async fn gather_skips(node: &Node, group: &Option<String>) -> Result<Vec<Skip>, Refusal> {
    audit::check_enabled(node)?;
    let shards = match group {
        Some(group) => {
            let index =
                groups::shard_for(node, group).map_err(|_| tidelog_coordinator::unknown_group(group))?;
            index..index + 1
        }
        None => 0..groups::shard_count(node),
    };
    let mut skips = Vec::new();
    for answer in groups::ask_shards(node, shards, |shards| ListSkips { shards, group: group.clone() }).await
    {
        skips.extend(answer??);
    }
    skips.sort_by(|a, b| {
        (&a.group, &a.topic, a.partition, a.first).cmp(&(&b.group, &b.topic, b.partition, b.first))
    });
    Ok(skips)
}

impl Serve for DismissSkip {
    async fn serve(self, caller: &Caller<'_>, _: &str) -> Result<(), Refusal> {
        let step = groups::ask(caller.node, &self.group, |turn| {
            turn.check_writable()?;
            turn.shard.dismiss(turn.now, &self.group, self.id, turn.effects)
        });
        step.await?
    }
}

#[derive(Serialize, Deserialize)]
pub struct ListSkips {
    shards: Vec<usize>,
    group: Option<String>,
}

impl Query for ListSkips {
    const NAME: &str = "ListSkips";
    type Answer = Result<Vec<Skip>, Refusal>;

    async fn answer(self, node: &Node) -> Self::Answer {
        audit::check_enabled(node)?;
        let group = self.group.as_deref();
        let lists = join_all(self.shards.iter().map(|index| list(node, *index, group))).await;
        Ok(lists.into_iter().collect::<Result<Vec<_>, _>>()?.concat())
    }
}

async fn list(node: &Node, index: usize, group: Option<&str>) -> Result<Vec<Skip>, Refusal> {
    audit::catch_up(node, index, group).await;
    for _ in 0..WAITS_FOR_VERDICT {
        if !groups::on_shard(node, index, |turn| turn.shard.is_verdict_near(turn.now, group)).await?.answer {
            break;
        }
        sleep(WAIT).await;
    }
    let entries =
        groups::on_shard(node, index, |turn| turn.shard.skips(group)).await?.confirmed(node).await??;
    let bounds = audit::bounds(
        &audit::survey(node, Vec::from_iter(entries.iter().map(|entry| entry.part.clone()))).await,
    );
    let (catalog, nothing) = (node.catalog.read(), Offset(i64::MAX)..Offset(i64::MAX));
    let skips = entries.into_iter().map(|entry| {
        let is_there = catalog.topic_named(&entry.part.0).is_ok_and(|topic| Some(topic.id) == entry.topic_id);
        let log = if is_there { bounds.get(&entry.part) } else { Some(&nothing) };
        entry.within(log)
    });
    Ok(skips.collect())
}
