//! What one principal is shown of lag, skips, alerts and the cluster, over HTTP and through our own requests.

use std::sync::Arc;

use tidelog_access::Operation::{Alter, Describe};
use tidelog_access::{On, Rights};
use tidelog_lag::alerts::{AlertAction, Alerts};
use tidelog_lag::{Cluster, History, Report, Selection};
use tidelog_web::{Answer, Scope};
use tidelog_wire::extension::skips::Skip;
use tidelog_wire::{BrokerId, ErrorCode, Refusal};

use super::{gather, load};
use crate::api::Demand;
use crate::api::extension::gather_skips;
use crate::node::Node;

pub struct Sight<'a> {
    pub node: &'a Node,
    pub rights: Rights,
}

impl Sight<'_> {
    fn sees_topic(&self, name: &str) -> bool {
        self.rights.sees(On::Topic(name))
    }

    pub async fn lag(&self, mut selection: Selection, scope: Scope) -> Result<Report, Refusal> {
        selection.group.iter().try_for_each(|group| self.rights.require(Describe, On::Group(group)))?;
        if self.rights.are_all() {
            return Ok(gather::report(self.node, selection, scope).await);
        }
        loop {
            let mut report = gather::report(self.node, selection.clone(), scope).await;
            let visible = report.groups.drain(..).filter(|it| self.rights.sees(On::Group(&it.group)));
            report.groups = visible.map(|it| it.narrowed(|topic| self.sees_topic(topic))).collect();
            // A page ends at a group's name, which must be one that may be told.
            match (report.next.take(), report.groups.last()) {
                (Some(next), None) => selection.after = Some(next),
                (next, last) => {
                    report.next = next.and(last).map(|last| last.group.to_string());
                    return Ok(report);
                }
            }
        }
    }

    pub async fn history(&self, group: String) -> Result<History, Refusal> {
        self.rights.require(Describe, On::Group(&group))?;
        let mut history = gather::history(self.node, group.clone()).await;
        if !self.rights.are_all() {
            let now = Selection { group: Some(group), brief: true, after: None };
            let now = gather::report(self.node, now, Scope::Cluster).await.groups;
            let read = now.iter().flat_map(|group| &group.topics).map(|it| &it.topic);
            let mut topics = history.topics.iter().map(|it| &it.topic).chain(read).peekable();
            if topics.peek().is_none() || !topics.all(|topic| self.sees_topic(topic)) {
                history.narrow(|topic| self.sees_topic(topic));
            }
        }
        Ok(history)
    }

    pub async fn skips(&self, group: Option<String>) -> Result<Vec<Skip>, Refusal> {
        group.iter().try_for_each(|group| self.rights.require(Describe, On::Group(group)))?;
        let mut skips = gather_skips(self.node, &group).await?;
        skips.retain(|skip| self.rights.sees(On::Group(&skip.group)) && self.sees_topic(&skip.topic));
        Ok(skips)
    }

    /// Any client is told which nodes there are.
    async fn cluster(&self, scope: Scope) -> Result<Cluster, Refusal> {
        let mut cluster = load::cluster(self.node, scope).await;
        cluster.topics.retain(|it| self.sees_topic(&it.topic));
        if !self.rights.sees(On::Cluster) {
            cluster.nodes.iter_mut().for_each(|node| node.load = None);
        }
        Ok(cluster)
    }

    pub async fn alerts(&self, scope: Scope) -> Result<Alerts, Refusal> {
        // Not logged, since pages and metrics ask for every visitor.
        self.rights.check(Describe, On::Cluster)?;
        let mut alerts = gather::alerts(self.node, scope).await;
        alerts.firing.retain(|notice| self.rights.sees(On::Group(&notice.group)));
        for notice in alerts.firing.iter_mut().filter(|it| self.names_hidden_topic(&it.reason)) {
            notice.reason = "it concerns a topic that you may not describe".to_owned();
        }
        Ok(alerts)
    }

    fn names_hidden_topic(&self, sentence: &str) -> bool {
        let catalog = self.node.catalog.read();
        let mut words = sentence.split(|it: char| !it.is_ascii_alphanumeric() && !"._-".contains(it));
        words.any(|word| catalog.topic_named(word).is_ok() && !self.sees_topic(word))
    }

    pub async fn act(&self, action: AlertAction) -> Result<(), Refusal> {
        self.rights.require(Alter, On::Cluster)?;
        self.node.watch.act(self.node, action).await
    }
}

/// For one HTTP request. The routes are served from before there is a node.
pub struct Source {
    pub id: BrokerId,
    pub seen: Option<(Arc<Node>, Rights)>,
}

impl Source {
    pub fn absent() -> Refusal {
        Refusal::new(ErrorCode::CoordinatorNotAvailable, "this node is starting or stopping")
    }

    fn sight(&self) -> Result<Sight<'_>, Refusal> {
        let (node, rights) = self.seen.as_ref().ok_or_else(Self::absent)?;
        Ok(Sight { node, rights: rights.clone() })
    }
}

impl tidelog_web::Source for Source {
    fn node_id(&self) -> Option<i32> {
        Some(self.id.0)
    }

    fn lag(&self, selection: Selection, scope: Scope) -> Answer<'_, Report> {
        Box::pin(async move { self.sight()?.lag(selection, scope).await })
    }

    fn history(&self, group: String) -> Answer<'_, History> {
        Box::pin(async { self.sight()?.history(group).await })
    }

    fn skips(&self, group: Option<String>) -> Answer<'_, Vec<Skip>> {
        Box::pin(async { self.sight()?.skips(group).await })
    }

    fn cluster(&self, scope: Scope) -> Answer<'_, Cluster> {
        Box::pin(async move { self.sight()?.cluster(scope).await })
    }

    fn alerts(&self, scope: Scope) -> Answer<'_, Alerts> {
        Box::pin(async move { self.sight()?.alerts(scope).await })
    }

    fn act(&self, action: AlertAction) -> Answer<'_, ()> {
        Box::pin(async { self.sight()?.act(action).await })
    }
}
