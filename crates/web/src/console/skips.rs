//! The ledger of skips.

use std::cmp::Reverse;

use maud::{Markup, html};
use tidelog_replay::advice;
use tidelog_wire::extension::skips::{DismissSkip, Skip};

use super::layout::Page;
use super::parts::{self, Tone, counted};
use super::visit::{Outcome, Visit};
use super::{groups, link, text};

pub async fn show(visit: Visit) -> Outcome<Page> {
    let body = if visit.is_monitor() { seen_from_outside(&visit).await? } else { ledger(&visit).await? };
    Ok(Page::live("Skips", html! { "Records that a group has passed without reading them." }, body))
}

pub async fn dismiss(visit: Visit) -> Outcome<String> {
    let call = DismissSkip { group: visit.group().to_owned(), id: visit.required("id")? };
    visit.client().await?.ask_about(visit.group(), &call).await?;
    Ok("skips".to_owned())
}

async fn ledger(visit: &Visit) -> Outcome<Markup> {
    let mut skips = visit.site.source.skips(None).await?;
    if skips.is_empty() {
        let advice = html! {
            p {
                "If a group ever passes records without reading them, "
                "they are listed here with the way to get them back."
            }
        };
        return Ok(html! { section.card { (parts::empty("No records have been skipped", advice)) } });
    }
    skips.retain(|skip| parts::passes(visit, &skip.group) || parts::passes(visit, &skip.topic));
    skips.sort_by_key(|skip| (skip.recovered, Reverse(skip.at_ms)));
    Ok(parts::card("Ledger", parts::filter(visit, "Filter by group or topic"), table(visit, &skips)))
}

pub fn table(visit: &Visit, skips: &[Skip]) -> Markup {
    parts::paged(visit, "skips", &["Group", "Records", "Why", "State", "-Actions"], skips, |skip| {
        let scope = format!("{}:{}", skip.topic, skip.partition);
        let recover = link::about(&skip.group, "replay", &[("to", "skipped"), ("topic", &scope)]);
        let dismiss = link::about(&skip.group, "dismiss", &[("id", &skip.id.to_string())]);
        html! {
            td.tight { (parts::group(&skip.group)) p.note { (parts::ago(visit, skip.at_ms)) } }
            td.tight {
                (parts::partition(&skip.topic, skip.partition, Some(skip.first.0)))
                p.note { (skip.first) " to " (skip.last) " · " (counted(skip.last + 1 - skip.first, "record")) }
            }
            td.wide {
                (text::sentence(&advice::reason(skip)))
                @if !skip.certain {
                    " " span.tag title="The group may have read them after all" { "not certain" }
                }
                @if let Some(setting) = advice::setting(skip) {
                    p.note { "Prevent it with " code { (setting) } }
                }
            }
            td {
                @match skip.recover_from {
                    _ if skip.recovered => (Tone::Good.badge("recovered")),
                    Some(_) => (Tone::Warn.badge("recoverable")),
                    None => (Tone::Bad.badge("deleted")),
                }
            }
            td { .actions {
                @if skip.recover_from.is_some() { a.button.small href=(recover) { "Recover" } }
                (parts::action(visit, "small", "Dismiss", &dismiss))
            } }
        }
    })
}

/// Kafka's APIs show only that retention has passed a commit.
async fn seen_from_outside(visit: &Visit) -> Outcome<Markup> {
    let report = groups::report(visit).await?;
    let losses =
        Vec::from_iter(report.groups.iter().filter_map(|it| Some((&it.group, it.last_skip.as_ref()?))));
    let rows = parts::paged(visit, "page", &["Group", "Last loss", ">When"], &losses, |(group, skip)| {
        html! {
            td { (parts::group(group)) }
            td.wide { (text::phrase(&skip.description)) }
            td.number { (parts::ago(visit, skip.at.0)) }
        }
    });
    let limit = html! {
        footer.legend {
            "From outside, only losses to retention can be seen. Other skips need a Tidelog broker's ledger."
        }
    };
    Ok(parts::card("Losses to retention", html! {}, html! { (rows) (limit) }))
}
