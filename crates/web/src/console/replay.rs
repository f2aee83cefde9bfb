//! The preview of a replay, and the button that carries it out.

use jiff::Timestamp;
use maud::{Markup, html};
use tidelog_client::TopicPartition;
use tidelog_replay::records::Kept;
use tidelog_replay::{Aim, Basis, Move, Preview, Request, Target};
use tidelog_wire::Offset;

use super::activity::{Activity, Entry};
use super::chart::Charts;
use super::layout::Page;
use super::parts::{self, Tone, counted, tile};
use super::steering::{Handover, USER};
use super::visit::{Fault, Outcome, Visit};
use super::{link, records, text};

/// The values of `to` that the form offers. The others come from links.
const TARGETS: [(&str, &str); 5] = [
    ("as-of", "Where it stood at a time"),
    ("time", "The first record at a time"),
    ("offset", "An offset"),
    ("earliest", "The start"),
    ("latest", "The end"),
];
const MOST_NOTES: usize = 20;

/// The link to which a chart appends the time that is picked on it.
pub fn pick(visit: &Visit) -> Option<String> {
    let to = visit.get("to").filter(|to| *to == "time").unwrap_or("as-of");
    let kept = ["topic", "range", "end"].map(|key| (key, visit.get(key).unwrap_or_default()));
    let query = [&[("to", to)], &kept[..]].concat();
    (!visit.is_monitor()).then(|| link::about(visit.group(), "replay", &query) + "&time=")
}

pub fn step_over(group: &str, record: &Kept) -> String {
    let (topic, offset) = (record.partition.to_string(), record.offset.to_string());
    link::about(group, "replay", &[("to", "skip"), ("topic", &topic), ("offset", &offset)])
}

/// What the query asks for.
struct Asked {
    request: Request,
    /// The same for `tidelog replay`.
    flags: Vec<String>,
    time: Option<Timestamp>,
}

impl Asked {
    fn by(visit: &Visit) -> Outcome<Self> {
        let scope = visit.get("topic").map(str::parse).transpose();
        let mut scopes: Vec<tidelog_replay::scope::Scope> =
            Vec::from_iter(scope.map_err(|help| Fault::bad("that names no topic").help(help))?);
        let to = visit.get("to").unwrap_or_default();
        let time = if matches!(to, "as-of" | "time") { visit.time("time")? } else { None };
        let instant = || {
            time.ok_or_else(|| Fault::bad("the time is missing").help("pick one on the chart, or type one"))
        };
        let offset = || visit.required("offset").map(Offset);
        let (aim, flag, value) = match to {
            "as-of" => (Aim::AsOf(instant()?), "--as-of", Some(instant()?.to_string())),
            "time" => (Aim::Rule(Target::Time(instant()?)), "--to-datetime", Some(instant()?.to_string())),
            "offset" => (Aim::Rule(Target::Offset(offset()?)), "--to-offset", Some(offset()?.to_string())),
            "earliest" => (Aim::Rule(Target::Earliest), "--to-earliest", None),
            "latest" => (Aim::Rule(Target::Latest), "--to-latest", None),
            "skipped" => (Aim::Skipped(None), "--to-skipped", None),
            "undo" => {
                let id: u64 = visit.required("id")?;
                (Aim::Undo { id: Some(id), kept: None }, "--undo", Some(id.to_string()))
            }
            "skip" => {
                let one = scopes.pop().filter(|scope| scope.indexes.len() == 1);
                let one = one.ok_or_else(|| Fault::bad("a record to skip needs its topic and partition"))?;
                let (partition, offset) = (TopicPartition::new(&one.topic, one.indexes[0]), offset()?);
                if !(0..i64::MAX).contains(&offset.0) {
                    return Err(Fault::bad(format!("no record has the offset {offset}")));
                }
                (Aim::Skip(partition.clone(), offset), "--skip", Some(format!("{partition}:{offset}")))
            }
            _ => return Err(Fault::bad(format!("'{to}' is not a target"))),
        };
        let mut flags = Vec::from_iter([flag.to_owned()].into_iter().chain(value));
        // The planner adds the id to an undo.
        let how = if to == "undo" { flag.to_owned() } else { flags.join(" ") };
        if let Some(topic) = visit.get("topic").filter(|_| !scopes.is_empty()) {
            flags.extend(["--topic", topic].map(str::to_owned));
        }
        let request =
            Request { group: visit.group().to_owned(), scopes, aim, how, create: false, force: false };
        Ok(Self { request, flags, time })
    }
}

pub async fn execute(visit: Visit) -> Outcome<String> {
    let client = visit.client().await?;
    let mut preview = Preview::new(client, Asked::by(&visit)?.request).await?;
    let handover = Handover::default();
    let change = preview.execute(client, USER, handover.watcher());
    handover.wait(&visit, change).await
}

pub async fn preview(visit: Visit) -> Outcome<Page> {
    if visit.is_monitor() {
        visit.may_change()?;
    }
    let to = visit.get("to");
    let (title, button) = match to {
        Some("undo") => ("Undo a reset", "Undo it"),
        Some("skip") => ("Skip a record", "Skip it"),
        Some("skipped") => ("Recover skipped records", "Recover them"),
        _ => ("Replay", "Replay now"),
    };
    let mut choice = html! {};
    if to.is_none_or(|to| TARGETS.iter().any(|(name, _)| *name == to)) {
        let activity = Activity::of(&visit).await?;
        let picked = Asked::by(&visit).ok().and_then(|asked| asked.time);
        let picked_ms = picked.map(|time| time.as_millisecond());
        let charts =
            Charts { points: &activity.points, entries: &activity.entries, pick: pick(&visit), picked_ms };
        choice = html! { (charts.lag(&visit)?) (form(&visit)) };
    }
    let plan = match to {
        Some(_) => plan(&visit, button).await.unwrap_or_else(|fault| fault.banner()),
        None => html! {},
    };
    Ok(Page {
        parent: Some((visit.group().to_owned(), link::group(visit.group()))),
        summary: html! {
            "Nothing changes until you confirm. Running consumers need no restart, and you can undo it."
        },
        ..Page::new(title, html! { (choice) (plan) })
    })
}

