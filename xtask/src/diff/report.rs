//! Prints differences, one entry for each kind.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;

use super::compare::{ABSENT, Difference};
use super::plan::Case;
use super::session::Part;

const VALUE_CHARS: usize = 240;
const REQUEST_CHARS: usize = 700;
const PLACES_SHOWN: usize = 6;

pub fn print(differences: &[Difference], subject_name: &str, everything: bool) {
    let mut kinds: BTreeMap<String, Vec<&Difference>> = BTreeMap::new();
    for difference in differences {
        kinds.entry(kind(difference)).or_default().push(difference);
    }
    for (kind, alike) in &kinds {
        let versions: BTreeSet<_> = alike.iter().map(|difference| difference.version).collect();
        let versions: Vec<_> = versions.iter().map(i16::to_string).collect();
        println!("\n{kind} ({} times, v{})", alike.len(), versions.join(","));

        let first = alike[0];
        let (case, api) = (first.case, first.case.scenario.api);
        println!("  {} (seed {}, sweeping {api:?} v{})", first.place(), case.seed, case.version);
        println!("  {:?} v{} {}", first.api, first.version, first.path);
        println!("    {:<8}{}", "Kafka", shown(first, &first.reference));
        println!("    {subject_name:<8}{}", shown(first, &first.subject));
        println!("    {:<8}{}", "request", cut(&first.request, REQUEST_CHARS));

        let mut others: BTreeSet<_> = alike.iter().map(|difference| summary(difference)).collect();
        others.remove(&summary(first));
        let limit = if everything { others.len() } else { PLACES_SHOWN };
        others.iter().take(limit).for_each(|other| println!("  also {other}"));
        if others.len() > limit {
            println!("  and {} more; --all lists them", others.len() - limit);
        }
    }
}

pub fn one_line(difference: &Difference) -> String {
    let Difference { api, version, path, reference, subject, .. } = difference;
    let values = format!("{} against {}", cut(reference, 60), cut(subject, 60));
    format!("{} (seed {}), {api:?} v{version} {path}: {values}", difference.place(), difference.case.seed)
}

pub fn print_transcript(case: &Case, part: &Part) {
    for step in &part.steps {
        println!(
            "{} / {} / {} ({:?} v{})",
            case.scenario.name, part.label, step.label, step.api, step.version
        );
        println!("  > {}\n  < {}", cut(&step.request.to_string(), REQUEST_CHARS), step.outcome);
    }
}

/// The same field at any version, in any topic, most likely has the same cause. A verdict is told
/// apart by its values too, since every refusal goes through the same field.
fn kind(difference: &Difference) -> String {
    let pieces = difference.path.split('[').map(|piece| piece.rsplit(']').next().unwrap_or(piece));
    let field = format!("{:?} {}", difference.api, pieces.collect::<String>());
    let side = |value: &str| match value {
        _ if value.starts_with('{') || difference.path.ends_with(']') && value != ABSENT => {
            "present".to_owned()
        }
        _ => shown(difference, value),
    };
    if difference.is_verdict() || difference.reference == ABSENT || difference.subject == ABSENT {
        format!("{field}: {} against {}", side(&difference.reference), side(&difference.subject))
    } else {
        field
    }
}

fn summary(difference: &Difference) -> String {
    // A setting's name tells what differs; the name of a scenario's topic does not.
    let setting = difference.path.split_once("configs[").and_then(|(_, rest)| rest.split_once(']'));
    let place = setting.map_or_else(|| difference.place(), |(name, _)| name.to_owned());
    if difference.is_verdict() {
        return place;
    }
    format!("{place}: {} against {}", cut(&difference.reference, 60), cut(&difference.subject, 60))
}

fn shown(difference: &Difference, value: &str) -> String {
    match value.parse().ok().and_then(ResponseError::try_from_code) {
        Some(error) if difference.is_verdict() => format!("{value} {error:?}"),
        _ => cut(value, VALUE_CHARS),
    }
}

fn cut(text: &str, chars: usize) -> String {
    if text.chars().count() > chars { format!("{text:.chars$}…") } else { text.to_owned() }
}
