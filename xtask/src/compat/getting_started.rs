//! The programs of `docs/getting-started.md`, with names and an address of the test's own.

use std::fs;

use anyhow::{Context, Result};
use xtask::workspace;

use super::Test;
use super::command::finish;
use super::expect::expect_eq;
use super::world::{World, unique};

pub fn tests() -> Vec<Test> {
    let test = |(language, file)| {
        Test::new(format!("getting-started/{language}"), move |world| run(world, language, file))
    };
    [("python", "orders.py"), ("java", "Orders.java"), ("go", "orders.go")].map(test).into()
}

/// A page's first block in this language.
pub fn example(page: &str, language: &str) -> Result<String> {
    let text = fs::read_to_string(workspace::root().join("docs").join(page))?;
    let block = text.split_once(&format!("```{language}\n")).and_then(|(_, rest)| rest.split_once("```"));
    Ok(block.with_context(|| format!("{page} has no {language} example"))?.0.to_owned())
}

fn run(world: &World, language: &str, name: &str) -> Result<()> {
    let mut program = example("getting-started.md", language)?.replace("localhost:9092", &world.bootstrap);
    for name in ["orders", "billing"] {
        program = program.replace(&format!("{name:?}"), &format!("{:?}", unique(name)));
    }
    let home = tempfile::tempdir()?;
    fs::write(home.path().join(name), program)?;
    let printed = finish(&mut world.programs.source_command(&home.path().join(name)), "")?.success()?;
    expect_eq("what it printed", printed, example("getting-started.md", "text")?)
}
