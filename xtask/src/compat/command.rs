//! Running a command-line client to its end, but never for longer than a test may wait.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use xtask::process::{cannot_start, tail, wait_for};

use super::expect::PATIENCE;

#[derive(Debug, Deserialize)]
pub struct Finished {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Its stdout, if it succeeded.
    pub fn success(self) -> Result<String> {
        ensure!(
            self.status == 0,
            "exit status {}\n{}\n{}",
            self.status,
            tail(&self.stdout, 15),
            tail(&self.stderr, 15)
        );
        Ok(self.stdout)
    }
}

pub fn finish(command: &mut Command, stdin: &str) -> Result<Finished> {
    // Files cannot fill up and stall the command, as pipes can.
    let scratch = tempfile::tempdir()?;
    let [input, output, errors] = ["stdin", "stdout", "stderr"].map(|name| scratch.path().join(name));
    fs::write(&input, stdin)?;
    command
        .stdin(fs::File::open(input)?)
        .stdout(fs::File::create(&output)?)
        .stderr(fs::File::create(&errors)?);

    let mut child = command.spawn().with_context(|| cannot_start(command))?;
    let waited = wait_for(&format!("{command:?}"), PATIENCE, || Ok(child.try_wait()?));
    child.kill()?;
    child.wait()?;
    let (stdout, stderr) = (fs::read_to_string(output)?, fs::read_to_string(errors)?);
    let status = waited.with_context(|| tail(&stderr, 15))?;
    Ok(Finished { status: status.code().unwrap_or(-1), stdout, stderr })
}
