//! Real consumers that each play one story, and the status that each must get.

use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xtask::process::wait_for;
use xtask::{install, workspace};

use super::items;
use super::service::{PATIENCE, Service};

/// A fifth of the default, so that the stories are told soon, yet long beside a busy machine's pauses.
pub const WINDOW: Duration = Duration::from_secs(12);

const FAULTLESS: [(&str, &str); 7] = [
    ("behind-a-marker", "ok"),
    ("healthy", "ok"),
    ("seldom", "ok"),
    ("quiet", "ok"),
    ("by-hand", "ok"),
    ("burst", "catching_up"),
    ("uncommitted", "uncommitted"),
];
/// With words of the reason.
const FAULTS: [(&str, &str, &str); 5] = [
    ("slow", "falling_behind", "/s arrive"),
    ("stuck", "stalled", "orders:1 has been stuck at offset 7 "),
    ("restless", "stalled", "keeps rebalancing"),
    ("stopped", "stopped", "has no members"),
    ("overtaken", "losing_data", "deleted before being read"),
];

pub fn start(bootstrap: &str) -> Result<Service> {
    let python = install::python_clients()?.join("python");
    Service::start(&[], |_| {
        let mut command = Command::new(python);
        command
            .arg(workspace::root().join("xtask/loads/cast.py"))
            .arg(bootstrap)
            .arg(WINDOW.as_secs().to_string());
        Ok(command)
    })
}

/// Waits until every group has its status, and for three windows at least. No faultless one may show a fault.
pub fn check(cast: &mut Service, look: impl Fn() -> Result<Value>) -> Result<()> {
    let (start, mut report) = (Instant::now(), Value::Null);
    let waited = wait_for("every group to have its status", PATIENCE, || {
        thread::sleep(WINDOW / 24);
        cast.check_alive()?;
        report = look()?;
        let verdict = |name: &str| {
            let group = items(&report["groups"]).find(|group| group["group"] == name)?;
            group["status"].as_str().zip(group["reason"].as_str())
        };
        for (name, (status, reason)) in FAULTLESS.iter().filter_map(|(name, _)| Some((name, verdict(name)?)))
        {
            ensure!(
                FAULTLESS.iter().any(|(_, fine)| *fine == status),
                "{name} was blamed: {status}, {reason}"
            );
        }
        let mut wanted = FAULTLESS.map(|(name, status)| (name, status, "")).into_iter().chain(FAULTS);
        let all_hold = wanted.all(|(name, status, words)| {
            verdict(name).is_some_and(|it| it.0 == status && it.1.contains(words))
        });
        Ok((all_hold && start.elapsed() > 3 * WINDOW).then_some(()))
    });
    waited.with_context(|| {
        let lines =
            items(&report["groups"]).map(|it| format!("\n{} {} {}", it["group"], it["status"], it["reason"]));
        format!("the last report:{}", lines.collect::<String>())
    })
}
