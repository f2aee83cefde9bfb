//! Logging in, and the requests that manage users and ACLs.

use anyhow::Result;
use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::describe_user_scram_credentials_request::UserName;
use kafka_protocol::messages::*;

use super::users::{ALLOW, CLUSTER, GROUP, LITERAL, PASSWORD, READ, TOPIC, acl, handshake, token};
use super::{Scenario, fetch, text};
use crate::diff::connection::{Connection, REPLY_TIMEOUT, Received, framed};
use crate::diff::session::{Api, Session};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("sasl handshake", ApiKey::SaslHandshake, handshakes),
    Scenario::new("sasl tokens", ApiKey::SaslAuthenticate, tokens),
    Scenario::new("create acls", ApiKey::CreateAcls, create),
    Scenario::new("select acls", ApiKey::DescribeAcls, select),
    Scenario::new("delete acls", ApiKey::DeleteAcls, select),
    Scenario::new("acls in force", ApiKey::Fetch, in_force).since(12),
    Scenario::new("scram users", ApiKey::AlterUserScramCredentials, scram_users),
];

const ANY: i8 = 1;
const MATCH: i8 = 2;
const PREFIXED: i8 = 4;
const DENY: i8 = 2;

fn exchange<R: Api>(s: &mut Session, on: &mut Connection, label: &str, request: &R) -> Result<()> {
    let sent = s.send(on, label, request)?;
    s.receive(on, &sent);
    Ok(())
}

/// Shows whether the connection is in, out or closed.
fn probe(s: &mut Session, on: &mut Connection) -> Result<()> {
    exchange(s, on, "afterwards", &DescribeClusterRequest::default())
}

fn handshakes(s: &mut Session) -> Result<()> {
    s.check("where there is no login", &handshake("PLAIN"))?;
    for mechanism in ["GSSAPI", "plain", ""] {
        s.part(format!("mechanism {mechanism:?}"), |s| {
            let mut connection = Connection::open(s.login_address)?;
            exchange(s, &mut connection, "", &handshake(mechanism))?;
            probe(s, &mut connection)
        });
    }
    for password in [PASSWORD, "wrong"] {
        s.part(format!("password {password:?}"), |s| {
            let (mut connection, plain) = (Connection::open(s.login_address)?, format!("\0ada\0{password}"));
            exchange(s, &mut connection, "", &handshake("PLAIN"))?;
            if s.version(ApiKey::SaslHandshake) > 0 {
                exchange(s, &mut connection, "token", &token(&plain))?;
            } else {
                connection.write(&framed(plain.as_bytes()));
                let answer = connection.receive(std::time::Instant::now() + REPLY_TIMEOUT);
                s.note("bare token", matches!(answer, Received::Frame(frame) if frame.is_empty()));
            }
            probe(s, &mut connection)
        });
    }
    Ok(())
}

fn tokens(s: &mut Session) -> Result<()> {
    let right = format!("\0ada\0{PASSWORD}");
    s.check("where there is no login", &token(&right))?;
    s.part("without a handshake", |s| {
        exchange(s, &mut Connection::open(s.login_address)?, "", &token(&right))
    });
    for (label, mechanism, first) in [
        ("as oneself", "PLAIN", &*format!("ada{right}")),
        ("as another", "PLAIN", &format!("read{right}")),
        ("unknown user", "PLAIN", &format!("\0eve\0{PASSWORD}")),
        ("no password", "PLAIN", "\0ada\0"),
        ("one field too many", "PLAIN", &format!("{right}\0")),
        ("empty", "PLAIN", ""),
        ("unknown to SCRAM", "SCRAM-SHA-256", "n,,n=eve,r=nonce"),
        ("not SCRAM", "SCRAM-SHA-512", &right),
    ] {
        s.part(label, |s| {
            let mut connection = Connection::open(s.login_address)?;
            connection.call(1, &handshake(mechanism))?;
            exchange(s, &mut connection, "", &token(first))?;
            probe(s, &mut connection)
        });
    }
    for user in ["ada", "read"] {
        s.part(format!("again as {user}"), |s| {
            let mut connection = Connection::open(s.login_address)?;
            connection.call(1, &handshake("PLAIN"))?;
            connection.call(1, &token(&right))?;
            exchange(s, &mut connection, "without a handshake", &token(&right))?;
            s.at_least(ApiKey::SaslHandshake, 1);
            exchange(s, &mut connection, "handshake", &handshake("PLAIN"))?;
            exchange(s, &mut connection, "token", &token(&format!("\0{user}\0{PASSWORD}")))
        });
    }
    Ok(())
}

