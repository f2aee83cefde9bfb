//! `replay` and `history`, on stopped groups.

use serde_json::{Value, json};

use super::groups::lagging_group;
use super::resets::committed;
use super::shell::{Shell, lines};
use crate::support::eventually;

/// The given fields of each object in `list`.
pub fn fields(list: &Value, names: &[&str]) -> Value {
    let pick = |object: &Value| Value::from_iter(names.iter().map(|name| object[name].clone()));
    list.as_array().unwrap().iter().map(pick).collect()
}

fn moves(shell: &Shell, flags: &str) -> Value {
    fields(
        &shell.json(&format!("replay billing {flags}"))["partitions"],
        &["topic", "partition", "from", "to"],
    )
}

#[test]
fn a_preview_counts_dates_and_warns_but_moves_nothing() {
    let shell = Shell::with_broker(&[]);
    let [old, new] = [48, 1].map(|hours| {
        jiff::Timestamp::from_second(jiff::Timestamp::now().as_second() - hours * 3600).unwrap().to_string()
    });
    shell.fill(&format!("orders --timestamp {old}"), 0..600);
    shell.fill(&format!("orders --timestamp {new} --compression zstd"), 600..1000);
    shell.ok("consume orders --group billing -n 950");
    shell.ok("topics trim orders --before 20");

    for (target, expected, note) in [
        ("--to-offset 100", json!([100, 850, 0, old]), "add --execute"),
        ("--shift-by -10", json!([940, 10, 0, new]), ""),
        ("--shift-by 10", json!([960, 0, 10, new]), ""),
        ("--to-current", json!([950, 0, 0, new]), ""),
        ("--to-earliest", json!([20, 930, 0, old]), ""),
        ("--to-latest", json!([1000, 0, 50, null]), ""),
        ("--by-duration P1D", json!([600, 350, 0, new]), "local time"),
        ("--by-duration P7D", json!([20, 930, 0, old]), "the records before it are deleted"),
        ("--to-offset 5", json!([20, 930, 0, old]), "the 15 records before it are deleted"),
        ("--to-offset 5000", json!([1000, 0, 50, null]), "ends before offset 5000"),
        ("--to-datetime 2999-01-01", json!([1000, 0, 50, null]), "no record that late"),
    ] {
        let ran = shell.run(&format!("replay billing {target} --json"));
        let preview: Value = serde_json::from_str(&ran.exits(0, &[note]).text()).unwrap();
        assert_eq!(
            fields(&preview["partitions"], &["to", "reread", "skipped", "time"])[0],
            expected,
            "{target}"
        );
        assert_eq!((&preview["group"], &preview["executed"]), (&json!("billing"), &json!(false)));
    }
    assert_eq!(committed(&shell), 950);
    assert_eq!(shell.json("history billing")["events"], json!([]));
}

#[test]
fn every_partition_gets_its_time_however_large_its_batches() {
    let shell = Shell::with_broker(&[]);
    shell.ok("topics create orders --partitions 6 -c retention.ms=-1");
    for (partition, bytes) in [10, 5_000, 900_000, 70_000, 10].into_iter().enumerate() {
        let line = format!("produce orders --partition {partition} --timestamp 2020-01-0{}", partition + 1);
        shell.pipe("x".repeat(bytes), &line).ok();
    }
    let preview = shell.json("replay new --topic orders --to-earliest --create");
    let times = (1..=5).map(|day| json!([format!("2020-01-0{day}T00:00:00Z")])).chain([json!([null])]);
    assert_eq!(fields(&preview["partitions"], &["time"]), Value::from_iter(times));
}

#[test]
fn the_scope_is_all_topics_some_or_single_partitions() {
    let shell = lagging_group();
    shell.ok("topics create refunds --partitions 2");
    shell.fill("refunds --partition 1", 0..5);
    shell.ok("consume refunds --partition 1 --group billing --until end");

    let all = json!([["orders", 0, 950, 0], ["refunds", 0, null, 0], ["refunds", 1, 5, 0]]);
    assert_eq!(moves(&shell, "--to-earliest"), all);
    assert_eq!(moves(&shell, "--shift-by -1"), json!([["orders", 0, 950, 949], ["refunds", 1, 5, 4]]));
    assert_eq!(moves(&shell, "--topic refunds:1 --to-offset 2 --execute"), json!([["refunds", 1, 5, 2]]));
    assert_eq!(committed(&shell), 950);

    shell.ok("replay copy --to-group billing --create --execute");
    assert_eq!(shell.ok("consume refunds --group copy --until end"), lines(2..5));
    assert_eq!(moves(&shell, "--to-group copy --topic refunds:1"), json!([["refunds", 1, 2, 5]]));
}

