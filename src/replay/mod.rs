//! `tidelog replay`: previews a move of a group, running or not, and carries it out.

mod args;
mod journal;
mod report;

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::json;
use tidelog_client::Client;
use tidelog_replay::names::ask_about;
use tidelog_replay::records::Kept;
use tidelog_replay::{Aim, Basis, Preview, Request, steer};
use tidelog_wire::extension::steering::{CancelReplay, Evict, Stage, Status, Stop};

pub use self::args::Args;
use self::journal::Journal;
use crate::connect::{Options, user};
use crate::consume::format::Format;
use crate::failure::{failure, misuse, unwritable};
use crate::output::{counted, joined, notice, print, print_json, quoted};
use crate::position::Position;
use crate::stages::Stages;

pub async fn run(args: Args, options: &Options) -> Result<()> {
    let Some((mut aim, how)) = args.aim()? else { return intervene(&args, options).await };
    if !args.evict.is_empty() && !args.execute {
        return Err(misuse("a preview evicts nobody", "add --execute, or give --evict without a target"));
    }
    if options.json && args.export.as_deref() == Some(Path::new("-")) {
        return Err(misuse("--json and --export both want stdout", "give --export a file"));
    }
    let until = args.until.as_deref().map(Position::parse).transpose()?;

    let client = options.connect().await?;
    if let Aim::Undo { kept, .. } = &mut aim
        && let Err(tidelog_replay::Error::Client(tidelog_client::Error::NotTidelog { .. })) =
            steer::status(&client, &args.group).await
    {
        *kept = Some(Journal::of(&client).await?.events(&args.group)?);
    }
    let (group, scopes) = (args.group.clone(), args.topics.clone());
    let request = Request { group, scopes, aim, how, create: args.create, force: args.force };
    let mut preview = Preview::new(&client, request).await?;
    if let Some(until) = until {
        set_end(&client, &mut preview, until).await?;
    }
    report::notes(&preview);
    if let Some(path) = &args.export {
        report::export(&preview, path)?;
    }
    if args.execute {
        return execute(&client, preview, &args, options).await;
    }

    report::result(&preview, &args, options, None)?;
    match preview.check() {
        Err(tidelog_replay::Error::Refused { cause, help }) => {
            notice(format_args!("note: --execute would be refused: {cause}\n  help: {help}"));
        }
        _ => notice("note: this is a preview; add --execute to move the group"),
    }
    Ok(())
}

async fn set_end(client: &Client, preview: &mut Preview, until: Position) -> Result<()> {
    let logs = preview.logs();
    let until = until.or_epoch_time(&logs)?;
    if matches!(until, Position::Time(time) if time > Timestamp::now()) {
        return Err(misuse(
            "--until is in the future, which has no offset yet",
            "give a past time, or `end`",
        ));
    }
    Ok(preview.stop_at(&until.locate(client, &logs).await?)?)
}

async fn execute(client: &Client, mut preview: Preview, args: &Args, options: &Options) -> Result<()> {
    preview.check()?;
    check_members(client, args).await?;
    if let (Basis::Record { record, .. }, Some(path)) = (&preview.basis, &args.save) {
        save(record, path)
            .map_err(|error| unwritable(format!("cannot save the record to {}", path.display()), error))?;
        notice(format_args!("saved the record to {}", path.display()));
    }
    let id = match preview.is_tidelog {
        true => execute_live(client, &mut preview, args, options).await?,
        false => Some(Journal::of(client).await?.execute(client, &mut preview).await?),
    };

    let outcome = report::Outcome { id, stops: Vec::new() };
    if !options.json {
        report::result(&preview, args, options, Some(&outcome))?;
    }
    let stops = if args.until.is_some() { await_stops(client, &preview, options).await? } else { Vec::new() };
    if options.json {
        return report::result(&preview, args, options, Some(&report::Outcome { stops, ..outcome }));
    }
    report::stops(&stops, args)
}

async fn execute_live(
    client: &Client,
    preview: &mut Preview,
    args: &Args,
    options: &Options,
) -> Result<Option<u64>> {
    if preview.members > 0 {
        notice("note: the replay goes on if this command is interrupted; --cancel gives it up");
    }
    let mut stages = Stages::new(&args.group, options);
    let (user, started) = (user(), tokio::sync::Notify::new());
    let replay = preview.execute(client, &user, |status| {
        started.notify_one();
        stages.show(status);
    });
    // Evicting first would hand the member's bad record to the next one.
    let evictions = async {
        started.notified().await;
        if let Err(error) = evict(client, args).await {
            notice(format_args!("note: {error}"));
        }
        Ok(())
    };
    Ok(tokio::try_join!(replay, evictions)?.0)
}

