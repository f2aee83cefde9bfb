//! What the Dockerfile, the Compose files and the StatefulSet ask to be run.

use std::fs;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::Value;
use serde_yaml_ng as yaml;
use xtask::workspace;

const SECRET: &str = "a secret for this test only";

/// The Dockerfile's last stage, apart from its packages.
pub struct Image {
    /// Where each file comes from, and where it goes. The program comes from nowhere in the sources.
    pub copies: Vec<(Option<String>, String)>,
    pub user: String,
    pub volume: String,
    pub health_check: String,
    pub command: Vec<String>,
}

pub struct Container {
    /// The first is its host name.
    pub names: Vec<String>,
    pub variables: Vec<String>,
    pub command: Option<Vec<String>>,
    pub probes: Vec<String>,
    /// The addresses through which clients must be able to work.
    pub reached_at: Vec<String>,
}

fn read(path: &str) -> Result<String> {
    fs::read_to_string(workspace::root().join(path)).with_context(|| format!("cannot read {path}"))
}

pub fn image() -> Result<Image> {
    let text = read("Dockerfile")?.replace("\\\n", " ");
    let stage = text.rsplit("\nFROM ").next().unwrap_or_default();
    let all = |keyword: &'static str| stage.lines().filter_map(move |line| line.strip_prefix(keyword));
    let one = |keyword| all(keyword).next().with_context(|| format!("the Dockerfile has no {keyword}"));
    let copies = all("COPY ").filter_map(|line| line.rsplit_once(' '));
    Ok(Image {
        copies: copies
            .map(|(from, to)| ((!from.starts_with("--from")).then(|| from.into()), to.into()))
            .collect(),
        user: one("USER ")?.into(),
        volume: one("VOLUME ")?.into(),
        health_check: one("HEALTHCHECK ")?
            .split_once("CMD ")
            .context("the health check has no CMD")?
            .1
            .into(),
        command: serde_json::from_str(one("CMD ")?)?,
    })
}

fn documents(path: &str) -> Result<Vec<Value>> {
    let parse = |document| {
        let mut value = yaml::Value::deserialize(document)?;
        value.apply_merge()?;
        Ok(serde_json::to_value(value)?)
    };
    yaml::Deserializer::from_str(&read(path)?).map(parse).collect()
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

pub fn compose(path: &str) -> Result<Vec<Container>> {
    let container = |(name, service): (&String, &Value)| {
        let variables = service["environment"].as_object().into_iter().flatten().map(|(key, value)| {
            let value = text(value);
            format!("{key}={}", if value.starts_with("${PEER_SECRET") { SECRET } else { &value })
        });
        let reached_at: Option<_> = serde_json::from_value(service["x-reached-at"].clone())?;
        Ok(Container {
            names: vec![name.clone()],
            variables: variables.collect(),
            command: serde_json::from_value(service["command"].clone())?,
            probes: Vec::new(),
            reached_at: reached_at.unwrap_or_else(|| vec![format!("{name}:9092")]),
        })
    };
    documents(path)?[0]["services"].as_object().context("it has no services")?.iter().map(container).collect()
}

pub fn stateful_set() -> Result<Vec<Container>> {
    let documents = documents("packaging/kubernetes.yaml")?;
    let set = documents.iter().find(|it| it["kind"] == "StatefulSet").context("it has no StatefulSet")?;
    let (service, spec) =
        (text(&set["spec"]["serviceName"]), &set["spec"]["template"]["spec"]["containers"][0]);
    let list = |name| spec[name].as_array().into_iter().flatten();
    let probe = |name: &str| {
        let request = &spec[name]["httpGet"];
        let port = list("ports").find(|port| port["name"] == request["port"]).context("no such port")?;
        Ok(format!("curl -fs http://$(hostname):{}{}", port["containerPort"], text(&request["path"])))
    };
    let pod = |index: u64| {
        let (name, mut variables) = (format!("{}-{index}", text(&set["metadata"]["name"])), Vec::new());
        for variable in list("env") {
            let source = &variable["valueFrom"];
            let mut value = match source["fieldRef"]["fieldPath"].as_str() {
                Some("metadata.name") => name.clone(),
                Some("metadata.namespace") => "shop".into(),
                Some("metadata.labels['apps.kubernetes.io/pod-index']") => index.to_string(),
                Some(other) => bail!("{other} is not known here"),
                None if source["secretKeyRef"].is_object() => format!("{SECRET}\n"),
                None => text(&variable["value"]),
            };
            for (earlier, its_value) in &variables {
                value = value.replace(&format!("$({earlier})"), String::as_str(its_value));
            }
            variables.push((text(&variable["name"]), value));
        }
        Ok(Container {
            names: vec![name.clone(), format!("{name}.{service}"), format!("{name}.{service}.shop.svc")],
            variables: variables.iter().map(|(key, value)| format!("{key}={value}")).collect(),
            probes: ["livenessProbe", "readinessProbe"].into_iter().map(probe).collect::<Result<_>>()?,
            reached_at: vec![format!("{name}.{service}:9092")],
            command: None,
        })
    };
    (0..set["spec"]["replicas"].as_u64().context("it has no replicas")?).map(pod).collect()
}
