//! How a command fails: `error: cause`, `  help: remedy` and an exit code.

use std::fmt;
use std::process::ExitCode;

use crate::output::notice;
use crate::remedy::{remedy, replay_remedy};

#[derive(Debug)]
struct Failure {
    cause: String,
    help: String,
    exit_code: u8,
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.cause)
    }
}

impl std::error::Error for Failure {}

/// A failure with a way out. The process exits with 1.
pub fn failure(cause: impl fmt::Display, help: impl fmt::Display) -> anyhow::Error {
    Failure { cause: cause.to_string(), help: help.to_string(), exit_code: 1 }.into()
}

/// A mistake in the command line. The process exits with 2.
pub fn misuse(cause: impl fmt::Display, help: impl fmt::Display) -> anyhow::Error {
    Failure { cause: cause.to_string(), help: help.to_string(), exit_code: 2 }.into()
}

/// A path that the user gave cannot be written.
pub fn unwritable(cause: impl fmt::Display, error: std::io::Error) -> anyhow::Error {
    failure(format!("{cause}: {error}"), "check the path, its permissions and the room on its disk")
}

/// A broker's error comes with its way out.
pub fn explain(error: tidelog_broker::Error) -> anyhow::Error {
    failure(error.cause, error.help)
}

/// The failures of a command that goes on with its other topics or groups after one has failed.
#[derive(Debug, Default)]
pub struct Failures(Vec<anyhow::Error>);

impl Failures {
    pub fn push(&mut self, error: impl Into<anyhow::Error>) {
        self.0.push(error.into());
    }

    /// The value of a success. A failure is kept for the end.
    pub fn keep<T>(&mut self, result: Result<T, impl Into<anyhow::Error>>) -> Option<T> {
        result.map_err(|error| self.push(error)).ok()
    }

    pub fn finish(self) -> anyhow::Result<()> {
        if self.0.is_empty() { Ok(()) } else { Err(self.into()) }
    }

    /// The single failures behind `error`.
    pub fn split(error: anyhow::Error) -> Vec<anyhow::Error> {
        error.downcast().map_or_else(|single| vec![single], |Failures(all)| all)
    }
}

impl fmt::Display for Failures {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} failures", self.0.len())
    }
}

impl std::error::Error for Failures {}

pub fn report(error: anyhow::Error) -> ExitCode {
    let mut exit_code = 1;
    for error in Failures::split(error) {
        notice(format_args!("error: {error:#}"));
        if let Some(failure) = error.downcast_ref::<Failure>() {
            notice(format_args!("  help: {}", failure.help));
            exit_code = exit_code.max(failure.exit_code);
        } else if let Some(help) =
            error.downcast_ref().map(remedy).or_else(|| error.downcast_ref().map(replay_remedy))
        {
            notice(format_args!("  help: {help}"));
        }
    }
    ExitCode::from(exit_code)
}
