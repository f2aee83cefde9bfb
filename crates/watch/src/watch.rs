//! Samples on time, and reports on demand.

use std::sync::Arc;
use std::time::Duration;

use tidelog_lag::alerts::{AlertAction, Alerts};
use tidelog_lag::{History, Report, Time, Watcher};
use tidelog_wire::Refusal;
use tokio::sync::Mutex;
use tokio::task::{spawn_blocking, yield_now};
use tokio::time::{Instant, MissedTickBehavior, interval};

use crate::alerting::Alerting;
use crate::history_file::HistoryFile;
use crate::{Settings, Subject, Survey, now_ms};

/// A large snapshot serves again for a multiple of what it took to make.
const REUSE_FACTOR: u32 = 4;
const LONGEST_REUSE: Duration = Duration::from_millis(500);
/// One with fewer groups and partitions is always new. If that was slow to make, the machine was busy.
const LARGE_ROWS: usize = 1000;
/// Other tasks get the thread after this many partitions.
const ROWS_PER_TURN: usize = 1000;

#[derive(Debug)]
pub struct Snapshot {
    /// Its groups are in the order of their names.
    pub report: Report,
    /// As in [`Survey`].
    pub shares: Vec<bool>,
    fresh_until: Instant,
}

#[derive(Debug)]
pub struct Watch {
    settings: Settings,
    watcher: Arc<Mutex<Watcher>>,
    file: Arc<HistoryFile>,
    /// Held while the next is made, so that those who ask meanwhile share it.
    latest: Mutex<Option<Arc<Snapshot>>>,
    alerting: Alerting,
}

impl Watch {
    /// Reads the history file.
    pub fn open(settings: Settings) -> Self {
        let (file, archive) = HistoryFile::open(&settings.data_dir);
        Self {
            watcher: Arc::new(Watcher::new(settings.window, archive).into()),
            file: file.into(),
            latest: Mutex::default(),
            alerting: Alerting::new(&settings),
            settings,
        }
    }

    /// Never returns.
    pub async fn run(&self, subject: &impl Subject) {
        tokio::join!(
            self.keep_sampling(subject),
            self.keep_history(),
            self.alerting.keep_delivering(subject)
        );
    }

    async fn keep_sampling(&self, subject: &impl Subject) {
        let mut ticks = interval(Duration::from_millis(self.settings.window.sample_ms() as u64));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let snapshot = self.renew(&mut *self.latest.lock().await, subject, true).await;
            self.alerting.evaluate(subject, &snapshot);
        }
    }

    async fn keep_history(&self) {
        loop {
            tokio::time::sleep(Duration::from_millis(self.settings.window.ms as u64)).await;
            self.save(false).await;
        }
    }

    /// Without `always`, a history in which nothing has happened is not written.
    pub async fn save(&self, always: bool) {
        let (watcher, file) = (self.watcher.clone(), self.file.clone());
        let _ = spawn_blocking(move || file.save(&watcher, always)).await;
    }

    /// Figures that were taken at most half a second before the call.
    pub async fn snapshot(&self, subject: &impl Subject) -> Arc<Snapshot> {
        let asked = Instant::now();
        let mut latest = self.latest.lock().await;
        match latest.clone().filter(|snapshot| asked <= snapshot.fresh_until) {
            Some(snapshot) => snapshot,
            None => self.renew(&mut latest, subject, false).await,
        }
    }

    /// The later pages of a report come from the survey that its first did, or a newer one.
    pub async fn snapshot_for(
        &self,
        selection: &tidelog_lag::Selection,
        subject: &impl Subject,
    ) -> Arc<Snapshot> {
        let latest = self.latest.lock().await.clone().filter(|_| selection.after.is_some());
        match latest {
            Some(snapshot) => snapshot,
            None => self.snapshot(subject).await,
        }
    }

    async fn renew(
        &self,
        latest: &mut Option<Arc<Snapshot>>,
        subject: &impl Subject,
        is_sample: bool,
    ) -> Arc<Snapshot> {
        // Its memory serves the next.
        *latest = None;
        let (began, at) = (Instant::now(), Time(now_ms()));
        let Survey { groups: mut seen, shares, gaps, estimated } = subject.survey().await;
        seen.sort_by(|one, other| one.group.cmp(&other.group));
        let is_large = seen.iter().map(|group| 1 + group.partitions.len()).sum::<usize>() >= LARGE_ROWS;

        let (mut watcher, now_ms) = (self.watcher.lock().await, now_ms());
        let (mut groups, mut rows) = (Vec::with_capacity(seen.len()), 0);
        for group in seen {
            rows += 1 + group.partitions.len();
            groups.push(Arc::new(if is_sample {
                watcher.sample(now_ms, group)
            } else {
                watcher.report(now_ms, group)
            }));
            if rows >= ROWS_PER_TURN {
                rows = 0;
                yield_now().await;
            }
        }
        let report = Report { at, estimated, gaps, next: None, groups };
        let reuse = if is_large { LONGEST_REUSE.min(began.elapsed() * REUSE_FACTOR) } else { Duration::ZERO };
        latest.insert(Snapshot { report, shares, fresh_until: began + reuse }.into()).clone()
    }

    pub async fn history(&self, group: &str) -> History {
        self.watcher.lock().await.archive.history(group)
    }

    /// The stored rules and their alerts, which every node knows, and the built-in rules.
    pub fn stored_alerts(&self, subject: &impl Subject) -> Alerts {
        self.alerting.stored(subject)
    }

    /// What only this watch knows: its groups' built-in warnings, and its failed deliveries.
    pub fn own_alerts(&self) -> Alerts {
        self.alerting.own()
    }

    pub async fn act(&self, subject: &impl Subject, action: AlertAction) -> Result<(), Refusal> {
        self.alerting.act(subject, action).await
    }
}

#[cfg(test)]
mod tests {
    use tidelog_lag::alerts::{Change, Notes};

    use super::*;

    struct Sluggish;

    impl Subject for Sluggish {
        async fn survey(&self) -> Survey {
            tokio::time::sleep(Duration::from_millis(50)).await;
            Survey::default()
        }

        fn share_of(_: &str, _: usize) -> usize {
            0
        }

        fn notes(&self) -> Arc<Notes> {
            Arc::default()
        }

        async fn store(&self, _: Vec<Change>) -> Result<(), Refusal> {
            Ok(())
        }
    }

    #[tokio::test]
    async fn a_small_snapshot_is_not_served_again_because_it_was_slow() {
        let home = tempfile::tempdir().unwrap();
        let (window, data_dir, console) = (Default::default(), home.path().to_owned(), String::new());
        let watch = Watch::open(Settings { window, data_dir, console });
        let first = watch.snapshot(&Sluggish).await;
        assert!(!Arc::ptr_eq(&first, &watch.snapshot(&Sluggish).await));
    }
}
