//! One broker process in its namespace.

use std::fs::{self, File};
use std::io::Read;
use std::mem;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use xtask::workspace::{self, Profile};
use xtask::{broker, process};

use super::network::{HTTP_PORT, KAFKA_PORT, NODES, Network, NodeId, PEER_PORT, address};

/// Faults should fall into rolling, checkpoints and compaction. The timers that find faults keep their defaults.
const SETTINGS: [&str; 9] = [
    "log.segment.bytes=1048576",
    "log.roll.ms=10000",
    "log.checkpoint.interval.ms=1500",
    "log.cleaner.backoff.ms=1000",
    "offsets.topic.segment.bytes=1048576",
    "offsets.topic.num.partitions=3",
    "transaction.state.log.segment.bytes=1048576",
    "transaction.state.log.num.partitions=3",
    "auto.create.topics.enable=false",
];
const PANIC: &str = "panicked at";

pub struct Node {
    id: NodeId,
    command: Command,
    child: Option<Child>,
    is_stopping: bool,
    pub data_dir: PathBuf,
    /// Open at the first byte that has not been searched for a panic.
    log: File,
    unfinished_line: Vec<u8>,
}

impl Node {
    pub fn new(id: NodeId, network: &Network, scratch: &Path) -> Result<Node> {
        let (data_dir, log_path) =
            (scratch.join(format!("node-{id}")), scratch.join(format!("node-{id}.log")));
        let peers = NODES.map(|peer| format!("{peer}={}", address(peer, PEER_PORT))).join(",");
        let mut command = network.command(id, workspace::tidelog_binary(Profile::Dev)?);
        command.args(["serve", "--node-id", &id.to_string(), "--peers", &peers, "--data-dir"]).arg(&data_dir);
        command.args(["--listen", &address(id, KAFKA_PORT).to_string()]);
        command.args(["--http", &address(id, HTTP_PORT).to_string()]);
        command.args(["--set", &format!("broker.rack=rack-{id}")]);
        command.args(SETTINGS.iter().flat_map(|setting| ["--set", setting]));
        broker::remove_inherited_settings(&mut command);
        let output = File::options().create(true).append(true).open(&log_path)?;
        command.env("TIDELOG_PEER_SECRET", "known to every node of this run");
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let log = File::open(log_path)?;
        Ok(Node { id, command, child: None, is_stopping: false, data_dir, log, unfinished_line: Vec::new() })
    }

    pub fn is_running(&self) -> bool {
        self.child.is_some()
    }

    /// Starts it if it is down, and lets it go on if it is frozen.
    pub fn revive(&mut self) -> Result<()> {
        if self.child.is_none() {
            self.child = Some(self.command.spawn().with_context(|| process::cannot_start(&self.command))?);
        }
        self.signal(Signal::CONT)
    }

    pub fn freeze(&self) -> Result<()> {
        self.signal(Signal::STOP)
    }

    /// SIGTERM. It is running until [`Node::watch`] has seen it end.
    pub fn begin_to_stop(&mut self) -> Result<()> {
        self.is_stopping = true;
        self.signal(Signal::TERM)
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        Ok(self.child.iter().try_for_each(|child| kill_process(Pid::from_child(child), signal))?)
    }

    pub fn kill(&mut self) -> Result<()> {
        // An exit of its own must not pass for our doing.
        self.watch()?;
        if let Some(mut child) = self.child.take() {
            child.kill()?;
            child.wait()?;
        }
        Ok(())
    }

    pub fn wipe(&mut self) -> Result<()> {
        self.kill()?;
        Ok(fs::remove_dir_all(&self.data_dir)?)
    }

    /// Fails if it has exited unasked, or has panicked. A dev build outlives the panic of a task.
    pub fn watch(&mut self) -> Result<()> {
        let status = self.child.as_mut().map(Child::try_wait).transpose()?.flatten();
        self.log.read_to_end(&mut self.unfinished_line)?;
        let whole = self.unfinished_line.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        let news = String::from_utf8_lossy(&self.unfinished_line[..whole]).into_owned();
        self.unfinished_line.drain(..whole);
        if let Some(start) = news.find(PANIC) {
            bail!("node {} {}", self.id, &news[start..]);
        }
        if let Some(status) = status {
            self.child = None;
            let was_asked = mem::take(&mut self.is_stopping);
            ensure!(was_asked, "node {} exited by itself, with {status}", self.id);
            ensure!(status.success(), "node {} answered SIGTERM with {status}", self.id);
        }
        Ok(())
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            _ = child.kill().and_then(|()| child.wait());
        }
    }
}
