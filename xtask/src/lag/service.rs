//! Programs that run in the background, and their HTTP routes.

use std::fs::{self, File};
use std::io::Read;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::Value;
use tempfile::TempDir;
use xtask::port::Port;
use xtask::process::{self, wait_for};

use super::Commands;

pub const PATIENCE: Duration = Duration::from_secs(120);

/// Dropping it kills the process.
pub struct Service {
    child: Child,
    home: TempDir,
    port: Port,
}

pub fn open(url: &str) -> Result<impl Read + use<>> {
    let request = ureq::get(url).config().proxy(None).timeout_global(Some(PATIENCE)).build();
    Ok(request.call().with_context(|| format!("cannot get {url}"))?.into_body().into_reader())
}

pub fn get(url: &str) -> Result<String> {
    Ok(std::io::read_to_string(open(url)?)?)
}

impl Service {
    /// Runs the command that `make` gives for a free address, in a new directory that holds `files`.
    pub fn start(files: &[(&str, &str)], make: impl FnOnce(String) -> Result<Command>) -> Result<Service> {
        let (home, port) = (tempfile::tempdir()?, Port::reserve()?);
        files.iter().try_for_each(|(name, text)| fs::write(home.path().join(name), text))?;
        let (mut command, log) = (make(port.address().to_string())?, File::create(home.path().join("log"))?);
        command.current_dir(&home).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        Ok(Service { child: command.spawn().with_context(|| process::cannot_start(&command))?, home, port })
    }

    pub fn monitor(commands: &Commands, window: &str, rules: &str) -> Result<Service> {
        let monitor = Service::start(&[("rules", rules)], |address| {
            commands.command(["monitor", "--rules", "rules", "--window", window, "--http", &address])
        });
        monitor?.when_ready("/readyz")
    }

    pub fn when_ready(mut self, route: &str) -> Result<Service> {
        wait_for(route, PATIENCE, || self.check_alive().map(|()| self.get(route).ok()))?;
        Ok(self)
    }

    pub fn check_alive(&mut self) -> Result<()> {
        if let Some(status) = self.child.try_wait()? {
            let log = fs::read_to_string(self.home.path().join("log"))?;
            bail!("a program has ended with {status}:\n{}", process::tail(&log, 30));
        }
        Ok(())
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.port.address())
    }

    pub fn get(&self, route: &str) -> Result<String> {
        get(&(self.url() + route))
    }

    pub fn json(&self, route: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.get(route)?)?)
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        if self.child.kill().is_ok() {
            let _ = self.child.wait();
        }
    }
}
