//! What coordinators look up in the metadata.

use tidelog_cluster::settings::Layers;
use tidelog_coordinator::{KnownTopic, Policy, StartPosition, Surroundings};

use crate::catalog::{Catalog, SharedCatalog};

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

    fn policy(&self, group: &str) -> Policy {
        self.read().group_policy(group)
    }
}
