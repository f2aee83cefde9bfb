//! Finds the broker in charge: a partition's leader, a group's coordinator or the controller.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use futures_util::future::join_all;
use kafka_protocol::messages::FindCoordinatorRequest;
use tidelog_wire::{BrokerId, ErrorCode};

use crate::client::Backoff;
use crate::error::check_explained;
use crate::partition::text;
use crate::versions::Spoken;
use crate::{Address, Broker, Client, Error, Group, PerPartition, Result, Topic, TopicPartition};

/// What is known of who is in charge. Any of it may be stale.
pub(crate) struct Routes {
    /// Whom to ask what any broker can answer. One that fails goes to the back.
    informants: VecDeque<Address>,
    brokers: Vec<Broker>,
    controller: Option<BrokerId>,
    topics: HashMap<String, Result<Topic>>,
    coordinators: HashMap<String, Broker>,
}

impl Routes {
    pub fn new(bootstrap: &[Address]) -> Routes {
        Routes {
            informants: bootstrap.iter().cloned().collect(),
            brokers: Vec::new(),
            controller: None,
            topics: HashMap::new(),
            coordinators: HashMap::new(),
        }
    }

    pub fn learn_cluster(&mut self, brokers: Vec<Broker>, controller: BrokerId) {
        for broker in &brokers {
            if !self.informants.contains(&broker.address) {
                self.informants.push_back(broker.address.clone());
            }
        }
        self.brokers = brokers;
        self.controller = Some(controller);
    }

    pub fn learn_topic(&mut self, name: &str, topic: Result<Topic>) {
        self.topics.insert(name.to_owned(), topic);
    }

    /// Forgets those of all other groups, so that a client which runs for months does not collect them.
    pub fn learn_coordinators<'a>(&mut self, groups: impl Iterator<Item = &'a Group>) {
        self.coordinators = groups.map(|group| (group.name.clone(), group.coordinator.clone())).collect();
    }

    pub fn forget(&mut self) {
        self.controller = None;
        self.topics.clear();
        self.coordinators.clear();
    }

    /// Requests that fail together move the line on only once.
    fn pass_over(&mut self, failed: &Address) {
        if self.informants.front() == Some(failed) {
            self.informants.rotate_left(1);
        }
    }

    fn address(&self, id: BrokerId) -> Option<Address> {
        self.brokers.iter().find(|broker| broker.id == id).map(|broker| broker.address.clone())
    }

    fn leader(&self, partition: &TopicPartition) -> Result<Address> {
        let topic = self.topics.get(&partition.topic).ok_or(ErrorCode::LeaderNotAvailable)?;
        let leader = topic.as_ref().map_err(Error::clone)?.partition(partition.index)?.leader;
        Ok(leader.and_then(|id| self.address(id)).ok_or(ErrorCode::LeaderNotAvailable)?)
    }
}

/// A leader's share of an operation, or its answers.
pub(crate) type Share<T> = Vec<(TopicPartition, T)>;

impl Client {
    /// The live brokers as they were last named, and whether each takes the controller's requests.
    pub fn known_brokers(&self) -> Vec<(Broker, bool)> {
        let routes = self.routes();
        routes.brokers.iter().map(|broker| (broker.clone(), routes.controller == Some(broker.id))).collect()
    }

    pub(crate) async fn call_any<R: Spoken>(&self, request: &R) -> Result<R::Response> {
        let address = self.routes().informants[0].clone();
        self.call(&address, request).await.inspect_err(|_| self.routes().pass_over(&address))
    }

    pub(crate) async fn call_controller<R: Spoken>(&self, request: &R) -> Result<R::Response> {
        if self.routes().controller.is_none() {
            self.refresh(Some(&[]), false).await?;
        }
        let address = {
            let routes = self.routes();
            routes.controller.and_then(|id| routes.address(id)).ok_or(ErrorCode::NotController)?
        };
        self.call(&address, request).await
    }

    pub(crate) async fn call_coordinator<R: Spoken>(&self, group: &str, request: &R) -> Result<R::Response> {
        self.call(&self.coordinator(group).await?.address, request).await
    }

