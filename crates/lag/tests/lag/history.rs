//! What is kept of the past.

use proptest::prelude::*;
use tidelog_lag::{Archive, Commit, EventKind, LogState, Observation, ObservedPartition, Watcher, Window};

use crate::play::{Play, START_MS};

const DAY_MS: i64 = 86_400_000;

fn lagging(topics: &[(&str, i64)]) -> Observation {
    let partition = |(topic, end): &(&str, i64)| ObservedPartition {
        commit: Some(Commit { offset: 0, at_ms: None }),
        log: Some(LogState { end: *end, ..LogState::default() }),
        ..ObservedPartition::new(&(*topic).into(), 0)
    };
    Observation {
        group: "g".into(),
        partitions: topics.iter().map(partition).collect(),
        ..Observation::default()
    }
}

#[test]
fn a_week_is_kept_in_few_points_with_its_peaks_and_then_forgotten() {
    let mut watcher = Watcher::new(Window::default(), Archive::default());
    let end_ms = START_MS + 8 * DAY_MS;
    for (count, now_ms) in (START_MS..end_ms).step_by(30_000).enumerate() {
        let lag = if now_ms == START_MS + 2 * DAY_MS { 9999 } else { count as i64 % 7 };
        watcher.sample(now_ms, lagging(&[("a", lag), ("b", 1)]));
        if count % 120 == 0 {
            watcher.tidy(now_ms);
        }
    }
    watcher.tidy(end_ms);
    let history = watcher.archive.history("g");
    assert!((400..600).contains(&history.points.len()), "{}", history.points.len());
    assert!((end_ms - history.points[0].at.0).abs_diff(7 * DAY_MS) <= 3_600_000);
    assert_eq!(history.points.iter().map(|point| point.lag).max(), Some(10_000));
    assert_eq!(history.topics[0].points.iter().map(|point| point.lag).max(), Some(9999));
    watcher.tidy(end_ms + 7 * DAY_MS);
    assert_eq!(watcher.archive.history("g"), Default::default());
}

#[test]
fn a_group_in_which_nothing_happens_adds_nothing_to_save() {
    let mut play = Play::healthy(1);
    play.leave();
    play.set(0, 0);
    play.stays(120, |_| true);
    let revision = play.watcher.archive.revision();
    assert_eq!(play.stays(3600, |_| true).recent_lag, [Some(300); 10]);
    assert_eq!(play.watcher.archive.revision(), revision);
}

#[test]
fn rebalances_resets_skips_and_faults_are_marked_and_survive_saving() {
    let mut play = Play::healthy(1);
    play.group.generation += 1;
    play.never_faults(5);
    play.move_to(0);
    play.never_faults(5);
    play.lanes[0].start = 5000;
    play.stays(5, |_| true);
    let history = Archive::decode(&play.watcher.archive.encode()).unwrap().history("billing");
    assert_eq!(history, play.watcher.archive.history("billing"));
    let kinds: Vec<_> = history.events.iter().map(|event| event.kind).collect();
    assert_eq!(kinds, [EventKind::Rebalance, EventKind::Reset, EventKind::Skip, EventKind::Status]);
}

#[test]
fn a_damaged_file_is_an_error() {
    let bytes = Play::healthy(1).watcher.archive.encode();
    for place in 0..bytes.len() {
        let mut damaged = bytes.clone();
        damaged[place] ^= 4;
        assert!(Archive::decode(&damaged).is_err() && Archive::decode(&bytes[..place]).is_err());
    }
}

fn offset() -> impl Strategy<Value = i64> {
    prop_oneof![0..100_i64, Just(i64::MAX), 0..i64::MAX]
}

proptest! {
    /// A client may commit any offset, a watched broker may claim any, and the clock may step.
    #[test]
    fn lag_and_lost_are_plain_differences_whatever_is_seen(
        samples in prop::collection::vec((offset(), offset(), offset(), -20_000..20_000_i64), 1..30),
    ) {
        let (mut watcher, mut now_ms) = (Watcher::new(Window::default(), Archive::default()), START_MS);
        for (committed, start, end, step_ms) in samples {
            now_ms += step_ms;
            let mut seen = lagging(&[("a", end)]);
            seen.partitions[0].commit = Some(Commit { offset: committed, at_ms: Some(now_ms) });
            seen.partitions[0].log = Some(LogState { start, end, ..LogState::default() });
            let report = watcher.sample(now_ms, seen);
            let past = |offset: i64| Some((offset - committed).max(0) as u64);
            prop_assert_eq!((report.lag, report.lost), (past(end), past(start)));
        }
        prop_assert!(watcher.archive.history("g").points.is_sorted_by_key(|point| point.at));
    }
}

#[test]
fn a_short_burst_stays_short_when_it_is_thinned() {
    let mut watcher = Watcher::new(Window::default(), Archive::default());
    let burst_ms = START_MS + DAY_MS + 130_000;
    for now_ms in (START_MS..START_MS + 2 * DAY_MS).step_by(10_000) {
        watcher.sample(now_ms, lagging(&[("a", if now_ms == burst_ms { 500 } else { 0 })]));
    }
    watcher.tidy(START_MS + 2 * DAY_MS);
    let points = watcher.archive.history("g").points;
    let peak = points.iter().position(|point| point.lag == 500).unwrap();
    assert_eq!(points[peak + 1].at.0 - points[peak - 1].at.0, 20_000);
}
