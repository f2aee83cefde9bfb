//! Carries a coordinator's questions to the nodes that serve the partitions, and their answers back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tidelog_coordinator::{Audit, Bounds, Finding, Findings, Hollows, Inquiry, Part};
use tidelog_wire::{BrokerId, ErrorCode, Refusal};
use tokio::time::{sleep, sleep_until};

use super::{Turn, on_shard, slots};
use crate::clock;
use crate::node::Node;
use crate::queries::{self, Query};

const REST: Duration = Duration::from_millis(20);
const REST_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// Runs a shard's audits as they fall due.
pub(super) async fn keep_auditing(node: Arc<Node>, index: usize) {
    let mut changes = node.catalog.changes();
    loop {
        let due_ms =
            on_shard(&node, index, |turn| turn.next_audit_ms()).await.ok().and_then(|step| step.answer);
        tokio::select! {
            () = sleep_until(clock::instant_of(due_ms.unwrap_or_default())), if due_ms.is_some() => {
                let outcome = run(&node, index, |turn| turn.shard.inquire(turn.now)).await;
                sleep(if outcome.is_ok() { REST } else { REST_AFTER_FAILURE }).await;
            }
            () = slots(&node)[index].audit_sooner.notified() => {}
            _ = changes.changed() => {}
        }
    }
}

/// A broker that keeps no record must not answer as if nothing had happened.
pub fn check_enabled(node: &Node) -> Result<(), Refusal> {
    let cause = "This broker runs with group.audit.enable=false, so it knows of no skips or past positions.";
    if node.audits { Ok(()) } else { Err(Refusal::new(ErrorCode::PolicyViolation, cause)) }
}

/// Settles what is open for one group of the shard, or for all, because somebody is about to look.
pub async fn catch_up(node: &Node, index: usize, group: Option<&str>) {
    // A verdict on a tool's commits makes way for one on what followed them.
    for _ in 0..2 {
        let _ = run(node, index, |turn| turn.shard.inquire_early(turn.now, group)).await;
    }
}

async fn run(
    node: &Node,
    index: usize,
    inquire: impl FnOnce(&mut Turn<'_>) -> Audit,
) -> Result<(), ErrorCode> {
    let mut audit =
        on_shard(node, index, |turn| turn.check_writable().map(|()| inquire(turn))).await?.answer?;
    let findings = gather(node, std::mem::take(&mut audit.inquiries)).await;
    on_shard(node, index, |turn| turn.shard.conclude(turn.now, &audit, &findings, turn.effects))
        .await
        .map(drop)
}

/// Asks only about the logs.
pub async fn survey(node: &Node, parts: impl IntoIterator<Item = Part>) -> Findings {
    gather(node, parts.into_iter().map(|part| (part, Inquiry::default())).collect()).await
}

pub fn bounds(findings: &Findings) -> Bounds {
    findings.iter().map(|(part, finding)| (part.clone(), finding.log.clone())).collect()
}

async fn gather(node: &Node, inquiries: BTreeMap<Part, Inquiry>) -> Findings {
    let mut shares = BTreeMap::<(bool, BrokerId), Vec<(Part, Inquiry)>>::new();
    {
        let image = &node.catalog.read().image;
        // Only a follower in a rack serves consumers.
        let has_rack = |id: &BrokerId| image.brokers().get(id).is_some_and(|broker| broker.rack.is_some());
        for (part, inquiry) in inquiries {
            let Some(state) = image.topic_named(&part.0).and_then(|topic| topic.partition(part.1)) else {
                continue;
            };
            let Some(leader) = state.leader else { continue };
            for id in state.replicas.iter().filter(|id| **id != leader && has_rack(id) && !inquiry.is_empty())
            {
                shares.entry((true, *id)).or_default().push((part.clone(), inquiry.clone()));
            }
            shares.entry((false, leader)).or_default().push((part, inquiry));
        }
    }
    let ask = async |((as_follower, whom), inquiries): ((bool, BrokerId), Vec<(Part, Inquiry)>)| {
        let parts: Vec<_> = inquiries.iter().map(|(part, _)| part.clone()).collect();
        let mut answers =
            queries::ask(node, whom, Testify { as_follower, inquiries }).await.unwrap_or_default();
        answers.resize(parts.len(), None);
        (as_follower, parts.into_iter().zip(answers))
    };
    let mut findings = Findings::new();
    // The leaders come first.
    for (as_follower, answers) in join_all(shares.into_iter().map(ask)).await {
        for (part, answer) in answers {
            match as_follower {
                false => findings.extend(answer.map(|finding| (part, finding))),
                true => findings.get_mut(&part).into_iter().for_each(|it| it.include(answer.clone())),
            }
        }
    }
    findings
}

#[derive(Serialize, Deserialize)]
pub struct Testify {
    as_follower: bool,
    inquiries: Vec<(Part, Inquiry)>,
}

impl Query for Testify {
    const NAME: &str = "Testify";
    type Answer = Vec<Option<Finding>>;

    async fn answer(self, node: &Node) -> Self::Answer {
        let testify = |((topic, index), inquiry): &(Part, Inquiry)| {
            let partition = node.catalog.read().partition_named(topic, *index).ok()?;
            let seen = partition.look(|replica| {
                let log = replica.log();
                let end = if self.as_follower { log.start() } else { replica.readable_end()? };
                let (before_start, before_end) =
                    (log.deleted_records_end()..log.start(), log.records_end()..end);
                Ok((log.start()..end, Hollows { before_start, before_end }))
            });
            let (log, hollows) = seen.ok().filter(|_| node.audits || inquiry.is_empty())?;
            let mut finding = partition.deliveries.lock().testify(clock::steady_ms(), inquiry, log);
            finding.hollows = hollows;
            Some(finding)
        };
        let mut findings = Vec::with_capacity(self.inquiries.len());
        for asked in &self.inquiries {
            findings.push(testify(asked));
            tokio::task::coop::consume_budget().await;
        }
        findings
    }
}
