//! Nothing that `tests/interface.txt` lists may go. `cargo xtask docs` adds to that list, and never removes.

use std::collections::BTreeSet;
use std::fs;
use std::time::Instant;

use serde_json::{Deserializer, Value};
use tidelog_cluster::settings::{BROKER, GROUP, Kind, Setting, TOPIC};
use tidelog_wire::api::SERVED;
use tidelog_wire::extension::skips::Cause;

use super::{data, helps, in_root, is_rewriting, metrics};
use crate::cli::shell::Shell;
use crate::support::{Broker, PATIENCE};

/// Those that change nothing, or only what is theirs, so that they can be run again.
const COMMANDS: &[&str] = &[
    "topics list",
    "topics create scratch",
    "topics add-partitions scratch -p 2",
    "topics describe orders",
    "topics trim scratch --before end",
    "produce scratch",
    "topics delete scratch",
    "config topic orders",
    "consume orders --until end -n 1",
    "groups --list",
    "groups --describe --group reader",
    "groups --describe --group reader --members",
    "groups --describe --group reader --state",
    "groups --reset-offsets --group billing --all-topics --to-earliest",
    "replay billing --to-earliest",
    "replay billing --undo",
    "replay billing --skip orders:0:15",
    "resume resting",
    "pause resting",
    "replay scratch --create --topic orders --topic late --to-earliest --execute",
    "groups --delete-offsets --group scratch --topic late",
    "groups --delete --group scratch",
    "history billing",
    "skips",
    "lag",
    "alerts list",
    "alerts add scratch --lag 1000000 --slack http://127.0.0.1:1/",
    "alerts remove scratch",
    "cluster status",
    "cluster voters add 1",
    "cluster rebalance --cancel",
    "cluster rebalance --dry-run",
    "perf -d 10ms -p 1 --rate 1000",
    "users list",
    "acls add --allow-principal scratch --operation Read --topic orders",
    "acls list",
    "acls remove --allow-principal scratch --operation Read --topic orders",
];

/// The JSON API's routes and fields come from its description.
const ROUTES: &[&str] = &[
    "/",
    "/healthz",
    "/readyz",
    "/metrics?scope=cluster",
    "/groups",
    "/groups/billing",
    "/groups/billing/replay",
    "/topics",
    "/topics/orders",
    "/topics/orders/0/2",
    "/nodes",
    "/alerts",
    "/skips",
    "/burrow/admin",
    "/v3/kafka",
    "/v3/kafka/local",
    "/v3/kafka/local/topic",
    "/v3/kafka/local/topic/orders",
    "/v3/kafka/local/topic/orders/consumers",
    "/v3/kafka/local/consumer",
    "/v3/kafka/local/consumer/billing",
    "/v3/kafka/local/consumer/billing/status",
    "/v3/kafka/local/consumer/billing/lag",
];

fn fields(value: &Value, path: &str, found: &mut BTreeSet<String>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| fields(item, &format!("{path}[]"), found)),
        Value::Object(entries) => {
            for (key, value) in entries {
                found.insert(format!("{path}.{key}"));
                fields(value, &format!("{path}.{key}"), found);
            }
        }
        _ => {}
    }
}

/// The fields and the values that a schema names, at any depth.
fn names_in(schema: &Value, name: &str, found: &mut BTreeSet<String>) {
    let values = schema["enum"].as_array().into_iter().flatten().chain(schema.get("const"));
    found.extend(values.map(|value| format!("schema {name} {value}")));
    for (field, schema) in schema["properties"].as_object().into_iter().flatten() {
        found.insert(format!("schema {name}.{field}"));
        names_in(schema, &format!("{name}.{field}"), found);
    }
    schema["oneOf"].as_array().into_iter().flatten().for_each(|choice| names_in(choice, name, found));
}

fn declared() -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for (path, help) in helps() {
        found.insert(format!("command {path}").trim_end().to_owned());
        let options = help.lines().filter(|line| line.starts_with("  -") || line.starts_with("      --"));
        let flags = options.flat_map(|line| line.split_whitespace().take_while(|word| word.starts_with('-')));
        let is_shared = |flag: &&str| {
            ["-b", "--bootstrap-server", "--command-config", "--json", "-h", "--help"].contains(flag)
        };
        let flags =
            flags.map(|flag| flag.trim_end_matches(',')).filter(|it| path.is_empty() || !is_shared(it));
        found.extend(flags.map(|flag| format!("flag {path}{flag}")));
        let aliases = help.split("[alias:").skip(1).filter_map(|rest| rest.split_once(']'));
        found.extend(aliases.map(|(alias, _)| format!("alias {path}{}", alias.trim())));
        let choices = help.split("[possible values:").skip(1).filter_map(|rest| rest.split_once(']'));
        let choices = choices.flat_map(|(list, _)| list.split(','));
        found.extend(choices.map(|choice| format!("choice {path}{}", choice.trim())));
    }
    let of_broker = BROKER.values().map(|setting| ("broker", setting));
    let others = TOPIC.iter().map(|it| ("topic", it)).chain(GROUP.iter().map(|it| ("group", it)));
    for (level, Setting { name, kind, .. }) in of_broker.chain(others) {
        found.insert(format!("setting {level} {name}"));
        if let Kind::OneOf(choices) | Kind::ListOf(choices) = kind {
            found.extend(choices.iter().map(|choice| format!("setting {level} {name}={choice}")));
        }
    }
    found.extend(Cause::ALL.map(|cause| format!("cause {}", cause.name())));
    found.extend(tidelog_broker::CALLS.iter().map(|name| format!("call {name}")));
    for api in SERVED {
        found.extend(
            (api.versions.min..=api.versions.max).map(|version| format!("api {:?} {version}", api.key)),
        );
    }
    found
}

