//! What is a fault and what is not.

use tidelog_lag::Status::{self, *};
use tidelog_lag::{Blocker, Event, EventKind, Time, Trend};

use crate::play::Play;

fn only(status: Status) -> impl Fn(Option<Status>) -> bool {
    move |now| now == Some(status)
}

#[test]
fn a_consumer_that_keeps_up_is_ok() {
    let mut play = Play::healthy(3);
    let report = play.stays(600, only(Ok));
    assert_eq!((report.lag, report.backlog, report.lost), (Some(900), Some(900), Some(0)));
    assert_eq!((report.arrival_rate, report.read_rate), (Some(300.0), Some(300.0)));
    assert_eq!((report.trend, report.age_seconds), (Some(Trend::Stable), Some(2.0)));
}

#[test]
fn a_quiet_topic_is_no_fault_nor_is_its_first_record_in_an_hour() {
    let mut play = Play::healthy(1);
    play.set(0, 300);
    assert_eq!(play.stays(3600, only(Ok)).reason, "has nothing to read");
    play.commit_every_s = 60;
    play.burst(1);
    play.stays(120, only(Ok));
}

#[test]
fn a_burst_is_caught_up_with_in_the_time_foretold() {
    let mut play = Play::healthy(2);
    play.burst(60_000);
    play.becomes(CatchingUp, 20);
    let report = play.stays(40, only(CatchingUp));
    assert_eq!(report.trend, Some(Trend::Decreasing));
    assert!(report.reason.starts_with("reads 600 records/s while 200/s arrive, and will catch up in 4m"));
    let seconds = report.catch_up_seconds.unwrap() as u32;
    play.stays(seconds - 10, only(CatchingUp));
    play.becomes(Ok, 15);
}

#[test]
fn half_a_minute_of_tenfold_traffic_is_no_fault() {
    let mut play = Play::healthy(1);
    play.set(1000, 300);
    play.never_faults(30);
    play.set(100, 300);
    assert_eq!(play.never_faults(300).status, Some(Ok));
}

#[test]
fn batches_that_are_read_before_the_next_are_no_fault() {
    let mut play = Play::healthy(1);
    play.set(0, 300);
    for _ in 0..10 {
        play.burst(30_000);
        play.never_faults(110);
    }
}

#[test]
fn a_second_burst_while_catching_up_is_no_fault() {
    let mut play = Play::healthy(1);
    for _ in 0..2 {
        play.burst(60_000);
        play.never_faults(100);
    }
}

#[test]
fn committing_once_a_minute_is_no_fault_from_the_start() {
    for every_s in [59, 60, 61] {
        let mut play = Play::new(2);
        play.commit_every_s = every_s;
        play.join();
        assert!((180.0..220.0).contains(&play.never_faults(1200).read_rate.unwrap()));
    }
}

#[test]
fn a_consumer_that_commits_every_five_minutes_is_learned() {
    let mut play = Play::healthy(1);
    play.commit_every_s = 300;
    play.becomes(Stalled, 80);
    play.becomes(Ok, 300);
    play.stays(300, |_| true);
    play.stays(1800, only(Ok));
}

#[test]
fn assigning_by_hand_is_no_fault_until_the_commits_stop() {
    let mut play = Play::new(2);
    (play.reading, play.commit_every_s) = (true, 60);
    assert!(play.never_faults(600).reason.ends_with("; no members"));
    play.reading = false;
    assert!(play.becomes(Stopped, 40).reason.starts_with("has no members and no commit for 1m3"));
}

#[test]
fn a_consumer_that_assigns_by_hand_and_repeats_one_commit_is_stalled() {
    let mut play = Play::new(1);
    play.reading = true;
    play.never_faults(60);
    play.set(100, 0);
    assert!(play.becomes(Stalled, 80).reason.ends_with("with its consumer"));
}

#[test]
fn a_group_that_once_had_members_may_go_on_by_hand() {
    let mut play = Play::healthy(1);
    play.leave();
    play.becomes(Stopped, 1);
    play.stays(20, only(Stopped));
    play.reading = true;
    play.becomes(Ok, 20);
    play.never_faults(300);
}

