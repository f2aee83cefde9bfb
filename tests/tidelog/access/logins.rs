//! SASL, users, and the commands that manage them.

use kafka_protocol::messages::SaslHandshakeRequest;
use serde_json::json;
use tidelog_wire::ErrorCode;

use super::{AUTHORIZER, Files, PASSWORD, Secured, basic, log_in, refusal_of, sasl};
use crate::broker::assert_mentions;
use crate::cli::shell::{Shell, rows};
use crate::support::requests::{self, text};
use crate::support::wire::{encode, framed, outcome};
use crate::support::{Broker, eventually};

const MECHANISMS: [&str; 3] = ["SCRAM-SHA-256", "SCRAM-SHA-512", "PLAIN"];

fn properties(mechanism: &str, user: &str, password: &str) -> String {
    format!("security.protocol=SASL_PLAINTEXT\n{}", sasl(mechanism, user, password))
}

#[test]
fn the_first_user_is_made_once_and_users_and_acls_outlive_a_crash() {
    let files = Files::new();
    let first = format!("first.user.password.file={}", files.write("password", "first\n"));
    let settings = [
        "listeners=SASL_PLAINTEXT://127.0.0.1:0",
        AUTHORIZER,
        "super.users=User:root",
        "first.user=root",
        &first,
    ];
    let mut broker = Broker::start(&settings);
    let second = files.write("second", "second\n");
    for line in [
        &format!("users set root --password-file {second}"),
        "acls add --allow-principal ada --consumer --topic orders --group billing",
    ] {
        let password = if line.starts_with("users") { "first" } else { "second" };
        files.run(broker.address(), &properties("SCRAM-SHA-512", "root", password), line).ok();
    }

    broker.restart();
    for mechanism in MECHANISMS {
        let list =
            |password| files.run(broker.address(), &properties(mechanism, "root", password), "acls list");
        list("first").exits(1, &["name or the password is wrong", "sasl.jaas.config"]);
        assert_eq!(
            rows(&list("second").ok()),
            [
                "Topic orders Literal Allow Read * User:ada",
                "Topic orders Literal Allow Describe * User:ada",
                "Group billing Literal Allow Read * User:ada"
            ]
        );
    }
    Shell::aimed_at(broker.address()).run("topics list").exits(1, &["--command-config"]);
}

#[test]
fn a_broker_that_nobody_can_log_in_to_says_so() {
    let broker = Broker::start(&["listeners=SASL_PLAINTEXT://127.0.0.1:0"]);
    assert_mentions(&broker.log(), &["nobody can log in", "first.user"]);
}

#[test]
fn a_changed_or_removed_password_stops_working_everywhere() {
    let secured = Secured::start(&[]);
    let works = |password| {
        let over_http = secured.broker.site().request("GET", "/nodes", &[&basic("ada", password)], "").0;
        (log_in(&mut secured.stranger(), "ada", password).is_ok(), over_http)
    };
    assert_eq!(works(PASSWORD), (true, 200));
    secured.operator.pipe("another\n", "users set ada").ok();
    assert_eq!([works(PASSWORD), works("another")], [(false, 401), (true, 200)]);
    assert_eq!(secured.operator.json("users list")["users"][0]["user"], "ada");
    secured.operator.ok("users remove ada");
    assert_eq!(works("another"), (false, 401));
    assert_eq!(secured.operator.json("users list"), json!({"users": []}));
    secured.operator.run("users remove ada").exits(1, &["no user 'ada'"]);
    secured.operator.run("users set ada").exits(2, &["one line of text"]);
}

#[test]
fn a_login_runs_out_unless_it_is_renewed_by_the_same_user() {
    let secured = Secured::start(&["connections.max.reauth.ms=1000"]);
    secured.operator.pipe("other", "users set bob").ok();
    let (mut renewing, mut idle) = (secured.ada(), secured.ada());
    eventually("the login has run out", || {
        idle.write(&framed(&encode(12, 1, &requests::metadata(&[]))));
        idle.read_frame().is_none().then_some(())
    });
    assert_eq!(log_in(&mut renewing, "ada", PASSWORD), Ok(1000));
    assert_eq!(log_in(&mut renewing, "bob", "other"), Err(ErrorCode::SaslAuthenticationFailed));
    assert_eq!(renewing.read_frame(), None);
}

#[test]
fn a_mechanism_that_is_turned_off_is_refused_with_those_that_are_on() {
    let secured = Secured::start(&["sasl.enabled.mechanisms=SCRAM-SHA-512"]);
    let mut client = secured.stranger();
    let reply = client.ask(&SaslHandshakeRequest::default().with_mechanism(text("PLAIN")));
    assert_eq!(outcome(reply.error_code), Err(ErrorCode::UnsupportedSaslMechanism));
    assert_eq!(client.read_frame(), None);
    secured.run("topics list").exits(1, &["SCRAM-SHA-512"]);
}

#[test]
fn a_stranger_gets_little_memory_and_few_requests() {
    let secured = Secured::start(&[]);
    let mut greedy = secured.stranger();
    greedy.write(&(1_u32 << 20).to_be_bytes());
    assert_eq!(greedy.read_frame(), None);
    let mut chatty = secured.stranger();
    (0..8).for_each(|_| drop(chatty.ask(&crate::broker::samples::api_versions())));
    assert_eq!(chatty.read_frame(), None);
}

#[test]
fn a_stranger_who_says_nothing_is_sent_away() {
    let broker = Broker::start(&["listeners=SASL_PLAINTEXT://127.0.0.1:0", "connection.login.timeout.ms=50"]);
    assert_eq!(broker.client().read_frame(), None);
    eventually("the log says why", || broker.log().contains("connection.login.timeout.ms").then_some(()));
}

#[test]
fn the_commands_name_the_mechanism_or_store_that_they_lack() {
    let (broker, files) = (Broker::start(&[]), Files::new());
    let kerberos =
        "sasl.mechanism=PLAIN\nsasl.jaas.config=com.sun.security.auth.module.Krb5LoginModule required;";
    for (protocol, more, saying) in [
        ("SASL_SSL", "sasl.mechanism=OAUTHBEARER", &["lack", "OAUTHBEARER", "SCRAM-SHA-256"][..]),
        ("SASL_SSL", "sasl.mechanism=AWS_MSK_IAM", &["lack", "AWS_MSK_IAM"]),
        ("SASL_SSL", "", &["GSSAPI"]),
        ("SASL_SSL", kerberos, &["lack", "Krb5LoginModule"]),
        ("SSL", "ssl.truststore.location=a.jks\nssl.truststore.type=JKS", &["JKS", "keytool -list -rfc"]),
        ("SSL", "ssl.keystore.location=a.p12\nssl.keystore.type=PKCS12", &["PKCS12", "openssl pkcs12"]),
    ] {
        files
            .run(broker.address(), &format!("security.protocol={protocol}\n{more}"), "topics list")
            .exits(1, saying);
    }
    Shell::aimed_at(broker.address()).run("acls list").exits(1, &["authorizer.class.name"]);
}

#[test]
fn settings_that_would_only_seem_to_protect_are_refused() {
    for (setting, saying) in [
        ("super.users=User:root", "without an authorizer"),
        ("authorizer.class.name=com.example.Authorizer", "StandardAuthorizer"),
        ("listener.name.outsde.ssl.client.auth=required", "there is none"),
        ("sasl.enabled.mechanisms=GSSAPI", "SCRAM-SHA-256"),
        ("first.user=root", "first.user.password.file"),
    ] {
        assert_mentions(&refusal_of(&[setting]), &[saying]);
    }
}
