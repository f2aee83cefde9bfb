//! Kafka's own command-line tools.

mod admin;
mod files;
mod groups;
mod records;
mod transactions;

use anyhow::{Context, Result};
use serde_json::json;

use super::Test;
use super::clients::Library;
use super::command::Finished;
use super::driver::Driver;
use super::world::World;

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("tools/topics", admin::topics),
        Test::new("tools/configs", admin::configs),
        Test::new("tools/quotas", admin::quotas),
        Test::new("tools/offsets-and-delete-records", admin::offsets_and_deletion),
        Test::new("tools/cluster-and-log-dirs", admin::cluster),
        Test::new("tools/console", records::console),
        Test::new("tools/verifiable", records::verifiable),
        Test::new("tools/performance", records::performance),
        // It allows ten seconds for its whole run, class loading included.
        Test::new("tools/client-compatibility-test", records::client_compatibility).alone(),
        Test::new("tools/groups-describe", groups::describe),
        Test::new("tools/groups-describe@848", groups::describe_while_changing_protocol),
        Test::new("tools/groups-reset-offsets", groups::reset_offsets),
        Test::new("tools/groups-delete", groups::delete),
        Test::new("tools/transactions-abort", transactions::inspect_and_abort),
        Test::new("tools/transactions-terminate", transactions::terminate),
        Test::new("tools/dump-log-segments", |world| world.with_own_broker(files::dump_segments)),
        Test::new("tools/consumer-group-records", |world| {
            world.with_own_broker(files::consumer_group_records)
        }),
        Test::new("tools/offsets-formatters", |world| world.with_own_broker(files::offsets_topic)),
    ]
}

/// One JVM that runs tool after tool.
pub struct Tools {
    jvm: Driver,
    bootstrap: String,
}

impl Tools {
    pub fn start(world: &World) -> Result<Tools> {
        Ok(Tools { jvm: world.driver(Library::Java.current())?, bootstrap: world.bootstrap.clone() })
    }

    /// Runs a class under `org.apache.kafka.tools`.
    pub fn invoke(&mut self, class: &str, arguments: &[&str], stdin: &str) -> Result<Finished> {
        let class = format!("org.apache.kafka.tools.{class}");
        self.jvm.ask("tool", json!({"class": class, "arguments": arguments, "stdin": stdin}))
    }

    /// Runs a tool against the broker. `arguments` is split at spaces.
    fn attempt(&mut self, class: &str, arguments: &str, stdin: &str) -> Result<Finished> {
        let line = format!("{arguments} --bootstrap-server {}", self.bootstrap);
        self.invoke(class, &line.split_whitespace().collect::<Vec<_>>(), stdin)
    }

    /// The stdout of a tool that must succeed.
    pub fn run(&mut self, class: &str, arguments: &str) -> Result<String> {
        self.attempt(class, arguments, "")?.success().with_context(|| format!("{class} {arguments}"))
    }
}

/// The lines of `text` that start with `{`, parsed.
fn json_lines(text: &str) -> Result<Vec<serde_json::Value>> {
    let objects = text.lines().filter(|line| line.starts_with('{'));
    objects.map(|line| serde_json::from_str(line).with_context(|| format!("not JSON: {line}"))).collect()
}