    pub(crate) async fn live_brokers(&self) -> Result<Vec<Broker>> {
        self.refresh(Some(&[]), false).await?;
        Ok(self.routes().brokers.clone())
    }

    pub(crate) async fn coordinator(&self, group: &str) -> Result<Broker> {
        if let Some(known) = self.routes().coordinators.get(group) {
            return Ok(known.clone());
        }
        let reply = self.call_any(&FindCoordinatorRequest::default().with_key(text(group))).await?;
        check_explained(reply.error_code, reply.error_message.as_ref())?;
        let broker = Broker::new(reply.node_id, &reply.host, reply.port);
        self.routes().coordinators.insert(group.to_owned(), broker.clone());
        Ok(broker)
    }

    /// Has `ask` put each leader's share of `work` to it, all leaders at once, and repeats that for the
    /// partitions with retriable errors. Every partition of `work` gets an outcome of its own.
    pub(crate) async fn ask_leaders<In: Clone, Out, F: Future<Output = Result<Share<Result<Out>>>>>(
        &self,
        mut work: PerPartition<In>,
        ask: impl Fn(Address, Share<In>) -> F,
    ) -> PerPartition<Result<Out>> {
        let mut outcomes = PerPartition::new();
        let mut backoff = Backoff::new(self);
        loop {
            let mut setback = None;
            for (partition, outcome) in self.ask_leaders_once(&work, &ask).await {
                match outcome {
                    Err(error) if error.is_retriable() => setback = Some(error),
                    outcome => {
                        work.remove(&partition);
                        outcomes.insert(partition, outcome);
                    }
                }
            }
            let Some(error) = setback else { return outcomes };
            if let Err(error) = backoff.after(error).await {
                outcomes.extend(work.into_keys().map(|partition| (partition, Err(error.clone()))));
                return outcomes;
            }
        }
    }

    async fn ask_leaders_once<In: Clone, Out, F: Future<Output = Result<Share<Result<Out>>>>>(
        &self,
        work: &PerPartition<In>,
        ask: &impl Fn(Address, Share<In>) -> F,
    ) -> Share<Result<Out>> {
        let unrouted: BTreeSet<&str> = {
            let routes = self.routes();
            work.keys().filter(|partition| routes.leader(partition).is_err()).map(|key| &*key.topic).collect()
        };
        if !unrouted.is_empty()
            && let Err(error) = self.refresh(Some(&Vec::from_iter(unrouted)), false).await
        {
            return work.keys().map(|partition| (partition.clone(), Err(error.clone()))).collect();
        }

        let mut outcomes = Vec::new();
        let mut shares = BTreeMap::<Address, Share<In>>::new();
        for (partition, input) in work {
            match self.routes().leader(partition) {
                Ok(leader) => shares.entry(leader).or_default().push((partition.clone(), input.clone())),
                Err(error) => outcomes.push((partition.clone(), Err(error))),
            }
        }
        let replies = join_all(shares.iter().map(|(leader, share)| ask(leader.clone(), share.clone()))).await;
        for (share, reply) in shares.into_values().zip(replies) {
            let mut reply = reply.map(PerPartition::from_iter);
            for (partition, _) in share {
                let outcome = match &mut reply {
                    Ok(answers) => answers
                        .remove(&partition)
                        .unwrap_or_else(|| Err(Error::Omitted(partition.to_string()))),
                    Err(error) => Err(error.clone()),
                };
                outcomes.push((partition, outcome));
            }
        }
        outcomes
    }
}

/// All the values, or the first failure.
pub(crate) fn all<T>(outcomes: PerPartition<Result<T>>) -> Result<PerPartition<T>> {
    outcomes.into_iter().map(|(partition, outcome)| Ok((partition, outcome?))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_requests_that_fail_together_do_not_bring_the_dead_broker_back_to_the_front() {
        let [dead, live] = ["dead", "live"].map(|host| host.parse::<Address>().unwrap());
        let mut routes = Routes::new(&[dead.clone(), live.clone()]);
        routes.pass_over(&dead);
        routes.pass_over(&dead);
        assert_eq!(routes.informants, [live, dead]);
    }
}
