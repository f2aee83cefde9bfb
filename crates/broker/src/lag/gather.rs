//! Joins what each node knows of its own groups.

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tidelog_cluster::OFFSETS_TOPIC;
use tidelog_coordinator::shard_of;
use tidelog_lag::alerts::Alerts;
use tidelog_lag::{History, Report, Selection, Time};
use tidelog_web::Scope;
use tidelog_wire::BrokerId;

use crate::clock;
use crate::node::Node;
use crate::queries::{self, Query};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OwnLag(Selection);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OwnHistory(String);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OwnAlerts;

impl Query for OwnLag {
    const NAME: &str = "own-lag";
    /// With, for each shard, whether it is in the report.
    type Answer = (Report, Vec<bool>);

    async fn answer(self, node: &Node) -> Self::Answer {
        let snapshot = node.watch.snapshot_for(&self.0, node).await;
        (snapshot.report.page(&self.0), snapshot.shares.clone())
    }
}

impl Query for OwnHistory {
    const NAME: &str = "own-lag-history";
    type Answer = History;

    async fn answer(self, node: &Node) -> History {
        node.watch.history(&self.0).await
    }
}

impl Query for OwnAlerts {
    const NAME: &str = "own-alerts";
    type Answer = Alerts;

    async fn answer(self, node: &Node) -> Alerts {
        node.watch.own_alerts()
    }
}

/// The answers of those that give one.
async fn ask_each<Q: Query + Clone>(
    node: &Node,
    nodes: Vec<BrokerId>,
    query: Q,
) -> Vec<(BrokerId, Q::Answer)> {
    let answers = join_all(nodes.iter().map(|id| queries::ask(node, *id, query.clone()))).await;
    nodes.into_iter().zip(answers).filter_map(|(id, answer)| Some((id, answer.ok()?))).collect()
}

/// Asks this node, and in the cluster's scope every other that is active.
pub(super) async fn ask_all<Q: Query + Clone>(
    node: &Node,
    scope: Scope,
    query: Q,
) -> Vec<(BrokerId, Q::Answer)> {
    let nodes = {
        let image = &node.catalog.read().image;
        let is_asked = |id: &BrokerId| *id == node.id || scope == Scope::Cluster && image.is_active(*id);
        image.brokers().keys().copied().filter(is_asked).collect()
    };
    ask_each(node, nodes, query).await
}

pub async fn report(node: &Node, selection: Selection, scope: Scope) -> Report {
    if scope == Scope::Node {
        return OwnLag(selection).answer(node).await.0;
    }
    let topic = node.catalog.read().topic_named(OFFSETS_TOPIC).ok().cloned();
    let shards = topic.as_ref().map_or(&[][..], |topic| &topic.partitions);
    let mut wanted: Vec<_> = (0..shards.len()).collect();
    wanted
        .retain(|index| selection.group.as_ref().is_none_or(|group| shard_of(group, shards.len()) == *index));
    let mut coordinators: Vec<_> = wanted.iter().filter_map(|index| shards[*index].leader).collect();
    coordinators.sort();
    coordinators.dedup();

    let mut report = Report { at: Time(clock::wall_ms()), ..Report::default() };
    for (_, (page, seen)) in ask_each(node, coordinators, OwnLag(selection)).await {
        report.merge(Report { gaps: Vec::new(), ..page });
        wanted.retain(|index| seen.get(*index) != Some(&true));
    }
    if !wanted.is_empty() {
        let (missing, all) = (wanted.len(), shards.len());
        report
            .gaps
            .push(format!("no coordinator answers for {missing} of the {all} partitions of {OFFSETS_TOPIC}"));
    }
    report
}

/// Each node has the history of the times when it was the group's coordinator.
pub async fn history(node: &Node, group: String) -> History {
    let mut history = History::default();
    ask_all(node, Scope::Cluster, OwnHistory(group))
        .await
        .into_iter()
        .for_each(|(_, own)| history.merge(own));
    history
}

pub async fn alerts(node: &Node, scope: Scope) -> Alerts {
    let mut alerts = node.watch.stored_alerts(node);
    ask_all(node, scope, OwnAlerts).await.into_iter().for_each(|(_, own)| alerts.merge(own));
    alerts
}
