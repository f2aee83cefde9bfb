//! The record browser, and the page of one record.

use std::ops::ControlFlow;

use axum::http::StatusCode;
use maud::{Markup, html};
use tidelog_client::{Bounds, Client, TopicPartition};
use tidelog_lag::human;
use tidelog_replay::records::{self, Kept};
use tidelog_wire::Offset;
use tidelog_wire::batch::Record;

use super::layout::Page;
use super::parts::Tone;
use super::visit::{Fault, Outcome, Visit};
use super::{link, parts, text};

const PAGE_RECORDS: i64 = 20;
/// How much of a value is shown in a row, on another thing's page, and on its own.
const ROW_CHARS: usize = 200;
pub const EXCERPT_CHARS: usize = 2000;
const PAGE_CHARS: usize = 100_000;
const MOST_HEADERS: usize = 50;

/// Every reading of records starts here, so that none escapes the check.
async fn open<'a>(visit: &'a Visit, partition: &TopicPartition) -> Outcome<(&'a Client, Bounds)> {
    visit.may_read_records()?;
    let client = visit.client().await?;
    client.topic(&partition.topic).await?.partition(partition.index)?;
    let log = client.bounds(std::slice::from_ref(partition)).await?.remove(partition);
    Ok((client, log.expect("every partition gets an answer")))
}

/// The first record from `offset` on that is not aborted.
pub async fn first(visit: &Visit, partition: &TopicPartition, offset: Offset) -> Outcome<Option<Kept>> {
    let (client, log) = open(visit, partition).await?;
    Ok(records::first_standing(client, partition, log.clamp(offset)..log.end).await?)
}

pub async fn show(visit: Visit) -> Outcome<Page> {
    let topic = visit.get("topic").unwrap_or_default();
    let (partition, offset) =
        (TopicPartition::new(topic, visit.required("partition")?), visit.required("offset")?);
    let (client, log) = open(&visit, &partition).await?;
    let found = records::first(client, &partition, log.clamp(Offset(offset))..log.end).await?;
    let Some(record) = found.filter(|it| it.offset.0 == offset) else {
        let fault =
            Fault::new(StatusCode::NOT_FOUND, format!("{partition} has no record at offset {offset}"));
        return Err(fault.help("it was deleted or compacted away, or is yet to be written"));
    };
    let is_aborted = !records::aborted(client, &partition, &[record.offset]).await?.is_empty();
    Ok(Page {
        parent: Some((topic.to_owned(), link::topic(topic))),
        actions: html! { a.button href=(link::records(topic, partition.index, offset)) { "Browse from here" } },
        ..Page::new(
            &format!("Offset {offset}"),
            parts::card("Record", fate(is_aborted), details(&record, PAGE_CHARS)),
        )
    })
}

fn fate(is_aborted: bool) -> Markup {
    html! { @if is_aborted { (Tone::Warn.badge("aborted")) } }
}

pub fn details(kept: &Kept, most_chars: usize) -> Markup {
    let TopicPartition { topic, index } = &kept.partition;
    kept.view(|record| {
        let more_headers = record.headers().skip(MOST_HEADERS).count();
        html! {
            dl.record {
                dt { "Place" }
                dd {
                    a href=(link::record(topic, *index, record.offset)) {
                        (text::name(topic)) ":" (index) ", offset " (record.offset)
                    }
                }
                dt { "Time" } dd { (parts::time(record.timestamp)) }
                dt { "Key" } dd.data { (text::bytes(record.key, EXCERPT_CHARS)) }
                @for (key, value) in record.headers().take(MOST_HEADERS) {
                    dt { "Header" }
                    dd.data {
                        (text::bytes(Some(key), ROW_CHARS)) span.faint { ": " }
                        (text::bytes(value, ROW_CHARS))
                    }
                }
                @if more_headers > 0 { dt { "Header" } dd.faint { "and " (more_headers) " more" } }
                dt { "Value" p.note { (size(record)) } }
                dd { pre.data { (text::bytes(record.value, most_chars)) } }
            }
        }
    })
}

