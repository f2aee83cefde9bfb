//! The client properties that ask for TLS or a login. No message quotes a value that may be a secret.

use std::collections::BTreeMap;

use anyhow::Result;
use tidelog_access::sasl::{Login, Mechanism};
use tidelog_access::{Secret, jaas};
use tidelog_client::{Config, Transport};
use tidelog_transport::{Connector, Protocol, Settings};

use crate::failure::failure;
use crate::output::quoted;

const MECHANISMS: &str = "set sasl.mechanism to SCRAM-SHA-256, SCRAM-SHA-512 or PLAIN";
/// Java's, and then librdkafka's.
const SASL_KEYS: [&str; 5] =
    ["sasl.mechanism", "sasl.jaas.config", "sasl.mechanisms", "sasl.username", "sasl.password"];

/// Takes out the properties that it has used.
pub fn apply(properties: &mut BTreeMap<String, String>, config: &mut Config) -> Result<()> {
    let Some(name) = properties.remove("security.protocol") else { return Ok(()) };
    let protocol = Protocol::named(&name).ok_or_else(|| {
        failure(format!("{} is not a security.protocol", quoted(&name)), format!("give {}", Protocol::NAMES))
    })?;
    if protocol.sasl {
        config.login = Some(login(SASL_KEYS.map(|key| properties.remove(key)))?);
    }
    if protocol.tls {
        let connector = Settings::read(|key| properties.get(key).cloned()).and_then(Connector::new);
        config.transport = Transport::Tls(connector.map_err(|error| failure(error.cause, error.help))?);
        properties.retain(|key, _| !Settings::KEYS.contains(&key.as_str()));
    }
    Ok(())
}

fn login([mechanism, jaas, mechanisms, user, password]: [Option<String>; 5]) -> Result<Login> {
    let name = mechanism
        .or(mechanisms)
        .ok_or_else(|| failure("no sasl.mechanism means GSSAPI, which these commands lack", MECHANISMS))?;
    let mechanism = Mechanism::named(&name.to_uppercase()).ok_or_else(|| {
        failure(format!("these commands lack the SASL mechanism {}", quoted(&name)), MECHANISMS)
    })?;
    let help = r#"write sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required username="NAME" password="PASSWORD";"#;
    let (user, password) = match jaas.map(|text| jaas::parse(&text)) {
        None => (user, password.map(Secret)),
        Some(None) => return Err(failure("sasl.jaas.config is malformed", help)),
        Some(Some(entry)) if !entry.uses_passwords() => {
            return Err(failure(
                format!("these commands lack the login module {}", quoted(&entry.module)),
                help,
            ));
        }
        Some(Some(entry))
            if entry.options.get("tokenauth").is_some_and(|it| it.0.eq_ignore_ascii_case("true")) =>
        {
            return Err(failure("these commands lack delegation tokens", help));
        }
        Some(Some(mut entry)) => {
            (entry.options.remove("username").map(|it| it.0), entry.options.remove("password"))
        }
    };
    let (user, password) =
        user.zip(password).ok_or_else(|| failure("SASL needs a name and a password", help))?;
    Ok(Login { mechanism, user, password })
}
