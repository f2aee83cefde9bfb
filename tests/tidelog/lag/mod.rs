//! Lag, alerts, metrics and the monitor, through the commands and the HTTP routes.

mod alerts;
mod console;
mod monitor;
mod report;
mod routes;

use serde_json::Value;

use crate::cli::shell::Shell;
use crate::support::{Broker, eventually};

/// A minute passes in 600 ms. Tests only wait for a status, since a busy machine may show others on the way.
const QUICK: &str = "lag.window.ms=600";
const HOSTILE: &str = "a\"}\n<b>\u{1b}[2J\\/é";

/// `billing` has read 950 of the 1,000 records in `orders`, and left.
fn lagging_group(settings: &[&str]) -> (Broker, Shell) {
    let broker = Broker::start(settings);
    let shell = Shell::aimed_at(broker.address());
    read_950_of_1000(&shell);
    (broker, shell)
}

fn read_950_of_1000(shell: &Shell) {
    shell.fill("orders", 0..1000);
    shell.ok("consume orders --group billing -n 950");
}

#[track_caller]
fn await_status(status: &str, look: impl Fn() -> Value) -> Value {
    eventually(&format!("the group is {status}"), || {
        Some(look()["groups"][0].take()).filter(|it| it["status"] == status)
    })
}

/// The values of some fields, in their order.
fn fields(object: &Value, names: &str) -> Value {
    names
        .split(' ')
        .map(|name| object.get(name).unwrap_or_else(|| panic!("no {name} in {object}")).clone())
        .collect()
}

pub fn await_saved_history(broker: &Broker) {
    eventually("a point of billing's history is saved", || {
        let bytes = std::fs::read(broker.data_dir().join("lag.history")).ok()?;
        tidelog_lag::Archive::decode(&bytes).unwrap().history("billing").points.pop()
    });
}
