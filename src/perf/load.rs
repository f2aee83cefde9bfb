//! The producers and consumers of one run.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU16};
use std::time::Duration;

use anyhow::Result;
use bytes::{BufMut, Bytes, BytesMut};
use jiff::Timestamp;
use tidelog_client::{Client, Config, Message, PerPartition, Producer, Topic};
use tidelog_wire::Offset;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::Args;
use super::meter::Meter;
use crate::output::notice;

/// A value opens with its run's id and the time at which it was due.
pub const LABEL_BYTES: usize = 16;
/// A producer sends a batch for each partition at once, up to this much.
const ROUND_BYTES: usize = 1 << 20;
const FETCH_WAIT: Duration = Duration::from_millis(500);
/// A producer with nothing due still looks this often whether the run is over.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);
/// For records that fell due in time, at a rate that the cluster does not keep up.
const LONGEST_OVERRUN: Duration = Duration::from_secs(10);

pub struct Load {
    pub args: Args,
    pub topic: Topic,
    pub written: Meter,
    pub received: Meter,
    pub began: Instant,
    id: [u8; 8],
    /// Values are cut from this. Random letters compress by about a quarter.
    letters: Vec<u8>,
    producing: AtomicU16,
    is_stopped: AtomicBool,
}

impl Load {
    /// Connects everybody before the clock starts.
    pub async fn start(
        args: Args,
        client: &Client,
        topic: Topic,
        config: &Config,
        tasks: &mut JoinSet<Result<()>>,
    ) -> Result<Arc<Load>> {
        let partitions = topic.select(&[])?;
        let mut by_leader = BTreeMap::<_, PerPartition<Offset>>::new();
        for (partition, end) in client.ends(&partitions).await? {
            by_leader.entry(topic.partition(partition.index)?.leader).or_default().insert(partition, end);
        }
        let (mut producers, mut consumers) = (Vec::new(), Vec::new());
        for number in 0..usize::from(args.producers) + usize::from(args.consumers) {
            let client = Client::connect(config.clone()).await?;
            client.ends(&partitions).await?;
            if number < args.producers.into() {
                let (acks, codec) = (args.writing.acks, args.writing.compression);
                producers.push(Producer::new(client, topic.clone(), acks, codec).await?.with_whole_batches());
            } else {
                consumers.push(client);
            }
        }
        let letters = std::iter::repeat_with(|| fastrand::alphanumeric() as u8);
        let load = Arc::new(Load {
            letters: letters.take(ROUND_BYTES + args.record_bytes).collect(),
            producing: args.producers.into(),
            args,
            topic,
            written: Meter::default(),
            received: Meter::default(),
            began: Instant::now(),
            id: fastrand::u64(..).to_be_bytes(),
            is_stopped: false.into(),
        });
        for client in consumers {
            // A task for each leader, so that a quiet one holds up no other.
            for positions in by_leader.values() {
                tasks.spawn(load.clone().consume(client.clone(), positions.clone()));
            }
        }
        for (number, producer) in (0..).zip(producers) {
            tasks.spawn(load.clone().produce(number, producer));
        }
        Ok(load)
    }

    /// Says whether the producers had not been told before.
    pub fn stop(&self) -> bool {
        !self.is_stopped.swap(true, SeqCst)
    }

    pub fn has_overrun(&self) -> bool {
        self.began.elapsed().saturating_sub(self.args.duration) > LONGEST_OVERRUN
    }

    pub fn is_writing(&self) -> bool {
        self.producing.load(SeqCst) > 0
    }

    /// At a fixed rate, a record's wait counts from when it was due. So a cluster that stalls is charged for
    /// every record that it held up, and not for one request. So those are written even once the time is up.
    async fn produce(self: Arc<Self>, number: u16, mut producer: Producer) -> Result<()> {
        let Args { rate, producers, record_bytes, batch_bytes, duration, .. } = self.args;
        let partitions = self.topic.partitions.len();
        let per_batch = (batch_bytes / record_bytes).max(1);
        let per_round = (per_batch * partitions).min(ROUND_BYTES / record_bytes).max(per_batch);
        let due = |record: u64| {
            let turn = record * u64::from(producers) + u64::from(number);
            rate.map(|rate| Duration::from_secs_f64(turn as f64 / f64::from(rate)))
        };
        let is_owed = |record: u64| due(record).is_some_and(|due| due < duration);
        let (mut sent, mut woke, mut batches) = (0, Duration::ZERO, fastrand::usize(..partitions));
        while let now = self.began.elapsed()
            && (now < duration || is_owed(sent) && !self.has_overrun())
            && !self.is_stopped.load(SeqCst)
        {
            if let Some(early) = due(sent).and_then(|due| due.checked_sub(now)) {
                sleep(early.min(duration.saturating_sub(now)).min(LONGEST_SLEEP)).await;
                // Our own timer's lateness is not the cluster's.
                woke = self.began.elapsed();
                continue;
            }
            let dues = (sent..).take_while(|record| rate.is_none() || is_owed(*record)).map(due);
            let times = dues.map(|due| due.map_or(now, |due| due.max(woke)));
            let times: Vec<_> = times.take_while(|time| *time <= now).take(per_round).collect();
            let messages = self.messages(&times, |place| (batches + place / per_batch) % partitions);
            producer.send(&messages).await.map_err(|rejected| rejected.error)?;
            let now = self.began.elapsed();
            self.written.add(now, times.iter().map(|time| now - *time));
            sent += times.len() as u64;
            batches += times.len().div_ceil(per_batch);
        }
        if is_owed(sent) && self.has_overrun() && self.stop() {
            notice("warning: the rate was not kept up, and what is still due will not be written");
        }
        self.written.last_until(self.began.elapsed());
        self.received.last_until(self.began.elapsed());
        self.producing.fetch_sub(1, SeqCst);
        Ok(())
    }

    fn messages(&self, times: &[Duration], partition_of: impl Fn(usize) -> usize) -> Vec<Message> {
        let Args { record_bytes, keys, .. } = self.args;
        let mut values = BytesMut::with_capacity(times.len() * record_bytes);
        let timestamp_ms = Timestamp::now().as_millisecond();
        let message = |(place, time): (usize, &Duration)| {
            values.put_slice(&self.id);
            values.put_u64(time.as_micros() as u64);
            values.put_slice(&self.letters[fastrand::usize(..ROUND_BYTES)..][..record_bytes - LABEL_BYTES]);
            let key = keys.map(|keys| Bytes::from(fastrand::u64(..keys).to_string()));
            let partition = key.is_none().then(|| partition_of(place) as i32);
            Message { partition, timestamp_ms, key, value: values.split().freeze() }
        };
        times.iter().enumerate().map(message).collect()
    }

    async fn consume(self: Arc<Self>, client: Client, mut positions: PerPartition<Offset>) -> Result<()> {
        loop {
            let fetched = client.fetch(positions.clone(), FETCH_WAIT).await;
            let (now, mut waits) = (self.began.elapsed(), Vec::new());
            for (partition, fetched) in fetched {
                let next = fetched?.read(|record| {
                    waits.extend(
                        record.value.and_then(|it| self.due_at(it)).map(|due| now.saturating_sub(due)),
                    );
                    ControlFlow::Continue(())
                })?;
                positions.insert(partition, next);
            }
            self.received.add(now, waits);
        }
    }

    /// `None` for a value that somebody else wrote.
    fn due_at(&self, value: &[u8]) -> Option<Duration> {
        let micros = value.strip_prefix(&self.id)?.first_chunk()?;
        Some(Duration::from_micros(u64::from_be_bytes(*micros)))
    }
}
