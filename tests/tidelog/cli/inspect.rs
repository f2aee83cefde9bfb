//! `inspect`.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::replays::fields;
use super::shell::{Ran, Shell, lines};
use crate::support::Broker;
use crate::support::batches::plain;
use crate::support::files::{contents, flip, segments};
use crate::support::requests;

/// Offsets 0 to 9 in a batch each, a group that has read two and one that has read all. Gives the segment.
fn filled() -> (Broker, PathBuf) {
    let settings = [
        "log.journal.threshold.bytes=0",
        "log.checkpoint.interval.ms=3600000",
        "offsets.topic.num.partitions=1",
    ];
    let broker = Broker::start(&settings);
    let mut client = broker.client();
    let topic = client.create_topic("orders", 1, &[]);
    (0..10).for_each(|number| _ = client.produce(&topic, 0, &plain(&[&number.to_string()])).unwrap());
    client.find_coordinator("behind");
    for (group, offset) in [("behind", 2), ("done", 10)] {
        client.commit(&requests::commit(group, &topic, 0, offset)).unwrap();
    }
    let file = segments(&broker, &topic).remove(0);
    (broker, file)
}

fn start_of(offset: usize) -> usize {
    offset * plain(&["0"]).header.size
}

fn inspect(broker: &Broker, line: &str) -> Ran {
    Shell::aimed_at(broker.address())
        .run(&format!("inspect {line} --data-dir {}", broker.data_dir().display()))
}

/// After a cut, the node serves what is left under the old offsets, and the ledger has the rest.
#[track_caller]
fn assert_cut(mut broker: Broker, lost: std::ops::Range<u32>) {
    let before = contents(&broker.data_dir());
    let checked = inspect(&broker, "check --json");
    checked.exits(1, &["is damaged at byte", "tidelog inspect cut orders 0 --data-dir"]);
    let report: Value = serde_json::from_str(&checked.text()).unwrap();
    assert_eq!(report["logs"][1]["unreadable"], json!([{"first": lost.start, "last": lost.end - 1}]));
    let left = lines(0..lost.start) + &lines(lost.end..10);
    assert_eq!(inspect(&broker, "dump orders 0 --records").exits(1, &["left out"]).text(), left);
    assert!(inspect(&broker, "cut orders 0").ok().starts_with("Would give up offset"));
    assert!(contents(&broker.data_dir()) == before, "only --execute changes anything");

    inspect(&broker, "cut orders 0 --execute").ok();
    inspect(&broker, "check").ok();
    for _ in 0..2 {
        broker.restart();
    }
    let shell = Shell::aimed_at(broker.address());
    shell.fill("orders", 10..11);
    assert_eq!(shell.ok("consume orders --until end"), left + "10\n");
    assert_eq!(shell.json("consume orders --from 10 --until end")["value"], "10");
    let ledger = fields(&shell.json("skips")["skips"], &["group", "first", "last", "cause", "recoverable"]);
    assert_eq!(ledger, json!([["behind", lost.start.max(2), lost.end - 1, "damage", false]]));
}

#[test]
fn a_sound_node_is_checked_and_dumped_once_it_has_stopped() {
    let (mut broker, _) = filled();
    inspect(&broker, "check").exits(1, &["in use by a broker"]);
    broker.kill();
    assert!(super::shell::rows(&inspect(&broker, "check orders").ok())[0].starts_with("orders 0 0 10 "));
    assert_eq!(inspect(&broker, "dump orders 0 --from 3 --until 5 --records").ok(), lines(3..5));
    assert!(inspect(&broker, "dump orders 0 --from 9").ok().starts_with("first=9 last=9 records=1 "));
    inspect(&broker, "cut orders 0 --execute").exits(0, &["is not damaged"]);
    inspect(&broker, "dump orders 1").exits(1, &["no log of partition 1"]);

    fs::write(broker.data_dir().join("metadata.redb"), [7; 8192]).unwrap();
    inspect(&broker, "check").exits(1, &["metadata.redb cannot be read"]);
}

#[test]
fn a_damaged_record_costs_only_its_batch() {
    for offset in [4, 9] {
        let (mut broker, file) = filled();
        broker.stop();
        flip(&file, start_of(offset) + 67);
        assert_cut(broker, offset as u32..offset as u32 + 1);
    }
}

#[test]
fn a_damaged_header_or_a_short_file_costs_all_between_two_index_entries() {
    let harms: [fn(&Path); 2] =
        [|file| flip(file, start_of(4) + 7), |file| fs::write(file, "short").unwrap()];
    for harm in harms {
        let (mut broker, file) = filled();
        broker.stop();
        harm(&file);
        assert_cut(broker, 0..10);
    }
}

#[test]
fn damage_since_the_last_checkpoint_costs_the_rest_of_the_log_and_no_offset_is_used_again() {
    for is_started_first in [false, true] {
        let (mut broker, file) = filled();
        broker.kill();
        flip(&file, start_of(4) + 67);
        if is_started_first {
            broker.restart();
            assert!(broker.log().contains("`tidelog inspect cut`"));
            broker.stop();
        }
        assert_cut(broker, 4..10);
    }
}

#[test]
fn a_log_that_has_lost_its_state_is_not_served_until_the_operator_accepts_it() {
    let (mut broker, file) = filled();
    broker.stop();
    fs::remove_file(file.with_file_name("state")).unwrap();
    broker.restart();
    assert!(broker.log().contains("a partition is not served"), "{}", broker.log());
    broker.stop();

    inspect(&broker, "cut orders 0 --execute").ok();
    broker.restart();
    assert_eq!(Shell::aimed_at(broker.address()).ok("consume orders --until end"), lines(0..10));
}
