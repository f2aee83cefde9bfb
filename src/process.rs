//! What a command needs of its process: a runtime, a log, and the signals that stop it.

use anyhow::{Context, Result};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

pub fn on_one_core(command: impl Future<Output = Result<()>>) -> Result<()> {
    run(Builder::new_current_thread(), command)
}

pub fn on_all_cores(command: impl Future<Output = Result<()>>) -> Result<()> {
    run(Builder::new_multi_thread(), command)
}

fn run(mut builder: Builder, command: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = builder.enable_all().build().context("cannot start the runtime")?;
    let outcome = runtime.block_on(command);
    // A thread may be stuck on stdin, stdout, a name lookup or a failed disk. Dropping the runtime would
    // wait for it.
    runtime.shutdown_background();
    outcome
}

pub fn start_logging() {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .finish()
        .with(Targets::new().with_target("tidelog", tracing::Level::INFO))
        .init();
}

/// Listens for SIGTERM and Ctrl-C from now on, and gives the way to wait for one.
pub fn stop_signals() -> Result<impl AsyncFnMut()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} })
}
