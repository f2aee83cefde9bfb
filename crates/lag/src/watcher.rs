//! Follows groups from sample to sample.

use std::collections::HashMap;
use std::sync::Arc;

use crate::group::Group;
use crate::{Archive, EventKind, GroupReport, Observation, Status, Window};

#[derive(Debug)]
pub struct Watcher {
    window: Window,
    groups: HashMap<Arc<str>, Watched>,
    pub archive: Archive,
}

#[derive(Debug)]
struct Watched {
    group: Group,
    sampled_ms: i64,
    /// The status, if it is a fault.
    fault: Option<Status>,
}

impl Watcher {
    pub fn new(window: Window, archive: Archive) -> Self {
        Self { window, groups: HashMap::new(), archive }
    }

    /// Remembers what was seen, and reports on it. Call it for every group once in [`Window::sample_ms`].
    pub fn sample(&mut self, now_ms: i64, seen: Observation) -> GroupReport {
        let Self { window, groups, archive } = self;
        let fresh = || Watched { group: Group::new(now_ms, &seen, *window), sampled_ms: now_ms, fault: None };
        let watched = groups.entry(seen.group.clone()).or_insert_with(fresh);
        // After a gap, or a step of the clock, it is not known what the group did meanwhile.
        if !(0..=window.ms).contains(&(now_ms - watched.sampled_ms)) {
            *watched = fresh();
        }
        watched.sampled_ms = now_ms;
        watched.group.sample(now_ms, &seen, |kind, detail| archive.note(&seen.group, now_ms, kind, detail));
        let mut report = watched.group.report(now_ms, seen);

        let fault = report.status.filter(|status| status.is_fault());
        if report.complete
            && (report.settled || fault.is_some())
            && std::mem::replace(&mut watched.fault, fault) != fault
        {
            let detail = format!("{}: {}", report.status.map_or("unknown", Status::name), report.reason);
            archive.note(&report.group, now_ms, EventKind::Status, detail);
        }
        archive.record(now_ms, &report);
        report.recent_lag = archive.recent_lag(&report, now_ms, *window);
        report
    }

    /// Reports between samples, and remembers nothing.
    pub fn report(&self, now_ms: i64, seen: Observation) -> GroupReport {
        let watched = self.groups.get(&seen.group).filter(|it| now_ms - it.sampled_ms <= self.window.ms);
        let mut report = match watched {
            Some(watched) => watched.group.report(now_ms, seen),
            None => Group::new(now_ms, &seen, self.window).report(now_ms, seen),
        };
        report.recent_lag = self.archive.recent_lag(&report, now_ms, self.window);
        report
    }

    /// Forgets the groups that are no longer sampled, and history that is too old. Call it once in a window.
    pub fn tidy(&mut self, now_ms: i64) {
        self.groups.retain(|_, watched| now_ms.abs_diff(watched.sampled_ms) <= self.window.ms as u64);
        self.archive.thin(now_ms);
    }
}