fn create(s: &mut Session) -> Result<()> {
    let name = s.name("t");
    let good = || acl("bob", READ, TOPIC, &name);
    for (label, odd) in [
        ("twice", good()),
        ("a denied prefix", good().with_resource_pattern_type(PREFIXED).with_permission_type(DENY)),
        ("one host", good().with_host(text("192.0.2.1"))),
        ("a network", good().with_host(text("192.0.2.0/24"))),
        ("a host's name", good().with_host(text("host.example"))),
        ("another type of principal", good().with_principal(text("Team:bob"))),
        ("no type of principal", good().with_principal(text("bob"))),
        ("no name", good().with_resource_name(text(""))),
        ("another cluster", good().with_resource_type(CLUSTER)),
        ("any resource", good().with_resource_type(ANY)),
        ("any pattern", good().with_resource_pattern_type(MATCH)),
        ("any operation", good().with_operation(ANY)),
        ("any permission", good().with_permission_type(ANY)),
        ("an unknown operation", good().with_operation(99)),
    ] {
        s.part(label, |s| {
            s.check("", &CreateAclsRequest::default().with_creations(vec![good(), odd])).map(drop)
        });
    }
    Ok(())
}

/// Every ACL on a topic of exactly this name.
pub fn of_topic(name: &str) -> DeleteAclsFilter {
    let any = DeleteAclsFilter::default().with_principal_filter(None).with_host_filter(None);
    let any = any.with_pattern_type_filter(ANY).with_operation(ANY).with_permission_type(ANY);
    any.with_resource_type_filter(TOPIC).with_resource_name_filter(Some(text(name)))
}

pub fn describing(filter: &DeleteAclsFilter) -> DescribeAclsRequest {
    DescribeAclsRequest::default()
        .with_resource_type_filter(filter.resource_type_filter)
        .with_resource_name_filter(filter.resource_name_filter.clone())
        .with_pattern_type_filter(filter.pattern_type_filter)
        .with_principal_filter(filter.principal_filter.clone())
        .with_host_filter(filter.host_filter.clone())
        .with_operation(filter.operation)
        .with_permission_type(filter.permission_type)
}

/// Describing and deleting take the same filters.
fn select(s: &mut Session) -> Result<()> {
    type Narrow = fn(DeleteAclsFilter) -> DeleteAclsFilter;
    let filters: [(&str, Narrow); _] = [
        ("one name", |it| it),
        ("literal", |it| it.with_pattern_type_filter(LITERAL)),
        ("prefixed", |it| it.with_pattern_type_filter(PREFIXED)),
        ("covering", |it| it.with_pattern_type_filter(MATCH)),
        ("any name", |it| it.with_resource_name_filter(None)),
        ("any resource", |it| it.with_resource_type_filter(ANY)),
        ("one host", |it| it.with_host_filter(Some(text("*")))),
        ("one operation", |it| it.with_operation(READ)),
        ("allowed", |it| it.with_permission_type(ALLOW)),
        ("an unknown operation", |it| it.with_operation(99)),
    ];
    for (label, narrow) in filters {
        s.part(label, |s| {
            let (user, name) = (s.name("user"), s.name("topic"));
            let read = |kind, name: &str| acl(&user, READ, kind, name);
            let acls = vec![
                read(TOPIC, &name),
                read(GROUP, &name),
                read(TOPIC, "*"),
                read(TOPIC, &name).with_resource_pattern_type(PREFIXED).with_operation(READ + 1),
                read(TOPIC, &s.name("to")).with_resource_pattern_type(PREFIXED),
                read(TOPIC, &name).with_host(text("192.0.2.1")).with_permission_type(DENY),
            ];
            s.quietly(1, &CreateAclsRequest::default().with_creations(acls))?;
            s.settle()?;
            let filter = narrow(of_topic(&name).with_principal_filter(Some(text(&format!("User:{user}")))));
            s.check("describe", &describing(&filter))?;
            s.check("delete", &DeleteAclsRequest::default().with_filters(vec![filter])).map(drop)
        });
    }
    Ok(())
}

