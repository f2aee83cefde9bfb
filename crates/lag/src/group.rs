//! What is remembered of one group, and the verdict on each of its partitions.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::reason::{self, Cause, Verdict};
use crate::report::rounded;
use crate::track::{Mark, Rates, Track};
use crate::{
    Commit, EventKind, GroupReport, LogState, Measures, Observation, ObservedPartition, PartitionReport,
    Skip, Status, Time, TopicReport, Trend, Window, human,
};

/// With this many rebalances, spread over most of a window, a group keeps rebalancing.
const RESTLESS: usize = 4;
/// A group that comes back without having made progress gets no new grace for this many windows.
const GRACE_REST_WINDOWS: i64 = 10;

#[derive(Debug)]
struct Tracked {
    topic: Arc<str>,
    partition: i32,
    has_commit: bool,
    lost: u64,
    /// Paused, being moved or blocked, so that waiting is nobody's fault.
    excused_ms: i64,
    replaying: bool,
    /// Its commit has advanced while no member had it.
    read_by_hand: bool,
    track: Track,
}

#[derive(Debug)]
pub(crate) struct Group {
    window: Window,
    first_seen_ms: i64,
    generation: i64,
    was_vacant: bool,
    /// When members last came to a vacant group. They need time to start.
    manned_ms: i64,
    progress_ms: i64,
    /// The samples that found a rebalance, oldest first.
    rebalances_ms: VecDeque<i64>,
    rebalancing_since_ms: Option<i64>,
    /// The last time that more was found deleted before it was read.
    last_loss: Option<Skip>,
    /// Up to when skips and resets have been noted.
    last_skip: Time,
    last_reset: Time,
    /// In the order of the observation.
    partitions: Vec<Tracked>,
}

/// A partition with no commit counts as having one where its end was when it was first seen.
fn mark(now_ms: i64, seen: &ObservedPartition, log: &LogState, tracked: Option<&Tracked>) -> Mark {
    let assumed = tracked.filter(|it| !it.has_commit).map_or(log.end, |it| it.track.last.committed);
    let committed = seen.commit.map_or(assumed, |commit| commit.offset).min(log.end);
    let drained =
        committed.max(log.start) >= log.end || seen.commit.is_some() && log.unread.records == Some(0);
    Mark { at_ms: now_ms, committed, end: log.end, drained }
}

fn lost(seen: &ObservedPartition, log: &LogState) -> Option<u64> {
    let passed = |commit: Commit| log.start.saturating_sub(commit.offset).max(0) as u64;
    seen.commit.map(|commit| if log.unread.lost_no_record { 0 } else { passed(commit) })
}

impl Tracked {
    fn key(&self) -> (&str, i32) {
        (&self.topic, self.partition)
    }
}

impl Group {
    pub fn new(now_ms: i64, seen: &Observation, window: Window) -> Self {
        Self {
            window,
            first_seen_ms: now_ms,
            generation: seen.generation,
            was_vacant: seen.members.is_empty(),
            manned_ms: i64::MIN,
            progress_ms: i64::MIN,
            rebalances_ms: VecDeque::new(),
            rebalancing_since_ms: None,
            last_loss: None,
            last_skip: Time(now_ms - window.sample_ms()),
            last_reset: Time(now_ms - window.sample_ms()),
            partitions: Vec::new(),
        }
    }

