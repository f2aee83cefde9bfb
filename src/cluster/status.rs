//! `tidelog cluster status`.

use anyhow::Result;
use serde_json::{Value, json};
use tidelog_client::{Client, Error, Quorum};
use tidelog_wire::BrokerId;
use tokio::time::timeout;

use super::numbers;
use super::problems::{self, Kind, Problem};
use super::size::size;
use super::survey::{ANSWER_LIMIT, Broker, Survey};
use crate::output::{Table, cell, counted, inert, joined, notice, print, print_json};

/// Of each kind of problem. `--json` has them all.
const MOST_SHOWN: usize = 10;

struct Status<'a> {
    survey: &'a Survey,
    quorum: Option<Quorum>,
    /// Not the same as an unknown quorum: we may lack the right to ask.
    lacks_controller: bool,
    brokers: Vec<Row<'a>>,
    problems: Vec<Problem<'a>>,
}

struct Row<'a> {
    id: BrokerId,
    broker: &'a Broker,
    state: &'static str,
    leaders: usize,
    replicas: usize,
    bytes: Option<u64>,
}

pub async fn run(client: &Client, json: bool) -> Result<()> {
    // This is needed most when there is no controller, so it does not wait long for one.
    let (survey, quorum) = tokio::join!(Survey::take(client), timeout(ANSWER_LIMIT, client.quorum()));
    let survey = survey?;
    let (quorum, lacks_controller) = match quorum {
        Ok(Ok(quorum)) => (Some(quorum), false),
        Err(_) | Ok(Err(Error::GaveUp { .. } | Error::Silent { .. })) => (None, true),
        Ok(Err(error)) => {
            notice(format_args!("note: the voters are unknown: {error}"));
            (None, false)
        }
    };
    let brokers = survey.brokers.iter().map(|(id, broker)| Row::new(&survey, *id, broker)).collect();
    let problems = problems::find(client, &survey).await?;
    let status = Status { survey: &survey, quorum, lacks_controller, brokers, problems };
    if json { print_json(&status.json()) } else { print(status.paragraphs().join("\n\n")) }
}

impl<'a> Row<'a> {
    fn new(survey: &Survey, id: BrokerId, broker: &'a Broker) -> Self {
        let replicas = survey.held_by(id).count();
        let state = match &broker.holdings {
            None if broker.running => "unreachable",
            None => "down",
            Some(holdings) if !holdings.cordoned => "up",
            Some(_) if replicas > 0 => "draining",
            Some(_) => "drained",
        };
        let leaders = survey.held_by(id).filter(|(_, partition)| partition.leader == Some(id)).count();
        let bytes = broker.holdings.as_ref().map(|holdings| holdings.bytes.values().sum());
        Row { id, broker, state, leaders, replicas, bytes }
    }
}

