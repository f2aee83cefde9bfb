//! `tidelog history`: where a group stood over time, and what moved it.

use std::collections::BTreeMap;

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use serde_json::{Value, json};
use tidelog_replay::names::ask_about;
use tidelog_replay::scope::{self, Scope};
use tidelog_wire::ErrorCode;
use tidelog_wire::extension::history::{Checkpoint, Event, EventKind, GetHistory, History, Move};
use tidelog_wire::extension::steering::{GetStatus, Status, Stop};

use crate::connect::Options;
use crate::output::{Table, cell, counted, joined, notice, print, print_json, quoted};
use crate::time::stamp;
use crate::{pause, stages};

/// What is shown without `--all`.
const MOST_CHECKPOINTS: usize = 12;
const MOST_PARTITIONS: usize = 6;

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    group: String,
    /// Only this topic, or some of its partitions; may be repeated
    #[arg(long = "topic", value_name = "TOPIC[:P,P]")]
    topics: Vec<Scope>,
    /// List every checkpoint and every partition, as --json does
    #[arg(long)]
    all: bool,
}

pub async fn run(Args { group, topics, all }: Args, options: &Options) -> Result<()> {
    let client = options.connect().await?;
    let mut history = ask_about(&client, &group, &GetHistory { group: group.clone() }).await?;
    let status = match client.ask_about(&group, &GetStatus { group: group.clone(), token: None }).await {
        Err(error) if error.code() == Some(ErrorCode::GroupIdNotFound) => None,
        outcome => Some(outcome?),
    };
    scope::resolve(&client, &topics).await?;
    narrow(&mut history, &topics);
    if options.json {
        return print_json(&to_json(&group, &history, status.as_ref()));
    }

    let mut parts = vec![match &status {
        Some(status) => pause::sentence(&group, status),
        None => format!("Group {} has been deleted.", quoted(&group)),
    }];
    if let Some(Status { replay, stops, waiting_for, .. }) = &status {
        parts.extend(replay.iter().map(|it| {
            format!("A replay, {}, has been under way since {}.", quoted(&it.how), cell(stamp(it.started_ms)))
        }));
        parts.extend((!stops.is_empty()).then(|| stops_table(stops).to_string()));
        waiting_for.iter().for_each(|member| notice(stages::waiting_for(&group, member, options)));
    }
    let shown = if all { Vec::from_iter(&history.checkpoints) } else { sample(&history.checkpoints) };
    if !shown.is_empty() {
        let table = Table::default()
            .column("TIME", 0, shown.iter().map(|checkpoint| cell(stamp(checkpoint.at_ms))))
            .column("POSITIONS", 0, shown.iter().map(|checkpoint| cell(Some(positions(checkpoint, all)))));
        parts.push(table.to_string());
    }
    parts.push(match &history.events[..] {
        [] => "It has not been reset or paused.".to_owned(),
        events => events_table(events, all).to_string(),
    });
    print(parts.join("\n\n"))?;
    if shown.len() < history.checkpoints.len() {
        let total = history.checkpoints.len();
        notice(format_args!("note: these are {} of {total} checkpoints; --all lists every one", shown.len()));
    }
    Ok(())
}

fn narrow(history: &mut History, scopes: &[Scope]) {
    history.events.retain_mut(|event| {
        let had_moves = !event.moves.is_empty();
        event.moves.retain(|it| scope::covers(scopes, &it.topic, it.partition));
        !had_moves || !event.moves.is_empty()
    });
    for checkpoint in &mut history.checkpoints {
        checkpoint.positions.retain(|it| scope::covers(scopes, &it.topic, it.partition));
    }
    history.checkpoints.dedup_by(|later, earlier| !scopes.is_empty() && later.positions == earlier.positions);
}

/// The first, the last, and others at even steps between them.
fn sample(checkpoints: &[Checkpoint]) -> Vec<&Checkpoint> {
    let count = checkpoints.len().min(MOST_CHECKPOINTS);
    (0..count).map(|step| &checkpoints[step * (checkpoints.len() - 1) / (count - 1).max(1)]).collect()
}