    /// Takes a sample, and tells `note` what has happened since the last.
    pub fn sample(&mut self, now_ms: i64, seen: &Observation, mut note: impl FnMut(EventKind, String)) {
        let mut before = std::mem::take(&mut self.partitions).into_iter().peekable();
        self.partitions.reserve_exact(seen.partitions.len());
        let reset = seen.last_reset.as_ref().filter(|reset| reset.at > self.last_reset);
        let (mut rewound, mut newly_lost) = (0_u64, 0_u64);
        for partition in &seen.partitions {
            while before.next_if(|old| old.key() < partition.key()).is_some() {}
            let old = before.next_if(|old| old.key() == partition.key());
            let Some(log) = &partition.log else {
                self.partitions.extend(old);
                continue;
            };
            let (mark, lost) =
                (mark(now_ms, partition, log, old.as_ref()), lost(partition, log).unwrap_or(0));
            let has_commit = partition.commit.is_some();
            let mut tracked = old.unwrap_or_else(|| Tracked {
                topic: partition.topic.clone(),
                partition: partition.partition,
                has_commit,
                lost,
                excused_ms: i64::MIN,
                replaying: false,
                read_by_hand: false,
                track: Track::new(mark),
            });
            let advanced = has_commit && mark.committed > tracked.track.last.committed;
            let key = || (partition.topic.clone(), partition.partition);
            let was_moved = reset.is_some() && seen.moved.as_ref().is_none_or(|moved| moved.contains(&key()));
            if was_moved || tracked.has_commit != has_commit || tracked.track.is_broken_by(&mark) {
                rewound += u64::from(tracked.has_commit && mark.committed < tracked.track.last.committed);
                tracked.track.restart(mark);
                tracked.read_by_hand = false;
            } else {
                tracked.track.sample(mark, self.window);
                let by_hand = self.was_vacant && seen.members.is_empty();
                tracked.read_by_hand = by_hand && (advanced || tracked.read_by_hand);
            }
            if advanced {
                self.progress_ms = now_ms;
            }
            if partition.paused || partition.blocker.is_some() || partition.replaying && !tracked.replaying {
                tracked.excused_ms = now_ms;
            }
            newly_lost = newly_lost.saturating_add(lost.saturating_sub(tracked.lost));
            self.partitions.push(Tracked { has_commit, lost, replaying: partition.replaying, ..tracked });
        }

        if reset.is_some() || rewound > 0 {
            let seen_back = || format!("moved back in {}", human::counted(rewound, "partition"));
            note(EventKind::Reset, reset.map_or_else(seen_back, |reset| reset.detail.clone()));
            self.last_reset = reset.map_or(Time(now_ms), |reset| reset.at.max(Time(now_ms)));
        }
        if newly_lost > 0 {
            let description = format!("{} deleted before being read", human::counted(newly_lost, "offset"));
            self.last_loss = Some(Skip { at: Time(now_ms), topic: None, description });
        }
        if let Some(skip) = self.latest_skip(seen).filter(|skip| skip.at > self.last_skip) {
            self.last_skip = skip.at;
            note(EventKind::Skip, skip.description);
        }
        if self.sample_membership(now_ms, seen) {
            note(EventKind::Rebalance, human::counted(seen.members.len(), "member"));
        }
    }

    /// Says whether there has been a rebalance.
    fn sample_membership(&mut self, now_ms: i64, seen: &Observation) -> bool {
        let Window { ms } = self.window;
        if self.is_starting(now_ms, seen) {
            self.manned_ms = now_ms;
        }
        self.was_vacant = seen.members.is_empty();

        let rebalanced = std::mem::replace(&mut self.generation, seen.generation) != seen.generation;
        self.rebalances_ms.extend(rebalanced.then_some(now_ms));
        // Replays and pauses work by rebalancing.
        let is_steered = seen.steered || seen.last_reset.as_ref().is_some_and(|it| now_ms - it.at.0 < ms / 2);
        self.rebalances_ms.retain(|at_ms| !is_steered && (0..=2 * ms).contains(&(now_ms - at_ms)));
        let since_ms = self.rebalancing_since_ms.unwrap_or(now_ms);
        self.rebalancing_since_ms = (seen.is_rebalancing() && !is_steered).then_some(since_ms);
        rebalanced
    }

    /// Whether members have come since the last sample, and are to be given time.
    fn is_starting(&self, now_ms: i64, seen: &Observation) -> bool {
        let is_rested = now_ms.saturating_sub(self.manned_ms) > GRACE_REST_WINDOWS * self.window.ms;
        self.was_vacant && !seen.members.is_empty() && (self.progress_ms > self.manned_ms || is_rested)
    }

    fn latest_skip(&self, seen: &Observation) -> Option<Skip> {
        seen.ledger.as_ref().map_or(&self.last_loss, |ledger| &ledger.last_skip).clone()
    }

