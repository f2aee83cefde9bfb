//! A starting node's side of founding or joining a cluster, and of leaving it.

use std::collections::BTreeMap;
use std::time::Duration;

use tidelog_cluster::{BrokerEpoch, Command, Registration, Standing};
use tidelog_wire::{ErrorCode, Refusal};
use tokio::time::{Instant, sleep, timeout};

use super::members::{Application, differing_lists};
use super::{Business, Control, RETRY_DELAY};
use crate::Error;
use crate::complaints::Complaints;

/// A node that needs no peer to start still gives them this long to say that it is in the wrong place.
const FIRST_CONTACT: Duration = Duration::from_millis(300);
const LISTEN_FIRST: Duration = Duration::from_secs(1);
/// A node that waits for others says so after this long.
const QUIET_WAIT: Duration = Duration::from_secs(2);
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(5);
/// Lets the requests that are under way learn of the new leaders.
const LINGER: Duration = Duration::from_millis(250);
const SAME_LIST: &str =
    "give every node the same --peers. To add a broker, leave it out of the list and give it --peer-listen";

impl Control {
    /// Returns when this node is a member and its catalog is current.
    pub async fn join(&self) -> Result<(), Error> {
        let (began, complaints) = (Instant::now(), Complaints::default());
        let mut twin_since = None;
        loop {
            let waiting_for = match self.try_to_join(began).await? {
                Ok(()) => return Ok(()),
                Err(Refusal { code: ErrorCode::InconsistentVoterSet, message }) => {
                    return Err(Error::new(message, SAME_LIST));
                }
                // An earlier run that died without a word counts as running until its silence has lasted.
                Err(Refusal { code: ErrorCode::DuplicateBrokerRegistration, message }) => {
                    if twin_since.get_or_insert_with(Instant::now).elapsed() > self.config.session_timeout * 2
                    {
                        return Err(Error::new(
                            format!("duplicate node id: {message}"),
                            "give this broker a --node-id of its own",
                        ));
                    }
                    message
                }
                Err(other) => other.message,
            };
            if began.elapsed() > QUIET_WAIT && complaints.is_due() {
                tracing::warn!("waiting to join the cluster: {waiting_for}");
            }
            sleep(RETRY_DELAY).await;
        }
    }

    async fn try_to_join(&self, began: Instant) -> Result<Result<(), Refusal>, Error> {
        let not_yet = |why: String| Ok(Err(Refusal::new(ErrorCode::NotController, why)));
        let contacts = self.pulses.heard().contacts.clone();
        let unheard =
            self.me.seeds.0.keys().filter(|node| **node != self.me.node() && !contacts.contains_key(node));
        let unheard: Vec<_> = unheard.map(ToString::to_string).collect();
        let had_their_say = unheard.is_empty() || began.elapsed() > FIRST_CONTACT;
        let status = self.quorum.status();
        let hears_member = self.pulses.heard().latest.values().any(|pulse| pulse.blank.is_none());
        // A cluster that accepts this node outweighs a stray peer. Without one, this node may be the stray.
        if let Some(mistake) = contacts.values().find_map(|contact| contact.as_ref().err())
            && had_their_say
            && !hears_member
        {
            return Err(Error::new(
                mistake,
                "check --peers, --data-dir and that every node runs the same release",
            ));
        }
        let is_sole_voter = status.has_majority(|id| id == status.id);
        if is_sole_voter && !had_their_say {
            return not_yet("the peers have not answered".into());
        }
        // A node without a peer address counts as its own controller from the start.
        // Its list may be from before there were other voters, who will be calling.
        let may_have_callers =
            !self.address.is_empty() && self.me.seeds.0.len() <= 1 && began.elapsed() < LISTEN_FIRST;
        if status.members.is_empty() && self.controller().is_none() && (may_have_callers || hears_member) {
            return not_yet("a majority of the voters must be running".into());
        }
        if status.members.is_empty() && (self.address.is_empty() || self.controller().is_none()) {
            return match self.try_to_found().await? {
                true => Box::pin(self.try_to_join(began)).await,
                false if unheard.is_empty() => not_yet("no peer knows of a controller".into()),
                false => not_yet(format!(
                    "a new cluster needs every peer, and node {} has not answered",
                    unheard.join(", ")
                )),
            };
        }
        if is_sole_voter && !status.elected {
            self.quorum.stand().await;
            self.quorum.until(|status| status.elected).await;
        }
        if self.controller().is_none() {
            return not_yet("a majority of the voters must be running".into());
        }
        let application = Application { address: self.address.clone(), seeds: self.me.seeds.clone() };
        Ok(self.ask(Business::Join(application)).await.map(drop))
    }

