//! What one listener asks of whoever connects.

use std::time::Duration;

use tidelog_access::sasl::Mechanism;
use tidelog_access::{Credentials, Naming, Principal, Users, jaas};
use tidelog_cluster::settings::items;
use tidelog_transport::{Acceptor, ClientAuth, Protocol, Settings};

use super::given::View;
use crate::Error;

#[derive(Debug)]
pub struct Door {
    pub name: String,
    pub tls: Option<Acceptor>,
    /// None, if there is no login.
    pub mechanisms: Vec<Mechanism>,
    /// Those that the settings list for PLAIN, beside the cluster's.
    pub own_users: Users,
    pub session_lifetime: Option<Duration>,
    naming: Naming,
}

/// As in Kafka, a listener with a login asks for certificates only if it is told to by name.
pub(super) fn client_auth(protocol: Protocol, settings: &View<'_>) -> ClientAuth {
    let key = "ssl.client.auth";
    let value = if protocol.sasl { settings.own(key) } else { settings.get(key) };
    match value.as_deref() {
        Some("required") => ClientAuth::Required,
        Some("requested") => ClientAuth::Requested,
        _ => ClientAuth::None,
    }
}

impl Door {
    pub(super) fn new(name: &str, protocol: Protocol, settings: View<'_>) -> Result<Self, Error> {
        let door = || {
            let client_auth = client_auth(protocol, &settings);
            let tls =
                protocol.tls.then(|| Acceptor::new(Settings::read(|key| settings.get(key))?, client_auth));
            let listed =
                settings.get("sasl.enabled.mechanisms").filter(|_| protocol.sasl).unwrap_or_default();
            let mechanisms: Vec<_> = items(&listed).filter_map(Mechanism::named).collect();
            let jaas = settings.get("sasl.jaas.config").filter(|_| mechanisms.contains(&Mechanism::Plain));
            let lifetime_ms = settings.get("connections.max.reauth.ms").and_then(|count| count.parse().ok());
            let naming = Naming::parse(&settings.get("ssl.principal.mapping.rules").unwrap_or_default());
            Ok(Self {
                name: name.to_owned(),
                tls: tls.transpose()?,
                mechanisms,
                own_users: jaas.as_deref().map(users_in).transpose()?.unwrap_or_default(),
                session_lifetime: lifetime_ms.filter(|count| *count > 0).map(Duration::from_millis),
                naming: naming.map_err(|cause| Error::new(cause, "correct ssl.principal.mapping.rules"))?,
            })
        };
        door().map_err(|Error { cause, help }| Error::new(format!("listener {name}: {cause}"), help))
    }

    pub fn has_login(&self) -> bool {
        !self.mechanisms.is_empty()
    }

    pub fn admits_anybody(&self) -> bool {
        !self.has_login() && self.tls.as_ref().is_none_or(|tls| tls.client_auth() != ClientAuth::Required)
    }

    pub fn shows_passwords(&self) -> bool {
        self.tls.is_none() && self.mechanisms.contains(&Mechanism::Plain)
    }

    /// Of whoever showed a certificate with this subject, or none.
    pub fn principal(&self, subject: Option<&str>) -> Result<Principal, String> {
        let Some(subject) = subject else { return Ok(Principal::anonymous()) };
        let unnamed =
            || format!("no rule of ssl.principal.mapping.rules fits the certificate of {subject:?}");
        self.naming.principal(subject).ok_or_else(unnamed)
    }
}

fn users_in(text: &str) -> Result<Users, Error> {
    let entry = jaas::parse(text).filter(jaas::Entry::uses_passwords).ok_or_else(|| {
        let help = r#"write it like PlainLoginModule required user_ada="PASSWORD";"#;
        Error::new("sasl.jaas.config is malformed, or names a login module that Tidelog lacks", help)
    })?;
    let users = entry.options.iter().filter_map(|(key, value)| Some((key.strip_prefix("user_")?, &value.0)));
    let users = users.filter(|(_, password)| !password.is_empty());
    Ok(users.map(|(name, password)| (name.to_owned(), Credentials::new(password))).collect())
}
