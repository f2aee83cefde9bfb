//! Who gets in, and what they may do: TLS, logins and ACLs, for clients, HTTP and nodes.

mod authority;
mod every_door;
mod logins;
mod nodes;
mod secrets;
mod sight;
mod tls;

use base64::Engine;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use tempfile::TempDir;
use tidelog_wire::ErrorCode;

use crate::cli::shell::{Ran, Shell};
use crate::support::Broker;
use crate::support::requests::text;
use crate::support::wire::{Client, outcome};

const AUTHORIZER: &str = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";
const PASSWORD: &str = "hunter2 of ada";

/// A broker with ACLs and the user ada, who has no rights. Whoever uses its first listener has all of them.
struct Secured {
    broker: Broker,
    operator: Shell,
    files: Files,
}

impl Secured {
    fn start(settings: &[&str]) -> Self {
        let own = [
            AUTHORIZER,
            "super.users=User:ANONYMOUS",
            "listeners=PLAINTEXT://127.0.0.1:0,SASL_PLAINTEXT://127.0.0.1:0",
            "offsets.topic.num.partitions=1",
            "transaction.state.log.num.partitions=1",
        ];
        let broker = Broker::start(&[&own, settings].concat());
        let operator = Shell::aimed_at(broker.address());
        operator.pipe(PASSWORD, "users set ada --iterations 4096").ok();
        Self { broker, operator, files: Files::new() }
    }

    /// `rules` are flags of `tidelog acls add`.
    fn allow(&self, rules: &str) {
        self.operator.ok(&format!("acls add --allow-principal ada {rules}"));
    }

    fn stranger(&self) -> Client {
        Client::connect(&self.broker.addresses()[1])
    }

    fn ada(&self) -> Client {
        let mut client = self.stranger();
        log_in(&mut client, "ada", PASSWORD).unwrap();
        client
    }

    /// Runs a command as ada.
    fn run(&self, line: &str) -> Ran {
        let properties =
            format!("security.protocol=SASL_PLAINTEXT\n{}", sasl("SCRAM-SHA-256", "ada", PASSWORD));
        self.files.run(&self.broker.addresses()[1], &properties, line)
    }

    /// Makes an HTTP request as ada.
    fn visit(&self, method: &str, route: &str, body: &str) -> (u16, String) {
        self.broker.site().request(method, route, &[&basic("ada", PASSWORD)], body)
    }
}

struct Files(TempDir);

impl Files {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Gives its path.
    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.0.path().join(name);
        std::fs::write(&path, contents).unwrap();
        path.display().to_string()
    }

    /// Runs a command with these client properties.
    fn run(&self, address: &str, properties: &str, line: &str) -> Ran {
        let file = self.write("client.properties", properties);
        Shell::aimed_at(address).run(&format!("{line} --command-config {file}"))
    }
}

/// By PLAIN. Gives how long the login lasts.
fn log_in(client: &mut Client, user: &str, password: &str) -> Result<i64, ErrorCode> {
    outcome(client.ask(&SaslHandshakeRequest::default().with_mechanism(text("PLAIN"))).error_code)?;
    let token = format!("\0{user}\0{password}");
    let reply = client.ask(&SaslAuthenticateRequest::default().with_auth_bytes(token.into()));
    outcome(reply.error_code).map(|()| reply.session_lifetime_ms)
}

/// As client properties.
fn sasl(mechanism: &str, user: &str, password: &str) -> String {
    let module = if mechanism == "PLAIN" { "plain.Plain" } else { "scram.Scram" };
    format!(
        "sasl.mechanism={mechanism}\nsasl.jaas.config=org.apache.kafka.common.security.{module}LoginModule \
         required username=\"{user}\" password=\"{password}\";\n"
    )
}

/// As an HTTP header.
fn basic(user: &str, password: &str) -> String {
    let both = base64::engine::general_purpose::STANDARD.encode(format!("{user}:{password}"));
    format!("Authorization: Basic {both}")
}

/// What a broker with these settings says as it refuses to start.
#[track_caller]
fn refusal_of(settings: &[&str]) -> String {
    let broker = Broker::prepare(settings);
    let command = broker.command();
    crate::broker::lifecycle::refusal(broker, command)
}
