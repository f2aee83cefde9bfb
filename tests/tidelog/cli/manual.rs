//! The examples of the manual. Each page is one session with a new broker.
//!
//! In a `console` block, what follows a command is all that it prints to stdout, apart from times and the spaces between words.
//! A command that ends in `&` runs until the page ends.

use super::shell::Shell;
use crate::support::{PATIENCE, eventually};

/// Commands that only look, and whose answer may take a moment to change.
const LOOKS: [&str; 2] = ["tidelog skips", "tidelog groups --describe"];

fn words(text: &str, shell: &Shell) -> Vec<String> {
    let text = text.replace(&format!(" -b {}", shell.address), "");
    let is_time = |word: &str| word.trim_end_matches(['.', ',', ':']).parse::<jiff::Timestamp>().is_ok();
    text.split([' ', '\n', '"'])
        .filter(|word| !word.is_empty() && !is_time(word))
        .map(str::to_owned)
        .collect()
}

fn blocks<'a>(page: &'a str, fence: &'a str) -> impl Iterator<Item = &'a str> {
    page.split(fence).skip(1).map(|rest| rest.split_once("```").unwrap().0)
}

fn run_page(page: &str) {
    let (shell, home) = (Shell::with_broker(&[]), tempfile::tempdir().unwrap());
    let examples = Vec::from_iter(blocks(page, "```console").flat_map(|block| block.split("\n$ ").skip(1)));
    assert!(!examples.is_empty());
    let mut background = Vec::new();
    for example in examples {
        let (line, expected) = example.split_once('\n').unwrap_or((example, ""));
        if let Some(line) = line.strip_suffix(" &") {
            background.push(shell.script(line, home.path()));
            continue;
        }
        let (start, may_lag) = (std::time::Instant::now(), LOOKS.iter().any(|look| line.starts_with(look)));
        eventually(line, || {
            let printed = shell.script(line, home.path()).finish().ok();
            let matches = words(&printed, &shell) == words(expected, &shell);
            assert!(
                matches || may_lag && start.elapsed() < PATIENCE / 2,
                "$ {line}\n{printed}\nis not:\n{expected}"
            );
            matches.then_some(())
        });
    }
}

#[test]
fn the_page_on_replays_is_true() {
    run_page(include_str!("../../../docs/replay.md"));
}

#[test]
fn the_page_on_offsets_is_true() {
    run_page(include_str!("../../../docs/offsets.md"));
}

#[test]
fn the_commands_that_need_only_a_broker_succeed_in_their_order() {
    let (shell, home) = (Shell::with_broker(&[]), tempfile::tempdir().unwrap());
    let pages = [
        include_str!("../../../docs/commands.md"),
        include_str!("../../../docs/groups.md"),
        include_str!("../../../docs/settings.md"),
    ];
    let lines = pages.iter().flat_map(|page| blocks(page, "```sh\n")).flat_map(str::lines);
    for line in lines.filter(|line| !line.contains("tidelog serve") && !line.contains("tidelog perf")) {
        let ran = shell.script(line, home.path()).finish();
        assert_eq!(ran.code, Some(0), "$ {line}\n{}", ran.stderr);
    }
}