    /// Only when every listed peer is blank, or two wiped nodes could found a second cluster.
    async fn try_to_found(&self) -> Result<bool, Error> {
        let (me, mut voters) = (&self.me, BTreeMap::from([(self.me.voter, self.address.clone())]));
        for (node, address) in me.seeds.0.iter().filter(|(node, _)| **node != me.node()) {
            let heard = self.pulses.heard();
            let pulse = heard.contacts.get(node).and_then(|contact| heard.latest.get(contact.as_ref().ok()?));
            let Some((id, seeds)) = pulse.and_then(|pulse| Some((pulse.id, pulse.blank.as_ref()?))) else {
                continue;
            };
            if *seeds != me.seeds {
                return Err(Error::new(differing_lists((me.node(), &me.seeds), (*node, seeds)), SAME_LIST));
            }
            voters.insert(id, address.clone());
        }
        let is_founder = me.seeds.0.keys().next().is_none_or(|first| *first == me.node());
        // A node that has only lost its metadata belongs to a cluster already.
        let founds = is_founder && me.cluster.get().is_none() && voters.len() >= me.seeds.0.len();
        if founds {
            self.quorum.found(voters).await?;
        }
        Ok(founds)
    }

    pub async fn register(&self, mut registration: Registration) -> Result<BrokerEpoch, Error> {
        loop {
            match self.run(Command::Register(registration.clone())).await {
                Ok(_) => break,
                Err(Refusal { code: ErrorCode::RequestTimedOut, message }) => {
                    tracing::warn!("waiting to register: {message}")
                }
                // An earlier run's registration may arrive after its death. Joining again rules out a live twin.
                Err(Refusal { code: ErrorCode::StaleBrokerEpoch, .. }) => {
                    self.join().await?;
                    registration.replaces =
                        self.catalog.read().image.brokers().get(&registration.id).map(|before| before.epoch);
                }
                Err(refusal) => return Err(Error::new(refusal, "give each broker a node id of its own")),
            }
        }
        self.pulses.heard().registered = true;
        // Until the voters of a new cluster have all registered, no topic could get its replicas.
        let voters = self.quorum.status().voters().count();
        let _ =
            timeout(QUIET_WAIT, self.catalog.until(|catalog| catalog.image.brokers().len() >= voters)).await;
        let catalog = self.catalog.read();
        let own = catalog.image.brokers().get(&self.me.node()).filter(|broker| broker.run == self.me.run);
        let replaced =
            || Error::new("another broker has registered under this node id", "give each broker its own");
        own.map(|broker| broker.epoch).ok_or_else(replaced)
    }

    /// Has this broker's partitions given to other leaders, if there is anybody to take them.
    pub async fn hand_over(&self, epoch: BrokerEpoch) {
        let me = self.me.node();
        let has_company = {
            let image = &self.catalog.read().image;
            image.brokers().keys().any(|id| *id != me && image.is_active(*id))
        };
        if !has_company {
            return;
        }
        let mut seats = self.seat.subscribe();
        let without_controller = async {
            while seats.wait_for(Option::is_none).await.is_ok() {
                if timeout(self.config.session_timeout / 2, seats.changed()).await.is_err() {
                    break;
                }
            }
        };
        let handing_over = async {
            while self.run(Command::SetStanding(me, epoch, Standing::Stopped)).await.is_err() {
                sleep(RETRY_DELAY).await;
            }
        };
        tokio::select! {
            Ok(()) = timeout(HANDOVER_TIMEOUT, handing_over) => sleep(LINGER).await,
            _ = timeout(HANDOVER_TIMEOUT, without_controller) => tracing::warn!("stopping without a handover, since no controller answers"),
        }
    }
}
