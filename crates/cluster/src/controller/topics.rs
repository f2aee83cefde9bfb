//! Creating, widening and deleting topics.

use serde::{Deserialize, Serialize};
use tidelog_wire::{BrokerId, ErrorCode, TopicId};

use super::placement::{Ring, check_replicas};
use super::{Answer, Controller, Decision, refuse};
use crate::image::internal_topic;
use crate::settings::{self, Values};
use crate::{PartitionState, Record, TRANSACTIONS_TOPIC, Topic};

const MAX_NAME_LENGTH: usize = 249;
pub const DEFAULT_REPLICAS: usize = 3;
/// Kafka's tools take this name for the metadata log.
const METADATA_TOPIC: &str = "__cluster_metadata";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NewTopic {
    pub id: TopicId,
    pub name: String,
    /// -1 stands for the default, here and in `replication_factor`.
    pub partitions: i32,
    pub replication_factor: i16,
    /// Each partition's index and replicas, if the user chose them.
    pub replicas: Vec<(i32, Vec<BrokerId>)>,
    pub settings: Vec<(String, Option<String>)>,
}

impl NewTopic {
    pub fn with_defaults(id: TopicId, name: &str) -> Self {
        let (replicas, settings) = Default::default();
        Self { id, name: name.to_owned(), partitions: -1, replication_factor: -1, replicas, settings }
    }
}

pub fn check_topic_name(name: &str) -> Decision {
    let legal = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
    let fault = match name {
        "" => "must not be empty",
        "." | ".." => "must not be '.' or '..'",
        _ if name.len() > MAX_NAME_LENGTH => "must not be longer than 249 characters",
        _ if !name.chars().all(legal) => "may hold only ASCII letters, digits, '.', '_' and '-'",
        _ => return Ok(()),
    };
    refuse(ErrorCode::InvalidTopicException, format!("A topic's name {fault}."))
}

impl Controller {
    pub(super) fn create_topic(
        &mut self,
        now_ms: i64,
        new: NewTopic,
        validate_only: bool,
    ) -> Decision<Answer> {
        self.check_new_name(&new)?;
        let mut values = Values::new();
        if let Some((_, prefix)) = internal_topic(&new.name) {
            let segment_bytes = self.layers().text(&format!("{prefix}.segment.bytes")).unwrap_or_default();
            let own = [
                ("cleanup.policy", "compact"),
                ("compression.type", "producer"),
                ("segment.bytes", &segment_bytes),
            ];
            values.extend(own.map(|(name, value)| (name.to_owned(), value.to_owned())));
        }
        if new.name == TRANSACTIONS_TOPIC {
            let minimum = self.layers().text("transaction.state.log.min.isr");
            values.extend(minimum.map(|minimum| ("min.insync.replicas".to_owned(), minimum)));
        }
        for (name, value) in &new.settings {
            let Some(value) = value else {
                return refuse(ErrorCode::InvalidConfig, format!("{name} needs a value."));
            };
            values.insert(name.clone(), value.clone());
        }
        settings::check_topic(&values, self.layers())?;

        let replicas =
            if new.replicas.is_empty() { self.place_topic(&new)? } else { self.chosen_replicas(&new)? };
        let answer = Answer::Topic { id: new.id, partitions: replicas.len(), replicas: replicas[0].len() };
        let partitions = self.new_partitions(now_ms, replicas, &values)?;
        if !validate_only {
            let topic = Topic { id: new.id, name: new.name.into(), partitions, settings: values };
            self.record(Record::TopicCreated(topic));
        }
        Ok(answer)
    }

    fn check_new_name(&self, NewTopic { id, name, .. }: &NewTopic) -> Decision {
        check_topic_name(name)?;
        if name == METADATA_TOPIC {
            return refuse(ErrorCode::InvalidRequest, format!("The name {name} is reserved."));
        }
        if self.image.topic_named(name).is_some() || self.image.topic(*id).is_some() {
            return refuse(ErrorCode::TopicAlreadyExists, format!("Topic '{name}' already exists."));
        }
        // Metric names cannot tell the two characters apart.
        let alike = |(a, b): (u8, u8)| a == b || b"._".contains(&a) && b"._".contains(&b);
        let collides = |other: &str| other.len() == name.len() && other.bytes().zip(name.bytes()).all(alike);
        if name.contains(['.', '_'])
            && let Some(other) = self.image.topics().find(|topic| collides(&topic.name))
        {
            let message = format!("Topic '{name}' differs from '{}' only in '.' and '_'.", other.name);
            return refuse(ErrorCode::InvalidTopicException, message);
        }
        Ok(())
    }

    fn place_topic(&self, new: &NewTopic) -> Decision<Vec<Vec<BrokerId>>> {
        let (internal, layers) = (internal_topic(&new.name).map(|(_, prefix)| prefix), self.layers());
        let replicas = match new.replication_factor {
            -1 if let Some(prefix) = internal => self.internal_replicas(prefix),
            -1 => layers.optional("default.replication.factor").unwrap_or(DEFAULT_REPLICAS.min(self.voters)),
            count @ 1.. => count as usize,
            _ => refuse(
                ErrorCode::InvalidReplicationFactor,
                "The replication factor must be positive, or -1.",
            )?,
        };
        let partitions = match new.partitions {
            -1 if let Some(prefix) = internal => layers.number(&format!("{prefix}.num.partitions")),
            -1 => layers.number("num.partitions"),
            count @ 1.. => count as usize,
            _ => refuse(ErrorCode::InvalidPartitions, "The number of partitions must be positive, or -1.")?,
        };
        self.place(partitions, replicas)
    }