fn positions(Checkpoint { positions, .. }: &Checkpoint, all: bool) -> String {
    if all || positions.len() <= MOST_PARTITIONS {
        return joined(
            positions.iter().map(|it| format!("{}:{} at {}", it.topic, it.partition, it.offset)),
            ", ",
        );
    }
    let mut topics = BTreeMap::<&str, (usize, i128)>::new();
    for position in positions {
        let (count, sum) = topics.entry(&position.topic).or_default();
        (*count, *sum) = (*count + 1, *sum + i128::from(position.offset.0));
    }
    let topic =
        |(name, (count, sum))| format!("{name} at {sum}, summed over {}", counted(count, "partition"));
    joined(topics.into_iter().map(topic), "; ")
}

fn events_table(events: &[Event], all: bool) -> Table {
    let moves = |event: &Event| {
        let shown = if all { event.moves.len() } else { event.moves.len().min(MOST_PARTITIONS) };
        let spell =
            |it: &Move| format!("{}:{} from {} to {}", it.topic, it.partition, cell(it.from), cell(it.to));
        let rest = (shown < event.moves.len()).then(|| format!("and {} more", event.moves.len() - shown));
        cell(Some(joined(event.moves[..shown].iter().map(spell).chain(rest), ", ")))
    };
    Table::default()
        .column("ID", 0, events.iter().map(|event| event.id))
        .column("TIME", 0, events.iter().map(|event| cell(stamp(event.at_ms))))
        .column("EVENT", 0, events.iter().map(describe))
        .column("BY", 0, events.iter().map(|event| cell(event.by.as_ref())))
        .column("MOVES", 0, events.iter().map(moves))
}

pub fn describe(event: &Event) -> String {
    let kind = match event.kind {
        EventKind::Replay => "replay",
        EventKind::Reset => "reset",
        EventKind::OffsetsDeleted => "offsets deleted",
        EventKind::GroupDeleted => "group deleted",
        EventKind::Expired => "commits expired",
        EventKind::Cancelled => "cancelled",
        EventKind::Paused => "paused",
        EventKind::Resumed => "resumed",
        EventKind::Evicted => "evicted",
        EventKind::SetAside => "commits set aside",
    };
    format!("{kind} {}", event.detail).trim_end().to_owned()
}

/// How far the group's commit had gone past the end of a replay when the pause took effect.
pub fn overrun(stop: &Stop) -> Option<i64> {
    stop.committed.filter(|_| stop.reached).map(|committed| (committed - stop.until).max(0))
}

pub fn stops_table(stops: &[Stop]) -> Table {
    Table::default()
        .column("TOPIC", 0, stops.iter().map(|stop| &stop.topic))
        .column("PARTITION", 0, stops.iter().map(|stop| stop.partition))
        .column("UNTIL", 0, stops.iter().map(|stop| stop.until))
        .column("COMMITTED", 0, stops.iter().map(|stop| cell(stop.committed)))
        .column("OVERRUN", 0, stops.iter().map(|stop| cell(overrun(stop))))
}

fn to_json(group: &str, history: &History, status: Option<&Status>) -> Value {
    let events = history.events.iter().map(|event| {
        json!({"id": event.id, "at": stamp(event.at_ms), "kind": event.kind, "by": event.by, "detail": event.detail,
            "can_be_undone": event.kind.can_be_undone(), "moves": event.moves})
    });
    let checkpoints =
        history.checkpoints.iter().map(|it| json!({"at": stamp(it.at_ms), "positions": it.positions}));
    let replay = status.and_then(|status| status.replay.as_ref());
    let stops = status.iter().flat_map(|status| &status.stops).map(|stop| {
        json!({"topic": stop.topic, "partition": stop.partition, "until": stop.until, "committed": stop.committed,
            "reached": stop.reached, "overrun": overrun(stop)})
    });
    json!({
        "group": group,
        "exists": status.is_some(),
        "paused": status.map(|status| pause::to_json(&status.paused)),
        "replay": replay.map(|it| json!({"how": it.how, "by": it.by, "since": stamp(it.started_ms)})),
        "waiting_for": status.map_or(&[][..], |status| &status.waiting_for),
        "stops": Value::from_iter(stops),
        "events": Value::from_iter(events),
        "checkpoints": Value::from_iter(checkpoints),
    })
}
