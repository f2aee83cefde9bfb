//! `skips`.

use serde_json::{Value, json};

use super::replays::fields;
use super::shell::{Shell, lines};
use crate::support::eventually;

/// The group has been moved over offsets 3 to 7 of 10.
fn skipping_group(group: &str) -> Shell {
    let shell = Shell::with_broker(&[]);
    shell.fill("orders", 0..10);
    shell.ok(&format!("consume orders --group={group} -n 3"));
    shell.ok(&format!("replay {group} --to-offset 8 --execute"));
    shell
}

fn ledger(shell: &Shell, names: &[&str]) -> Value {
    fields(&shell.json("skips")["skips"], names)
}

#[test]
fn the_printed_command_recovers_an_entry_whatever_the_groups_name() {
    for group in ["billing", "it's;$(touch${IFS}x)", "\x1b[2J\n!\u{202e}"] {
        let (shell, home) = (skipping_group(group), tempfile::tempdir().unwrap());
        let entry = json!([[group, "orders", 0, 3, 7, "reset", true, true]]);
        let names = ["group", "topic", "partition", "first", "last", "cause", "certain", "recoverable"];
        assert_eq!(ledger(&shell, &names), entry);

        let text = shell.ok("skips");
        assert!(!(text.clone() + &shell.ok(&format!("history {group}"))).contains(['\x1b', '\u{202e}']));
        let command = text.lines().find_map(|line| line.strip_prefix("  recover: ")).unwrap();
        shell.script(command, home.path()).finish().ok();
        assert_eq!(home.path().read_dir().unwrap().count(), 0);
        assert_eq!(shell.ok(&format!("consume orders --group={group} --until end")), lines(3..10));
        eventually("it is recovered", || (ledger(&shell, &["recovered"]) == json!([[true]])).then_some(()));
    }
}

#[test]
fn an_export_holds_the_records_that_are_left_and_overwrites_nothing() {
    let (shell, home) = (skipping_group("billing"), tempfile::tempdir().unwrap());
    shell.ok("topics trim orders --before 5");
    let file = home.path().join("skipped.jsonl");
    let export = format!("skips billing --export {}", file.display());
    assert_eq!(shell.json(&export), json!({"exported": 3}));
    shell.run(&export).exits(1, &["is not empty"]);

    let saved = std::fs::read_to_string(file).unwrap();
    assert_eq!(shell.ok("skips --export -"), saved);
    let saved = Value::from_iter(saved.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert_eq!(fields(&saved, &["offset", "value"]), json!([[5, "5"], [6, "6"], [7, "7"]]));

    shell.ok("topics trim orders --before 8");
    eventually("they are gone", || (ledger(&shell, &["recoverable"]) == json!([[false]])).then_some(()));
    shell.run("replay billing --to-skipped --execute").exits(1, &["all deleted"]);
}

#[test]
fn a_dismissed_entry_is_gone() {
    let shell = skipping_group("billing");
    let id = ledger(&shell, &["id"])[0][0].clone();
    shell.run(&format!("skips billing --dismiss {id},999")).exits(1, &["no entry 999"]);
    assert_eq!(ledger(&shell, &["id"]), json!([[id]]));
    assert_eq!(shell.run(&format!("skips --dismiss {id}")).code, Some(2));
    shell.ok(&format!("skips billing --dismiss {id}"));
    assert_eq!(shell.json("skips billing"), json!({"skips": []}));
}

#[test]
fn the_gaps_that_compaction_leaves_are_no_skips() {
    let shell = Shell::with_broker(&["log.cleaner.backoff.ms=20"]);
    shell.ok("topics create prices -c cleanup.policy=compact -c segment.ms=1 -c min.cleanable.dirty.ratio=0");
    for group in ["reader", "witness"] {
        shell.ok(&format!("replay {group} --create --topic prices --to-earliest --execute"));
    }
    for pair in ["a=1", "b=1", "a=2", "b=2", "a=3", "c=1", "d=1"] {
        shell.pipe(pair, "produce prices -k =").ok();
    }
    eventually("the log is compacted", || {
        (shell.ok("consume prices --until end") == "2\n3\n1\n1\n").then_some(())
    });
    assert_eq!(shell.ok("consume prices --group reader --until end"), "2\n3\n1\n1\n");

    // A move has the progress before it judged at once. The witness shows that the ledger has had its turn.
    shell.ok("replay reader --to-latest --execute");
    shell.ok("replay witness --to-latest --execute");
    let skips = eventually("the witness is entered", || {
        Some(shell.json("skips")["skips"].clone()).filter(|it| it[0].is_object())
    });
    assert_eq!(fields(&skips, &["group"]), json!([["witness"]]));
}
