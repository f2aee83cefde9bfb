//! A consumer in a group, and what it has been seen to do.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use serde::Serialize;
use xtask::process::wait_for;

use super::driver::{Driver, Event};
use super::expect::PATIENCE;
use super::record::Record;
use super::world::unique;

#[derive(Clone, Copy, Serialize)]
pub struct Subscription<'a> {
    pub topic: &'a str,
    pub group: &'a str,
    /// `eager` or `cooperative`. A client with the consumer protocol gets `server`, whatever is given.
    pub assignor: &'a str,
    pub instance: Option<&'a str>,
    /// `earliest`, `latest` or `none`.
    pub reset: &'a str,
    /// `none`, `auto`, or `sync` or `async` after each record. With `transaction`, that also holds a copy of the
    /// record, in `<topic>-copy`.
    pub commit: &'a str,
    /// After this many records the consumer takes no more, but stays in its group.
    pub limit: Option<usize>,
    pub session_ms: u32,
    /// How long the application takes over each record.
    pub work_ms: u32,
    /// Only kafka-python and confluent-kafka heed it.
    pub stall: Option<Stall<'a>>,
    /// Runs `for message in consumer: process(message); consumer.commit()`, which only ends with the process.
    #[serde(skip)]
    pub iterates: bool,
}

/// The application is stuck on one record, and neither polls nor commits.
#[derive(Clone, Copy, Serialize)]
pub struct Stall<'a> {
    pub offset: i64,
    pub while_exists: &'a Path,
}

impl<'a> Subscription<'a> {
    pub fn new(topic: &'a str, group: &'a str) -> Subscription<'a> {
        Subscription {
            topic,
            group,
            assignor: "eager",
            instance: None,
            reset: "earliest",
            commit: "sync",
            limit: None,
            // Longer than any wait, so that an expiry cannot stand in for a leave that went unheard.
            session_ms: 2 * PATIENCE.as_millis() as u32,
            work_ms: 0,
            stall: None,
            iterates: false,
        }
    }
}

/// Dropping it is `kill -9`.
pub struct Member {
    driver: Driver,
    pub owned: BTreeSet<i32>,
    /// Every partition that was ever taken from it.
    pub revoked: Vec<i32>,
    pub records: Vec<Record>,
    /// Set when the consumer has closed, or has raised an error.
    end: Option<Result<(), String>>,
}

impl Member {
    pub fn start(mut driver: Driver, subscription: Subscription) -> Result<Member> {
        let operation = if subscription.iterates { "iterate" } else { "consume" };
        if subscription.commit == "transaction" {
            driver.init_transactions(&unique("copier"))?;
        }
        driver.send(operation, serde_json::to_value(subscription)?)?;
        Ok(Member { driver, owned: BTreeSet::new(), revoked: Vec::new(), records: Vec::new(), end: None })
    }

    fn take_events(&mut self) -> Result<()> {
        while self.end.is_none()
            && let Some(event) = self.driver.next_event(Duration::ZERO)?
        {
            match event {
                Event::Record { record, .. } => self.records.push(record),
                Event::Assigned { partitions } => self.owned.extend(partitions),
                Event::Revoked { partitions } => {
                    self.owned.retain(|partition| !partitions.contains(partition));
                    self.revoked.extend(partitions);
                }
                Event::Done { .. } => self.end = Some(Ok(())),
                Event::Failed { error } => self.end = Some(Err(error)),
                Event::Acked { .. } => bail!("a consumer reported {event:?}"),
            }
        }
        Ok(())
    }

    /// Takes in what has happened so far, and fails if the consumer has.
    pub fn catch_up(&mut self) -> Result<()> {
        self.take_events()?;
        match &self.end {
            Some(Err(error)) => Err(self.driver.failure(error)),
            _ => Ok(()),
        }
    }

    /// Waits for at least `count` records, and returns the offsets of all.
    pub fn offsets(&mut self, count: usize) -> Result<Vec<i64>> {
        wait_until(&mut [self], &format!("{count} records"), |members| members[0].records.len() >= count)?;
        Ok(self.records.iter().map(|record| record.offset).collect())
    }

    /// Waits for the consumer to raise an error before it has returned any record.
    pub fn error(mut self) -> Result<String> {
        wait_for("the consumer to raise an error", PATIENCE, || {
            self.take_events()?;
            if let Some(record) = self.records.first() {
                bail!("expected an error, got {record:?}");
            }
            Ok(self.end.take().and_then(Result::err))
        })
    }

    /// Closes the consumer as an application would.
    pub fn close(mut self) -> Result<()> {
        self.driver.close_stdin();
        wait_until(&mut [&mut self], "the consumer to close", |members| members[0].end.is_some())
    }
}

pub fn wait_until(
    members: &mut [&mut Member],
    what: &str,
    reached: impl Fn(&[&mut Member]) -> bool,
) -> Result<()> {
    let mut raised = None;
    let waited = wait_for(what, PATIENCE, || {
        raised = members.iter_mut().try_for_each(|member| member.catch_up()).err();
        Ok((raised.is_some() || reached(members)).then_some(()))
    });
    if let Err(timeout) = waited {
        let describe = |member: &&mut Member| {
            let state = format!("owns {:?} and has read {} records", member.owned, member.records.len());
            member.driver.failure(&state).to_string()
        };
        bail!("{timeout}\n{}", members.iter().map(describe).collect::<Vec<_>>().join("\n"));
    }
    raised.map_or(Ok(()), Err)
}
