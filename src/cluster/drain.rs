//! `tidelog cluster drain`.

use anyhow::Result;
use tidelog_client::{Client, Error, Holdings, Reassignment, Resource};
use tidelog_wire::{BrokerId, ErrorCode};

use super::Node;
use super::moves::{self, Flags};
use super::plan::{self, Plan, TooFewBrokers};
use super::survey::Survey;
use crate::failure::failure;
use crate::output::{counted, notice, print, quoted};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    node: Node,
    #[command(flatten)]
    flags: Flags,
}

pub async fn run(client: &Client, Args { node: Node { id }, flags }: Args, json: bool) -> Result<()> {
    let is_ours = |moving: &Reassignment| moving.removing.contains(&id);
    let mut survey = Survey::take(client).await?;
    survey.broker(id)?;
    if flags.cancel {
        cordon(client, id, false).await?;
        return moves::cancel(client, is_ours, json).await;
    }

    // A drain that is refused must leave the broker as it was.
    let mut plan = plan_for(&survey, id)?;
    if !flags.dry_run {
        cordon(client, id, true).await?;
        // Until now, new topics may have been placed on it.
        survey = Survey::take(client).await?;
        plan = plan_for(&survey, id)?;
    }
    let Some(ended) = moves::carry_out(client, (&survey, &plan), is_ours, &flags, json).await? else {
        return check_movable(&survey, id);
    };
    check_movable(&ended, id)?;
    match ended.held_by(id).count() {
        0 if json => Ok(()),
        0 => {
            let stop = if ended.broker(id).is_ok_and(|broker| broker.running) { "stop it and " } else { "" };
            print(format_args!(
                "Broker {id} is drained. To take it out, {stop}run `tidelog cluster remove {id}`"
            ))
        }
        held => Err(failure(
            format!("broker {id} still has {}", counted(held, "replica")),
            "they were added, or their moves were cancelled, meanwhile; run this again",
        )),
    }
}

fn plan_for(survey: &Survey, id: BrokerId) -> Result<Plan> {
    survey.broker(id)?;
    plan::drain(&survey.layout(), id).map_err(|TooFewBrokers { partition, copies, brokers }| {
        let cause = format!(
            "cannot drain broker {id}: topic {} has {}, and {} would be left to hold them",
            quoted(&partition.topic),
            counted(copies, "replica"),
            counted(brokers, "broker")
        );
        let fewer = format!(
            ", or run `tidelog cluster rebalance --replication-factor {brokers} --topic {}`",
            partition.topic
        );
        failure(cause, format!("start another broker first{}", if brokers > 0 { &fewer } else { "" }))
    })
}

fn check_movable(survey: &Survey, id: BrokerId) -> Result<()> {
    let offline: Vec<_> =
        survey.held_by(id).filter(|(_, it)| it.leader.is_none()).map(|(key, _)| key).collect();
    let Some(first) = offline.first() else { return Ok(()) };
    Err(failure(
        format!(
            "broker {id} keeps {} with no leader to copy from, such as {first}",
            counted(offline.len(), "partition")
        ),
        "`tidelog cluster status` says which brokers to start; if their data is lost, delete those topics",
    ))
}

async fn cordon(client: &Client, id: BrokerId, wanted: bool) -> Result<()> {
    let change = [(Holdings::CORDON, wanted.then_some("*"))];
    match client.change_settings(&Resource::Broker(id), &change).await {
        // An older Kafka lacks the setting, and none changes a broker that is down.
        Err(
            error @ (Error::UnknownBroker(_)
            | Error::Refused { code: ErrorCode::InvalidConfig | ErrorCode::InvalidRequest, .. }),
        ) => {
            notice(format_args!("note: cannot change whether broker {id} gets new replicas: {error}"));
            Ok(())
        }
        changed => Ok(changed?),
    }
}
