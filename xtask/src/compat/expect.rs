//! Assertions that fail a test with an error, and waits that fail it in time.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::{Result, ensure};
use xtask::process::wait_for;

/// How long any one thing may take. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub fn expect_eq<T: PartialEq<U> + Debug, U: Debug>(what: &str, actual: T, expected: U) -> Result<()> {
    ensure!(actual == expected, "{what}: expected {expected:?}, got {actual:?}");
    Ok(())
}

/// Names the first difference only, because the lists are long.
pub fn expect_same<T: PartialEq + Debug>(what: &str, actual: &[T], expected: &[T]) -> Result<()> {
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        expect_eq(&format!("{what}, number {index}"), actual, expected)?;
    }
    expect_eq(&format!("{what}, in number"), actual.len(), expected.len())
}

pub fn expect_contains(what: &str, text: &str, part: &str) -> Result<()> {
    ensure!(text.contains(part), "{what}: expected {part:?} in:\n{text}");
    Ok(())
}

/// Retries `check` until it passes. Kafka acknowledges a change a moment before all of it shows.
pub fn eventually<T>(mut check: impl FnMut() -> Result<T>) -> Result<T> {
    let mut last_error = None;
    wait_for("a check to pass", PATIENCE, || Ok(check().map_err(|error| last_error = Some(error)).ok()))
        .map_err(|timeout| last_error.expect("the check has failed").context(timeout))
}
