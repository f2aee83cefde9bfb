//! What coordinators look up in the metadata.

use std::sync::Arc;

use tidelog_access::{On, Rights};
use tidelog_cluster::settings::{Layers, items};
use tidelog_coordinator::{Assignor, ConsumerLimits, KnownTopic, Pace, Policy, StartPosition, Surroundings};

use crate::catalog::{Catalog, SharedCatalog};

pub(super) fn consumer_limits(settings: Layers<'_>) -> ConsumerLimits {
    let names = settings.text("group.consumer.assignors").unwrap_or_default();
    let mut offered = items(&names).filter_map(Assignor::named);
    let first = offered.next().unwrap_or(Assignor::Uniform);
    let policy = settings.text("group.consumer.migration.policy").unwrap_or_default();
    ConsumerLimits {
        max_members: settings.number("group.consumer.max.size"),
        max_bytes: settings.number("group.consumer.max.bytes"),
        assignors: [Some(first), offered.find(|other| *other != first)],
        upgrades: matches!(&*policy, "bidirectional" | "upgrade"),
        downgrades: matches!(&*policy, "bidirectional" | "downgrade"),
    }
}

impl Catalog {
    pub fn group_layers(&self, group: &str) -> Layers<'_> {
        Layers { group: self.image.group_settings().get(group), ..self.layers() }
    }

    pub fn group_policy(&self, group: &str) -> Policy {
        let settings = self.group_layers(group);
        Policy {
            start: match settings.text("start.position").as_deref() {
                Some("first-assignment") => StartPosition::FirstAssignment,
                Some("earliest") => StartPosition::Earliest,
                _ => StartPosition::Client,
            },
            reads_added: settings.text("added.partitions").as_deref() == Some("earliest"),
            hold_bytes: settings.number("retention.hold.bytes"),
        }
    }
}

/// Each lookup takes the catalog's lock, so the caller must not hold it.
impl Surroundings for SharedCatalog {
    fn topic(&self, name: &str) -> Option<KnownTopic> {
        let catalog = self.read();
        let topic = catalog.image.topic_named(name)?;
        Some(KnownTopic { id: topic.id, partitions: topic.partitions.len() as i32 })
    }

    fn topic_names(&self) -> Vec<Arc<str>> {
        self.read().image.topics().map(|topic| topic.name.clone()).collect()
    }

    fn topics_version(&self) -> u64 {
        self.read().topic_changes
    }

    fn policy(&self, group: &str) -> Policy {
        self.read().group_policy(group)
    }

    fn pace(&self, group: &str) -> Pace {
        let catalog = self.read();
        let settings = catalog.group_layers(group);
        Pace {
            session_ms: settings.number("consumer.session.timeout.ms"),
            heartbeat_ms: settings.number("consumer.heartbeat.interval.ms"),
            assignment_ms: settings.number("consumer.assignment.interval.ms"),
        }
    }
}

/// The metadata as one member may see it, so that its pattern matches only the topics that it may describe.
pub struct Within<'a>(pub &'a SharedCatalog, pub Rights);

impl Surroundings for Within<'_> {
    fn topic(&self, name: &str) -> Option<KnownTopic> {
        self.0.topic(name)
    }

    fn topic_names(&self) -> Vec<Arc<str>> {
        self.0.topic_names().into_iter().filter(|name| self.1.sees(On::Topic(name))).collect()
    }

    fn topics_version(&self) -> u64 {
        self.0.topics_version()
    }

    fn policy(&self, group: &str) -> Policy {
        self.0.policy(group)
    }

    fn pace(&self, group: &str) -> Pace {
        self.0.pace(group)
    }
}
