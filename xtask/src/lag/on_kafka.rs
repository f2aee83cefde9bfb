//! `tidelog lag` and `tidelog monitor` against Apache Kafka.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde_json::Value;
use xtask::broker::{Broker, Kind};
use xtask::kafka::Kafka;
use xtask::process::{self, wait_for};
use xtask::workspace::Profile;

use super::prometheus::{self, Alertmanager};
use super::service::{PATIENCE, Service};
use super::{Commands, GROUP_TOOL, cast, items, passed};

/// Each rule's name and condition, and the group that it must fire for.
const RULES: [(&str, &str, &str); 3] = [
    ("slow", "--status falling_behind", "slow"),
    ("abandoned", "--status stopped", "stopped"),
    ("loss", "--skips", "overtaken"),
];

pub fn run() -> Result<()> {
    let builder = Broker::builder(Kind::Kafka)
        .set("offsets.topic.num.partitions", 3)
        .set("transaction.state.log.num.partitions", 1);
    let kafka =
        builder.set("log.retention.check.interval.ms", 1000).set("log.initial.task.delay.ms", 0).start()?;
    let commands = Commands { profile: Profile::Dev, bootstrap: kafka.address().to_string() };
    let alertmanager = Alertmanager::start()?;
    let rules = RULES
        .map(|(name, condition, _)| format!("{name} {condition} --alertmanager {}", alertmanager.0.url()));
    let monitor = Service::monitor(&commands, &format!("{}s", cast::WINDOW.as_secs()), &rules.join("\n"))?;

    let mut cast = cast::start(&commands.bootstrap)?;
    cast::check(&mut cast, || monitor.json("/api/v1/lag"))?;
    passed("on Kafka, the monitor gives the same consumers the same statuses");
    wait_for("a lag of 1 to be known for a marker", PATIENCE, || {
        let report = monitor.json("/api/v1/lag")?;
        let is_done = |it: &Value| it["lag"] == 1 && it["backlog"] == 0 && it["status"] == "ok";
        Ok(items(&report["groups"]).find(|it| it["group"] == "behind-a-marker" && is_done(it)).map(drop))
    })?;
    passed("it does not take a transaction's marker for a stuck record");
    RULES.iter().try_for_each(|(name, _, group)| alertmanager.await_alert(name, group, true))?;
    passed("it alerts of the slow group, the stopped one and the loss to retention");
    prometheus::check_metrics(&monitor.get("/metrics")?)?;
    passed("promtool accepts its metrics");

    drop(cast);
    let mut tool = Kafka::install()?.tool(GROUP_TOOL);
    let table = process::output(tool.args([
        "--describe",
        "--all-groups",
        "--bootstrap-server",
        &commands.bootstrap,
    ]))?;
    let rows = table.lines().map(|line| Vec::from_iter(line.split_whitespace().take(6)).join(" "));
    let theirs: BTreeSet<_> =
        rows.filter(|row| row.split(' ').nth(3).is_some_and(|it| it.parse::<u64>().is_ok())).collect();
    let report = commands.lag()?;
    let ours = committed_rows(&report);
    ensure!(ours == theirs && ours.len() > 20, "Kafka's tool says {theirs:#?}, and `tidelog lag` {ours:#?}");
    let is_honest = |group: &Value| group["backlog"].is_null() && group["age_seconds"].is_number();
    ensure!(items(&report["groups"]).any(|it| it["group"] == "stopped" && is_honest(it)), "{report}");
    passed(&format!("`tidelog lag` agrees with Kafka's tool on {} partitions", ours.len()));
    Ok(())
}

/// In the columns of Kafka's tool.
fn committed_rows(report: &Value) -> BTreeSet<String> {
    let rows = items(&report["groups"]).flat_map(|group| {
        items(&group["partitions"]).filter(|row| !row["committed"].is_null()).map(|row| {
            let cells = ["topic", "partition", "committed", "end", "lag"].map(|name| row[name].to_string());
            format!("{} {}", group["group"], cells.join(" ")).replace('"', "")
        })
    });
    rows.collect()
}
