//! The controller's side of nodes joining, gaining or losing their vote, and leaving.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tidelog_cluster::{Broker, Command};
use tidelog_quorum::{Status, VoterId};
use tidelog_wire::{BrokerId, ErrorCode, Refusal};
use uuid::Uuid;

use super::{Control, unsure};
use crate::clock;
use crate::peers::Seeds;

/// Every start applies. Nothing changes for a node that is a member at the same address.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Application {
    pub(super) address: String,
    pub(super) seeds: Seeds,
}

fn voters_without(status: &Status, node: BrokerId) -> BTreeSet<VoterId> {
    status.voters().map(|voter| voter.id).filter(|id| id.node != node.0).collect()
}

impl Control {
    /// As far as this node knows.
    pub fn voter_count(&self) -> usize {
        self.quorum.status().voters().count()
    }

    /// When this succeeds, the catalog here holds everything that was ever committed before the call.
    pub(super) async fn admit(
        &self,
        id: VoterId,
        run: Uuid,
        application: Application,
    ) -> Result<(), Refusal> {
        let _alone = self.changing_members.lock().await;
        self.commit(Vec::new()).await.ok_or(ErrorCode::NotController)?;
        let node = BrokerId(id.node);
        let registered = self.catalog.read().image.brokers().get(&node).cloned();
        if run != self.me.run {
            self.rule_out_twin(node, registered.as_ref().filter(|it| it.run != run))?;
        }

        let status = self.quorum.status();
        let had_vote = status.voters().any(|voter| voter.id.node == id.node);
        let asks_for_vote = registered.is_none() && application.seeds.lists(node);
        if asks_for_vote && !had_vote && application.seeds != self.me.seeds {
            let cause = differing_lists((node, &application.seeds), (self.me.node(), &self.me.seeds));
            return Err(Refusal::new(ErrorCode::InconsistentVoterSet, cause));
        }
        if status.member(id).is_none_or(|member| member.address != application.address) {
            self.quorum.enrol(id, &application.address).await.or(Err(unsure()))?;
        }
        let earlier_selves =
            status.members.iter().map(|member| member.id).filter(|it| it.node == id.node && *it != id);
        let earlier_selves: BTreeSet<_> = earlier_selves.collect();
        let votes_already = status.member(id).is_some_and(|member| member.votes) && earlier_selves.is_empty();
        if (had_vote || asks_for_vote) && !votes_already {
            self.give_vote(id).await?;
        }
        if !earlier_selves.is_empty() {
            self.quorum.expel(earlier_selves).await.or(Err(unsure()))?;
            tracing::info!("node {node} has come back with a new data directory");
        }
        Ok(())
    }

    /// A node gives up when it is called a duplicate for long, so only a twin that is heard counts as one.
    fn rule_out_twin(&self, node: BrokerId, other: Option<&Broker>) -> Result<(), Refusal> {
        let (now_ms, liveness) = (clock::steady_ms(), &self.pulses.heard().liveness);
        if node == self.me.node() || other.is_some_and(|it| liveness.is_known_alive(now_ms, it.run)) {
            let message = format!("node {node} is already running");
            Err(Refusal::new(ErrorCode::DuplicateBrokerRegistration, message))
        } else if other.is_some_and(|it| liveness.may_be_alive(now_ms, it.run, it.directory)) {
            let message = format!("an earlier run of node {node} may still be alive");
            Err(Refusal::new(ErrorCode::RequestTimedOut, message))
        } else {
            Ok(())
        }
    }

    /// It catches up first, or entries would wait for it.
    async fn give_vote(&self, id: VoterId) -> Result<(), Refusal> {
        self.commit(Vec::new()).await.ok_or_else(unsure)?;
        let needed = self.quorum.status().applied;
        self.quorum.until(|status| status.member(id).is_some_and(|member| member.holds >= needed)).await;
        let mut voters = voters_without(&self.quorum.status(), BrokerId(id.node));
        voters.insert(id);
        self.quorum.set_voters(voters).await.or(Err(unsure()))
    }

    /// A change of voters takes two entries, and whoever began it may not have lived to add the second.
    pub(super) async fn finish_changing_voters(&self) {
        if let Ok(_alone) = self.changing_members.try_lock()
            && let Some(voters) = self.quorum.status().next_voters()
        {
            let _ = tokio::time::timeout(super::PATIENCE, self.quorum.set_voters(voters.clone())).await;
        }
    }

    async fn take_vote(&self, node: BrokerId) -> Result<(), Refusal> {
        let voters = voters_without(&self.quorum.status(), node);
        let is_heard = |id: &&VoterId| **id == self.me.voter || self.pulses.heard().latest.contains_key(id);
        if voters.iter().filter(is_heard).count() * 2 <= voters.len() {
            let message = format!("Without node {node}, no majority of the voters would be running.");
            return Err(Refusal::new(ErrorCode::InvalidRequest, message));
        }
        self.quorum.set_voters(voters).await.or(Err(unsure()))
    }

    pub(super) async fn set_vote(
        &self,
        node: BrokerId,
        directory: Option<Uuid>,
        votes: bool,
    ) -> Result<(), Refusal> {
        let _alone = self.changing_members.lock().await;
        let status = self.quorum.status();
        let is_meant =
            |id: VoterId| id.node == node.0 && directory.is_none_or(|directory| directory == id.directory);
        let refuse = |code, fault: &str| Err(Refusal::new(code, format!("Node {node} {fault}.")));
        match status.members.iter().find(|member| is_meant(member.id)) {
            None => refuse(
                ErrorCode::VoterNotFound,
                "is not a member of the cluster. Start it with --peers first",
            ),
            Some(member) if member.votes && votes => refuse(ErrorCode::DuplicateVoter, "is a voter already"),
            Some(member) if votes => self.give_vote(member.id).await,
            Some(member) if member.votes => self.take_vote(node).await,
            Some(_) => refuse(ErrorCode::VoterNotFound, "is not a voter"),
        }
    }

    pub(super) async fn remove(&self, node: BrokerId) -> Result<(), Refusal> {
        let _alone = self.changing_members.lock().await;
        let selves = self.quorum.status().members.into_iter().filter(|member| member.id.node == node.0);
        let selves: Vec<_> = selves.collect();
        // An earlier attempt may have removed the broker and then failed.
        if selves.is_empty() || self.catalog.read().image.brokers().contains_key(&node) {
            self.decide(vec![Command::RemoveBroker(node)]).await?.remove(0)?;
        }
        if selves.iter().any(|member| member.votes) {
            self.take_vote(node).await?;
        }
        self.quorum.expel(selves.iter().map(|member| member.id).collect()).await.or(Err(unsure()))
    }
}

pub(super) fn differing_lists((a, of_a): (BrokerId, &Seeds), (b, of_b): (BrokerId, &Seeds)) -> String {
    format!("the peer lists differ: node {a} has {of_a}, and node {b} has {of_b}")
}