    pub fn report(&self, now_ms: i64, seen: Observation) -> GroupReport {
        let mut tracked = self.partitions.iter().peekable();
        let (mut verdicts, mut partitions) = (Vec::new(), Vec::with_capacity(seen.partitions.len()));
        let commits = seen.partitions.iter().any(|partition| partition.commit.is_some());
        for partition in &seen.partitions {
            while tracked.next_if(|it| it.key() < partition.key()).is_some() {}
            let tracked = tracked.next_if(|it| it.key() == partition.key());
            let (cause, measures) = match &partition.log {
                Some(log) => self.judge(now_ms, (&seen, commits), (partition, log), tracked),
                None => (Cause::Unreachable, Measures::default()),
            };
            let member = partition.member.and_then(|place| seen.members.get(place as usize));
            partitions.push(PartitionReport {
                topic: partition.topic.clone(),
                partition: partition.partition,
                member: member.map(|member| member.id.clone()),
                start: partition.log.map(|log| log.start),
                committed: partition.commit.map(|commit| commit.offset),
                committed_at: partition.commit.and_then(|commit| commit.at_ms).map(Time),
                end: partition.log.map(|log| log.end),
                ..measures.into()
            });
            verdicts.push(Verdict { cause, measures, seen: partition, member });
        }

        let topic = |partitions: &[PartitionReport]| TopicReport {
            topic: partitions[0].topic.clone(),
            committed_sum: partitions.iter().filter_map(|it| it.committed).reduce(i64::saturating_add),
            ..total(partitions).into()
        };
        let topics = partitions.chunk_by(|one, next| one.topic == next.topic).map(topic).collect();
        let max_lag = partitions.iter().filter_map(|partition| partition.lag).max();
        let mut report = GroupReport { topics, max_lag, ..total(&partitions).into() };
        if !commits {
            report.status =
                report.status.filter(|status| *status == Status::Paused).or(Some(Status::Uncommitted));
        }
        (report.reason, report.focus) = reason::explain(now_ms, &seen, &report.measures(), &verdicts);
        (report.at_risk_in_seconds, report.advice) = reason::foresee_loss(&seen, &verdicts).unzip();
        if let Some((status, reason)) = self.own_fault(now_ms, &seen).filter(|it| report.status <= Some(it.0))
        {
            // A record that crashes one member after another is the better explanation.
            report.reason = match (status, report.status) {
                (Status::LosingData, Some(Status::LosingData)) => report.reason,
                (_, Some(Status::Stalled)) if status == Status::Stalled => {
                    format!("{reason}; {}", report.reason)
                }
                _ => reason,
            };
            report.status = Some(status);
        }
        report.complete = seen.partitions.iter().all(|partition| partition.log.is_some());
        let known_for_ms = now_ms - self.first_seen_ms;
        let is_learning =
            known_for_ms < 5 * self.window.ms && self.partitions.iter().any(|it| it.track.lacks_troughs());
        report.settled = known_for_ms > self.window.patience_ms() + self.window.sample_ms() && !is_learning;
        report.last_skip = self.latest_skip(&seen);
        let Observation { group, state, members: mut consumers, .. } = seen;
        consumers.sort_by(|one, other| one.id.cmp(&other.id));
        GroupReport { group, state, members: consumers.len(), consumers, partitions, ..report }
    }

    /// A fault that no single partition shows.
    fn own_fault(&self, now_ms: i64, seen: &Observation) -> Option<(Status, String)> {
        let Window { ms } = self.window;
        // The consumer has jumped on by now, or soon will, and then looks healthy.
        let loss = seen.ledger.as_ref().map_or(&self.last_loss, |ledger| &ledger.last_loss);
        if let Some(loss) = loss.as_ref().filter(|loss| (0..ms).contains(&(now_ms - loss.at.0))) {
            let ago = human::duration_ms(now_ms - loss.at.0);
            return Some((Status::LosingData, format!("{}, {ago} ago", loss.description)));
        }
        let rebalancing_ms =
            self.rebalancing_since_ms.filter(|_| seen.is_rebalancing()).map(|it| now_ms - it);
        if let Some(for_ms) = rebalancing_ms.filter(|for_ms| *for_ms > self.window.patience_ms()) {
            return Some((
                Status::Stalled,
                format!("has been rebalancing for {}", human::duration_ms(for_ms)),
            ));
        }
        let (first_ms, last_ms) = (self.rebalances_ms.front()?, self.rebalances_ms.back()?);
        let (count, over) = (self.rebalances_ms.len(), human::duration_ms(now_ms - first_ms));
        let is_restless =
            count >= RESTLESS && last_ms - first_ms >= ms * 3 / 4 && now_ms - last_ms < ms * 2 / 3;
        is_restless.then(|| (Status::Stalled, format!("keeps rebalancing: at least {count} times in {over}")))
    }

