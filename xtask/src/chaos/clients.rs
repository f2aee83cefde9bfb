//! The process that holds the clients, and the thread that feeds what they print to the checker.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, bail};
use xtask::{process, workspace};

use super::checker::Checker;
use super::event::Event;
use super::network::{KAFKA_PORT, NODES, address};

fn binary() -> PathBuf {
    workspace::target_dir().join("compat/chaos-clients")
}

pub fn build() -> Result<()> {
    let mut go = Command::new("go");
    go.current_dir(workspace::root().join("compat/go/chaos"));
    process::output(go.args(["build", "-buildvcs=false", "-o"]).arg(binary())).map(drop)
}

pub struct Clients {
    child: Child,
    checker: Arc<Mutex<Checker>>,
    /// It ends at the first finding, or with the clients' output.
    feeder: Option<JoinHandle<Result<()>>>,
}

impl Clients {
    pub fn start(scratch: &Path, seed: u64) -> Result<Clients> {
        let mut command = Command::new(binary());
        command.arg(NODES.map(|node| address(node, KAFKA_PORT).to_string()).join(",")).arg(seed.to_string());
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(scratch.join("clients.log"))?);
        let mut history = File::create(scratch.join("history.log"))?;
        let mut child = command.spawn().with_context(|| process::cannot_start(&command))?;

        let lines = BufReader::new(child.stdout.take().expect("it is piped")).lines();
        let checker = Arc::new(Mutex::new(Checker::default()));
        let fed = checker.clone();
        let feeder = thread::spawn(move || {
            for line in lines {
                let line = line?;
                history.write_all(format!("{line}\n").as_bytes())?;
                fed.lock().expect("the checker does not panic").see(Event::parse(&line)?)?;
            }
            Ok(())
        });
        Ok(Clients { child, checker, feeder: Some(feeder) })
    }

    pub fn checker(&self) -> MutexGuard<'_, Checker> {
        self.checker.lock().expect("the checker does not panic")
    }

    /// Has them finish their sends and audit the cluster.
    pub fn stop_load(&mut self) {
        self.child.stdin = None;
    }

    /// Fails with the checker's finding, or if the clients have ended unasked.
    pub fn watch(&mut self) -> Result<()> {
        if let Some(feeder) = self.feeder.take_if(|feeder| feeder.is_finished()) {
            feeder.join().expect("the checker does not panic")?;
            let (was_asked, status) = (self.child.stdin.is_none(), self.child.wait()?);
            if !(was_asked && status.success()) {
                bail!("the clients exited with {status}");
            }
        }
        Ok(())
    }

    pub fn are_done(&self) -> bool {
        self.feeder.is_none()
    }
}

impl Drop for Clients {
    fn drop(&mut self) {
        _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
