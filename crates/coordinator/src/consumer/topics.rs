//! What the members subscribe to, and which topics that comes to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tidelog_wire::pattern::Pattern;
use tidelog_wire::{ErrorCode, PartitionId, Refusal, TopicId};

use super::member::Subscription;
use super::{Change, ConsumerGroup};
use crate::membership::Step;
use crate::{KnownTopic, Surroundings};

const MAX_SUBSCRIPTION_BYTES: usize = 4 << 20;
const MAX_PATTERNS: usize = 32;
const TOPIC_BYTES: usize = 256;
const MATCH_BYTES: usize = 32;
const PARTITION_BYTES: usize = 100;
/// Patterns are matched again after a millisecond for every so many names that were tried.
const MATCHES_PER_MS: usize = 100;

pub(crate) type Known = BTreeMap<Arc<str>, KnownTopic>;
pub(crate) type Names = BTreeSet<Arc<str>>;

#[derive(Debug, Default)]
pub(super) struct Topics {
    /// The subscribed topics that exist. Storing them lets a new coordinator name the members' partitions.
    known: Known,
    matches: BTreeMap<Arc<str>, Names>,

    names: BTreeMap<TopicId, Arc<str>>,
    /// Each with how many members have it.
    subscriptions: BTreeMap<Arc<Subscription>, usize>,
    have_subscriptions_changed: bool,
    compiled: BTreeMap<Arc<str>, Pattern>,
    seen_version: Option<u64>,
    next_look_ms: u64,
}

pub(super) fn compile(pattern: &str) -> Result<Pattern, Refusal> {
    Pattern::new(pattern).map_err(|reason| {
        Refusal::new(
            ErrorCode::InvalidRegularExpression,
            format!("The regular expression is not valid: {reason}."),
        )
    })
}

impl Topics {
    pub fn set_known(&mut self, known: Known) {
        self.names = known.iter().map(|(name, topic)| (topic.id, name.clone())).collect();
        self.known = known;
    }

    pub fn set_matches(&mut self, pattern: &Arc<str>, names: Option<Names>) {
        if let Some(names) = names {
            self.matches.insert(pattern.clone(), names);
        } else {
            self.matches.remove(pattern);
            self.compiled.remove(pattern);
        }
    }

    /// Swaps it for an equal one that another member has.
    pub fn subscribe(&mut self, subscription: &mut Arc<Subscription>) {
        match self.subscriptions.get_key_value(subscription) {
            Some((shared, _)) => *subscription = shared.clone(),
            None => self.have_subscriptions_changed = true,
        }
        *self.subscriptions.entry(subscription.clone()).or_default() += 1;
    }

    pub fn unsubscribe(&mut self, subscription: &Arc<Subscription>) {
        match self.subscriptions.get_mut(subscription) {
            Some(count) if *count > 1 => *count -= 1,
            _ => self.have_subscriptions_changed |= self.subscriptions.remove(subscription).is_some(),
        }
    }

    pub fn patterns(&self) -> impl Iterator<Item = &Arc<str>> {
        self.matches.keys()
    }

    pub fn name(&self, topic: TopicId) -> Option<&Arc<str>> {
        self.names.get(&topic)
    }

    pub fn get(&self, name: &str) -> Option<KnownTopic> {
        self.known.get(name).copied()
    }

    pub fn partition(&self, (topic, partition): (&str, i32)) -> Option<PartitionId> {
        let topic = self.get(topic).filter(|topic| (0..topic.partitions).contains(&partition))?;
        Some(PartitionId { topic: topic.id, partition })
    }

    pub fn partition_count(&self) -> usize {
        self.known.values().map(|topic| topic.partitions as usize).sum()
    }

    /// A name may come twice.
    pub fn of<'a>(&'a self, subscription: &'a Subscription) -> impl Iterator<Item = &'a Arc<str>> {
        let matched = subscription.pattern.as_ref().and_then(|pattern| self.matches.get(pattern));
        subscription.names.iter().chain(matched.into_iter().flatten())
    }

    /// Those that do not exist too.
    fn wanted(&self) -> BTreeSet<&Arc<str>> {
        let named = self.subscriptions.keys().flat_map(|subscription| &subscription.names);
        named.chain(self.matches.values().flatten()).collect()
    }

    fn wanted_patterns(&self) -> BTreeSet<Arc<str>> {
        self.subscriptions.keys().filter_map(|subscription| subscription.pattern.clone()).collect()
    }