    /// `commits` is whether the group has a commit for any partition.
    fn judge(
        &self,
        now_ms: i64,
        (group, commits): (&Observation, bool),
        (seen, log): (&ObservedPartition, &LogState),
        tracked: Option<&Tracked>,
    ) -> (Cause, Measures) {
        let now = mark(now_ms, seen, log, tracked);
        let tracked =
            tracked.filter(|it| it.has_commit == seen.commit.is_some() && !it.track.is_broken_by(&now));
        let track = tracked.map(|tracked| &tracked.track);
        let committed_ms = seen.commit.and_then(|commit| commit.at_ms);
        let is_vacant = group.members.is_empty();

        let mut since_ms = track.map_or(now_ms, |track| track.still_since_ms(&now));
        let has_moved = track.is_some_and(|track| track.has_moved || now.committed > track.last.committed);
        if is_vacant && !has_moved {
            since_ms = since_ms.min(committed_ms.unwrap_or(since_ms));
        }
        let manned_ms = if self.is_starting(now_ms, group) { now_ms } else { self.manned_ms };
        let excuses = [log.unread.oldest_ms, tracked.map(|it| it.excused_ms), Some(manned_ms)];
        let waited_ms = now_ms - excuses.into_iter().flatten().fold(since_ms, i64::max);
        let patience_ms = track.map_or(self.window.patience_ms(), |track| track.patience_ms(self.window));
        let is_overdue = !now.drained && waited_ms > patience_ms;
        let was_left = is_vacant && group.was_joined && !tracked.is_some_and(|it| it.read_by_hand);
        // After a failover, nobody has seen for how long this commit has stood.
        let may_be_stuck = log.unread.oldest_ms.is_some_and(|at_ms| now_ms - at_ms > patience_ms);
        let working = track.and_then(|track| track.course(self.window));

        let cause = if lost(seen, log) > Some(0) {
            Cause::Overtaken
        } else if seen.paused {
            Cause::Paused
        } else if seen.commit.is_none() {
            let is_stuck = commits && is_overdue && seen.member.is_some();
            if is_stuck { Cause::Stuck { waited_ms } } else { Cause::Uncommitted }
        } else if seen.blocker.is_some() {
            Cause::Blocked
        } else if was_left && !now.drained {
            Cause::Left
        } else if is_overdue {
            let repeats_commit = committed_ms.is_some_and(|at_ms| now_ms - at_ms < patience_ms);
            let is_manned = seen.member.is_some() || group.is_rebalancing() || is_vacant && repeats_commit;
            if is_manned { Cause::Stuck { waited_ms } } else { Cause::Unattended { waited_ms } }
        } else if seen.replaying {
            Cause::Replaying
        } else if now.drained {
            Cause::Drained
        } else if track.is_some_and(Track::is_falling_behind) {
            Cause::Slow
        } else if matches!(working, Some((Trend::Decreasing, _))) {
            Cause::CatchingUp
        } else if has_moved || committed_ms.is_some() && !may_be_stuck {
            Cause::KeepingPace
        } else {
            Cause::TooEarly
        };
        let course = if cause.is_at_rest() { track.and_then(Track::course_at_rest) } else { working };
        (cause, measure(now_ms, cause, (seen, log), course, group.hold_bytes.unwrap_or(0)))
    }
}

/// Partitions that are fine do not vouch for others whose status is unknown.
fn total(partitions: &[PartitionReport]) -> Measures {
    let total = Measures::total(partitions.iter().map(PartitionReport::measures));
    let is_known =
        |status: &Status| *status > Status::Uncommitted || partitions.iter().all(|it| it.status.is_some());
    Measures { status: total.status.filter(is_known), ..total }
}

fn measure(
    now_ms: i64,
    cause: Cause,
    (seen, log): (&ObservedPartition, &LogState),
    course: Option<(Trend, Rates)>,
    hold_bytes: u64,
) -> Measures {
    let (trend, rates) = course.unzip();
    let (status, arrival_rate) = (cause.status(), rates.map(|rates| rounded(rates.arrival)));
    let Some(commit) = seen.commit else { return Measures { status, arrival_rate, ..Measures::default() } };
    let unread = log.unread;
    let offsets_left = log.end.saturating_sub(commit.offset.max(log.start)).max(0) as u64;
    let left = unread.records.unwrap_or(offsets_left);
    let seconds = |ms: i64| ms.max(0) as f64 / 1000.0;

    let byte_rate =
        unread.bytes.zip(rates).map(|(bytes, it)| f64::from(it.arrival) * bytes as f64 / left as f64);
    let until_written = |bytes: u64| match byte_rate.filter(|rate| *rate > 0.0) {
        _ if bytes == 0 => Some(0.0),
        rate => rate.map(|rate| (bytes as f64 / rate).round()),
    };
    let by_time = unread.expires_ms.map(|at_ms| seconds(at_ms.saturating_sub(now_ms)));
    let due = by_time.into_iter().chain(unread.room_bytes.and_then(until_written)).reduce(f64::min);
    let held = until_written(hold_bytes.saturating_sub(unread.bytes.unwrap_or(0)));
    let gain = rates.filter(|_| trend == Some(Trend::Decreasing)).map(|rates| rates.read - rates.arrival);
    Measures {
        status,
        trend: trend.map(|trend| if left == 0 { Trend::Stable } else { trend }),
        lag: Some(log.end.saturating_sub(commit.offset).max(0) as u64),
        backlog: if left == 0 { Some(0) } else { unread.records },
        backlog_bytes: if left == 0 { Some(0) } else { unread.bytes },
        lost: lost(seen, log),
        age_seconds: if left == 0 {
            Some(0.0)
        } else {
            unread.oldest_ms.map(|ms| seconds(now_ms.saturating_sub(ms)))
        },
        arrival_rate,
        read_rate: rates.map(|rates| rounded(rates.read)),
        catch_up_seconds: if left == 0 {
            Some(0.0)
        } else {
            gain.map(|gain| (offsets_left as f32 / gain).ceil())
        },
        loss_in_seconds: due.zip(held).filter(|_| left > 0).map(|(due, held)| due.max(held)),
    }
}
