use tidelog_wire::Refusal;
use tidelog_wire::extension::history::{Checkpoint, GetHistory, GetPositions, History};

use super::Serve;
use crate::api::Caller;
use crate::groups::{self, audit};

impl Serve for GetHistory {
    async fn serve(self, caller: &Caller<'_>, _: &str) -> Result<History, Refusal> {
        let (node, group) = (caller.node, &self.group);
        audit::check_enabled(node)?;
        audit::catch_up(node, groups::shard_for(node, group)?, Some(group)).await;
        let mut history = groups::ask(node, group, |turn| turn.shard.history(turn.now, group)).await??;
        // An undo must not apply them to a later topic of the same name.
        let catalog = node.catalog.read();
        for event in &mut history.events {
            let is_later = |name: &str| {
                catalog.topic_named(name).is_ok_and(|it| it.partitions[0].created_ms > event.at_ms)
            };
            event.moves.retain(|step| !is_later(&step.topic));
        }
        Ok(history)
    }
}

impl Serve for GetPositions {
    async fn serve(self, caller: &Caller<'_>, _: &str) -> Result<Checkpoint, Refusal> {
        let (node, group) = (caller.node, &self.group);
        audit::check_enabled(node)?;
        let mut checkpoint =
            groups::ask(node, group, |turn| turn.shard.positions(turn.now, group, self.as_of_ms)).await??;
        // An offset in an earlier topic of the same name means nothing now.
        let catalog = node.catalog.read();
        checkpoint.positions.retain(|position| {
            catalog
                .topic_named(&position.topic)
                .is_ok_and(|topic| topic.partitions[0].created_ms <= checkpoint.at_ms)
        });
        Ok(checkpoint)
    }
}
