//! What is kept apart from a broker's other settings: secrets, and values for one listener.

use std::collections::BTreeMap;

use tidelog_access::Secret;
use tidelog_cluster::settings::{self, BROKER, Foreign, Kind, Layers};

use crate::Error;
use crate::listeners::{self, Listener};

/// Tidelog's own ports go by these names in `listener.name.NAME.KEY`.
pub const HTTP: &str = "HTTP";
pub const PEER: &str = "PEER";
const PREFIX: &str = "listener.name.";
/// Its empty value means something.
const HOST_CHECK: &str = "ssl.endpoint.identification.algorithm";
/// Kafka puts one of these between a listener's name and some keys.
const MECHANISMS: [&str; 3] = [".plain", ".scram.sha.256", ".scram.sha.512"];

/// By listener and key. The listener is empty for a value that is for all.
#[derive(Debug, Default)]
pub struct Given(BTreeMap<(String, String), Secret>);

/// An environment variable cannot tell these apart.
fn normal(name: &str) -> String {
    name.to_lowercase().replace(['_', '-'], ".")
}

/// The listener's name, and the key.
fn split(name: &str) -> Option<(String, &str)> {
    let rest = name.strip_prefix(PREFIX)?;
    let keys = rest.match_indices('.').map(|(dot, _)| (&rest[..dot], &rest[dot + 1..]));
    let mut keys = keys.filter(|(_, key)| {
        let is_for_all = *key == "sasl.server.max.receive.size";
        ["ssl.", "sasl.", "connections.max.reauth.ms"].iter().any(|start| key.starts_with(start))
            && !is_for_all
    });
    let (listener, key) =
        keys.rfind(|(_, key)| BROKER.contains_key(key) || settings::foreign(key, "").is_some())?;
    let listener = normal(listener);
    let bare = MECHANISMS.iter().find_map(|mechanism| listener.strip_suffix(mechanism));
    Some((bare.unwrap_or(&listener).to_owned(), key))
}

impl Given {
    /// Says whether the setting belongs here.
    pub fn take(&mut self, name: &str, value: &str) -> Result<bool, Error> {
        let (listener, key) = split(name).unwrap_or((String::new(), name));
        let Some(setting) = BROKER.get(key) else {
            return Ok(!listener.is_empty() && settings::foreign(key, value) == Some(Foreign::Moot));
        };
        let is_empty = value.trim().is_empty();
        if listener.is_empty() && !matches!(setting.kind, Kind::Secret) && !(key == HOST_CHECK && is_empty) {
            return Ok(false);
        }
        if !is_empty && !matches!(setting.kind, Kind::Secret) {
            setting.check(value).map_err(|fault| Error::new(fault, format!("correct {name}")))?;
        }
        // A listener has one of these for each mechanism, and only PLAIN's holds anything.
        let is_idle = key == "sasl.jaas.config" && normal(name).contains(".scram.sha.");
        if !is_idle && (!is_empty || key == HOST_CHECK) {
            self.0.insert((listener, key.to_owned()), Secret(value.trim().to_owned()));
        }
        Ok(true)
    }

    /// A mistyped name would leave a listener without the protection that was meant for it.
    pub(super) fn check_names(&self, settings: Layers<'_>, listeners: &[Listener]) -> Result<(), Error> {
        let others = listeners::protocols(settings)?.into_keys().chain(listeners::not_for_clients(settings));
        let names =
            listeners.iter().map(|it| it.name.clone()).chain(others).chain(["", HTTP, PEER].map(Into::into));
        let names = Vec::from_iter(names.map(|name| normal(&name)));
        match self.0.keys().find(|(listener, _)| !names.contains(listener)) {
            Some((listener, key)) => Err(Error::new(
                format!("{key} is given for a listener named {listener:?}, and there is none"),
                "use a name from --listen, or http, or peer",
            )),
            None => Ok(()),
        }
    }

    /// The settings of a port that goes by these names, strongest first.
    pub(super) fn of<'a>(&'a self, names: &[&str], settings: Layers<'a>) -> View<'a> {
        View { given: self, names: names.iter().map(|name| normal(name)).collect(), settings }
    }

    /// From the key itself, or from the file that `KEY.file` names, without its last line break.
    pub(super) fn secret(&self, key: &str, settings: Layers<'_>) -> Result<Option<String>, Error> {
        match (self.of(&[], settings).get(key), settings.text(&format!("{key}.file"))) {
            (Some(_), Some(_)) => Err(Error::new(format!("both {key} and {key}.file are set"), "remove one")),
            (secret, None) => Ok(secret),
            (None, Some(path)) => match std::fs::read_to_string(&path) {
                Ok(text) => Ok(Some(text.trim_end_matches(['\r', '\n']).to_owned())),
                Err(error) => Err(Error::new(
                    format!("cannot read {path} ({key}.file): {error}"),
                    "check the path, and that this user may read the file",
                )),
            },
        }
    }
}

pub(super) struct View<'a> {
    given: &'a Given,
    names: Vec<String>,
    settings: Layers<'a>,
}

impl View<'_> {
    fn under(&self, listener: &str, key: &str) -> Option<String> {
        self.given.0.get(&(listener.to_owned(), key.to_owned())).map(|value| value.0.clone())
    }

    /// What was given for this port alone.
    pub fn own(&self, key: &str) -> Option<String> {
        self.names.iter().find_map(|name| self.under(name, key))
    }

    pub fn get(&self, key: &str) -> Option<String> {
        self.own(key).or_else(|| self.under("", key)).or_else(|| self.settings.text(key))
    }
}
