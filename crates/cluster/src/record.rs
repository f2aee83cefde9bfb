//! What the metadata log holds. These types are a stored format: add variants at the end only.

use serde::{Deserialize, Serialize};
use tidelog_access::{Acl, Credentials};
use tidelog_wire::{BrokerId, PartitionId, ProducerId, TopicId};
use uuid::Uuid;

use crate::quotas::{Entity, Rates};
use crate::settings::Values;
use crate::{Broker, PartitionState, Topic};

/// Records that take effect together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// The version of the image on which they were decided. On any other they are void, so a deposed
    /// controller's late entry does no harm.
    pub based_on: u64,
    pub records: Vec<Record>,
}

impl Entry {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("every field can be encoded")
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, String> {
        postcard::from_bytes(bytes).map_err(|error| format!("a metadata entry cannot be read: {error}"))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    Founded(Uuid),
    /// `None` removes the broker.
    Broker(BrokerId, Option<Broker>),
    TopicCreated(Topic),
    TopicDeleted(TopicId),
    PartitionsAdded(TopicId, Vec<PartitionState>),
    PartitionChanged(PartitionId, PartitionState),
    /// Replaces all that was set on the resource.
    Configured(Resource, Values),
    ProducerIdsReserved {
        below: ProducerId,
    },
    /// Sets or removes the text under a key.
    Noted(String, Option<String>),
    AclAdded(Acl),
    AclRemoved(Acl),
    /// Replaces all of a user's credentials. With none, the user is gone.
    User(String, Credentials),
    /// Replaces all of the entity's.
    QuotasSet(Entity, Rates),
}

/// Something that has settings.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Resource {
    Topic(String),
    Broker(BrokerId),
    AllBrokers,
    Group(String),
}
