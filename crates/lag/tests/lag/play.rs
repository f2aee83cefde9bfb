//! A group and its partitions, played second by second.

use tidelog_lag::{
    Archive, Commit, GroupReport, LogState, Member, Observation, ObservedPartition, Status, Unread, Watcher,
    Window,
};

pub const START_MS: i64 = 1_800_000_000_000;
pub const RECORD_BYTES: u64 = 100;

#[derive(Clone, Default)]
pub struct Lane {
    /// Records a second.
    pub arriving: usize,
    pub capacity: usize,
    pub start: usize,
    pub position: usize,
    pub commit: Option<Commit>,
    pub unassigned: bool,
    pub leaderless: bool,
    /// By offset.
    arrived_ms: Vec<i64>,
}

pub struct Play {
    pub now_ms: i64,
    pub lanes: Vec<Lane>,
    /// All but the partitions.
    pub group: Observation,
    /// The flags of every partition.
    pub flags: ObservedPartition,
    /// Whether anybody reads, as a member or by hand.
    pub reading: bool,
    pub commit_every_s: i64,
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<u64>,
    /// Whether only Kafka's APIs are to be had.
    pub from_outside: bool,
    pub watcher: Watcher,
    pub last: GroupReport,
}

impl Play {
    /// One member that keeps up with ease, and has for two minutes.
    pub fn healthy(partitions: usize) -> Self {
        let mut play = Self::new(partitions);
        play.join();
        play.never_faults(120);
        play
    }

    pub fn new(partitions: usize) -> Self {
        Self {
            now_ms: START_MS,
            lanes: vec![Lane { arriving: 100, capacity: 300, ..Lane::default() }; partitions],
            group: Observation {
                group: "billing".into(),
                state: "Empty".into(),
                hold_bytes: Some(0),
                ..Default::default()
            },
            flags: ObservedPartition::new(&"orders".into(), 0),
            reading: false,
            commit_every_s: 5,
            retention_ms: None,
            retention_bytes: None,
            from_outside: false,
            watcher: Watcher::new(Window::default(), Archive::default()),
            last: GroupReport::default(),
        }
    }

    pub fn join(&mut self) {
        let member = Member { id: "worker-1".into(), host: "/10.0.0.7".into(), ..Member::default() };
        (self.group.members, self.group.state, self.group.was_joined) = (vec![member], "Stable".into(), true);
        self.group.generation += 1;
        self.reading = true;
    }

    pub fn leave(&mut self) {
        (self.group.members, self.group.state, self.reading) = (Vec::new(), "Empty".into(), false);
        self.group.generation += 1;
    }

    pub fn set(&mut self, arriving: usize, capacity: usize) {
        self.lanes.iter_mut().for_each(|lane| (lane.arriving, lane.capacity) = (arriving, capacity));
    }

    pub fn burst(&mut self, records: usize) {
        self.lanes.iter_mut().for_each(|lane| lane.arrived_ms.extend(vec![self.now_ms; records]));
    }

    pub fn move_to(&mut self, offset: usize) {
        let commit = Some(Commit { offset: offset as i64, at_ms: Some(self.now_ms) });
        self.lanes.iter_mut().for_each(|lane| (lane.position, lane.commit) = (offset, commit));
    }

    /// Another node takes over, which has seen nothing of the group.
    pub fn fail_over(&mut self) {
        self.watcher = Watcher::new(Window::default(), Archive::default());
    }

    /// Plays a second, and says whether it ended with a sample.
    pub fn step(&mut self) -> bool {
        self.now_ms += 1000;
        let (now_ms, second) = (self.now_ms, (self.now_ms - START_MS) / 1000);
        for lane in &mut self.lanes {
            lane.arrived_ms.extend(vec![now_ms; lane.arriving]);
            if self.reading && !lane.unassigned {
                lane.position = (lane.position + lane.capacity).min(lane.arrived_ms.len());
                // Out of step with the samples. Nothing is committed before something has been read.
                if second % self.commit_every_s == 2 % self.commit_every_s && lane.position > 0 {
                    lane.commit = Some(Commit { offset: lane.position as i64, at_ms: Some(now_ms) });
                }
            }
        }
        let (seen, is_sample) = (self.observe(), second % 5 == 0);
        self.last =
            if is_sample { self.watcher.sample(now_ms, seen) } else { self.watcher.report(now_ms, seen) };
        is_sample
    }

    fn observe(&self) -> Observation {
        let partition = |(partition, lane): (i32, &Lane)| {
            let (start, end) = (lane.start, lane.arrived_ms.len());
            let from = lane.commit.map_or(end, |commit| (commit.offset as usize).clamp(start, end));
            let (records, oldest_ms) = ((end - from) as u64, lane.arrived_ms.get(from).copied());
            let unread = Unread {
                lost_no_record: false,
                records: Some(records),
                bytes: Some(records * RECORD_BYTES),
                oldest_ms,
                expires_ms: oldest_ms.zip(self.retention_ms).map(|(oldest_ms, ms)| oldest_ms + ms),
                room_bytes: self.retention_bytes.map(|bytes| bytes.saturating_sub(records * RECORD_BYTES)),
            };
            let unread = if self.from_outside { Unread::default() } else { unread };
            ObservedPartition {
                partition,
                member: (!self.group.members.is_empty() && !lane.unassigned).then_some(0),
                commit: lane.commit.map(|it| Commit { at_ms: it.at_ms.filter(|_| !self.from_outside), ..it }),
                log: (!lane.leaderless).then_some(LogState { start: start as i64, end: end as i64, unread }),
                ..self.flags.clone()
            }
        };
        Observation { partitions: (0..).zip(&self.lanes).map(partition).collect(), ..self.group.clone() }
    }

    #[track_caller]
    pub fn stays(&mut self, seconds: u32, allowed: impl Fn(Option<Status>) -> bool) -> &GroupReport {
        for second in 0..seconds {
            self.step();
            assert!(
                allowed(self.last.status),
                "after {second} s: {:?}, {}",
                self.last.status,
                self.last.reason
            );
        }
        &self.last
    }

    #[track_caller]
    pub fn never_faults(&mut self, seconds: u32) -> &GroupReport {
        self.stays(seconds, |status| !status.is_some_and(Status::is_fault))
    }

    /// No other fault may show on the way, but for the one that it starts with.
    #[track_caller]
    pub fn becomes(&mut self, status: Status, within_s: u32) -> &GroupReport {
        let first = self.last.status;
        for _ in 0..within_s {
            self.stays(1, |now| now == Some(status) || now == first || !now.is_some_and(Status::is_fault));
            if self.last.status == Some(status) {
                return &self.last;
            }
        }
        panic!("not {status:?} within {within_s} s, but {:?}: {}", self.last.status, self.last.reason);
    }
}
