//! Brokers starting, going quiet, stopping and leaving.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tidelog_wire::{BrokerId, ErrorCode, PartitionId};
use uuid::Uuid;

use super::{Controller, Decision, refuse};
use crate::{Broker, BrokerEpoch, Endpoint, Record, Standing};

/// What a broker says of itself at each start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Registration {
    /// The first registration founds the cluster under this id.
    pub cluster_id: Uuid,
    pub id: BrokerId,
    /// The epoch of the registration that this one replaces, so that an earlier run's cannot come back.
    pub replaces: Option<BrokerEpoch>,
    pub run: Uuid,
    pub directory: Uuid,
    /// The id that this directory had before its metadata was damaged. Its logs are still the same.
    pub former_directory: Option<Uuid>,
    pub endpoints: Vec<Endpoint>,
    pub rack: Option<String>,
    /// The last run did not stop cleanly, so what it had not synced may be gone.
    pub crashed: bool,
    /// The logs that have lost something that was synced.
    pub damaged: BTreeSet<PartitionId>,
}

impl Controller {
    pub(super) fn register(&mut self, new: Registration) -> Decision {
        let (id, before) = (new.id, self.image.brokers().get(&new.id).cloned());
        if before.as_ref().is_some_and(|before| before.run == new.run) {
            return Ok(());
        }
        if before.as_ref().map(|before| before.epoch) != new.replaces {
            return refuse(
                ErrorCode::StaleBrokerEpoch,
                format!("Broker {id} has registered again meanwhile."),
            );
        }
        if self.image.cluster_id().is_none() {
            self.record(Record::Founded(new.cluster_id));
        }
        let same_disk = before
            .as_ref()
            .is_some_and(|it| it.directory == new.directory || Some(it.directory) == new.former_directory);
        let broker = Broker {
            epoch: BrokerEpoch(self.image.last_broker_epoch().0 + 1),
            run: new.run,
            directory: new.directory,
            endpoints: new.endpoints,
            rack: new.rack,
            standing: Standing::Active,
        };
        self.record(Record::Broker(id, Some(broker)));
        self.change_each(
            |state| state.replicas.contains(&id),
            |partition, state| {
                state.drop_member(id);
                // A sole replica stays in charge of its damaged log, so that restoring the files is enough.
                let is_damaged = new.damaged.contains(&partition) && state.replicas.len() > 1;
                state.damaged.retain(|replica| *replica != id);
                state.damaged.extend(is_damaged.then_some(id));
                if !same_disk || is_damaged {
                    state.disown(id);
                } else if new.crashed && state.ever_unsynced {
                    state.doubt(id);
                }
            },
        );
        self.grow_internal_topics();
        Ok(())
    }

    pub(super) fn set_standing(&mut self, id: BrokerId, epoch: BrokerEpoch, standing: Standing) -> Decision {
        let broker = self.broker(id)?;
        if broker.epoch != epoch {
            return refuse(ErrorCode::StaleBrokerEpoch, format!("Broker {id} has started again meanwhile."));
        }
        if broker.standing != standing && broker.standing != Standing::Stopped {
            self.record(Record::Broker(id, Some(Broker { standing, ..broker.clone() })));
            self.change_each(|state| state.replicas.contains(&id), |_, state| state.drop_member(id));
        }
        Ok(())
    }

    pub(super) fn remove_broker(&mut self, id: BrokerId) -> Decision {
        let is_active = self.broker(id)?.is_active();
        let held = self.image.partitions().filter(|(_, state)| state.replicas.contains(&id)).count();
        if held > 0 {
            let message = format!("Broker {id} still has {held} replicas. Drain it first.");
            return refuse(ErrorCode::InvalidRequest, message);
        }
        if is_active {
            return refuse(
                ErrorCode::InvalidRequest,
                format!("Broker {id} is still running. Stop it first."),
            );
        }
        self.record(Record::Broker(id, None));
        Ok(())
    }

    fn broker(&self, id: BrokerId) -> Decision<&Broker> {
        match self.image.brokers().get(&id) {
            Some(broker) => Ok(broker),
            None => refuse(ErrorCode::BrokerIdNotRegistered, format!("There is no broker {id}.")),
        }
    }
}
