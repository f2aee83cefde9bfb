//! A producer that outlives the broker's crashes and, if idempotent, repeats its last batches after each.

use std::collections::VecDeque;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};
use xtask::clock::now_ms;

use super::ledger::Violation;
use super::link::{Link, accepted, text};
use super::record::{Stamp, batch};
use super::workload::{Ledgers, PARTITIONS, TOPIC};

pub struct Writer {
    number: u8,
    /// With one it asks for `acks=all`, and without for `acks=1`.
    producer_id: Option<i64>,
    /// How many requests may be unanswered, and so how many it repeats.
    window: usize,
    rng: Rng,
    sequences: [i32; PARTITIONS],
    /// The latest requests, oldest first.
    recent: VecDeque<Sent>,
    pub acknowledged: u64,
    /// Batches that were sent again after a crash.
    pub repeated: u64,
}

struct Sent {
    request: ProduceRequest,
    parts: Vec<Part>,
}

struct Part {
    partition: usize,
    sequences: Range<i32>,
    acknowledged_at: Option<i64>,
}

impl Writer {
    pub fn new(number: u8, window: usize, rng: Rng) -> Writer {
        let (sequences, recent) = ([0; PARTITIONS], VecDeque::new());
        Writer { number, producer_id: None, window, rng, sequences, recent, acknowledged: 0, repeated: 0 }
    }

    pub fn idempotent(self, link: &mut Link) -> Result<Writer> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let reply = link.call_until_served(&request, |reply| reply.error_code)?;
        accepted(reply.error_code, "a producer id")?;
        Ok(Writer { producer_id: Some(reply.producer_id.0), ..self })
    }

    /// Writes until the connection breaks.
    pub fn run(&mut self, link: &mut Link, ledgers: &Ledgers) -> Result<()> {
        self.repeat(link, ledgers)?;
        let mut unanswered = 0;
        loop {
            if unanswered == self.window {
                self.hear(link, 0, ledgers)?;
                unanswered -= 1;
            }
            if self.recent.len() == self.window {
                self.recent.pop_front();
            }
            let sent = self.compose()?;
            link.send(&self.recent.push_back_mut(sent).request)?;
            unanswered += 1;
        }
    }

    /// Sends the answered requests again too: their replies might as well have been lost.
    pub fn repeat(&mut self, link: &mut Link, ledgers: &Ledgers) -> Result<()> {
        if self.producer_id.is_none() {
            self.recent.clear();
        }
        for place in 0..self.recent.len() {
            link.send(&self.recent[place].request)?;
            self.hear(link, place, ledgers).context("repeating a batch")?;
            self.repeated += self.recent[place].parts.len() as u64;
        }
        Ok(())
    }

    fn compose(&mut self) -> Result<Sent> {
        let count = self.rng.usize(1..=3);
        let (mut parts, mut batches) = (Vec::new(), Vec::new());
        for partition in self.rng.choose_multiple(0..PARTITIONS, count) {
            let first = self.sequences[partition];
            self.sequences[partition] += self.rng.i32(1..20);
            let sequences = first..self.sequences[partition];
            let records = batch(self.number, sequences.clone(), self.producer_id, now_ms())?;
            batches.push(
                PartitionProduceData::default().with_index(partition as i32).with_records(Some(records)),
            );
            parts.push(Part { partition, sequences, acknowledged_at: None });
        }
        let request = ProduceRequest::default()
            .with_acks(if self.producer_id.is_some() { -1 } else { 1 })
            .with_timeout_ms(30_000)
            .with_topic_data(vec![
                TopicProduceData::default().with_name(text(TOPIC)).with_partition_data(batches),
            ]);
        Ok(Sent { request, parts })
    }

    /// Takes the reply to the recent request at `place`.
    fn hear(&mut self, link: &mut Link, place: usize, ledgers: &Ledgers) -> Result<()> {
        let reply = link.receive::<ProduceRequest>()?;
        for part in &mut self.recent[place].parts {
            let Part { partition, sequences, acknowledged_at } = part;
            let mut answers = reply.responses.iter().flat_map(|topic| &topic.partition_responses);
            let answer = answers.find(|it| it.index == *partition as i32).context("a batch got no answer")?;
            let first = Stamp { writer: self.number, sequence: sequences.start };
            accepted(answer.error_code, format_args!("{first} in partition {partition}"))?;

            let base = answer.base_offset;
            if let Some(earlier) = acknowledged_at.replace(base) {
                let moved = || {
                    Violation(format!("{first} in partition {partition} got offsets {earlier} and {base}"))
                };
                ensure!(earlier == base, moved());
                continue;
            }
            let mut ledger = ledgers.of(*partition);
            for (offset, sequence) in (base..).zip(sequences.clone()) {
                ledger
                    .promise(offset, Stamp { sequence, ..first })
                    .with_context(|| format!("partition {partition}"))?;
            }
            self.acknowledged += sequences.len() as u64;
        }
        Ok(())
    }
}
