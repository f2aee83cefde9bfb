//! `groups --reset-offsets`.

use serde_json::{Value, json};

use super::groups::lagging_group;
use super::shell::{Shell, lines, rows};

const RESET: &str = "groups --reset-offsets --group billing";

pub fn committed(shell: &Shell) -> Value {
    commit_on(shell, "orders")
}

pub fn commit_on(shell: &Shell, topic: &str) -> Value {
    let described = shell.json("groups --describe --group billing");
    let rows = described["groups"][0]["partitions"].as_array().unwrap();
    rows.iter().find(|row| row["topic"] == topic).map_or(Value::Null, |row| row["committed"].clone())
}

#[test]
fn every_target_leads_where_kafkas_tool_leads() {
    let shell = Shell::with_broker(&[]);
    shell.fill("orders --timestamp P2D", 0..600);
    shell.fill("orders", 600..1000);
    shell.ok("consume orders --group billing -n 950");
    shell.ok("topics trim orders --before 20");
    let yesterday = (jiff::Timestamp::now() - jiff::SignedDuration::from_hours(24)).strftime("%FT%T.000");

    for (target, offset, note) in [
        ("--to-current", 950, ""),
        ("--shift-by -10", 940, ""),
        ("--to-offset 100", 100, ""),
        ("--to-earliest", 20, ""),
        ("--to-latest", 1000, ""),
        ("--by-duration P1D", 600, "'P1D' is 20"),
        ("--to-offset 5", 20, "starts after offset 5"),
        (&format!("--to-datetime {yesterday}"), 600, "local time"),
        ("--shift-by 9223372036854775807", 1000, "ends before offset"),
        ("--to-datetime 2999-01-01", 1000, "no record that late"),
    ] {
        let ran = shell.run(&format!("{RESET} --topic orders {target} --execute"));
        assert_eq!(rows(&ran.exits(0, &[note]).text()), [format!("billing orders 0 {offset}")], "{target}");
        assert_eq!(committed(&shell), offset, "{target}");
    }
}

#[test]
fn nothing_moves_without_execute() {
    let shell = lagging_group();
    shell.run(&format!("{RESET} --all-topics --to-earliest")).exits(0, &["add --execute"]);
    assert_eq!(
        shell.json(&format!("{RESET} --all-topics --to-earliest --dry-run")),
        json!({"groups": [{"group": "billing", "executed": false,
            "partitions": [{"topic": "orders", "partition": 0, "from": 950, "to": 0}]}]})
    );
    assert_eq!(committed(&shell), 950);
}

#[test]
fn a_reset_creates_a_group_but_cannot_shift_one_with_no_commit() {
    let shell = lagging_group();
    let reset = "groups --reset-offsets --group backfill --topic orders:0 --execute";
    shell.run(&format!("{reset} --shift-by 1")).exits(1, &["no commit on orders:0"]);
    shell.run(&format!("{reset} --to-offset 998")).exits(0, &["--execute creates it"]);
    assert_eq!(shell.ok("consume orders --group backfill --until end"), lines(998..1000));
}

#[test]
fn an_export_restores_the_offsets_however_it_is_saved() {
    let shell = lagging_group();
    let csv = shell.ok(&format!("{RESET} --all-topics --to-current --export"));
    assert_eq!(csv, "orders,0,950\n\n");
    let all = shell.ok("groups --reset-offsets --all-groups --all-topics --to-current --export");
    assert_eq!(all, "billing,orders,0,950\n\n");

    let spreadsheet = "\u{FEFF}Backup\r\nTopic;Partition;Offset\r\n\"orders\"; 0; 950\r\n;;\r\n";
    let powershell: Vec<u8> = format!("\u{FEFF}{csv}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [csv.as_bytes(), all.as_bytes(), spreadsheet.as_bytes(), &powershell] {
        shell.ok(&format!("{RESET} --all-topics --to-earliest --execute"));
        shell.run_with_file(&format!("{RESET} --execute --from-file"), saved).ok();
        assert_eq!(committed(&shell), 950);
    }
}

#[test]
fn a_bad_row_is_named_and_nothing_changes() {
    let shell = lagging_group();
    for (row, saying) in [
        ("orders,0,2", "but 1 on line 1"),
        ("orders,1,2", "no partition 1"),
        ("oders,0,2", "did you mean 'orders'?"),
        ("orders,0,two", "'two' is not a valid offset"),
    ] {
        let ran =
            shell.run_with_file(&format!("{RESET} --execute --from-file"), format!("orders,0,1\n\n{row}\n"));
        ran.exits(1, &["line 3", saying]);
    }
    let all_groups = "groups --reset-offsets --all-groups --execute --from-file";
    shell.run_with_file(all_groups, "biling,orders,0,1").exits(1, &["line 1", "did you mean 'billing'?"]);
    shell.run_with_file(all_groups, "orders,0,1").exits(1, &["names no groups"]);
    shell.run_with_file(all_groups, "").exits(1, &["holds no offsets"]);
    assert_eq!(committed(&shell), 950);
}