fn size(record: &Record<'_>) -> String {
    human::bytes(record.value.map_or(0, <[u8]>::len) as u64)
}

/// One partition from an offset or a time on, or else its newest records.
pub async fn browser(visit: &Visit, topic: &str, partitions: usize) -> Markup {
    let offset = visit.get("offset").filter(|_| visit.get("time").is_none());
    let body = html! {
        form.fields action=(link::topic(topic)) {
            label.short { "Partition"
                input type="number" name="partition" min="0" max=(partitions.saturating_sub(1))
                    value=(visit.get("partition").unwrap_or("0"));
            }
            label {
                "From offset"
                input name="offset" value=[offset] inputmode="numeric" placeholder="the newest";
            }
            label {
                "Or from time"
                input name="time" value=[visit.get("time")] placeholder="10m ago, or 2026-01-05 10:00";
            }
            button { "Show" }
        }
        (page(visit, topic).await.unwrap_or_else(|fault| fault.banner()))
    };
    parts::card("Records", html! {}, body)
}

async fn page(visit: &Visit, topic: &str) -> Outcome<Markup> {
    let partition = TopicPartition::new(topic, visit.number("partition")?.unwrap_or(0));
    let (client, log) = open(visit, &partition).await?;
    let from = match (visit.time("time")?, visit.number("offset")?) {
        (Some(time), _) => {
            let mut found =
                client.offsets_at(std::slice::from_ref(&partition), time.as_millisecond()).await?;
            found.remove(&partition).flatten().unwrap_or(log.end)
        }
        (None, offset) => log.clamp(Offset(offset.unwrap_or(log.end.0 - PAGE_RECORDS))),
    };
    let (mut rows, mut next) = (Vec::new(), None);
    let visit_record = |record: &Record<'_>| {
        if rows.len() as i64 == PAGE_RECORDS {
            next = Some(record.offset);
            return ControlFlow::Break(());
        }
        rows.push((record.offset, cells(record)));
        ControlFlow::Continue(())
    };
    records::read(client, &partition, from..log.end, visit_record).await?;
    let aborted = records::aborted(client, &partition, &Vec::from_iter(rows.iter().map(|it| it.0))).await?;
    let row = |(offset, cells): &(Offset, Markup)| {
        html! {
            tr {
                td.number {
                    (fate(aborted.contains(offset))) " "
                    a.name href=(link::record(topic, partition.index, offset)) { (parts::count(Some(offset.0))) }
                }
                (cells)
            }
        }
    };

    let button = |label: &str, offset: &dyn std::fmt::Display| {
        html! { a.button.small href=(link::records(topic, partition.index, offset)) { (label) } }
    };
    Ok(html! {
        @if rows.is_empty() {
            p.none {
                @if log.start == log.end {
                    "This partition has no records."
                } @else {
                    "There is no record that late."
                }
            }
        } @else {
            (parts::table(&[">Offset", "Time", "Key", "Value", ">Size"], html! { @for it in &rows { (row(it)) } }))
        }
        footer.pager {
            span {
                "Partition " (partition.index) " starts at " (parts::count(Some(log.start.0))) " and ends at "
                (parts::count(Some(log.end.0)))
            }
            @if from > log.start {
                (button("Oldest", &log.start)) (button("Older", &log.start.0.max(from.0 - PAGE_RECORDS)))
            }
            @if let Some(next) = next { (button("Newer", &next)) }
            (button("Newest", &""))
        }
    })
}

fn cells(record: &Record<'_>) -> Markup {
    html! {
        td { (parts::time(record.timestamp)) }
        td.data.key { (text::bytes(record.key, ROW_CHARS / 4)) }
        td.data.wide { (text::bytes(record.value, ROW_CHARS)) }
        td.number { (size(record)) }
    }
}