    fn place(&self, partitions: usize, replicas: usize) -> Decision<Vec<Vec<BrokerId>>> {
        self.check_room_for(partitions)?;
        let ring = Ring::of(&self.image);
        ring.check_room_for(replicas)?;
        let turns = (self.image.partition_count()..).take(partitions);
        Ok(turns.map(|turn| ring.fill(Vec::new(), replicas, turn)).collect())
    }

    fn check_room_for(&self, partitions: usize) -> Decision {
        let (limit, existing) = (self.layers().number("max.partitions"), self.image.partition_count());
        if existing + partitions <= limit {
            return Ok(());
        }
        let message = format!(
            "The cluster has {existing} partitions, and {partitions} more would pass max.partitions ({limit}). \
             Delete topics, or raise it."
        );
        refuse(ErrorCode::PolicyViolation, message)
    }

    fn chosen_replicas(&self, new: &NewTopic) -> Decision<Vec<Vec<BrokerId>>> {
        if new.partitions != -1 || new.replication_factor != -1 {
            let message = "Give either the replicas, or the number of partitions and the replication factor.";
            return refuse(ErrorCode::InvalidRequest, message);
        }
        let mut chosen = new.replicas.clone();
        chosen.sort();
        if !chosen.iter().map(|(index, _)| *index as usize).eq(0..chosen.len()) {
            return refuse(
                ErrorCode::InvalidReplicaAssignment,
                "Partitions must be numbered 0, 1, 2 and so on.",
            );
        }
        let replicas: Vec<_> = chosen.into_iter().map(|(_, replicas)| replicas).collect();
        self.check_chosen(&replicas, replicas[0].len())?;
        Ok(replicas)
    }

    fn check_chosen(&self, partitions: &[Vec<BrokerId>], count: usize) -> Decision {
        self.check_room_for(partitions.len())?;
        partitions.iter().try_for_each(|replicas| check_replicas(&self.image, replicas))?;
        if partitions.iter().any(|replicas| replicas.len() != count) {
            return refuse(
                ErrorCode::InvalidReplicaAssignment,
                format!("Every partition needs {count} replicas."),
            );
        }
        Ok(())
    }

    fn new_partitions(
        &self,
        now_ms: i64,
        replicas: Vec<Vec<BrokerId>>,
        values: &Values,
    ) -> Decision<Vec<PartitionState>> {
        let settings = self.layers().with_topic(values);
        let partition = |replicas: Vec<BrokerId>| {
            let active: Vec<_> = replicas.iter().copied().filter(|id| self.image.is_active(*id)).collect();
            if active.is_empty() {
                return refuse(
                    ErrorCode::InvalidReplicaAssignment,
                    "None of a partition's replicas is running.",
                );
            }
            Ok(PartitionState::new(replicas, active, settings, now_ms))
        };
        replicas.into_iter().map(partition).collect()
    }

    pub(super) fn add_partitions(
        &mut self,
        now_ms: i64,
        name: &str,
        count: i32,
        chosen: Option<Vec<Vec<BrokerId>>>,
        validate_only: bool,
    ) -> Decision {
        let topic = self.image.topic_named(name).ok_or(ErrorCode::UnknownTopicOrPartition)?;
        if let Some((contents, _)) = internal_topic(name) {
            return refuse(
                ErrorCode::InvalidRequest,
                format!("More partitions in {name} would hide {contents}."),
            );
        }
        let (existing, copies) = (topic.partitions.len(), topic.partitions[0].target().len());
        let Some(added) =
            usize::try_from(count).ok().filter(|count| *count > existing).map(|it| it - existing)
        else {
            let message = format!("The topic has {existing} partitions, and {count} is not more than that.");
            return refuse(ErrorCode::InvalidPartitions, message);
        };
        let replicas = match chosen {
            None => self.place(added, copies)?,
            Some(chosen) if chosen.len() == added => self.check_chosen(&chosen, copies).map(|()| chosen)?,
            Some(_) => {
                refuse(ErrorCode::InvalidReplicaAssignment, format!("Give replicas for {added} partitions."))?
            }
        };
        let record =
            Record::PartitionsAdded(topic.id, self.new_partitions(now_ms, replicas, &topic.settings)?);
        if !validate_only {
            self.record(record);
        }
        Ok(())
    }

    pub(super) fn delete_topic(&mut self, id: TopicId) -> Decision {
        let name = &self.image.topic(id).ok_or(ErrorCode::UnknownTopicId)?.name;
        if let Some((contents, _)) = internal_topic(name) {
            return refuse(
                ErrorCode::InvalidRequest,
                format!("Deleting {name} would lose {contents}. Leave it: the broker compacts it."),
            );
        }
        self.record(Record::TopicDeleted(id));
        Ok(())
    }
}
