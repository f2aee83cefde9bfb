//! The users of both brokers. The first listener's anonymous clients have every right, and these have a few each.

use std::net::SocketAddr;
use std::sync::Mutex;

use anyhow::{Result, ensure};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::{CreateAclsRequest, SaslAuthenticateRequest, SaslHandshakeRequest};
use xtask::broker::Builder;

use super::text;
use crate::diff::connection::Connection;
use crate::diff::session::{Api, Session};

pub const LISTENER: &str = "SASL_PLAINTEXT";
pub const PASSWORD: &str = "not a secret";

pub const TOPIC: i8 = 2;
pub const GROUP: i8 = 3;
pub const CLUSTER: i8 = 4;
const TRANSACTION: i8 = 5;
const EVERY_KIND: &[i8] = &[TOPIC, GROUP, CLUSTER, TRANSACTION];
const ALL: i8 = 2;
pub const READ: i8 = 3;
pub const LITERAL: i8 = 3;
pub const ALLOW: i8 = 3;

/// Each may do one operation to every resource of some kinds.
pub const USERS: &[(&str, i8, &[i8])] = &[
    ("nobody", ALL, &[]),
    ("read", READ, EVERY_KIND),
    ("write", 4, EVERY_KIND),
    ("create", 5, EVERY_KIND),
    ("delete", 6, EVERY_KIND),
    ("alter", 7, EVERY_KIND),
    ("describe", 8, EVERY_KIND),
    ("cluster-action", 9, EVERY_KIND),
    ("describe-configs", 10, EVERY_KIND),
    ("alter-configs", 11, EVERY_KIND),
    ("idempotent-write", 12, EVERY_KIND),
    ("topics", ALL, &[TOPIC]),
    ("groups", ALL, &[GROUP]),
    ("cluster", ALL, &[CLUSTER]),
    ("transactions", ALL, &[TRANSACTION]),
    ("groups-and-transactions", ALL, &[GROUP, TRANSACTION]),
    ("all-but-cluster", ALL, &[TOPIC, GROUP, TRANSACTION]),
];

/// `ada` has no rights until a scenario gives her some.
pub fn secure(builder: Builder) -> Builder {
    let names = USERS.iter().map(|user| user.0).chain(["ada"]);
    builder.with_acls().with_listener(LISTENER, LISTENER, &Vec::from_iter(names.map(|name| (name, PASSWORD))))
}

pub fn acl(user: &str, operation: i8, kind: i8, name: &str) -> AclCreation {
    AclCreation::default()
        .with_principal(text(&format!("User:{user}")))
        .with_host(text("*"))
        .with_permission_type(ALLOW)
        .with_operation(operation)
        .with_resource_type(kind)
        .with_resource_pattern_type(LITERAL)
        .with_resource_name(text(name))
}

pub fn grant_rights(broker: SocketAddr) -> Result<()> {
    let acls = USERS.iter().flat_map(|&(user, operation, kinds)| {
        kinds
            .iter()
            .map(move |&kind| acl(user, operation, kind, if kind == CLUSTER { "kafka-cluster" } else { "*" }))
    });
    let reply =
        Connection::open(broker)?.call(1, &CreateAclsRequest::default().with_creations(acls.collect()))?;
    ensure!(reply.results.iter().all(|it| it.error_code == 0), "adding ACLs: {reply:?}");
    Ok(())
}

pub fn handshake(mechanism: &str) -> SaslHandshakeRequest {
    SaslHandshakeRequest::default().with_mechanism(text(mechanism))
}

pub fn token(token: &str) -> SaslAuthenticateRequest {
    SaslAuthenticateRequest::default().with_auth_bytes(token.to_owned().into())
}

impl Session<'_> {
    /// Compares the reply that `user` gets.
    pub fn check_as<R: Api>(&mut self, user: &'static str, label: &str, request: &R) -> Result<()> {
        /// A login hashes a password, which is too slow to do for each request.
        static IDLE: Mutex<Vec<((SocketAddr, &str), Connection)>> = Mutex::new(Vec::new());
        let (idle, key) = (|| IDLE.lock().expect("no holder panics"), (self.login_address, user));
        let kept = idle().extract_if(.., |(other, _)| *other == key).next();
        let mut connection = match kept {
            Some((_, connection)) => connection,
            None => {
                let mut connection = Connection::open(self.login_address)?;
                connection.call(1, &handshake("PLAIN"))?;
                let reply = connection.call(1, &token(&format!("\0{user}\0{PASSWORD}")))?;
                ensure!(reply.error_code == 0, "logging in: {reply:?}");
                connection
            }
        };
        let sent = self.send(&mut connection, label, request)?;
        let is_open = self.receive(&mut connection, &sent).is_some();
        idle().extend(is_open.then_some((key, connection)));
        Ok(())
    }
}
