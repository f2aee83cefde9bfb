//! franz-go's own tests of `pkg/kgo`, run from the pinned module.

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use xtask::process;

use super::Test;
use super::programs::source;
use super::world::World;

/// Every test that is not run, and why. Any other that skips counts as a failure.
const EXCLUDED: &[(&str, &str)] = &[
    ("TestShareGroup", "share groups"),
    ("TestShareGroupETL", "share groups"),
    ("TestShareGroupAckOnClose", "share groups"),
    ("TestShareGroupOffsetsAdmin", "share groups"),
    ("TestConsumeRegexShareSkipsInternal", "share groups"),
    ("TestSCRAMAuth", "needs a SASL listener"),
    ("TestSCRAMAuthBadCredentials", "needs a SASL listener"),
    ("TestOAuthAuth", "needs a SASL listener"),
    (
        "TestIssueProduceBrokerTooOldFailsRecords",
        "skips itself when Produce v0 is advertised, as Kafka 4.4 does",
    ),
];

/// A line of `go test -json`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Line {
    action: String,
    test: Option<String>,
    #[serde(default)]
    output: String,
}

pub fn tests() -> Vec<Test> {
    // Some of them allow the broker only a second or two.
    vec![Test::new("franz-go/own-tests", |world| world.with_own_broker(run)).alone()]
}

fn run(world: &World) -> Result<()> {
    let mut go = Command::new("go");
    go.current_dir(source("go")).args([
        "test",
        "-json",
        "-vet=off",
        "-count=1",
        "-parallel=8",
        "-timeout=5m",
    ]);
    go.args(["-skip", &skip_pattern(), "github.com/twmb/franz-go/pkg/kgo"]);
    go.env("KGO_SEEDS", &world.bootstrap)
        .env("KGO_TEST_RF", world.nodes().len().to_string())
        .env("KGO_TEST_RECORDS", "5000");
    let finished = go.env("KGO_LOG_LEVEL", "none").output().with_context(|| process::cannot_start(&go))?;

    // Each test's last action, and all that it printed. The package itself goes under "".
    let mut tests: BTreeMap<String, (String, String)> = BTreeMap::new();
    for line in String::from_utf8_lossy(&finished.stdout).lines() {
        let line: Line = serde_json::from_str(line).with_context(|| format!("go test printed {line}"))?;
        let (last_action, printed) = tests.entry(line.test.unwrap_or_default()).or_default();
        printed.push_str(&line.output);
        if !line.action.ends_with("output") {
            *last_action = line.action;
        }
    }
    let faults: Vec<String> = tests
        .iter()
        .filter(|(_, (action, _))| action != "pass")
        .map(|(name, (action, printed))| format!("{name}: {action}\n{}", process::tail(printed, 12)))
        .collect();
    let stderr = String::from_utf8_lossy(&finished.stderr);
    ensure!(faults.is_empty() && finished.status.success(), "{}\n{stderr}", faults.join("\n"));
    ensure!(tests.contains_key("TestGroupETL/range"), "the exclusions took more tests than they name");

    let count = |words: &[&str]| tests.keys().filter(|name| words.iter().any(|it| name.contains(it))).count();
    let (transactions, new_groups) = (count(&["Txn", "Transact"]), count(&["848"]));
    ensure!(transactions > 0 && new_groups > 0, "the tests of transactions or of KIP-848 did not run");
    println!(
        "      franz-go: {} tests and subtests passed, {transactions} named for transactions and {new_groups} for \
         KIP-848; not run:",
        tests.len() - 1
    );
    EXCLUDED.iter().for_each(|(name, reason)| println!("        {name}: {reason}"));
    Ok(())
}

/// Go matches each level of a test's name against the same level of each alternative.
fn skip_pattern() -> String {
    Vec::from_iter(EXCLUDED.iter().map(|(name, _)| format!("^{}$", name.replace('/', "$/^")))).join("|")
}
