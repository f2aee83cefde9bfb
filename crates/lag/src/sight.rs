//! Cuts reports down to the topics that their reader may know of.

use std::sync::Arc;

use crate::{GroupReport, History, Measures, TopicReport};

const HIDDEN: &str = "it also reads topics that you may not describe, which are left out";

impl GroupReport {
    /// Totals are of what is left. Sentences may name any topic, so they go.
    pub fn narrowed(self: Arc<Self>, is_visible: impl Fn(&str) -> bool) -> Arc<Self> {
        let topics = Vec::from_iter(self.topics.iter().filter(|it| is_visible(&it.topic)).cloned());
        let skipped = self.last_skip.as_ref().and_then(|skip| skip.topic.as_deref());
        if topics.len() == self.topics.len() && skipped.is_none_or(&is_visible) {
            return self;
        }
        let partitions = Vec::from_iter(self.partitions.iter().filter(|it| is_visible(&it.topic)).cloned());
        let total = Measures::total(topics.iter().map(TopicReport::measures));
        Arc::new(Self {
            group: self.group.clone(),
            state: self.state.clone(),
            members: self.members,
            max_lag: partitions.iter().filter_map(|partition| partition.lag).max(),
            reason: HIDDEN.to_owned(),
            settled: self.settled,
            complete: self.complete,
            consumers: self.consumers.clone(),
            topics,
            partitions,
            ..total.into()
        })
    }
}

impl History {
    /// For a reader who may not know of every topic that the group reads.
    pub fn narrow(&mut self, is_visible: impl Fn(&str) -> bool) {
        self.topics.retain(|it| is_visible(&it.topic));
        self.points.clear();
        self.events.iter_mut().for_each(|event| event.detail.clear());
    }
}