/// Waits while the group's members are reading towards the end of the replay.
async fn await_stops(client: &Client, preview: &Preview, options: &Options) -> Result<Vec<Stop>> {
    let step =
        |stop: &Stop| preview.plan.get(&tidelog_client::TopicPartition::new(&stop.topic, stop.partition));
    let is_near = |status: &Status, stop: &Stop| {
        !stop.reached
            && status.subscribed.contains(&stop.topic)
            && !status.paused.covers(&stop.topic, stop.partition)
            && step(stop).is_some_and(|step| stop.until <= step.log.end)
    };
    let is_done = |status: &Status| {
        status.members == 0
            || status.stage != Stage::Draining && !status.stops.iter().any(|stop| is_near(status, stop))
    };
    let status = steer::status(client, &preview.group).await?;
    if !is_done(&status) {
        notice(
            "waiting for the group to get to the end; it pauses there whether or not this command is running",
        );
    }
    let mut stops = steer::follow(client, &preview.group, None, status, |_| (), is_done).await?.stops;
    stops.retain(|stop| step(stop).is_some());
    notice(format_args!("to read on past the end: {}", options.command_line("resume", &preview.group, &[])));
    Ok(stops)
}

/// `--cancel` and `--evict`, which need no target and no `--execute`.
async fn intervene(args: &Args, options: &Options) -> Result<()> {
    if !args.cancel && args.evict.is_empty() {
        let help =
            "give one, such as --to-earliest, --by-duration 2h, --as-of TIME or --undo; --help lists them";
        return Err(misuse("a replay needs a target", help));
    }
    let client = options.connect().await?;
    let status = steer::status(&client, &args.group).await?;
    let group = quoted(&args.group);
    if args.cancel {
        let Some(replay) = status.replay else {
            let help = format!(
                "if it has been written, {} reverses it",
                options.command_line("replay", &args.group, &["--undo"])
            );
            return Err(failure(format!("group {group} has no replay to cancel"), help));
        };
        ask_about(&client, &args.group, &CancelReplay { group: args.group.clone(), user: user() }).await?;
        return match options.json {
            true => print_json(&json!({"group": args.group, "cancelled": replay.how})),
            false => print(format_args!(
                "Cancelled the replay {} of group {group}. Nothing moved.",
                quoted(&replay.how)
            )),
        };
    }
    check_members(&client, args).await?;
    evict(&client, args).await?;
    match options.json {
        true => print_json(&json!({"group": args.group, "evicted": args.evict})),
        false => print(format_args!("Evicted {} from group {group}.", counted(args.evict.len(), "member"))),
    }
}

/// A mistyped member must be found out before anything changes.
async fn check_members(client: &Client, args: &Args) -> Result<()> {
    if args.evict.is_empty() {
        return Ok(());
    }
    let members = client.group(&args.group).await?.members;
    let is_known =
        |name: &&String| members.iter().any(|it| it.id == **name || it.instance_id.as_ref() == Some(name));
    let Some(unknown) = args.evict.iter().find(|name| !is_known(name)) else { return Ok(()) };
    let help = match members.len() {
        0 => "it has no members".to_owned(),
        _ => format!("its members are {}", joined(members.iter().map(|member| quoted(&member.id)), ", ")),
    };
    Err(failure(format!("group {} has no member {}", quoted(&args.group), quoted(unknown)), help))
}

async fn evict(client: &Client, args: &Args) -> tidelog_replay::Result<()> {
    for member in &args.evict {
        let call = Evict { group: args.group.clone(), user: user(), member: member.clone() };
        ask_about(client, &args.group, &call).await?;
    }
    Ok(())
}

/// Appends, so that one file can collect a group's bad records.
fn save(record: &Kept, path: &Path) -> std::io::Result<()> {
    let mut line = Vec::new();
    record.view(|view| Format::Json.write(&record.partition, view, &mut line));
    let mut file = File::options().create(true).append(true).open(path)?;
    file.write_all(&line)?;
    if file.metadata()?.is_file() { file.sync_all() } else { Ok(()) }
}
