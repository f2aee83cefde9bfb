//! A running driver: JSON requests go to its stdin, and events come back a line each.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use xtask::process;

use super::expect::{PATIENCE, eventually, expect_same};
use super::record::Record;

#[derive(Debug, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    Acked { index: usize, partition: i32, offset: i64 },
    Record { record: Record, batch: Option<Batch> },
    Assigned { partitions: Vec<i32> },
    Revoked { partitions: Vec<i32> },
    Done { result: Value },
    Failed { error: String },
}

/// How a record is stored. Only franz-go tells.
#[derive(Debug, Deserialize)]
pub struct Batch {
    pub codec: String,
    pub producer_id: i64,
}

#[derive(Clone, Copy)]
pub struct Producer<'a> {
    pub codec: &'a str,
    pub acks: &'a str,
    pub idempotent: bool,
}

impl Producer<'_> {
    pub const PLAIN: Producer<'static> = Producer { codec: "none", acks: "all", idempotent: false };
}

/// Dropping it is `kill -9`.
pub struct Driver {
    name: String,
    child: Child,
    lines: Receiver<String>,
    log: NamedTempFile,
}

impl Driver {
    pub fn spawn(name: String, mut command: Command) -> Result<Driver> {
        let log = NamedTempFile::new()?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log.reopen()?);
        let mut child = command.spawn().with_context(|| process::cannot_start(&command))?;
        let stdout = BufReader::new(child.stdout.take().expect("stdout is piped"));
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || stdout.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Ok(Driver { name, child, lines, log })
    }

    pub fn send(&mut self, operation: &str, mut request: Value) -> Result<()> {
        request["op"] = operation.into();
        let stdin = self.child.stdin.as_mut().expect("nothing is sent after closing");
        stdin.write_all(format!("{request}\n").as_bytes()).map_err(|error| self.failure(&error.to_string()))
    }

    pub fn close_stdin(&mut self) {
        self.child.stdin = None;
    }

    pub fn next_line(&mut self, limit: Duration) -> Result<Option<String>> {
        match self.lines.recv_timeout(limit) {
            Ok(line) => Ok(Some(line)),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => Err(self.failure("exited")),
        }
    }

    pub fn next_event(&mut self, limit: Duration) -> Result<Option<Event>> {
        let Some(line) = self.next_line(limit)? else { return Ok(None) };
        serde_json::from_str(&line).with_context(|| format!("{} printed {line}", self.name))
    }

    /// An error that carries the end of the client's own log.
    pub fn failure(&self, what: &str) -> Error {
        let log = fs::read(self.log.path()).unwrap_or_default();
        anyhow!("{}: {what}\n{}", self.name, process::tail(&String::from_utf8_lossy(&log), 60))
    }

    /// Waits for something that the client should bring about.
    pub fn eventually(&self, check: impl FnMut() -> Result<()>) -> Result<()> {
        eventually(check).map_err(|error| self.failure(&format!("{error:#}")))
    }

    /// Runs an operation to its end. The inner error is the one that the client raised.
    fn exchange(&mut self, operation: &str, request: Value) -> Result<Result<(Value, Vec<Event>), String>> {
        self.send(operation, request)?;
        let mut events = Vec::new();
        loop {
            match self.next_event(PATIENCE)? {
                Some(Event::Done { result }) => return Ok(Ok((result, events))),
                Some(Event::Failed { error }) => return Ok(Err(error)),
                Some(event) => events.push(event),
                None => return Err(self.failure(&format!("{operation} was silent for {PATIENCE:?}"))),
            }
        }
    }

    fn succeed(&mut self, operation: &str, request: Value) -> Result<(Value, Vec<Event>)> {
        self.exchange(operation, request)?
            .map_err(|error| self.failure(&format!("{operation} failed: {error}")))
    }

    /// Runs an operation for its effect.
    pub fn tell(&mut self, operation: &str, request: Value) -> Result<()> {
        self.succeed(operation, request).map(drop)
    }

    /// Runs an operation for its result.
    pub fn ask<T: DeserializeOwned>(&mut self, operation: &str, request: Value) -> Result<T> {
        let (result, _) = self.succeed(operation, request)?;
        T::deserialize(&result).with_context(|| format!("{}: {operation} gave {result}", self.name))
    }

    /// Runs an operation that must fail, and returns the client's error.
    pub fn refusal(&mut self, operation: &str, request: Value) -> Result<String> {
        self.exchange(operation, request)?
            .err()
            .ok_or_else(|| self.failure(&format!("{operation} was not refused")))
    }

    /// Returns the partition and offset that the client reported for each record, in the records' order.
    pub fn produce(
        &mut self,
        topic: &str,
        producer: Producer,
        records: &[Record],
    ) -> Result<Vec<(i32, i64)>> {
        let Producer { codec, acks, idempotent } = producer;
        let request = json!({"topic": topic, "codec": codec, "acks": acks, "idempotent": idempotent, "records": records});
        let mut acknowledged = Vec::new();
        for event in self.succeed("produce", request)?.1 {
            if let Event::Acked { index, partition, offset } = event {
                acknowledged.push((index, (partition, offset)));
            }
        }
        acknowledged.sort_unstable();
        Ok(acknowledged.into_iter().map(|(_, place)| place).collect())
    }

    /// Seeks and reads. Returns the records and, if the client tells, the batch of each.
    pub fn read(
        &mut self,
        topic: &str,
        partition: i32,
        offset: i64,
        count: usize,
    ) -> Result<(Vec<Record>, Vec<Batch>)> {
        let request = json!({"topic": topic, "partition": partition, "offset": offset, "count": count});
        let (mut records, mut batches) = (Vec::new(), Vec::new());
        for event in self.succeed("read", request)?.1 {
            if let Event::Record { record, batch } = event {
                records.push(record);
                batches.extend(batch);
            }
        }
        Ok((records, batches))
    }

    /// All that a consumer with this isolation level gets of a partition. Java and confluent-kafka can tell.
    pub fn scan(&mut self, topic: &str, partition: i32, isolation: &str) -> Result<Vec<Record>> {
        let request = json!({"topic": topic, "partition": partition, "isolation": isolation});
        let record = |event| if let Event::Record { record, .. } = event { Some(record) } else { None };
        Ok(self.succeed("scan", request)?.1.into_iter().filter_map(record).collect())
    }

    /// Seeks to the first of `expected`, and must read exactly those.
    pub fn expect_records(&mut self, topic: &str, expected: &[Record]) -> Result<Vec<Batch>> {
        let Record { partition, offset, .. } = expected[0];
        let (records, batches) = self.read(topic, partition, offset, expected.len())?;
        expect_same(&format!("records that {} read from offset {offset}", self.name), &records, expected)?;
        Ok(batches)
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if let Err(error) = self.child.kill().and_then(|()| self.child.wait()) {
            eprintln!("cannot kill {}: {error}", self.name);
        }
    }
}
