//! The rights that Tidelog's own requests need. One without a rule here does not compile.
//!
//! Looking at a group needs what fetching its commits needs, and moving it needs what committing needs.

use tidelog_access::Operation::{Describe, Read};
use tidelog_access::{On, Rights};
use tidelog_lag::alerts::{AlertAction, ListAlerts};
use tidelog_lag::{HistoryOf, Selection};
use tidelog_wire::Refusal;
use tidelog_wire::extension::Call;
use tidelog_wire::extension::history::{Checkpoint, Event, EventKind, GetHistory, GetPositions, History};
use tidelog_wire::extension::skips::{DismissSkip, GetSkips};
use tidelog_wire::extension::steering::{CancelReplay, Evict, GetStatus, Pause, Resume, StartReplay, Status};

use crate::api::Demand;
use crate::groups;
use crate::node::Node;

/// It is not asked about a caller who has all rights.
pub trait Ruled: Call {
    async fn admit(&self, node: &Node, rights: &Rights) -> Result<(), Refusal>;

    /// Takes out the topics that the caller may not describe.
    fn narrow(reply: &mut Self::Reply, rights: &Rights);
}

/// These are answered through a [`Sight`](crate::lag::Sight), as the HTTP routes are.
macro_rules! through_sight {
    ($($call:ty),*) => {$(
        impl Ruled for $call {
            async fn admit(&self, _: &Node, _: &Rights) -> Result<(), Refusal> {
                Ok(())
            }

            fn narrow(_: &mut Self::Reply, _: &Rights) {}
        }
    )*};
}
through_sight!(Selection, HistoryOf, ListAlerts, AlertAction, GetSkips);

macro_rules! looking {
    ($($call:ty => $narrow:ident,)*) => {$(
        impl Ruled for $call {
            async fn admit(&self, _: &Node, rights: &Rights) -> Result<(), Refusal> {
                rights.require(Describe, On::Group(&self.group))
            }

            fn narrow(reply: &mut Self::Reply, rights: &Rights) {
                $narrow(reply, rights);
            }
        }
    )*};
}
looking! {
    GetHistory => narrow_history,
    GetPositions => narrow_checkpoint,
    GetStatus => narrow_status,
}

/// Each gives the topics that it names. None means all of the group's.
macro_rules! steering {
    ($($call:ty => |$it:pat_param| $topics:expr,)*) => {$(
        impl Ruled for $call {
            async fn admit(&self, node: &Node, rights: &Rights) -> Result<(), Refusal> {
                let $it = self;
                may_commit(node, rights, &self.group, $topics).await
            }

            fn narrow(reply: &mut Status, rights: &Rights) {
                narrow_status(reply, rights);
            }
        }
    )*};
}
steering! {
    StartReplay => |call| call.targets.iter().map(|target| &target.topic).collect(),
    Pause => |call| call.topics.iter().collect(),
    Resume => |call| call.topics.iter().collect(),
    CancelReplay => |_| Vec::new(),
    Evict => |_| Vec::new(),
}

impl Ruled for DismissSkip {
    async fn admit(&self, node: &Node, rights: &Rights) -> Result<(), Refusal> {
        rights.require(Read, On::Group(&self.group))?;
        let skips = super::gather_skips(node, &Some(self.group.clone())).await?;
        skips.iter().filter(|skip| skip.id == self.id).try_for_each(|skip| may_read(rights, &skip.topic))
    }

    fn narrow((): &mut (), _: &Rights) {}
}

/// For a topic that the caller did not name, and may not be told of.
fn may_read(rights: &Rights, topic: &str) -> Result<(), Refusal> {
    rights.require(Read, On::Topic(topic)).map_err(|refusal| match rights.sees(On::Topic(topic)) {
        true => refusal,
        false => Refusal::new(refusal.code, "This concerns a topic that you may not describe."),
    })
}

async fn may_commit(node: &Node, rights: &Rights, group: &str, topics: Vec<&String>) -> Result<(), Refusal> {
    rights.require(Read, On::Group(group))?;
    if !topics.is_empty() {
        return topics.iter().try_for_each(|topic| rights.require(Read, On::Topic(topic)));
    }
    let step = groups::on_group(node, group, |turn| {
        let status = turn.shard.status(turn.now, group, None);
        let mut topics = status.map(|status| status.subscribed).unwrap_or_default();
        let committed = turn.shard.offsets(group).into_iter().flat_map(|offsets| offsets.by_topic());
        topics.extend(committed.map(|(topic, _)| topic.to_string()));
        topics
    });
    step.await?.answer.iter().try_for_each(|topic| may_read(rights, topic))
}

fn narrow_checkpoint(checkpoint: &mut Checkpoint, rights: &Rights) {
    checkpoint.positions.retain(|position| rights.sees(On::Topic(&position.topic)));
}

/// Whether the flags of a replay name a group or a topic that the caller may not see.
fn names_hidden(flags: &str, rights: &Rights) -> bool {
    let words = Vec::from_iter(flags.split([' ', '=']));
    words.windows(2).any(|pair| match pair[0] {
        "--to-group" => !rights.sees(On::Group(pair[1])),
        "--skip" | "--topic" => !rights.sees(On::Topic(pair[1].split(':').next().unwrap_or_default())),
        _ => false,
    })
}

fn narrow_event(event: &mut Event, rights: &Rights) {
    let (sees, before) = (|topic: &str| rights.sees(On::Topic(topic.trim())), event.moves.len());
    event.moves.retain(|step| sees(&step.topic));
    let lists_topics = matches!(event.kind, EventKind::Paused | EventKind::Resumed);
    if event.moves.len() < before
        || lists_topics && !event.detail.split(',').all(sees)
        || names_hidden(&event.detail, rights)
    {
        event.detail.clear();
    }
}

fn narrow_history(history: &mut History, rights: &Rights) {
    history.events.iter_mut().for_each(|event| narrow_event(event, rights));
    history.checkpoints.iter_mut().for_each(|checkpoint| narrow_checkpoint(checkpoint, rights));
}

fn narrow_status(status: &mut Status, rights: &Rights) {
    let sees = |topic: &String| rights.sees(On::Topic(topic));
    status.outcome.iter_mut().for_each(|event| narrow_event(event, rights));
    if let Some(replay) = status
        .replay
        .as_mut()
        .filter(|it| !status.subscribed.iter().all(sees) || names_hidden(&it.how, rights))
    {
        replay.how.clear();
    }
    for topics in [&mut status.subscribed, &mut status.paused.topics, &mut status.paused.except] {
        topics.retain(sees);
    }
    status.paused.partitions.retain(|(topic, _)| sees(topic));
    status.stops.retain(|stop| sees(&stop.topic));
}
