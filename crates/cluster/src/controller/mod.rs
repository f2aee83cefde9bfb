//! The controller: it turns commands into metadata records, or refuses them.

mod access;
mod brokers;
mod configs;
mod leadership;
mod notes;
mod placement;
mod quotas;
mod reassignment;
mod topics;

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use tidelog_wire::{BrokerId, ErrorCode, PartitionId, ProducerId, Refusal, TopicId};

pub use access::AccessChange;
pub use brokers::Registration;
pub use configs::ConfigEdit;
pub use leadership::{Election, LogEnd};
pub use topics::{DEFAULT_REPLICAS, NewTopic, check_topic_name};

use crate::quotas::{Entity, Measure};
use crate::settings::{Layers, Values};
use crate::{BrokerEpoch, Entry, Image, IsrChange, PartitionState, Record, Resource, Standing};

const PRODUCER_IDS_PER_BLOCK: i64 = 1000;

/// A command may arrive late or twice, so each says what it expects to find.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    Register(Registration),
    SetStanding(BrokerId, BrokerEpoch, Standing),
    RemoveBroker(BrokerId),
    CreateTopic {
        topic: NewTopic,
        validate_only: bool,
    },
    AddPartitions {
        topic: String,
        count: i32,
        replicas: Option<Vec<Vec<BrokerId>>>,
        validate_only: bool,
    },
    DeleteTopic(TopicId),
    Configure {
        resource: Resource,
        edits: Vec<(String, ConfigEdit)>,
        from_scratch: bool,
        validate_only: bool,
    },
    ReserveProducerIds,
    ChangeIsr(PartitionId, IsrChange),
    ReportLogEnd(PartitionId, BrokerId, LogEnd),
    Elect(PartitionId, Election),
    /// `None` cancels the reassignment that is under way.
    Reassign(PartitionId, Option<Vec<BrokerId>>),
    /// Returns every partition that can be to its preferred leader.
    RestoreLeaders,
    Access(AccessChange),
    /// A rate of `None` removes that quota.
    SetQuotas {
        entity: Entity,
        edits: Vec<(Measure, Option<f64>)>,
        validate_only: bool,
    },
    /// Does nothing unless the key holds `expected`.
    Note {
        key: String,
        expected: Option<String>,
        text: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Done,
    Topic { id: TopicId, partitions: usize, replicas: usize },
    ProducerIds(Range<ProducerId>),
    Acls(Vec<tidelog_access::Acl>),
}

type Decision<T = ()> = Result<T, Refusal>;

fn refuse<T>(code: ErrorCode, message: impl Into<String>) -> Decision<T> {
    Err(Refusal::new(code, message))
}

/// Decides on a copy of the image, so that later commands of one batch see the earlier ones' records.
///
/// **Answers hold only once the batch's entry has taken effect.** If it may not have, make a new controller.
#[derive(Debug)]
pub struct Controller {
    image: Image,
    node: BrokerId,
    fixed: Values,
    voters: usize,
    records: Vec<Record>,
    log_ends: BTreeMap<PartitionId, BTreeMap<BrokerId, LogEnd>>,
}

impl Controller {
    /// `fixed` are the settings that this node was started with.
    pub fn new(image: Image, node: BrokerId, fixed: Values, voters: usize) -> Self {
        Self { image, node, fixed, voters, records: Vec::new(), log_ends: BTreeMap::new() }
    }

    /// The image as it will be when all that was decided has taken effect.
    pub fn image(&self) -> &Image {
        &self.image
    }

    pub fn decide(&mut self, now_ms: i64, command: Command) -> Decision<Answer> {
        match command {
            Command::Register(registration) => self.register(registration)?,
            Command::SetStanding(id, epoch, standing) => self.set_standing(id, epoch, standing)?,
            Command::RemoveBroker(id) => self.remove_broker(id)?,
            Command::CreateTopic { topic, validate_only } => {
                return self.create_topic(now_ms, topic, validate_only);
            }
            Command::AddPartitions { topic, count, replicas, validate_only } => {
                self.add_partitions(now_ms, &topic, count, replicas, validate_only)?;
            }
            Command::DeleteTopic(id) => self.delete_topic(id)?,
            Command::Configure { resource, edits, from_scratch, validate_only } => {
                self.configure(resource, edits, from_scratch, validate_only)?;
            }
            Command::ReserveProducerIds => {
                let first = self.image.next_producer_id();
                let below = ProducerId(first.0 + PRODUCER_IDS_PER_BLOCK);
                self.record(Record::ProducerIdsReserved { below });
                return Ok(Answer::ProducerIds(first..below));
            }
            Command::ChangeIsr(id, change) => self.change_isr(id, &change)?,
            Command::ReportLogEnd(id, broker, end) => self.note_log_end(id, broker, end)?,
            Command::Elect(id, election) => self.elect(id, election)?,
            Command::Reassign(id, target) => self.reassign(id, target)?,
            Command::Access(change) => return self.change_access(change),
            Command::SetQuotas { entity, edits, validate_only } => {
                self.set_quotas(entity, &edits, validate_only)?
            }
            Command::RestoreLeaders => self.restore_leaders(),
            Command::Note { key, expected, text } => self.note(key, expected.as_ref(), text)?,
        }
        Ok(Answer::Done)
    }

    /// Ends a batch of commands. `None` if they changed nothing.
    pub fn take_entry(&mut self) -> Option<Entry> {
        if self.records.is_empty() {
            return None;
        }
        let entry = Entry { based_on: self.image.version(), records: std::mem::take(&mut self.records) };
        self.image.finish_entry();
        Some(entry)
    }

    fn record(&mut self, record: Record) {
        self.image.apply_record(&record);
        self.records.push(record);
    }

    fn layers(&self) -> Layers<'_> {
        self.image.layers(self.node, &self.fixed)
    }

    fn partition(&self, id: PartitionId) -> Decision<&PartitionState> {
        self.image.partition(id).ok_or_else(|| ErrorCode::UnknownTopicOrPartition.into())
    }
}