    pub fn size_bytes(&self) -> usize {
        let matched =
            |it: &Subscription| it.pattern.as_ref().and_then(|it| self.matches.get(it)).map_or(0, Names::len);
        // The assignor lists each subscription's topics.
        let subscriptions = self.subscriptions.keys().map(|it| it.size_bytes() + MATCH_BYTES * matched(it));
        let patterns = self.compiled.values().map(Pattern::size_bytes);
        subscriptions.chain(patterns).sum::<usize>()
            + TOPIC_BYTES * self.known.len()
            + PARTITION_BYTES * self.partition_count()
    }

    /// Whether a member may have it. Its pattern is kept, so nothing else may refuse the member after this.
    pub fn admit(&mut self, subscription: &Subscription) -> Result<(), Refusal> {
        if subscription.size_bytes() > MAX_SUBSCRIPTION_BYTES {
            let cause = "The subscription names too many topics. Use a regular expression.";
            return Err(Refusal::new(ErrorCode::InvalidRequest, cause));
        }
        let Some(pattern) = subscription.pattern.as_ref().filter(|it| !self.matches.contains_key(*it)) else {
            return Ok(());
        };
        if self.matches.len() >= MAX_PATTERNS {
            let cause = format!("The group has {MAX_PATTERNS} different regular expressions already.");
            return Err(Refusal::new(ErrorCode::InvalidRegularExpression, cause));
        }
        self.compiled.insert(pattern.clone(), compile(pattern)?);
        Ok(())
    }

    fn find(&mut self, pattern: &Arc<str>, all: &[Arc<str>]) -> Names {
        if !self.compiled.contains_key(pattern) {
            self.compiled.extend(Pattern::new(pattern).ok().map(|compiled| (pattern.clone(), compiled)));
        }
        self.compiled.get(pattern).map(|compiled| compiled.select(all).cloned().collect()).unwrap_or_default()
    }
}

impl ConsumerGroup {
    pub fn subscribed_topics(&self) -> impl Iterator<Item = &Arc<str>> {
        self.topics.wanted().into_iter()
    }

    /// Looks the subscriptions up again if they or the topics have changed. Says whether that changed anything.
    pub(super) fn follow_topics(&mut self, step: &mut Step<'_>, around: &dyn Surroundings) -> bool {
        let (version, records) = (around.topics_version(), step.effects.records.len());
        let is_stale =
            self.topics.seen_version != Some(version) && step.now.steady_ms >= self.topics.next_look_ms;
        if !std::mem::take(&mut self.topics.have_subscriptions_changed) && !is_stale {
            return false;
        }
        let mut patterns = self.topics.wanted_patterns();
        patterns.retain(|pattern| is_stale || !self.topics.matches.contains_key(pattern));
        let all = if patterns.is_empty() { Vec::new() } else { around.topic_names() };
        if is_stale {
            self.topics.seen_version = Some(version);
            self.topics.next_look_ms =
                step.now.steady_ms + (patterns.len() * all.len() / MATCHES_PER_MS) as u64;
        }
        for pattern in patterns {
            let names = self.topics.find(&pattern, &all);
            if self.topics.matches.get(&pattern) != Some(&names) {
                self.write(step, Change::Matches(pattern, Some(names)));
            }
        }
        self.keep_wanted_topics(step, |_, name| around.topic(name));
        step.effects.records.len() > records
    }

    pub(super) fn forget_unwanted_topics(&mut self, step: &mut Step<'_>) {
        if std::mem::take(&mut self.topics.have_subscriptions_changed) {
            self.keep_wanted_topics(step, Topics::get);
        }
    }

    fn keep_wanted_topics(
        &mut self,
        step: &mut Step<'_>,
        look_up: impl Fn(&Topics, &str) -> Option<KnownTopic>,
    ) {
        let wanted = self.topics.wanted_patterns();
        for pattern in self.topics.patterns().filter(|it| !wanted.contains(*it)).cloned().collect::<Vec<_>>()
        {
            self.write(step, Change::Matches(pattern, None));
        }
        let wanted = self.topics.wanted().into_iter();
        let known: Known =
            wanted.filter_map(|name| Some((name.clone(), look_up(&self.topics, name)?))).collect();
        if known != self.topics.known {
            self.write(step, Change::Topics(Some(known)));
        }
    }

    /// Whether no heartbeat can be counted on to bring it the settings and the topics.
    pub fn wants_news(&self) -> bool {
        !self.members.is_empty() && (self.pace.is_none() || self.guests == self.members.len())
    }

    pub fn take_news(&mut self, step: &mut Step<'_>, around: &dyn Surroundings) {
        self.pace = Some(around.pace(&self.id));
        if self.guests == self.members.len() && self.follow_topics(step, around) {
            self.raise_epoch(step);
        }
    }
}