#[test]
fn a_slow_consumer_falls_behind_within_a_minute_and_recovers() {
    let mut play = Play::healthy(1);
    play.set(200, 120);
    play.becomes(FallingBehind, 60);
    let report = play.stays(600, only(FallingBehind));
    assert_eq!(report.reason, "reads 120 records/s while 200/s arrive");
    assert_eq!((report.trend, report.catch_up_seconds), (Some(Trend::Increasing), None));
    play.set(200, 600);
    play.becomes(CatchingUp, 45);
    assert_eq!(play.never_faults(300).status, Some(Ok));
}

#[test]
fn a_consumer_that_is_only_a_little_too_slow_is_found_too() {
    let mut play = Play::healthy(1);
    play.set(100, 95);
    play.becomes(FallingBehind, 300);
    play.stays(600, only(FallingBehind));
}

#[test]
fn one_hot_partition_is_named() {
    let mut play = Play::healthy(4);
    play.lanes[2].arriving = 500;
    assert_eq!(play.becomes(FallingBehind, 60).reason, "reads 300 records/s while 500/s arrive in orders:2");
}

#[test]
fn a_slow_consumer_of_batches_does_not_flap() {
    let mut play = Play::healthy(1);
    play.set(0, 100);
    for round in 0..20 {
        play.burst(6000);
        play.stays(30, |status| round < 4 || status == Some(FallingBehind));
    }
}

#[test]
fn a_steady_distance_with_uneven_traffic_is_no_fault() {
    let (mut play, mut random) = (Play::healthy(20), fastrand::Rng::with_seed(1));
    play.set(100, 100);
    play.burst(5000);
    for _ in 0..600 {
        // What one second lacks, the next makes up.
        let swings: Vec<_> = play.lanes.iter().map(|_| random.usize(0..=200)).collect();
        for is_first in [true, false] {
            let lanes = play.lanes.iter_mut().zip(&swings);
            lanes.for_each(|(lane, swing)| lane.arriving = if is_first { *swing } else { 200 - swing });
            play.never_faults(1);
        }
    }
}

#[test]
fn one_stuck_partition_among_healthy_ones_names_its_member_and_offset() {
    let mut play = Play::healthy(8);
    play.lanes[5].capacity = 0;
    let report = play.becomes(Stalled, 80).clone();
    assert_eq!(
        report.reason,
        "orders:5 has been stuck at offset 12000 for 1m11s with member worker-1 on 10.0.0.7"
    );
    assert_eq!(report.focus, Some(("orders".into(), 5)));
    assert_eq!(report.partitions.iter().filter(|partition| partition.status == Some(Ok)).count(), 7);
    play.lanes[5].capacity = 300;
    play.becomes(CatchingUp, 20);
}

#[test]
fn a_partition_that_is_stuck_on_its_first_record_is_found_but_an_empty_one_is_not_blamed() {
    let mut play = Play::new(2);
    (play.lanes[1].arriving, play.lanes[1].capacity) = (0, 0);
    play.join();
    let report = play.never_faults(300);
    assert_eq!((report.status, report.partitions[1].status), (Some(Ok), Some(Uncommitted)));
    play.lanes[1].arriving = 1;
    assert!(play.becomes(Stalled, 80).reason.starts_with("orders:1 has been stuck before its first commit"));
}

#[test]
fn a_group_whose_members_leave_is_stopped_and_gets_time_to_start_again() {
    let mut play = Play::healthy(1);
    play.leave();
    let report = play.stays(600, only(Stopped));
    assert_eq!(report.reason, "has no members, and 60,300 records waiting, the oldest for 10m2s");
    assert_eq!((report.read_rate, report.trend), (Some(0.0), Some(Trend::Increasing)));
    play.join();
    play.set(100, 0);
    play.never_faults(45);
    play.set(100, 300);
    play.never_faults(600);
}

#[test]
fn a_batch_job_that_has_read_everything_is_ok_without_members() {
    let mut play = Play::healthy(1);
    play.set(0, 300);
    play.never_faults(10);
    play.leave();
    assert_eq!(play.stays(600, only(Ok)).reason, "has nothing to read; no members");
}

#[test]
fn moving_a_stopped_group_back_does_not_make_it_look_alive() {
    let mut play = Play::healthy(1);
    play.leave();
    play.stays(30, only(Stopped));
    play.move_to(0);
    play.stays(120, only(Stopped));
}

