use tidelog_coordinator::{Order, ReplayRequest};
use tidelog_wire::extension::steering::{CancelReplay, Evict, GetStatus, Pause, Resume, StartReplay, Status};
use tidelog_wire::{ErrorCode, Refusal};
use uuid::Uuid;

use super::Serve;
use crate::api::Caller;
use crate::groups::{self, audit};
use crate::node::Node;

fn unknown_topic(topic: &str) -> Refusal {
    Refusal::new(ErrorCode::InvalidRequest, format!("There is no topic '{topic}'."))
}

async fn give(node: &Node, group: &str, order: Order<'_>, token: Option<Uuid>) -> Result<Status, Refusal> {
    let step = groups::ask(node, group, |turn| {
        turn.check_writable()?;
        turn.shard.order(turn.now, group, order, turn.effects)?;
        turn.shard.status(turn.now, group, token)
    });
    step.await?
}

impl Serve for StartReplay {
    async fn serve(self, caller: &Caller<'_>, client_id: &str) -> Result<Status, Refusal> {
        let node = caller.node;
        if self.group.is_empty() || self.group.len() > i16::MAX as usize {
            return Err(Refusal::new(ErrorCode::InvalidGroupId, "A group's name has 1 to 32767 bytes."));
        }
        audit::catch_up(node, groups::shard_for(node, &self.group)?, Some(&self.group)).await;
        let parts: Vec<_> = self.targets.iter().map(|it| (it.topic.as_str().into(), it.partition)).collect();
        let (findings, by) = (audit::survey(node, parts).await, caller.origin(client_id).actor(&self.user));
        let mut request = ReplayRequest::new(&self, by, &audit::bounds(&findings), &node.catalog)?;
        request.note_hollows(&findings);
        give(node, &self.group, Order::Replay(Box::new(request)), Some(self.token)).await
    }
}

impl Serve for CancelReplay {
    async fn serve(self, caller: &Caller<'_>, client_id: &str) -> Result<Status, Refusal> {
        give(caller.node, &self.group, Order::Cancel(caller.origin(client_id).actor(&self.user)), None).await
    }
}

impl Serve for Evict {
    async fn serve(self, caller: &Caller<'_>, client_id: &str) -> Result<Status, Refusal> {
        let by = caller.origin(client_id).actor(&self.user);
        give(caller.node, &self.group, Order::Evict(&self.member, by), None).await
    }
}

impl Serve for Pause {
    async fn serve(self, caller: &Caller<'_>, client_id: &str) -> Result<Status, Refusal> {
        let node = caller.node;
        if let Some(topic) = self.topics.iter().find(|topic| node.catalog.read().topic_named(topic).is_err())
        {
            return Err(unknown_topic(topic));
        }
        audit::catch_up(node, groups::shard_for(node, &self.group)?, Some(&self.group)).await;
        give(node, &self.group, Order::Pause(&self.topics, caller.origin(client_id).actor(&self.user)), None)
            .await
    }
}

impl Serve for Resume {
    async fn serve(self, caller: &Caller<'_>, client_id: &str) -> Result<Status, Refusal> {
        let (node, group) = (caller.node, &self.group);
        // A topic that was paused may have been deleted since.
        let paused = groups::on_group(node, group, |turn| turn.shard.paused(group).cloned()).await?.answer;
        let is_known = |topic: &String| {
            node.catalog.read().topic_named(topic).is_ok()
                || paused.as_ref().is_some_and(|it| it.topics.contains(topic))
        };
        if let Some(topic) = self.topics.iter().find(|topic| !is_known(topic)) {
            return Err(unknown_topic(topic));
        }
        give(node, group, Order::Resume(&self.topics, caller.origin(client_id).actor(&self.user)), None).await
    }
}

impl Serve for GetStatus {
    async fn serve(self, caller: &Caller<'_>, _: &str) -> Result<Status, Refusal> {
        groups::ask(caller.node, &self.group, |turn| turn.shard.status(turn.now, &self.group, self.token))
            .await?
    }
}
