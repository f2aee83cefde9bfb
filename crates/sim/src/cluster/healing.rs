//! The end of a run: the faults stop, and everything must come right by itself.

use tidelog_cluster::{Command, Election};
use tidelog_wire::Offset;

use super::World;
use super::faults::Weather;
use super::hosting::Slot;
use super::topics::{Topic, id_of};
use crate::run::note;

const PATIENCE_MS: u64 = 15_000;

impl World {
    pub(super) fn heal(&mut self) {
        note!(self, "the faults stop");
        self.weather = Weather::calm();
        let now_ms = self.now_ms;
        self.network.stalled_until_ms.iter_mut().for_each(|to| to.fill(0));
        self.nodes.iter().for_each(|node| node.disk.disarm());
        (0..self.nodes.len()).for_each(|node| self.boot(node));
        self.transactions.wind_down();
        self.producers.iter_mut().for_each(|producer| producer.left = producer.left.min(1));

        while let Some(obstacle) = self.obstacle(now_ms) {
            assert!(self.now_ms < now_ms + PATIENCE_MS, "no progress: {obstacle}");
            (0..self.topics.len()).for_each(|topic| self.give_up_lost_records(topic));
            self.pass(50);
        }
        for (topic, Topic { ledger, .. }) in self.topics.iter().enumerate() {
            for node in self.state(topic).replicas.iter().map(|id| id.0 as usize) {
                let log = self.hosted_on(node, topic).expect("it is in sync").replica.log();
                ledger.compare(log, Offset(0), ledger.end, node).expect("the log can be read");
                ledger.check_tombstones(log, node).expect("the log can be read");
            }
        }
        self.check_transactions_at_rest();
    }

    /// What an operator must do when every copy that counted is gone. The ledger checks that they are.
    fn give_up_lost_records(&mut self, topic: usize) {
        let state = self.state(topic);
        let all_damaged = state.replicas.iter().all(|replica| state.damaged.contains(replica));
        let (leader, first) = (state.leader.map(|id| id.0 as usize), state.replicas[0].0 as usize);
        match leader {
            None if !state.needs_unclean_election() => {}
            None if all_damaged => self.restart_without_damage(first, topic),
            None => {
                self.topics[topic].ledger.may_elect_uncleanly = true;
                self.ask(None, Command::Elect(id_of(topic), Election::Unclean));
            }
            Some(leader) if self.is_unusable(leader, topic) => self.restart_without_damage(leader, topic),
            Some(_) => {}
        }
    }

    fn is_unusable(&self, node: usize, topic: usize) -> bool {
        self.nodes[node].process.as_ref().is_some_and(|it| matches!(it.slots[topic], Slot::Unusable))
    }

    fn restart_without_damage(&mut self, node: usize, topic: usize) {
        let Some(process) = &self.nodes[node].process else { return };
        let is_current = process.epoch.is_some() && process.applied == self.metadata.log.len();
        if !is_current || !process.chores.is_idle() {
            return;
        }
        let name = self.topics[topic].name;
        note!(self, "an operator restarts n{node} without its damaged log of {name}");
        if self.is_unusable(node, topic) {
            process.store.remove([(name, id_of(topic))]).expect("the disk is sound");
        }
        self.kill(node);
        self.boot(node);
    }

    fn obstacle(&self, since_ms: u64) -> Option<&'static str> {
        for topic in 0..self.topics.len() {
            let (state, end) = (self.state(topic), self.topics[topic].ledger.end);
            let is_level = |node| {
                let replica = self.hosted_on(node, topic).map(|hosted| &hosted.replica);
                replica.is_some_and(|it| {
                    (it.epoch(), it.log().committed(), it.log().end()) == (state.epoch, end, end)
                })
            };
            if state.leader.is_none() {
                return Some("a partition has no leader");
            } else if state.moving.is_some() {
                return Some("a reassignment does not finish");
            } else if state.isr.len() < state.replicas.len() {
                return Some("an in-sync set is not full");
            } else if !state.replicas.iter().all(|id| is_level(id.0 as usize)) {
                return Some("the replicas do not all have everything committed");
            }
        }
        if !self.producers.iter().all(|producer| producer.is_finished()) {
            return Some("a producer is not acknowledged");
        }
        if let Some(obstacle) = self.transactions_obstacle() {
            return Some(obstacle);
        }
        self.members
            .iter()
            .any(|member| member.last_commit_ms <= since_ms)
            .then_some("a member cannot commit")
    }
}
