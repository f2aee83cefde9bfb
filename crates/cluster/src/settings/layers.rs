//! Which of the places that give a setting wins.

use std::str::FromStr;

use super::{BROKER, Setting, Values, find, of_group, of_topic};
use crate::Durability;

const MIN_ISR: &str = "min.insync.replicas";

/// Strongest first. The numbers are the protocol's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic = 1,
    Group = 8,
    Broker = 2,
    AllBrokers = 3,
    Fixed = 4,
    Default = 5,
}

/// One place that gives a setting a value.
#[derive(Clone, Copy, Debug)]
pub struct Origin<'a> {
    pub name: &'static str,
    pub value: &'a str,
    pub source: Source,
    scale: i64,
}

/// Every value in them has been checked. Asking for a setting that does not exist is a bug, and panics.
#[derive(Clone, Copy, Debug)]
pub struct Layers<'a> {
    pub topic: Option<&'a Values>,
    pub group: Option<&'a Values>,
    pub broker: Option<&'a Values>,
    pub all_brokers: Option<&'a Values>,
    /// What the broker was started with.
    pub fixed: &'a Values,
}

impl<'a> Layers<'a> {
    pub fn of(fixed: &'a Values) -> Self {
        Self { topic: None, group: None, broker: None, all_brokers: None, fixed }
    }

    pub fn with_topic(self, topic: &'a Values) -> Self {
        Self { topic: Some(topic), ..self }
    }

    /// Every place that gives the setting a value, strongest first.
    pub fn origins(self, setting: &'static Setting) -> impl Iterator<Item = Origin<'a>> {
        let is_brokers = of_topic(setting.name).or_else(|| of_group(setting.name)).is_none();
        let own_name = is_brokers.then_some((setting.name, 1));
        let broker_names = move || setting.synonyms.iter().copied().chain(own_name);
        let look = |values: Option<&'a Values>, source, (name, scale)| {
            Some(Origin { name, value: values?.get(name)?, source, scale })
        };
        let layers = [
            (self.broker, Source::Broker),
            (self.all_brokers, Source::AllBrokers),
            (Some(self.fixed), Source::Fixed),
        ];
        let of_brokers = layers.into_iter().flat_map(move |(values, source)| {
            broker_names().filter_map(move |name| look(values, source, name))
        });
        let defaults = broker_names().filter_map(|(name, scale)| {
            Some(Origin { name, value: BROKER.get(name)?.default?, source: Source::Default, scale })
        });
        let own = look(self.topic, Source::Topic, (setting.name, 1));
        own.or_else(|| look(self.group, Source::Group, (setting.name, 1)))
            .into_iter()
            .chain(of_brokers)
            .chain(defaults)
    }

    /// The strongest value, and where it comes from.
    pub fn resolve(self, setting: &'static Setting) -> (Option<String>, Source) {
        let Some(origin) = self.origins(setting).next() else {
            return (setting.default.map(str::to_owned), Source::Default);
        };
        let value = match origin.value.trim().parse::<i64>() {
            Ok(count) if origin.scale > 1 => count.saturating_mul(origin.scale).max(-1).to_string(),
            _ => setting.kind.canonical(origin.value),
        };
        (Some(value), origin.source)
    }

    /// As [`Self::resolve`], but with what a topic's other settings and its replicas make of the value.
    pub fn in_force(self, setting: &'static Setting, replicas: usize) -> (Option<String>, Source) {
        let (value, source) = self.resolve(setting);
        match setting.name {
            MIN_ISR => (Some(self.min_isr(replicas).to_string()), source),
            "durability" if self.durability() == Durability::Disk => (Some("disk".into()), source),
            _ => (value, source),
        }
    }

    pub fn text(self, name: &str) -> Option<String> {
        self.resolve(find(name).unwrap_or_else(|| panic!("{name} is not a setting"))).0
    }

    /// `None` if the setting is not given, or is negative and `T` cannot be.
    pub fn optional<T: FromStr>(self, name: &str) -> Option<T> {
        self.text(name)?.parse().ok()
    }

    pub fn number<T: FromStr>(self, name: &str) -> T {
        self.optional(name).unwrap_or_else(|| panic!("{name} has a default and a range that fit"))
    }

    pub fn flag(self, name: &str) -> bool {
        self.number(name)
    }

    pub fn durability(self) -> Durability {
        let asks_for_syncs =
            ["flush.messages", "flush.ms"].iter().any(|name| self.number::<i64>(name) < i64::MAX);
        match self.text("durability").as_deref() {
            Some("replicated") if !asks_for_syncs => Durability::Replicated,
            _ => Durability::Disk,
        }
    }

    /// The in-sync minimum that is asked of a partition with so many replicas.
    pub fn min_isr(self, replicas: usize) -> usize {
        let setting = of_topic(MIN_ISR).expect("it is in the table");
        match self.resolve(setting) {
            (_, Source::Default) if replicas >= 3 => 2,
            _ => self.number(MIN_ISR),
        }
    }
}
