//! Runs the real binary as a broker, on free ports and a temporary directory.

pub mod batches;
pub mod cluster;
pub mod files;
pub mod http;
pub mod requests;
pub mod transactor;
pub mod wire;

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::TempDir;

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Polls until `look` gives something.
#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match look() {
            Some(found) => return found,
            None if Instant::now() > deadline => panic!("gave up waiting until {what}"),
            None => std::thread::sleep(Duration::from_millis(15)),
        }
    }
}

/// The binary, without the settings that whoever runs the tests has in the environment.
pub fn tidelog() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidelog"));
    for (key, _) in std::env::vars_os().filter(|(key, _)| key.as_encoded_bytes().starts_with(b"TIDELOG_")) {
        command.env_remove(key);
    }
    command
}

pub struct Broker {
    home: TempDir,
    pub arguments: Vec<String>,
    child: Option<Child>,
    kafka: Vec<String>,
    http: String,
}

impl Broker {
    /// Each setting is `key=value`.
    pub fn start(settings: &[&str]) -> Self {
        let mut broker = Self::prepare(settings);
        broker.restart();
        broker
    }

    pub fn prepare(settings: &[&str]) -> Self {
        let arguments = settings.iter().flat_map(|setting| ["--set".into(), setting.to_string()]).collect();
        let (kafka, http) = Default::default();
        Self { home: tempfile::tempdir().unwrap(), arguments, child: None, kafka, http }
    }

    /// It changes with each start.
    pub fn address(&self) -> &str {
        self.kafka.first().map_or("", String::as_str)
    }

    /// One for each listener.
    pub fn addresses(&self) -> &[String] {
        &self.kafka
    }

    pub fn client(&self) -> wire::Client {
        wire::Client::connect(self.address())
    }

    pub fn data_dir(&self) -> PathBuf {
        self.home.path().join("data")
    }

    /// What it has written to stderr, in all its runs.
    pub fn log(&self) -> String {
        fs::read_to_string(self.home.path().join("log")).unwrap_or_default()
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().expect("it is running").id()
    }

    pub fn command(&self) -> Command {
        let mut command = tidelog();
        command.args(["serve", "--set", "listeners=127.0.0.1:0", "--http", "127.0.0.1:0", "--data-dir"]);
        command.arg(self.data_dir()).args(&self.arguments);
        command
    }

    /// Kills it if it is running, starts it, and waits until it is ready.
    pub fn restart(&mut self) {
        self.spawn(self.command());
        assert!(self.await_ready(), "the broker did not start");
    }

    pub fn spawn(&mut self, mut command: Command) {
        self.kill();
        let log = File::options().create(true).append(true).open(self.home.path().join("log")).unwrap();
        self.child = Some(command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log).spawn().unwrap());
    }

    /// `false` if it ended instead.
    pub fn await_ready(&mut self) -> bool {
        let stdout = self.child.as_mut().unwrap().stdout.take().unwrap();
        let (sender, line) = std::sync::mpsc::channel();
        std::thread::spawn(move || sender.send(BufReader::new(stdout).lines().next()));
        let Some(line) = line.recv_timeout(PATIENCE).expect("the broker is neither ready nor gone") else {
            return false;
        };
        let line = line.unwrap();
        let (kafka, http) =
            line.strip_prefix("tidelog is ready: kafka ").unwrap().split_once(", http ").unwrap();
        (self.kafka, self.http) = (kafka.split(' ').map(Into::into).collect(), http.into());
        true
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid() as i32).unwrap(), signal).unwrap();
    }

    /// Returns when every thread has stopped.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        waitid(WaitId::Pid(Pid::from_raw(self.pid() as i32).unwrap()), WaitIdOptions::STOPPED).unwrap();
    }

    pub fn await_exit(&mut self) -> ExitStatus {
        let status = eventually("the broker exits", || self.child.as_mut().unwrap().try_wait().unwrap());
        self.child = None;
        status
    }

    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert!(self.await_exit().success());
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            child.wait().unwrap();
        }
    }

    /// The status code of a route.
    pub fn get(&self, route: &str) -> u16 {
        self.site().request("GET", route, &[], "").0
    }

    pub fn site(&self) -> http::Site {
        http::Site(self.http.clone())
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("the log of the broker at {}:\n{}", self.address(), self.log());
        }
    }
}