impl Status<'_> {
    fn is_healthy(&self) -> bool {
        !self.lacks_controller
            && self.brokers.iter().all(|row| row.broker.answers())
            && self.problems.iter().all(|problem| problem.kind == Kind::Moving)
    }

    fn paragraphs(&self) -> Vec<String> {
        let (rows, quorum) = (&self.brokers, self.quorum.as_ref());
        let heading = format!(
            "Cluster:    {}\nController: {}\nVoters:     {}",
            inert(&self.survey.cluster_id),
            cell(quorum.map(|quorum| quorum.controller)),
            cell(quorum.map(|quorum| joined(quorum.voters(), ", ")))
        );
        let brokers = Table::default()
            .column("BROKER", 0, rows.iter().map(|row| row.id))
            .column("ADDRESS", 0, rows.iter().map(|row| cell(row.broker.address.as_ref())))
            .column("RACK", 0, rows.iter().map(|row| cell(row.broker.rack.as_ref())))
            .column("STATE", 0, rows.iter().map(|row| row.state))
            .column("LEADERS", 0, rows.iter().map(|row| row.leaders))
            .column("REPLICAS", 0, rows.iter().map(|row| row.replicas))
            .column("SIZE", 0, rows.iter().map(|row| cell(row.bytes.map(size))));
        let mut paragraphs = vec![heading, brokers.to_string()];
        if self.lacks_controller {
            let cause =
                "No controller answers: no leader can be replaced, and what is shown here may be stale";
            paragraphs.push(format!(
                "{cause}\n  help: start a majority of the voters, and let them reach each other"
            ));
        }
        paragraphs
            .extend(self.problems.chunk_by(|one, other| one.kind == other.kind).map(|it| self.explain(it)));
        for Row { id, state, .. } in rows.iter().filter(|row| row.state == "down" && row.replicas == 0) {
            paragraphs.push(format!("Broker {id} is {state}, and holds nothing\n  help: start it, or run `tidelog cluster remove {id}`"));
        }
        if self.is_healthy() && self.problems.is_empty() {
            paragraphs.push(format!(
                "Healthy: {}, every replica in sync",
                counted(self.survey.partitions.len(), "partition")
            ));
        }
        paragraphs
    }

    fn explain(&self, problems: &[Problem]) -> String {
        let shown = &problems[..problems.len().min(MOST_SHOWN)];
        let list = |ids: &[BrokerId]| cell(Some(joined(ids, ",")));
        let target = |it: &Problem| cell(it.partition.moving.as_ref().map(|moving| list(&moving.target)));
        let table = Table::default()
            .column("PARTITION", 0, shown.iter().map(|it| it.key))
            .column("LEADER", 0, shown.iter().map(|it| cell(it.partition.leader)))
            .column("REPLICAS", 0, shown.iter().map(|it| list(&it.partition.replicas)))
            .column("IN-SYNC", 0, shown.iter().map(|it| list(&it.partition.in_sync)))
            .column("WAITING-FOR", 0, shown.iter().map(|it| list(&it.waiting_for)))
            .column_if(
                shown.iter().any(|it| it.partition.moving.is_some()),
                "MOVING-TO",
                0,
                shown.iter().map(target),
            );
        let mut lines =
            vec![format!("{} {}", counted(problems.len(), "partition"), problems[0].kind.meaning())];
        lines.extend(table.to_string().lines().map(str::to_owned));
        if problems.len() > shown.len() {
            lines.push(format!("and {} more, which --json lists", problems.len() - shown.len()));
        }
        lines.push(format!("help: {}", problems::advice(self.survey, problems)));
        lines.join("\n  ")
    }

    fn json(&self) -> Value {
        let brokers = self.brokers.iter().map(|row| {
            json!({
                "id": row.id.0, "address": row.broker.address.as_ref().map(ToString::to_string),
                "rack": row.broker.rack, "state": row.state,
                "leaders": row.leaders, "replicas": row.replicas, "bytes": row.bytes,
            })
        });
        let problems =
            self.problems.iter().map(|Problem { kind, key, partition, min_in_sync, waiting_for }| {
                json!({
                    "problem": kind.name(), "topic": key.topic, "partition": key.index,
                    "leader": partition.leader.map(|id| id.0), "replicas": numbers(&partition.replicas),
                    "in_sync": numbers(&partition.in_sync), "min_in_sync": min_in_sync,
                    "waiting_for": numbers(waiting_for),
                    "moving_to": partition.moving.as_ref().map(|moving| numbers(&moving.target)),
                })
            });
        json!({
            "cluster_id": self.survey.cluster_id,
            "healthy": self.is_healthy(),
            "controller": self.quorum.as_ref().map(|quorum| quorum.controller.0),
            "voters": self.quorum.as_ref().map(|quorum| numbers(&quorum.voters())),
            "brokers": Value::from_iter(brokers),
            "partitions": self.survey.partitions.len(),
            "problems": Value::from_iter(problems),
        })
    }
}
