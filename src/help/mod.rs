//! Examples for every `--help`, and the same help as shell completions and man pages.

use std::fs;
use std::path::Path;

use anyhow::Result;
use clap::Command;
use clap_complete::Shell;

use crate::failure::unwritable;
use crate::output::write_stdout;

/// One a line, without the program's name.
const EXAMPLES: &str = include_str!("examples.txt");
const FIRST_STEPS: [&str; 3] = ["serve", "lag", "replay billing --by-duration 2h"];

pub fn with_examples(program: Command) -> Command {
    append(program, FIRST_STEPS).mut_subcommands(|command| illustrate(command, ""))
}

fn illustrate(command: Command, parents: &str) -> Command {
    let path = format!("{parents}{} ", command.get_name());
    let own = EXAMPLES.lines().filter(|example| format!("{example} ").starts_with(&path));
    append(command, own).mut_subcommands(|command| illustrate(command, &path))
}

fn append<'a>(command: Command, examples: impl IntoIterator<Item = &'a str>) -> Command {
    let note = command.get_after_help().map(|note| format!("{note}\n\n")).unwrap_or_default();
    let lines: String = examples.into_iter().map(|example| format!("\n  tidelog {example}")).collect();
    command.after_help(format!("{note}Examples:{lines}"))
}

pub fn completions(shell: Shell, mut program: Command) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut program, "tidelog", &mut script);
    write_stdout(&script).map(drop)
}

pub fn man_pages(directory: &Path, program: Command) -> Result<()> {
    let written = fs::create_dir_all(directory).and_then(|()| clap_mangen::generate_to(program, directory));
    written.map_err(|error| unwritable(format!("cannot write to {}", directory.display()), error))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_parses(example: &str) {
        let words = shlex::split(example).unwrap();
        let words = words.into_iter().take_while(|word| !word.starts_with(['<', '>']));
        let line = ["tidelog".to_owned()].into_iter().chain(words);
        crate::program().try_get_matches_from(line).unwrap_or_else(|error| panic!("{example}: {error}"));
    }

    #[test]
    fn every_example_is_a_valid_command_line() {
        EXAMPLES.lines().chain(FIRST_STEPS).for_each(assert_parses);
    }

    #[test]
    fn every_command_line_in_the_manual_is_valid() {
        let pages = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs")).unwrap();
        let manual =
            String::from_iter(pages.filter_map(|page| fs::read_to_string(page.unwrap().path()).ok()));
        let manual = manual.replace("$PEERS", "1=alpha:9192");
        let blocks = manual.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
        let examples =
            Vec::from_iter(blocks.flat_map(str::lines).filter_map(|it| it.strip_prefix("tidelog ")));
        assert!(examples.len() > 40);
        examples.into_iter().for_each(assert_parses);
    }

    #[test]
    fn every_command_has_an_example() {
        let program = crate::program();
        let mut commands = vec![&program];
        while let Some(command) = commands.pop() {
            let help = command.get_after_help().unwrap().to_string();
            assert!(help.contains("Examples:\n  tidelog "), "{} has none", command.get_name());
            commands.extend(command.get_subcommands());
        }
    }
}
