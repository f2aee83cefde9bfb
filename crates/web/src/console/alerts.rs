//! The page of alerts.

use maud::html;
use tidelog_lag::human;

use super::layout::Page;
use super::parts::{self, Tone};
use super::text;
use super::visit::{Outcome, Visit};
use crate::Scope;

pub async fn show(visit: Visit) -> Outcome<Page> {
    let alerts = visit.site.source.alerts(Scope::Cluster).await?;
    let firing = match &alerts.firing[..] {
        [] => parts::empty("Nothing is firing", html! { p { "No group meets the condition of a rule." } }),
        notices => parts::paged(&visit, "page", &["Group", "Alert", "Why", ">Since"], notices, |notice| {
            html! {
                td { (parts::group(&notice.group)) }
                td { span.tag.warn { (notice.alert) } }
                td.wide { (text::phrase(&notice.reason)) }
                td.number { (parts::ago(&visit, notice.since.0)) }
            }
        }),
    };
    let headings = ["Rule", "State", "Groups", "Condition", "Sent to"];
    let rules = parts::paged(&visit, "rules", &headings, &alerts.rules, |rule| {
        let is_firing = alerts.firing.iter().any(|notice| notice.alert == rule.name);
        html! {
            td { span.name { (rule.name) } }
            td { @if is_firing { (Tone::Warn.badge("firing")) } @else { (Tone::Plain.badge("quiet")) } }
            td { @if let Some(glob) = &rule.group { code { (text::name(glob)) } } @else { "all" } }
            td {
                (rule.condition) @if rule.for_seconds > 0 {
                    " for " (human::duration(rule.for_seconds as f64))
                }
            }
            td {
                @if let Some(receiver) = &rule.receiver {
                    (receiver)
                } @else {
                    span.faint { "the log and this page" }
                }
            }
        }
    });
    let example = ["--age", "5m", "--webhook", "https://example.com/hook"];
    let adding = html! {
        footer.confirm {
            @if visit.is_monitor() {
                span { "A monitor takes its rules from the file named by " code { "--rules" } "." }
            } @else {
                span { "To add a rule" }
                (parts::command(&parts::command_line(&visit, &["alerts", "add"], &["behind"], &example)))
            }
        }
    };
    let body = html! {
        div { @for problem in &alerts.problems { .banner.bad { p { (text::sentence(problem)) } } } }
        (parts::card("Firing", html! {}, firing))
        (parts::card("Rules", html! {}, html! { (rules) (adding) }))
    };
    Ok(Page::live("Alerts", html! { "What is firing, and the rules that watch the groups." }, body))
}
