//! Settings from variables, and the defaults of the container image.

use tidelog_broker::Config;

use crate::output::notice;

/// Where Apache's image has its volume.
const CONTAINER_DATA_DIR: &str = "/var/lib/kafka/data";

type Settings = Vec<(String, String)>;

/// Weakest first. Variables that name no setting are no error: Kubernetes makes up `TIDELOG_PORT` for a service
/// of that name, and `KAFKA_HEAP_OPTS` is meant for a JVM.
pub fn settings(is_container: bool) -> Settings {
    let (mut settings, mut ignored) = (Vec::new(), Vec::new());
    for prefix in is_container.then_some("KAFKA_").into_iter().chain(["TIDELOG_"]) {
        for (variable, value) in std::env::vars_os() {
            let variable = variable.to_string_lossy();
            match variable.strip_prefix(prefix).map(key_of) {
                Some(key) if Config::knows(&key) => {
                    settings.push((key, value.to_string_lossy().into_owned()))
                }
                Some(_) => ignored.push(variable.into_owned()),
                None => {}
            }
        }
    }
    if !ignored.is_empty() {
        ignored.sort();
        notice(format_args!(
            "notice: these variables name no setting and are ignored: {}",
            ignored.join(", ")
        ));
    }
    settings
}

/// As in Apache's image, one underscore is a dot, two are an underscore, and three are a dash.
fn key_of(name: &str) -> String {
    let parts = name.to_lowercase().replace("___", "-");
    parts.split("__").map(|part| part.replace('_', ".")).collect::<Vec<_>>().join("_")
}

pub fn container_defaults(given: &Settings) -> Settings {
    let value = |key: &str| given.iter().rfind(|(name, _)| name == key).map(|(_, value)| value.as_str());
    let mut defaults =
        vec![("log.dir", CONTAINER_DATA_DIR.to_owned()), ("http.listener", "0.0.0.0:9308".into())];
    match (value("listeners"), value("advertised.listeners")) {
        (Some(_), _) => {}
        (None, Some(advertised)) => defaults.push(("listeners", on_all_addresses(advertised))),
        // So that publishing the port is enough.
        (None, None) => defaults.extend([
            ("listeners", "0.0.0.0:9092".into()),
            ("advertised.listeners", "localhost:9092".into()),
        ]),
    }
    defaults.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}

fn on_all_addresses(listeners: &str) -> String {
    let widen = |listener: &str| {
        let name = listener.split_once("://").map(|(name, _)| format!("{name}://")).unwrap_or_default();
        format!("{name}0.0.0.0:{}", listener.rsplit(':').next().unwrap_or_default())
    };
    listeners.split(',').map(widen).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn underscores_stand_for_dots_underscores_and_dashes() {
        let key = key_of("LISTENER_NAME_SASL__SSL_SCRAM___SHA___256_SASL_JAAS_CONFIG");
        assert_eq!(key, "listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config");
    }

    #[test]
    fn a_container_listens_everywhere_on_the_ports_that_it_advertises() {
        let given = vec![("advertised.listeners".into(), "INSIDE://kafka:19092,HOST://[::1]:9092".into())];
        let listeners = ("listeners".into(), "INSIDE://0.0.0.0:19092,HOST://0.0.0.0:9092".into());
        assert!(container_defaults(&given).contains(&listeners));
    }
}
