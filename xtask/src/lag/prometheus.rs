//! Debian's Prometheus, promtool and Alertmanager, from the packages `prometheus` and `prometheus-alertmanager`.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xtask::process::{self, wait_for};
use xtask::workspace;

use super::items;
use super::service::{PATIENCE, Service};

fn shipped(name: &str) -> PathBuf {
    workspace::root().join("monitoring").join(name)
}

pub fn install() -> Result<()> {
    xtask::install::debian_programs(&[
        ("prometheus", "prometheus"),
        ("promtool", "prometheus"),
        ("prometheus-alertmanager", "prometheus-alertmanager"),
    ])
}

pub fn check_rules() -> Result<()> {
    let promtool =
        |action: [&str; 2], file| process::output(Command::new("promtool").args(action).arg(shipped(file)));
    promtool(["check", "rules"], "prometheus-rules.yml")?;
    promtool(["test", "rules"], "prometheus-rules.test.yml").map(drop)
}

pub fn check_metrics(text: &str) -> Result<()> {
    let mut input: File = tempfile::tempfile()?;
    input.write_all(text.as_bytes()).and_then(|()| input.rewind())?;
    let output = Command::new("promtool").args(["check", "metrics"]).stdin(input).output()?;
    ensure!(output.status.success(), "promtool objects:\n{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

pub struct Prometheus(Service);

impl Prometheus {
    pub fn start(targets: &[String]) -> Result<Self> {
        let config = json!({
            "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
            "rule_files": [shipped("prometheus-rules.yml")],
            "scrape_configs": [{"job_name": "tidelog", "static_configs": [{"targets": targets}]}],
        });
        let service = Service::start(&[("config.yml", &config.to_string())], |address| {
            let mut command = Command::new("prometheus");
            command.args([
                "--config.file=config.yml",
                "--storage.tsdb.path=data",
                "--web.listen-address",
                &address,
            ]);
            Ok(command)
        });
        Ok(Self(service?.when_ready("/-/ready")?))
    }

    /// Waits until the query gives a series.
    pub fn await_data(&self, query: &str) -> Result<()> {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        wait_for(&format!("data from {query}"), PATIENCE, || {
            Ok(items(&self.0.json(&format!("/api/v1/query?query={encoded}"))?["data"]["result"])
                .next()
                .map(drop))
        })
    }

    /// Gives how many queries the dashboard has. Every metric that a rule names must be served too.
    pub fn check_dashboard_and_rules(&self) -> Result<usize> {
        let dashboard: Value = serde_json::from_str(&fs::read_to_string(shipped("grafana-dashboard.json"))?)?;
        let targets: Vec<_> =
            items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"])).collect();
        for target in &targets {
            let query = target["expr"].as_str().context("a panel has no query")?;
            self.await_data(&query.replace("$group", ".*").replace("$__rate_interval", "1m"))?;
        }
        let rules = fs::read_to_string(shipped("prometheus-rules.yml"))?;
        let words = rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words.filter(|word| word.starts_with("tidelog_")).try_for_each(|metric| self.await_data(metric))?;
        Ok(targets.len())
    }
}

pub struct Alertmanager(pub Service);

impl Alertmanager {
    pub fn start() -> Result<Self> {
        let config = json!({"route": {"receiver": "nobody"}, "receivers": [{"name": "nobody"}]});
        let service = Service::start(&[("config.yml", &config.to_string())], |address| {
            let mut command = Command::new("prometheus-alertmanager");
            command.args(["--config.file=config.yml", "--storage.path=data", "--cluster.listen-address="]);
            command.args(["--web.listen-address", &address]);
            Ok(command)
        });
        Ok(Self(service?.when_ready("/-/ready")?))
    }

    /// Waits until it has the alert among those that are firing, or until it no longer has.
    pub fn await_alert(&self, alert: &str, group: &str, firing: bool) -> Result<()> {
        let labels = json!({"alertname": alert, "group": group});
        wait_for(&format!("Alertmanager to have {labels}: {firing}"), PATIENCE, || {
            let has_it = items(&self.0.json("/api/v2/alerts")?).any(|alert| alert["labels"] == labels);
            Ok((has_it == firing).then_some(()))
        })
    }

    pub fn was_told_of_a_resolution(&self) -> Result<bool> {
        let counts = |line: &str| line.starts_with("alertmanager_alerts_received_total{status=\"resolved\"");
        Ok(self.0.get("/metrics")?.lines().any(|line| counts(line) && !line.ends_with(" 0")))
    }
}
