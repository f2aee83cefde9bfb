//! `tidelog cluster remove` and `tidelog cluster voters`.

use anyhow::Result;
use serde_json::json;
use tidelog_client::Client;
use tidelog_wire::{BrokerId, ErrorCode};

use super::numbers;
use super::survey::Survey;
use crate::failure::failure;
use crate::output::{counted, joined, notice, print, print_json};

pub async fn remove(client: &Client, id: BrokerId, json: bool) -> Result<()> {
    // Tidelog checks these too, but Kafka does not.
    let survey = Survey::take(client).await?;
    let held = survey.held_by(id).count();
    if held > 0 {
        let cause = format!("broker {id} still has {}", counted(held, "replica"));
        return Err(failure(cause, format!("run `tidelog cluster drain {id}` first")));
    }
    if survey.broker(id).is_ok_and(|broker| broker.running) {
        let help = "stop it first; one that was killed counts as running for a few seconds";
        return Err(failure(format!("broker {id} is still running"), help));
    }
    client.unregister_broker(id).await?;
    if json { print_json(&json!({"removed": id.0})) } else { print(format_args!("Removed broker {id}")) }
}

pub async fn set_vote(client: &Client, id: BrokerId, votes: bool, json: bool) -> Result<()> {
    let quorum = client.quorum().await?;
    let Some(&member) = quorum.members.iter().find(|member| member.id == id) else {
        let members = joined(quorum.members.iter().map(|member| member.id), ", ");
        let help = format!(
            "its nodes are {members}; a new one joins when it is started with --peers and --peer-listen"
        );
        return Err(failure(format!("the cluster has no node {id}"), help));
    };
    let mut voters = quorum.voters();
    voters.retain(|voter| *voter != id);
    voters.extend(votes.then_some(id));
    voters.sort();

    let outcome = if member.votes == votes {
        notice(format_args!("note: node {id} {}", if votes { "is a voter already" } else { "has no vote" }));
        Ok(())
    } else if votes {
        if client.roster().await?.brokers.iter().any(|broker| broker.id == id && broker.fenced) {
            return Err(failure(format!("node {id} is down"), "start it before giving it a vote"));
        }
        client.add_voter(member).await
    } else if voters.is_empty() {
        return Err(failure(format!("node {id} is the only voter"), "give another node a vote first"));
    } else {
        client.remove_voter(member).await
    };
    match outcome {
        // A retry finds the work of an attempt whose answer was lost.
        Err(error)
            if error.code()
                == Some(if votes { ErrorCode::DuplicateVoter } else { ErrorCode::VoterNotFound }) => {}
        outcome => outcome?,
    }

    if voters.len() % 2 == 0 {
        let count = voters.len();
        notice(format_args!("note: {count} voters survive no more failures than {}", count - 1));
    }
    if json {
        return print_json(&json!({"voters": numbers(&voters)}));
    }
    print(format_args!("Voters: {}", joined(voters, ", ")))
}
