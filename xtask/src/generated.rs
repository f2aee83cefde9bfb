//! The files that tests write from the code: the references, the promised interface and the kept data.

use anyhow::{Result, ensure};
use xtask::{process, workspace};

fn run_tests(filters: &[&str], (variable, value): (&str, &str)) -> Result<()> {
    let mut cargo = workspace::cargo();
    process::run(
        cargo.args(["test", "--workspace", "--test", "tidelog", "--"]).args(filters).env(variable, value),
    )
}

pub fn docs() -> Result<()> {
    run_tests(&["promises::reference", "promises::interface"], ("XTASK_REWRITE", "1"))
}

pub fn keep_data(name: &str) -> Result<()> {
    let directory = workspace::root().join("tests/data").join(name);
    ensure!(!directory.exists(), "{} exists, and a kept directory is never changed", directory.display());
    run_tests(&["promises::data::a_directory_that_is_written_now"], ("XTASK_KEEP_DATA", name))
}