fn in_force(s: &mut Session) -> Result<()> {
    let topic = s.topic("topic", 1, &[])?;
    let read = |user: &str, name: &str| acl(user, READ, TOPIC, name);
    let (own, prefix) = (|| read("ada", &topic.name), || read("ada", &s.name("to")));
    let steps = [
        ("part of the name", prefix()),
        ("from another host", own().with_host(text("192.0.2.1"))),
        ("by prefix", prefix().with_resource_pattern_type(PREFIXED)),
        ("denied to look", own().with_operation(8).with_permission_type(DENY)),
        ("denied elsewhere", own().with_host(text("192.0.2.0/24")).with_permission_type(DENY)),
        (
            "denied to all here",
            read("*", &topic.name).with_host(text("127.0.0.0/8")).with_permission_type(DENY),
        ),
    ];
    for (label, acl) in steps {
        s.call(label, &CreateAclsRequest::default().with_creations(vec![acl]))?;
        s.settle()?;
        s.check_as("ada", label, &fetch::request(&topic, vec![fetch::at(0, 0)]))?;
    }
    Ok(())
}

pub fn describe_users(names: &[&str]) -> DescribeUserScramCredentialsRequest {
    let users = names.iter().map(|name| UserName::default().with_name(text(name)));
    DescribeUserScramCredentialsRequest::default().with_users(Some(users.collect()))
}

/// Each has a name and a mechanism, and what is set has iterations too.
pub fn alter_users(removed: &[(&str, i8)], set: &[(&str, i8, i32)]) -> AlterUserScramCredentialsRequest {
    let removed = removed.iter().map(|&(name, mechanism)| {
        ScramCredentialDeletion::default().with_name(text(name)).with_mechanism(mechanism)
    });
    let set = set.iter().map(|&(name, mechanism, iterations)| {
        let new = ScramCredentialUpsertion::default().with_name(text(name)).with_mechanism(mechanism);
        new.with_iterations(iterations).with_salt("salt".into()).with_salted_password(vec![7; 32].into())
    });
    AlterUserScramCredentialsRequest::default()
        .with_deletions(removed.collect())
        .with_upsertions(set.collect())
}

fn scram_users(s: &mut Session) -> Result<()> {
    let (one, other) = (&*s.name("one"), &*s.name("other"));
    for (label, request) in [
        ("add two", alter_users(&[], &[(one, 1, 4096), (other, 2, 16_384)])),
        ("add a mechanism", alter_users(&[], &[(one, 2, 8192)])),
        ("both mechanisms at once", alter_users(&[], &[(other, 1, 5000), (other, 2, 5000)])),
        ("remove and add at once", alter_users(&[(one, 1)], &[(one, 1, 5000), (other, 2, 5000)])),
        ("too few and too many", alter_users(&[], &[(one, 1, 4095), (other, 1, 16_385)])),
        ("unknown mechanism", alter_users(&[(one, 0)], &[(other, 9, 4096)])),
        ("no name", alter_users(&[], &[("", 1, 4096)])),
        ("remove what is not there", alter_users(&[(other, 1)], &[])),
        ("remove", alter_users(&[(one, 1), (other, 2)], &[])),
    ] {
        s.call(label, &request)?;
        s.settle()?;
        s.call("describe", &describe_users(&[one, other]))?;
    }
    s.call("describe twice", &describe_users(&[one, one])).map(drop)
}
