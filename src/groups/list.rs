//! `tidelog groups --list`.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Args, WIDTH, connect};
use crate::connect::Options;
use crate::failure::misuse;
use crate::output::{Table, inert, print, print_json, quoted};

const STATES: [&str; 7] =
    ["Stable", "Empty", "PreparingRebalance", "CompletingRebalance", "Assigning", "Reconciling", "Dead"];
const TYPES: [&str; 2] = ["Classic", "Consumer"];

pub async fn run(args: &Args, options: &Options) -> Result<()> {
    let states = filter(args.state.as_deref(), "state", &STATES)?;
    let types = filter(args.kind.as_deref(), "type", &TYPES)?;
    let mut groups = connect(args, options).await?.groups().await?;
    let passes = |wanted: &[&str], value: &str| wanted.is_empty() || wanted.contains(&value);
    groups.retain(|it| passes(&states, it.state.as_deref().unwrap_or_default()) && passes(&types, it.kind));

    if options.json {
        let groups = groups.iter().map(|it| json!({"group": it.name, "type": it.kind, "state": it.state}));
        return print_json(&json!({"groups": Value::from_iter(groups)}));
    }
    if args.state.is_none() && args.kind.is_none() {
        return groups.iter().try_for_each(|group| print(inert(&group.name)));
    }
    let longest = groups.iter().map(|group| group.name.chars().count()).fold(WIDTH, usize::max);
    let states = groups.iter().map(|group| group.state.as_deref().unwrap_or("Unknown"));
    let table = Table::default()
        .column("GROUP", longest + 10, groups.iter().map(|group| &group.name))
        .column_if(args.kind.is_some(), "TYPE", 20, groups.iter().map(|group| group.kind))
        .column_if(args.state.is_some(), "STATE", 20, states);
    print(table)
}

/// The known words in a list such as `stable, empty`.
fn filter(list: Option<&str>, what: &str, known: &[&'static str]) -> Result<Vec<&'static str>> {
    let words = list.unwrap_or_default().split(',').map(str::trim).filter(|word| !word.is_empty());
    let find = |word: &str| {
        known.iter().copied().find(|name| name.eq_ignore_ascii_case(word)).ok_or_else(|| {
            let cause = format!("{} is not a {what} of consumer groups", quoted(word));
            misuse(cause, format!("choose from {}", known.join(", ")))
        })
    };
    words.map(find).collect()
}
