//! The settings of topics, groups and brokers: their names, what they accept, and which value is in force.

mod broker;
mod foreign;
mod group;
mod kind;
mod layers;
mod security;
mod topic;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use tidelog_wire::{ErrorCode, Refusal};

pub use foreign::{Foreign, all_foreign, foreign};
pub use group::GROUP;
pub use kind::{Kind, items};
pub use layers::{Layers, Origin, Source};
pub use security::is_secret;
pub use topic::TOPIC;

/// The longest string that every version of the protocol can carry.
const MAX_VALUE_BYTES: usize = i16::MAX as usize;

pub type Values = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug)]
pub struct Setting {
    pub name: &'static str,
    pub kind: Kind,
    pub default: Option<&'static str>,
    pub doc: &'static str,
    /// For a topic's or group's setting: the broker's settings that give its default, strongest first, each with how
    /// many of the topic's units make one of its own.
    pub synonyms: &'static [(&'static str, i64)],
    /// It can be changed while the broker runs.
    pub dynamic: bool,
}

impl Setting {
    pub fn check(&self, value: &str) -> Result<(), Refusal> {
        check_length(self.name, value)?;
        let fault = |expected| invalid(format!("{} must be {expected}, not {value:?}.", self.name));
        // The one range with a hole in it: level 0 would not compress.
        if self.name == "compression.gzip.level" && value.trim().parse() == Ok(0) {
            return Err(fault("-1, or from 1 to 9".to_owned()));
        }
        self.kind.check(value.trim()).map_err(fault)
    }
}

/// Every setting of a broker, by name.
pub static BROKER: LazyLock<BTreeMap<&str, Setting>> = LazyLock::new(|| {
    let defaults = TOPIC.iter().chain(GROUP).filter_map(|setting| {
        let &(name, _) = setting.synonyms.first()?;
        // Where a coarser key exists, that one holds the default.
        let default = setting.default.filter(|_| setting.synonyms.len() == 1);
        Some(Setting { name, default, synonyms: &[], ..*setting })
    });
    defaults
        .chain(broker::OWN.iter().chain(security::SECURITY).copied())
        .map(|setting| (setting.name, setting))
        .collect()
});

fn of_topic(name: &str) -> Option<&'static Setting> {
    TOPIC.iter().find(|setting| setting.name == name)
}

fn of_group(name: &str) -> Option<&'static Setting> {
    GROUP.iter().find(|setting| setting.name == name)
}

/// A topic's setting, or else a group's or a broker's.
pub(crate) fn find(name: &str) -> Option<&'static Setting> {
    of_topic(name).or_else(|| of_group(name)).or_else(|| BROKER.get(name))
}

fn invalid(message: String) -> Refusal {
    Refusal::new(ErrorCode::InvalidConfig, message)
}

pub(crate) fn check_length(name: &str, value: &str) -> Result<(), Refusal> {
    if value.len() > MAX_VALUE_BYTES {
        return Err(invalid(format!("The value of {name} is longer than {MAX_VALUE_BYTES} bytes.")));
    }
    Ok(())
}

fn unknown<'a>(name: &str, whose: &str, known: impl Iterator<Item = &'a str>) -> Refusal {
    let name = &name[..name.floor_char_boundary(200)];
    let nearest = known.min_by_key(|known| strsim::damerau_levenshtein(name, known)).unwrap_or_default();
    invalid(format!("{name:?} is not a setting of a {whose}. The nearest is {nearest}."))
}

/// The broker's setting of this name, or a refusal that suggests the nearest.
pub fn of_broker(name: &str) -> Result<&'static Setting, Refusal> {
    BROKER
        .get(name)
        .ok_or_else(|| unknown(name, "broker", BROKER.keys().copied().chain(foreign::moot_names())))
}

pub(crate) fn check_topic(values: &Values, layers: Layers<'_>) -> Result<(), Refusal> {
    for (name, value) in values {
        of_topic(name).ok_or_else(|| unknown(name, "topic", TOPIC.iter().map(|it| it.name)))?.check(value)?;
    }
    check_together(layers.with_topic(values))
}

pub(crate) fn check_group(values: &Values, layers: Layers<'_>) -> Result<(), Refusal> {
    let layers = Layers { group: Some(values), ..layers };
    for (name, value) in values {
        of_group(name).ok_or_else(|| unknown(name, "group", GROUP.iter().map(|it| it.name)))?.check(value)?;
        if let Some(timing) = name.strip_prefix("consumer.") {
            let [min, max] =
                ["min", "max"].map(|end| layers.number::<i32>(&format!("group.consumer.{end}.{timing}")));
            if !(min..=max).contains(&layers.number(name)) {
                let bounds = format!("group.consumer.min.{timing} and group.consumer.max.{timing}");
                return Err(invalid(format!("{name} must be from {min} to {max}, which are {bounds}.")));
            }
        }
    }
    check_together(layers)
}

/// Checks what no setting can get wrong by itself.
pub fn check_together(layers: Layers<'_>) -> Result<(), Refusal> {
    if layers.number::<i64>("min.compaction.lag.ms") > layers.number("max.compaction.lag.ms") {
        return Err(invalid("min.compaction.lag.ms must not be above max.compaction.lag.ms.".into()));
    }
    if layers.number::<i32>("consumer.heartbeat.interval.ms") >= layers.number("consumer.session.timeout.ms")
    {
        return Err(invalid(
            "consumer.heartbeat.interval.ms must be below consumer.session.timeout.ms.".into(),
        ));
    }
    Ok(())
}

/// Checks the settings that are to be given to running brokers.
pub(crate) fn check_dynamic(values: &Values, layers: Layers<'_>) -> Result<(), Refusal> {
    for (name, value) in values {
        let refuse = |why: &str| Err(Refusal::new(ErrorCode::InvalidRequest, format!("{name} {why}.")));
        match of_broker(name) {
            Ok(setting) if setting.dynamic => {
                setting.check(value).map_err(|fault| Refusal { code: ErrorCode::InvalidRequest, ..fault })?
            }
            Ok(_) => return refuse("is read only when the broker starts; restart the broker with it"),
            Err(_) if foreign(name, value).is_some() => return refuse("means nothing to Tidelog"),
            Err(unknown) => return Err(unknown),
        }
    }
    check_together(layers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_default_is_valid_and_every_synonym_exists() {
        for setting in TOPIC.iter().chain(GROUP).chain(BROKER.values()) {
            setting.default.into_iter().for_each(|default| setting.check(default).unwrap());
            assert!(setting.synonyms.iter().all(|(name, _)| BROKER.contains_key(name)), "{}", setting.name);
        }
    }

    #[test]
    fn the_nearest_layer_wins_whatever_its_unit() {
        let values = |pairs: &[(&str, &str)]| -> Values {
            pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
        };
        let fixed = values(&[("log.retention.hours", "2"), ("log.retention.minutes", " 3 ")]);
        let (shared, topic) = (values(&[("log.retention.ms", "40")]), values(&[("retention.ms", "5")]));
        let retention = |layers: Layers<'_>| layers.number::<i64>("retention.ms");

        assert_eq!(retention(Layers::of(&Values::new())), 604_800_000);
        assert_eq!(retention(Layers::of(&values(&[("log.retention.hours", "-1")]))), -1);
        assert_eq!(retention(Layers::of(&fixed)), 180_000);
        let running = Layers { all_brokers: Some(&shared), ..Layers::of(&fixed) };
        assert_eq!(retention(running), 40);
        assert_eq!(retention(running.with_topic(&topic)), 5);
    }
}