#[test]
fn every_kind_of_reset_is_in_the_history_and_can_be_undone() {
    let shell = lagging_group();
    let changes = [
        ("replay billing --to-offset 100 --execute", json!(["replay", 100])),
        ("groups --reset-offsets --group billing --all-topics --to-offset 7 --execute", json!(["reset", 7])),
        ("groups --delete-offsets --group billing --topic orders", json!(["offsets_deleted", null])),
        ("groups --delete --group billing", json!(["group_deleted", null])),
    ];
    for (line, expected) in changes {
        shell.ok(line);
        let event = eventually(line, || {
            let event = shell.json("history billing")["events"].as_array()?.last()?.clone();
            (json!([event["kind"], event["moves"][0]["to"]]) == expected).then_some(event)
        });
        assert_eq!(event["moves"][0]["from"], 950, "{line}");
        assert_eq!(shell.json("replay billing --undo --execute")["undoes"], event["id"]);
        assert_eq!(committed(&shell), 950, "{line}");
    }

    let first = shell.json("replay billing --to-offset 1 --execute")["id"].clone();
    shell.ok("replay billing --to-offset 2 --execute");
    assert_eq!(moves(&shell, "--undo"), json!([["orders", 0, 2, 1]]));
    assert_eq!(moves(&shell, &format!("--undo {first}")), json!([["orders", 0, 2, 950]]));
    shell.run("replay billing --undo 999").exits(1, &["no reset with the id 999"]);
}

#[test]
fn undoing_a_first_commit_takes_it_away() {
    let shell = lagging_group();
    shell.ok("replay new --topic orders --to-offset 990 --create --execute");
    assert!(shell.ok("replay new --undo --execute").contains("auto.offset.reset decides"));
    assert_eq!(shell.ok("consume orders --group new -n 1"), lines(0..1));
}

