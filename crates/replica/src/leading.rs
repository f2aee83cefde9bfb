//! A leader's streams to its followers.

use tidelog_cluster::{Image, Leader, PartitionState, Progress};
use tidelog_storage::{Annotations, Excerpt, Log};
use tidelog_wire::{BrokerId, LeaderEpoch, Offset};

use crate::message::{Body, Marks, Tip};
use crate::{Effect, Message, Outgoing};

#[derive(Debug)]
pub(crate) struct Leading {
    pub rules: Leader,
    streams: Vec<Stream>,
}

#[derive(Debug)]
struct Stream {
    to: BrokerId,
    next: Next,
    told: Option<Marks>,
    queued: Queued,
}

#[derive(Debug, PartialEq)]
enum Next {
    /// One message, and then nothing until the follower answers.
    Say(Box<Body>),
    Listen,
    Send(Offset),
}

/// How soon the driver has been asked to come for a stream's next message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Queued {
    No,
    Soon,
    Now,
}

/// Records on their way from a leader's log to a follower.
#[derive(Debug)]
pub struct Shipment {
    excerpt: Excerpt,
    epoch: LeaderEpoch,
    from: Offset,
    marks: Marks,
}

impl Shipment {
    /// Whether loading it may need the device.
    pub fn is_cold(&self) -> bool {
        self.excerpt.is_cold()
    }

    /// Gives the message and the offset after its records.
    pub fn load(self) -> tidelog_storage::Result<(Message, Offset)> {
        let (records, annotations, end) = self.excerpt.load()?;
        let body = Body::Append { from: self.from, annotations, marks: self.marks };
        Ok((Message { epoch: self.epoch, body, records }, end))
    }
}

impl Leading {
    pub fn new(epoch: LeaderEpoch, log: &mut Log) -> Self {
        log.begin_epoch(epoch);
        Self { rules: Leader::new(epoch, log.end()), streams: Vec::new() }
    }

    pub fn observe(&mut self, state: &PartitionState, image: &Image) {
        self.rules.observe(state, image);
        self.streams.retain(|stream| state.replicas.contains(&stream.to));
        for to in self.rules.followers() {
            if !self.streams.iter().any(|stream| stream.to == to) {
                self.streams.push(Stream::new(to));
            }
        }
    }

    pub fn reset_link(&mut self, peer: BrokerId) {
        self.rules.forget(peer);
        self.stream(peer).into_iter().for_each(|stream| *stream = Stream::new(peer));
    }

    fn stream(&mut self, to: BrokerId) -> Option<&mut Stream> {
        self.streams.iter_mut().find(|stream| stream.to == to)
    }

    pub fn on_position(&mut self, log: &Log, from: BrokerId, tip: Tip, progress: Progress, resume: bool) {
        let Some(stream) = self.stream(from) else { return };
        let (epoch, end) = log.end_of_epoch(tip.last_epoch).unwrap_or((LeaderEpoch::NONE, Offset(0)));
        if tip.end < log.floor() {
            stream.next = Next::Say(Box::new(Body::Restart { tip, beginning: log.beginning() }));
        } else if epoch < tip.last_epoch || end < tip.end {
            // This is no progress, however far the follower's log reaches.
            stream.next = Next::Say(Box::new(Body::Diverged { tip, epoch, end }));
        } else {
            if resume || !matches!(stream.next, Next::Send(_)) {
                (stream.next, stream.told) = (Next::Send(tip.end), None);
            }
            self.rules.on_progress(from, progress);
        }
    }

    pub fn marks(&self, log: &Log) -> Marks {
        let by_followers = self.rules.compacted_by_followers().unwrap_or(log.compacted());
        Marks {
            start: log.start(),
            committed: log.committed(),
            compacted_everywhere: by_followers.min(log.compacted()),
        }
    }

    /// Asks for a turn for each stream that has something to send. Marks alone can wait for company.
    pub fn request_turns(&mut self, log: &Log, effects: &mut Vec<Effect>) {
        let marks = self.marks(log);
        for stream in &mut self.streams {
            let wanted = match stream.next {
                Next::Say(_) => Queued::Now,
                Next::Send(from) if from < log.end() => Queued::Now,
                Next::Send(_) if stream.told != Some(marks) => Queued::Soon,
                Next::Send(_) | Next::Listen => Queued::No,
            };
            if wanted > stream.queued {
                stream.queued = wanted;
                effects.push(Effect::Send { to: stream.to, urgent: wanted == Queued::Now });
            }
        }
    }

    pub fn outgoing(&mut self, log: &Log, to: BrokerId, max_bytes: usize) -> Option<Outgoing> {
        let (epoch, marks) = (self.rules.epoch(), self.marks(log));
        let stream = self.stream(to)?;
        if let Next::Send(from) = stream.next
            && (log.floor()..log.end()).contains(&from)
        {
            let excerpt = log.excerpt(from, max_bytes);
            return Some(Outgoing::Records(Box::new(Shipment { excerpt, epoch, from, marks })));
        }
        stream.queued = Queued::No;
        let body = match std::mem::replace(&mut stream.next, Next::Listen) {
            Next::Say(body) => *body,
            Next::Listen => return None,
            Next::Send(from) if from < log.floor() => Body::Probe,
            Next::Send(from) => {
                stream.next = Next::Send(from);
                (stream.told.replace(marks) != Some(marks)).then_some(())?;
                Body::Append { from, annotations: Annotations::default(), marks }
            }
        };
        Some(Outgoing::Ready(Message::new(epoch, body)))
    }

    /// Says whether the loaded shipment is still the stream's next message.
    pub fn ship(&mut self, to: BrokerId, message: &Message, end: Offset) -> bool {
        let (Some(stream), Body::Append { from, marks, .. }) = (self.stream(to), &message.body) else {
            return false;
        };
        stream.queued = Queued::No;
        let current = stream.next == Next::Send(*from);
        if current {
            (stream.next, stream.told) = (Next::Send(end), Some(*marks));
        }
        current
    }
}

impl Stream {
    fn new(to: BrokerId) -> Self {
        Self { to, next: Next::Say(Box::new(Body::Probe)), told: None, queued: Queued::No }
    }
}