fn form(visit: &Visit) -> Markup {
    html! {
        form.card.fields.target action=(link::about(visit.group(), "replay", &[])) {
            label { "Move the group to"
                select name="to" {
                    @for (name, label) in TARGETS {
                        option value=(name) selected[visit.get("to") == Some(name)] { (label) }
                    }
                }
            }
            label.for-time {
                "Time"
                input name="time" value=[visit.get("time")] placeholder="10m ago, or 2026-01-05 10:00";
            }
            label.for-offset { "Offset" input name="offset" value=[visit.get("offset")] inputmode="numeric"; }
            label { "Only in" input name="topic" value=[visit.get("topic")] placeholder="topic, or topic:0,1"; }
            button { "Preview" }
        }
    }
}

async fn plan(visit: &Visit, button: &str) -> Outcome<Markup> {
    let Asked { request, flags, time } = Asked::by(visit)?;
    let preview = Preview::new(visit.client().await?, request).await?;
    let (reread, skipped) = (preview.total(Move::reread), preview.total(Move::skipped));
    // An undo goes forward only as far as the group has been before.
    let is_undo = matches!(preview.basis, Basis::Undo(_));
    let is_loss = skipped > 0 && !is_undo;
    let fate = if is_undo { "records that it had passed before" } else { "records will not be read" };
    let notes = Vec::from_iter(preview.notes.iter().cloned().chain(preview.warnings()));
    let objection = preview.check().map_err(Fault::from).and_then(|()| visit.may_change()).err();

    let flags = Vec::from_iter(flags.iter().map(String::as_str).chain(["--execute"]));
    // A time such as "5m ago" must mean at the click what it meant here.
    let confirmed = visit.with(&[("time", &time.map(|time| time.to_string()).unwrap_or_default())]);
    let body = html! {
        (basis(visit, &preview.basis, time))
        (moves(visit, &preview))
        footer.confirm {
            (parts::command(&parts::command_line(visit, &["replay"], &[visit.group()], &flags)))
            a.button href=(link::group(visit.group())) { "Cancel" }
            @if objection.is_none() {
                (parts::action(visit, if is_loss { "danger" } else { "primary" }, button, &confirmed))
            }
        }
    };
    Ok(html! {
        dl.tiles {
            (tile("Read again", Tone::Plain, parts::count(Some(reread)), "records will be processed twice"))
            (tile("Skipped", Tone::Bad.when(is_loss), parts::count(Some(skipped)), fate))
            (tile("Partitions", Tone::Plain, preview.plan.len(),
                format!("with {} running", counted(preview.members, "member"))))
        }
        @if let Some(fault) = &objection { (fault.banner()) }
        @if !notes.is_empty() {
            .banner.warn { div {
                @for note in notes.iter().take(MOST_NOTES) { p { (text::sentence(note)) } }
                @if notes.len() > MOST_NOTES { p { "And " (notes.len() - MOST_NOTES) " more." } }
            } }
        }
        (parts::card("Preview", html! {}, body))
    })
}

fn basis(visit: &Visit, basis: &Basis, time: Option<Timestamp>) -> Markup {
    let asked =
        html! { @if let Some(time) = time { "The time is " (parts::time(time.as_millisecond())) " UTC. " } };
    html! {
        @match basis {
            Basis::Request => @if time.is_some() { p.lead { (asked) } },
            Basis::Checkpoint { at_ms } => p.lead {
                (asked) "The last checkpoint before it is from " (parts::time(*at_ms)) "."
            },
            Basis::Ledger(skips) => p.lead {
                "Goes back to the first unread record of " (counted(skips.len(), "skipped range")) "."
            },
            Basis::Undo(event) => p.lead {
                @let entry = Entry::kept(event);
                "Goes back to where the group stood at " (parts::time(event.at_ms)) ", before this: "
                (entry.title) " " (text::phrase(&entry.detail))
            },
            Basis::Record { record, .. } => @if visit.may_read_records().is_ok() {
                (records::details(record, records::EXCERPT_CHARS))
            },
        }
    }
}

fn moves(visit: &Visit, preview: &Preview) -> Markup {
    let headings = ["Partition", ">From", ">To", "Time of the record there", ">Read again", ">Skipped"];
    let offset = |offset: Option<Offset>| match offset {
        Some(offset) => parts::count(Some(offset.0)),
        None => html! { span.faint { "no commit" } },
    };
    parts::paged(visit, "page", &headings, &Vec::from_iter(&preview.plan), |(partition, step)| {
        html! {
            td { (parts::partition(&partition.topic, partition.index, step.to.map(|to| to.0))) }
            td.number { (offset(step.from)) }
            td.number.strong { (offset(step.to)) }
            td {
                (parts::known(step.time_ms.map(parts::time)))
                @if let Some(caveat) = step.caveat { " " span.tag.warn { (caveat.label()) } }
            }
            td.number { (parts::count(step.reread())) }
            td.number { (parts::count(step.skipped())) }
        }
    })
}