#[test]
fn members_that_never_commit_stay_visible_with_an_unknown_lag() {
    let mut play = Play::new(2);
    play.set(100, 0);
    play.join();
    let report = play.stays(600, only(Uncommitted));
    assert_eq!((report.lag, &*report.reason), (None, "has 1 member but no commits, so its lag is unknown"));
    play.lanes.clear();
    play.leave();
    assert_eq!(play.stays(10, only(Uncommitted)).reason, "has no members and no commits");
}

#[test]
fn a_partition_that_no_member_reads_is_stopped() {
    let mut play = Play::healthy(3);
    play.lanes[0].unassigned = true;
    assert!(play.becomes(Stopped, 80).reason.starts_with("no member reads orders:0, with 7,"));
}

#[test]
fn a_group_that_keeps_rebalancing_is_stalled_until_it_settles() {
    let mut play = Play::healthy(1);
    for round in 0..12 {
        play.group.generation += 1;
        play.stays(15, |status| round < 4 || status == Some(Stalled));
    }
    assert!(play.last.reason.starts_with("keeps rebalancing: at least "));
    play.becomes(Ok, 40);
}

#[test]
fn a_rebalance_that_never_ends_is_a_fault_even_on_a_quiet_topic() {
    let mut play = Play::healthy(1);
    play.set(0, 300);
    play.group.state = "PreparingRebalance".into();
    assert_eq!(play.becomes(Stalled, 80).reason, "has been rebalancing for 1m11s");
}

#[test]
fn a_deploy_is_no_fault() {
    let mut play = Play::healthy(1);
    for _ in 0..10 {
        play.group.generation += 1;
        play.never_faults(3);
    }
    play.never_faults(300);
}

#[test]
fn a_crash_loop_does_not_get_new_time_with_each_start() {
    let mut play = Play::healthy(1);
    play.set(100, 0);
    play.never_faults(5);
    for round in 0..8 {
        play.leave();
        play.stays(50, |status| status.is_some_and(Status::is_fault));
        play.join();
        play.stays(20, |status| round < 2 || status == Some(Stalled));
    }
    assert!(play.last.reason.contains("orders:0 has been stuck at offset 12000"), "{}", play.last.reason);
}

#[test]
fn a_planned_replay_is_no_fault() {
    let mut play = Play::healthy(2);
    play.never_faults(600);
    (play.flags.replaying, play.group.steered, play.reading) = (true, true, false);
    for _ in 0..5 {
        play.group.generation += 1;
        play.stays(10, only(Replaying));
    }
    play.move_to(0);
    (play.group.steered, play.reading) = (false, true);
    play.stays(60, only(Replaying));
    play.flags.replaying = false;
    play.stays(60, only(CatchingUp));
    assert_eq!(play.never_faults(600).status, Some(Ok));
}

#[test]
fn one_replay_after_another_is_not_taken_for_restlessness_nor_a_jump_for_reading() {
    let mut play = Play::healthy(1);
    for _ in 0..10 {
        play.burst(50_000);
        play.move_to(play.lanes[0].position + 50_000);
        play.group.generation += 2;
        play.group.last_reset =
            Some(Event { at: Time(play.now_ms + 1), kind: EventKind::Reset, detail: String::new() });
        assert!(play.never_faults(15).read_rate < Some(200.0));
    }
}

#[test]
fn a_consumer_that_seeks_back_by_itself_is_catching_up() {
    let mut play = Play::healthy(1);
    play.never_faults(300);
    play.move_to(0);
    play.becomes(CatchingUp, 20);
}

#[test]
fn a_pause_is_no_fault_and_neither_is_the_time_after_it() {
    let mut play = Play::healthy(1);
    (play.flags.paused, play.reading) = (true, false);
    assert!(play.stays(600, only(Paused)).reason.starts_with("is paused, with 60,300 records waiting"));
    play.flags.paused = false;
    play.never_faults(30);
    play.reading = true;
    play.never_faults(600);
}

#[test]
fn an_open_transaction_blocks_and_is_named() {
    let mut play = Play::healthy(1);
    play.flags.blocker =
        Some(Blocker { producer: 7, transaction: Some("transfer-7".into()), since_ms: play.now_ms }.into());
    play.reading = false;
    let reason = &play.stays(120, only(Blocked)).reason;
    assert_eq!(reason, "transaction transfer-7 has been open for 2m and blocks orders:0");
}