#[test]
fn as_of_never_leads_past_where_the_group_stood() {
    let shell = lagging_group();
    let checkpoints = shell.json("history billing")["checkpoints"].take();
    let offsets = checkpoints.as_array().unwrap().iter().map(|it| it["positions"][0]["offset"].as_i64());
    assert_eq!(offsets.max(), Some(Some(950)), "{checkpoints}");
    let then = jiff::Timestamp::now();
    eventually("the clock moves on", || {
        (jiff::Timestamp::now().as_millisecond() > then.as_millisecond()).then_some(())
    });
    shell.ok("consume orders --group billing --until end");

    let ran = shell.run(&format!("replay billing --as-of {then} --execute --json"));
    let done: Value = serde_json::from_str(&ran.exits(0, &["using the checkpoint of"]).text()).unwrap();
    assert!(done["checkpoint"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap() <= then, "{done}");
    assert!(committed(&shell).as_i64().unwrap() <= 950, "{done}");
    shell.run("replay billing --as-of 2001-01-01").exits(1, &["history"]);
}

#[test]
fn stepping_over_a_record_saves_it_and_needs_force_to_pass_others() {
    let shell = lagging_group();
    let home = tempfile::tempdir().unwrap();
    let file = home.path().join("poison.jsonl");
    let skip = |offset: u32, flags: &str| {
        shell.run(&format!("replay billing --skip orders:0:{offset} --save {} {flags}", file.display()))
    };

    assert!(skip(950, "--create").ok().contains(r#""value":"950""#));
    skip(953, "--create").exits(0, &["would be refused", "3 records", "--force"]);
    skip(953, "--execute").exits(1, &["3 records", "--force"]);
    skip(1000, "--execute").exits(1, &["no record at offset 1000"]);
    shell.run("replay billing --skip orders:0:950 --execute --save /no/such/file").exits(1, &["cannot save"]);
    assert!(!file.exists());
    assert_eq!(committed(&shell), 950);

    skip(950, "--execute").ok();
    assert_eq!(committed(&shell), 951);
    skip(953, "--execute --force").ok();
    shell.run("replay billing --skip orders:0:950 --execute").exits(0, &["past offset 950"]);
    assert_eq!(committed(&shell), 954);
    let saved = std::fs::read_to_string(file).unwrap();
    let saved = Value::from_iter(saved.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert_eq!(fields(&saved, &["offset", "value"]), json!([[950, "950"], [953, "953"]]));
    assert_eq!(fields(&shell.json("skips billing")["skips"], &["first", "last"]), json!([[950, 953]]));
}

#[test]
fn an_export_gives_the_same_plan_however_it_is_saved() {
    let shell = lagging_group();
    let csv = shell.ok("replay billing --to-offset 100 --export");
    assert_eq!(csv, "orders,0,100\n");
    let plan = shell.json("replay billing --to-offset 100")["partitions"].clone();
    for saved in [
        csv.as_str(),
        "billing,orders,0,100\nother,orders,0,7",
        "\u{FEFF}Plan\r\n\r\nTopic;Partition;Offset\r\n\"orders\"; 0; 100\r\n;;\r\n",
        "offset\ttopic\tpartition\n100\torders\t0\n",
    ] {
        let preview = shell.run_with_file("replay billing --json --from-file", saved).ok();
        assert_eq!(serde_json::from_str::<Value>(&preview).unwrap()["partitions"], plan, "{saved:?}");
    }
    for (row, saying) in [
        ("orders,0,2", "but 1 on line 1"),
        ("orders,1,2", "no partition 1"),
        ("oders,0,2", "did you mean 'orders'?"),
        ("orders,0,2e3", "'2e3' is not a valid offset"),
    ] {
        let ran =
            shell.run_with_file("replay billing --execute --from-file", format!("orders,0,1\n\n{row}\n"));
        ran.exits(1, &["line 3", saying]);
    }
    let with_row =
        |row| shell.run_with_file("replay billing --from-file", format!("billing,orders,0,1\n{row}"));
    with_row("Billing,orders,0,1").exits(1, &["line 2", "did you mean 'billing'?"]);
    with_row("audit,orders,0,1").exits(0, &["1 row for other groups, such as 'audit' on line 2"]);
    assert_eq!(committed(&shell), 950);
}

#[test]
fn an_unknown_name_gets_the_nearest_and_creates_nothing() {
    let shell = lagging_group();
    for line in [
        "replay biling --topic orders --to-earliest --execute",
        "replay biling --undo --execute",
        "replay biling --as-of now --execute",
        "replay biling --to-skipped --execute",
        "replay biling --cancel",
        "replay billing --to-group biling --execute",
        "pause biling",
        "resume biling",
        "history biling",
        "skips biling",
    ] {
        shell.run(line).exits(1, &["'biling' does not exist", "did you mean 'billing'?"]);
    }
    for line in [
        "replay billing --topic oders --to-latest",
        "replay billing --skip oders:0:1",
        "pause billing --topic oders",
    ] {
        shell.run(line).exits(1, &["did you mean 'orders'?"]);
    }
    shell.run("replay new --to-earliest --create").exits(1, &["--topic"]);
    shell.run("replay billing --undo").exits(1, &["no reset to undo"]);
    shell.run("replay billing --to-skipped").exits(1, &["nothing"]);
    shell.run("replay billing --cancel").exits(1, &["no replay to cancel"]);
    shell.run("replay billing --to-offset 10 --until 5").exits(1, &["end before it begins"]);
    assert_eq!(shell.ok("groups --list"), "billing\n");
}

#[test]
fn contradictory_flags_are_wrong_usage() {
    let shell = lagging_group();
    for flags in [
        "--execute",
        "--to-earliest --to-latest",
        "--to-earliest --cancel",
        "--to-earliest --evict member",
        "--to-earliest --save file",
        "--to-earliest --export --json",
        "--to-earliest --until +1h",
        "--skip orders:950",
        "--skip orders:0:-1",
        "--skip orders:0:950 --topic orders",
        "--undo last",
        "--as-of 03/04/2026",
    ] {
        assert_eq!(shell.run(&format!("replay billing {flags}")).code, Some(2), "{flags}");
    }
}
