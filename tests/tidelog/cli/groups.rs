//! `groups`, apart from resets. The expected tables are those that Kafka 4.4's tool prints.

use serde_json::json;

use super::shell::{Shell, lines, rows};

/// `billing` has read 950 of the 1,000 records in `orders`.
pub fn lagging_group() -> Shell {
    let shell = Shell::with_broker(&[]);
    shell.fill("orders", 0..1000);
    shell.ok("consume orders --group billing -n 950");
    shell
}

#[test]
fn lag_is_end_minus_commit_in_kafkas_columns() {
    let shell = lagging_group();
    let ran = shell.run("groups --describe --group billing");
    let expected = "
GROUP           TOPIC           PARTITION  CURRENT-OFFSET  LOG-END-OFFSET  LAG             CONSUMER-ID     HOST            CLIENT-ID
billing         orders          0          950             1000            50              -               -               -
";
    assert_eq!(ran.exits(0, &["Consumer group 'billing' has no active members."]).text(), expected);
    assert_eq!(
        shell.json("groups --describe --all-groups")["groups"][0]["partitions"],
        json!([{"topic": "orders", "partition": 0, "committed": 950, "leader_epoch": null, "end": 1000,
            "lag": 50, "member": null}])
    );
}

#[test]
fn a_running_group_is_shown_but_cannot_be_changed() {
    let shell = lagging_group();
    let consumer = shell.spawn("consume orders --group live");
    consumer.next_line();

    assert_eq!(shell.ok("groups --list"), "billing\nlive\n");
    assert_eq!(
        rows(&shell.ok("groups --list --state --type")),
        ["billing Classic Empty", "live Classic Stable"]
    );
    assert_eq!(rows(&shell.ok("groups --list --state stable,dead")), ["live Stable"]);
    let state = shell.ok("groups --describe --group live --state");
    assert_eq!(rows(&state), [format!("live {} (1) range Stable 1", shell.address)]);
    let members = shell.ok("groups --describe --group live --members --verbose");
    assert!(rows(&members)[0].ends_with("/127.0.0.1 tidelog-consume 1 - orders:0 - -"), "{members}");

    shell.run("groups --delete --group live").exits(1, &["NON_EMPTY_GROUP", "stop the group's consumers"]);
    shell.run("groups --delete-offsets --group live --topic orders").exits(1, &["GROUP_SUBSCRIBED_TO_TOPIC"]);
    let ran = shell.run("groups --reset-offsets --all-groups --topic orders --to-earliest --execute");
    assert_eq!(rows(&ran.exits(1, &["'live'", "its state is Stable"]).text()), ["billing orders 0 0"]);
}

#[test]
fn a_deleted_group_starts_afresh() {
    let shell = lagging_group();
    let deleted = shell.ok("groups --delete --group billing");
    assert_eq!(deleted, "Deletion of requested consumer groups ('billing') was successful.\n");
    assert_eq!(shell.ok("groups --list"), "");
    assert_eq!(shell.ok("consume orders --group billing -n 2"), lines(0..2));
}

#[test]
fn offsets_are_deleted_by_partition_and_each_failure_counts() {
    let shell = lagging_group();
    let ran = shell.run("groups --delete-offsets --group billing --topic orders:0,7");
    let table = rows(&ran.exits(1, &["orders:7"]).text());
    assert!(table[0] == "orders 0 Successful" && table[1].starts_with("orders 7 Error"), "{table:?}");
    assert_eq!(shell.ok("consume orders --group billing -n 1"), lines(0..1));
}

#[test]
fn an_unknown_group_fails_with_the_nearest_name() {
    let shell = lagging_group();
    for action in [
        "--describe",
        "--delete",
        "--delete-offsets --topic orders",
        "--reset-offsets --all-topics --to-latest",
    ] {
        shell
            .run(&format!("groups {action} --group biling"))
            .exits(1, &["does not exist", "did you mean 'billing'?"]);
    }
}

#[test]
fn a_hostile_name_stays_text_and_survives_an_export() {
    let shell = Shell::with_broker(&[]);
    shell.fill("orders", 0..3);
    shell.ok("consume orders --group =1+1\x1b[2J --until end");
    assert_eq!(shell.ok("groups --list"), "=1+1\\u{1b}[2J\n");
    let described = shell.run("groups --describe --all-groups");
    assert!(!(described.ok() + &described.stderr).contains('\x1b'));

    let csv = shell.ok("groups --reset-offsets --all-groups --all-topics --to-offset 1 --export");
    assert!(csv.starts_with("\"'=1+1"), "{csv}");
    shell.run_with_file("groups --reset-offsets --all-groups --execute --from-file", csv).ok();
    assert_eq!(shell.ok("consume orders --group =1+1\x1b[2J --until end"), lines(1..3));
}

#[test]
fn contradictory_flags_are_wrong_usage() {
    let shell = lagging_group();
    for flags in [
        "--group billing",
        "--list --describe",
        "--list --state sleepy",
        "--describe",
        "--describe --group billing --all-groups",
        "--describe --group billing --members --state",
        "--describe --group billing --state stable",
        "--delete --group billing --topic orders",
        "--delete --group billing --dry-run",
        "--delete-offsets --group billing",
        "--reset-offsets --group billing --all-topics",
        "--reset-offsets --group billing --to-latest",
        "--reset-offsets --group billing --all-topics --to-latest --to-earliest",
        "--reset-offsets --group billing --all-topics --to-latest --dry-run --execute",
        "--reset-offsets --group billing --topic orders: --to-latest",
        "--reset-offsets --group billing --all-topics --by-duration soon",
    ] {
        assert_eq!(shell.run(&format!("groups {flags}")).code, Some(2), "{flags}");
    }
}

#[test]
fn a_pattern_is_judged_by_its_syntax() {
    let shell = Shell::with_broker(&[]);
    assert_eq!(
        shell.ok("groups --validate-regex orders-.*"),
        "The regular expression `orders-.*` is valid.\n"
    );
    shell.run("groups --validate-regex (?!test).*").exits(1, &["look-around"]);
}
