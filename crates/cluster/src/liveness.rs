//! Which runs of brokers are alive, going by their heartbeats.
//!
//! A dead member stalls its partitions until it is fenced, and fencing a live one costs only time, so this
//! errs on the quick side.

use std::collections::BTreeMap;

use uuid::Uuid;

use crate::{Command, Image, Standing};

/// A closed connection is only a hint: a live broker connects again within this.
const GRACE_AFTER_CLOSE_MS: u64 = 80;
/// A fenced broker must be heard for this long without a gap, so that a flapping one stays out.
const STEADY_FOR_MS: u64 = 1000;
const FORGET_AFTER_MS: u64 = 600_000;

#[derive(Debug)]
struct Heard {
    directory: Uuid,
    last_ms: u64,
    steady_since_ms: u64,
    closed_ms: Option<u64>,
}

#[derive(Debug)]
pub struct Liveness {
    timeout_ms: u64,
    /// Silence from before this says nothing of others: this node was not listening.
    awake_since_ms: u64,
    last_tick_ms: u64,
    runs: BTreeMap<Uuid, Heard>,
}

impl Liveness {
    pub fn new(now_ms: u64, timeout_ms: u64) -> Self {
        Self { timeout_ms, awake_since_ms: now_ms, last_tick_ms: now_ms, runs: BTreeMap::new() }
    }

    /// Call it several times within the timeout, and before asking anything. A gap means that this node was paused.
    pub fn tick(&mut self, now_ms: u64) {
        if now_ms.saturating_sub(self.last_tick_ms) > self.timeout_ms / 2 {
            self.awake_since_ms = now_ms;
        }
        self.last_tick_ms = now_ms;
        self.runs.retain(|_, heard| now_ms.saturating_sub(heard.last_ms) < FORGET_AFTER_MS);
    }

    pub fn heard(&mut self, now_ms: u64, run: Uuid, directory: Uuid) {
        let unbroken =
            self.runs.get(&run).filter(|_| self.was_heard_within(now_ms, run, self.timeout_ms / 2));
        let steady_since_ms = unbroken.map_or(now_ms, |heard| heard.steady_since_ms);
        self.runs.insert(run, Heard { directory, last_ms: now_ms, steady_since_ms, closed_ms: None });
    }

    pub fn closed(&mut self, now_ms: u64, run: Uuid) {
        if let Some(heard) = self.runs.get_mut(&run) {
            heard.closed_ms.get_or_insert(now_ms);
        }
    }

    pub fn was_heard_within(&self, now_ms: u64, run: Uuid, limit_ms: u64) -> bool {
        let since = |then_ms: u64| now_ms.saturating_sub(then_ms.max(self.awake_since_ms));
        self.runs.get(&run).is_some_and(|heard| {
            since(heard.last_ms) < limit_ms
                && heard.closed_ms.is_none_or(|at_ms| since(at_ms) < GRACE_AFTER_CLOSE_MS)
        })
    }

    /// By its own heartbeats, and not for want of knowing better.
    pub fn is_known_alive(&self, now_ms: u64, run: Uuid) -> bool {
        self.runs.get(&run).is_some_and(|heard| {
            heard.closed_ms.is_none() && now_ms.saturating_sub(heard.last_ms) < self.timeout_ms
        })
    }

    pub fn may_be_alive(&self, now_ms: u64, run: Uuid, directory: Uuid) -> bool {
        if self.runs.contains_key(&run) {
            return self.was_heard_within(now_ms, run, self.timeout_ms);
        }
        // A directory is locked by one run at a time.
        let succeeded = self.runs.values().any(|heard| heard.directory == directory);
        !succeeded && now_ms.saturating_sub(self.awake_since_ms) < self.timeout_ms
    }

    /// The changes of standing that are due. A run that `is_stuck` on old metadata is as good as dead.
    pub fn verdicts(&self, now_ms: u64, image: &Image, is_stuck: impl Fn(Uuid) -> bool) -> Vec<Command> {
        let is_steady = |run| {
            let steady = |heard: &Heard| {
                heard.closed_ms.is_none() && heard.last_ms - heard.steady_since_ms >= STEADY_FOR_MS
            };
            self.runs.get(&run).is_some_and(|heard| steady(heard) && heard.last_ms >= self.awake_since_ms)
                && self.was_heard_within(now_ms, run, self.timeout_ms / 2)
        };
        let verdicts = image.brokers().iter().filter_map(|(id, broker)| {
            let standing = match broker.standing {
                Standing::Active if is_stuck(broker.run) => Standing::Fenced,
                Standing::Active if !self.may_be_alive(now_ms, broker.run, broker.directory) => {
                    Standing::Fenced
                }
                Standing::Fenced if is_steady(broker.run) && !is_stuck(broker.run) => Standing::Active,
                _ => return None,
            };
            Some(Command::SetStanding(*id, broker.epoch, standing))
        });
        verdicts.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RUN: Uuid = Uuid::from_u128(1);
    const DIRECTORY: Uuid = Uuid::from_u128(2);

    fn is_alive_at(liveness: &mut Liveness, now_ms: u64) -> bool {
        (liveness.last_tick_ms..=now_ms).step_by(10).for_each(|at_ms| liveness.tick(at_ms));
        liveness.may_be_alive(now_ms, RUN, DIRECTORY)
    }

    #[test]
    fn silence_takes_the_timeout_but_a_closed_connection_only_a_moment() {
        let mut liveness = Liveness::new(0, 2000);
        liveness.heard(0, RUN, DIRECTORY);
        assert!(is_alive_at(&mut liveness, 1990));
        assert!(!is_alive_at(&mut liveness, 2000));

        liveness.heard(2000, RUN, DIRECTORY);
        liveness.closed(2000, RUN);
        assert!(is_alive_at(&mut liveness, 2050));
        assert!(!is_alive_at(&mut liveness, 2100));
    }

    #[test]
    fn the_benefit_of_the_doubt_is_no_proof_of_life() {
        let mut liveness = Liveness::new(0, 2000);
        assert!(is_alive_at(&mut liveness, 100) && !liveness.is_known_alive(100, RUN));
        liveness.heard(100, RUN, DIRECTORY);
        assert!(liveness.is_known_alive(200, RUN));
        liveness.tick(60_000);
        assert!(is_alive_at(&mut liveness, 60_100) && !liveness.is_known_alive(60_100, RUN));
    }

    #[test]
    fn a_node_that_was_paused_does_not_blame_the_others() {
        let mut liveness = Liveness::new(0, 2000);
        liveness.heard(0, RUN, DIRECTORY);
        liveness.tick(60_000);
        assert!(is_alive_at(&mut liveness, 61_000));
        assert!(!is_alive_at(&mut liveness, 62_000));
    }
}