#[test]
fn retention_that_passes_the_commit_is_a_loss_that_shows_after_the_consumer_has_jumped_on() {
    let mut play = Play::healthy(1);
    play.leave();
    play.stays(60, only(Stopped));
    play.lanes[0].start = 15_000;
    let report = play.stays(10, only(LosingData));
    assert_eq!((report.lag, report.backlog, report.lost), (Some(7300), Some(4000), Some(3300)));
    assert_eq!(report.reason, "3,300 offsets of orders:0 deleted before being read");
    play.join();
    play.move_to(19_000);
    assert_eq!(play.stays(30, only(LosingData)).lost, Some(0));
    play.becomes(Ok, 30);
}

#[test]
fn a_coming_loss_is_foreseen_by_time_and_by_size_and_a_hold_puts_it_off() {
    let mut play = Play::healthy(2);
    play.retention_ms = Some(600_000);
    let report = play.never_faults(60);
    assert_eq!((report.loss_in_seconds, report.at_risk_in_seconds), (Some(598.0), None));
    play.leave();
    assert_eq!(play.stays(100, only(Stopped)).at_risk_in_seconds, Some(498.0));
    play.retention_bytes = Some(2_000_000);
    let report = play.stays(5, only(Stopped));
    assert_eq!(report.at_risk_in_seconds, Some(92.0));
    let advice = report.advice.as_deref().unwrap();
    assert!(advice.starts_with("`tidelog config group billing retention.hold.bytes=1073741824`"), "{advice}");
    assert!(advice.ends_with("2GiB of disk on each replica"), "{advice}");
    play.group.hold_bytes = Some(1 << 30);
    assert!(play.stays(5, only(Stopped)).loss_in_seconds > Some(86_400.0));
}

#[test]
fn a_commit_past_the_end_is_no_negative_lag() {
    let mut play = Play::new(1);
    play.move_to(usize::MAX >> 1);
    let report = play.stays(120, only(Ok));
    assert_eq!((report.lag, report.backlog, report.age_seconds), (Some(0), Some(0), Some(0.0)));
}

#[test]
fn a_partition_without_a_leader_is_unknown_and_blames_nobody() {
    let mut play = Play::healthy(2);
    play.lanes[1].leaderless = true;
    let report = play.stays(120, |status| status.is_none());
    assert_eq!((&*report.reason, report.complete), ("no leader answers for orders:1", false));
    play.lanes[1].leaderless = false;
    play.never_faults(120);
}

#[test]
fn a_new_coordinator_blames_no_healthy_group_and_finds_a_stall_again() {
    let mut play = Play::healthy(2);
    play.fail_over();
    play.stays(120, only(Ok));
    play.lanes[0].capacity = 0;
    play.becomes(Stalled, 80);
    play.fail_over();
    assert!(!play.stays(10, |_| true).settled);
    play.becomes(Stalled, 70);
}

#[test]
fn from_outside_a_first_look_tells_no_status_but_watching_does() {
    let mut play = Play::healthy(1);
    play.from_outside = true;
    play.fail_over();
    let report = play.stays(1, |status| status.is_none());
    assert_eq!((report.lag, report.backlog, report.age_seconds), (Some(400), None, None));
    play.becomes(Ok, 10);
    play.set(200, 120);
    play.becomes(FallingBehind, 60);
}

#[test]
fn a_second_stall_shows_as_soon_as_the_first() {
    let mut play = Play::healthy(1);
    play.never_faults(120);
    for _ in 0..2 {
        play.set(100, 0);
        play.becomes(Stalled, 85);
        play.stays(600, only(Stalled));
        play.set(100, 300);
        play.stays(5, |_| true);
        play.stays(10, |status| status != Some(Stalled));
    }
}

#[test]
fn a_replay_of_one_partition_does_not_excuse_another() {
    let mut play = Play::healthy(2);
    play.lanes[0].capacity = 0;
    play.becomes(Stalled, 90);
    play.group.moved = Some([("orders".into(), 1)].into());
    play.group.last_reset =
        Some(Event { at: Time(play.now_ms + 1), kind: EventKind::Reset, detail: String::new() });
    play.stays(60, only(Stalled));
}

#[test]
fn a_stuck_group_is_not_ok_after_a_failover() {
    let mut play = Play::healthy(1);
    play.set(100, 0);
    play.becomes(Stalled, 90);
    play.fail_over();
    play.stays(120, |status| status != Some(Ok));
}
