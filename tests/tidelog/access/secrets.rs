//! No secret reaches a log, a listing, a file of the broker's or a process's arguments.

use std::path::Path;

use super::authority::Authority;
use super::{Files, basic, log_in, sasl};
use crate::broker::lifecycle::refusal;
use crate::cli::shell::{Running, Shell};
use crate::support::Broker;
use crate::support::requests::{self, BROKER_RESOURCE};
use crate::support::wire::Client;

/// Every secret in these tests has it.
const MARK: &str = "hunter2";

fn all_files(directory: &Path) -> Vec<u8> {
    let paths = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| if path.is_dir() { all_files(&path) } else { std::fs::read(path).unwrap() })
        .collect()
}

#[test]
fn a_broker_that_is_given_every_kind_of_secret_shows_and_stores_none() {
    let (files, keystore) = (Files::new(), Authority::new("first").keystore("broker"));
    let (key, chain) = keystore.split_at(keystore.find("-----BEGIN CERTIFICATE").unwrap());
    let properties = format!(
        "ssl.keystore.key={}\nssl.keystore.certificate.chain={}\nssl.keystore.password={MARK}-store\n\
         first.user=root\nfirst.user.password={MARK}-first\n\
         listener.name.sasl_plaintext.plain.sasl.jaas.config=\
         org.apache.kafka.common.security.plain.PlainLoginModule required user_bob=\"{MARK}-bob\";",
        key.replace('\n', " "),
        chain.replace('\n', " ")
    );
    let listeners = "listeners=PLAINTEXT://127.0.0.1:0,SASL_PLAINTEXT://127.0.0.1:0,SSL://127.0.0.1:0";
    let mut broker = Broker::prepare(&[listeners, "log.disk.min.free.bytes=0"]);
    let mut command = broker.command();
    command.args(["--config", &files.write("server.properties", properties)]);
    command.env("TIDELOG_PEER_SECRET", format!("{MARK}-of-all-the-nodes")).env("TIDELOG_PASWORD", MARK);
    broker.spawn(command);
    assert!(broker.await_ready());

    let (shell, mut shown) = (Shell::aimed_at(broker.address()), Vec::new());
    shown.push(shell.pipe(format!("{MARK}-ada"), "users set ada"));
    for (user, suffix, is_right) in
        [("root", "first", true), ("bob", "bob", true), ("ada", "ada", true), ("ada", "no", false)]
    {
        let (password, address) = (format!("{MARK}-{suffix}"), &broker.addresses()[1]);
        assert_eq!(log_in(&mut Client::connect(address), user, &password).is_ok(), is_right, "{user}");
        // Bob is a user of one listener only.
        let status = broker.site().request("GET", "/nodes", &[&basic(user, &password)], "").0;
        assert_eq!(status == 200, is_right && user != "bob");
        let properties = format!("security.protocol=SASL_PLAINTEXT\nssl.key.password={MARK}\n");
        shown.push(files.run(address, &(properties + &sasl("PLAIN", user, &password)), "users list"));
    }
    let malformed =
        format!("security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nsasl.jaas.config=password={MARK}");
    shown.push(files.run(broker.address(), &malformed, "users list"));
    shown.push(shell.run("config broker 1"));

    let mut client = broker.client();
    let mut texts = Vec::from_iter(shown.iter().map(|ran| ran.text() + &ran.stderr));
    for name in ["peer.secret", "ssl.keystore.password", "listener.name.ssl.ssl.keystore.key"] {
        let reply = client.ask(&requests::alter_setting(BROKER_RESOURCE, "1", name, Some(MARK)));
        assert_ne!(reply.responses[0].error_code, 0, "{name}");
        texts.push(format!("{reply:?}"));
    }
    let listing = client.ask(&requests::describe_settings(BROKER_RESOURCE, "1").with_include_synonyms(true));
    assert!(listing.results[0].configs.iter().any(|it| &*it.name == "peer.secret" && it.is_sensitive));
    texts.extend([format!("{listing:?}"), broker.site().text("/metrics"), broker.site().text("/nodes")]);
    broker.stop();
    texts.extend([broker.log(), String::from_utf8_lossy(&all_files(&broker.data_dir())).into()]);
    for text in texts {
        assert!(!text.contains(MARK) && !text.contains(key.lines().nth(1).unwrap()), "{text:.3000}");
    }
}

#[test]
fn a_secret_is_not_taken_as_an_argument() {
    for name in
        ["peer.secret", "first.user.password", "ssl.keystore.key", "listener.name.a.plain.sasl.jaas.config"]
    {
        let broker = Broker::prepare(&[&format!("{name}={MARK}")]);
        let ran = Running::start(broker.command()).finish();
        assert!(!ran.exits(2, &[name, "--config"]).stderr.contains(MARK));
    }
}

#[test]
fn a_mistake_in_a_secret_setting_is_refused_without_its_value() {
    let files = Files::new();
    for name in [
        "peer.secret",
        "ssl.keystore.pasword",
        "ssl.keystore.key",
        "sasl.jaas.config",
        "delegation.token.secret.key",
    ] {
        let broker = Broker::prepare(&["listeners=SASL_PLAINTEXT://127.0.0.1:0,SSL://127.0.0.1:0"]);
        let mut command = broker.command();
        let keys = files.write("keystore.pem", Authority::new("first").keystore("broker"));
        command.args([
            "--config",
            &files.write("server.properties", format!("ssl.keystore.location={keys}\n{name}={MARK}")),
        ]);
        let said = refusal(broker, command);
        assert!(said.contains(name) && !said.contains(MARK), "{said}");
    }
}
