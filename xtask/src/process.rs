//! Running other programs, and waiting for things to happen.

use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

/// Runs a command to its end with our stdout and stderr, and fails if it does.
pub fn run(command: &mut Command) -> Result<()> {
    let status = command.stdin(Stdio::null()).status().with_context(|| cannot_start(command))?;
    ensure!(status.success(), "{command:?} failed with {status}");
    Ok(())
}

/// Runs a command to its end and returns its stdout. A failure carries all that it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.stdin(Stdio::null()).output().with_context(|| cannot_start(command))?;
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed with {}\n{stdout}{stderr}", output.status);
    Ok(stdout)
}

pub fn cannot_start(command: &Command) -> String {
    format!("cannot start {}; is it installed and on PATH?", command.get_program().display())
}

/// Polls until `probe` yields a value. An error from it ends the wait at once.
pub fn wait_for<T>(what: &str, limit: Duration, mut probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(value) = probe()? {
            return Ok(value);
        }
        let waited = start.elapsed();
        if waited > limit {
            bail!("waited {limit:?} for {what}");
        }
        // The pause grows with the wait, so a start time is right to 2 % and a long wait costs little.
        thread::sleep((waited / 50).clamp(Duration::from_micros(200), Duration::from_millis(100)));
    }
}

/// The last `count` lines of `text`.
pub fn tail(text: &str, count: usize) -> String {
    let lines: Vec<&str> = text.lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}