/// The JSON of the commands that read a stopped node's files.
fn inspected() -> BTreeSet<String> {
    let (mut found, broker) = (BTreeSet::new(), data::prepare_on(&data::kept().pop().unwrap()));
    for line in ["inspect check", "inspect dump transfers 0", "inspect cut orders 0"] {
        let arguments = format!("{line} --json --data-dir {}", broker.data_dir().display());
        let printed = Shell::aimed_at("localhost").ok(&arguments);
        for value in Deserializer::from_str(&printed).into_iter() {
            fields(&value.unwrap(), &format!("json {line}: "), &mut found);
        }
    }
    found
}

fn served(broker: &Broker) -> BTreeSet<String> {
    let (mut found, shell, site) = (BTreeSet::new(), Shell::aimed_at(broker.address()), broker.site());
    for line in COMMANDS {
        fields(&shell.json(line), &format!("json {line}: "), &mut found);
    }
    for line in ["users set scratch", "users remove scratch"] {
        let printed = shell.pipe("a password", &format!("{line} --json")).ok();
        fields(&serde_json::from_str(&printed).unwrap(), &format!("json {line}: "), &mut found);
    }
    let watched = shell.spawn("lag billing --watch --json").next_line();
    fields(&serde_json::from_str(&watched).unwrap(), "json lag --watch: ", &mut found);
    for route in ROUTES {
        found.insert(format!("route get {route}"));
        let reply = serde_json::from_str(&site.text(route)).unwrap_or_default();
        fields(&reply, &format!("json {route}: "), &mut found);
    }
    let scrape = site.text("/metrics");
    found.extend(metrics(&scrape).iter().map(|[name, ..]| format!("metric {name}")));
    for (name, rest) in scrape.lines().filter_map(|line| line.split_once('{')) {
        let labels = rest.split("\",").filter_map(|pair| pair.split_once("=\""));
        found.extend(labels.map(|(label, _)| format!("label {name} {label}")));
    }

    let description = site.json("/api/v1/openapi.json");
    let entries = |value: &Value| value.as_object().cloned().unwrap_or_default();
    for (path, methods) in entries(&description["paths"]) {
        for (method, operation) in entries(&methods) {
            found.insert(format!("route {method} {path}"));
            let queries = operation["parameters"].as_array().unwrap().iter().filter(|it| it["in"] == "query");
            found.extend(queries.map(|query| format!("route {method} {path} {}", query["name"])));
        }
    }
    for (name, schema) in entries(&description["components"]["schemas"]) {
        names_in(&schema, &name, &mut found);
    }
    found
}

#[test]
fn nothing_that_was_promised_has_gone() {
    let broker = data::start_on(&data::kept().pop().unwrap());
    let member = Shell::aimed_at(broker.address()).spawn("consume orders --group reader");
    member.next_line();
    let path = in_root("tests/interface.txt");
    let promised = BTreeSet::from_iter(fs::read_to_string(&path).unwrap().lines().map(str::to_owned));

    // Some fields show only once the member has committed.
    let (mut offered, start) = (&declared() | &inspected(), Instant::now());
    for _ in (0..).take_while(|round| *round < 2 || start.elapsed() < PATIENCE / 6) {
        offered.extend(served(&broker));
        if !is_rewriting() && offered.is_superset(&promised) {
            break;
        }
    }
    assert_eq!(Vec::from_iter(promised.difference(&offered)), [""; 0], "users' programs may rely on these");
    if is_rewriting() {
        return fs::write(path, String::from_iter(offered.iter().map(|line| format!("{line}\n")))).unwrap();
    }
    // A field or a label may show in this run, and not have in the one that wrote the list.
    let new =
        offered.difference(&promised).filter(|it| !it.starts_with("json ") && !it.starts_with("label "));
    assert_eq!(Vec::from_iter(new), [""; 0], "`cargo xtask docs` adds these to the list");
}
