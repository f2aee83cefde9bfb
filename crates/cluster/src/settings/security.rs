//! The settings of a broker that say who gets in.

use super::Kind::{Flag, Int, ListOf, Long, OneOf, Secret, Text};
use super::Setting;
use super::broker::{fixed, optional};

#[rustfmt::skip]
pub(super) static SECURITY: &[Setting] = &[
    fixed("allow.everyone.if.no.acl.found", Flag, "false", "Whether a resource that no ACL covers is open to all."),
    optional("authorizer.class.name", Text, "Kafka's StandardAuthorizer, to have ACLs enforced."),
    fixed("connection.failed.authentication.delay.ms", Int(0, 60_000), "100", "How long the refusal of a login is held back."),
    fixed("connection.login.timeout.ms", Int(1, 600_000), "10000", "How long a connection may take over TLS and SASL together."),
    fixed("connections.max.reauth.ms", Long(0), "0", "How soon a SASL connection must log in again. 0 is never."),
    optional("first.user", Text, "A user to create at a start when the cluster has none."),
    optional("first.user.password", Secret, "That user's password."),
    optional("first.user.password.file", Text, "A file that holds it."),
    fixed("http.allow.anonymous", Flag, "false", "Whether HTTP serves visitors without a login, as User:ANONYMOUS, on a secured broker."),
    optional("inter.broker.listener.name", Text, "Nodes talk to each other with at least this listener's security."),
    fixed("peer.allow.unauthenticated", Flag, "false", "Whether nodes that do not prove peer.secret are let in."),
    optional("peer.secret", Secret, "The secret by which nodes know each other."),
    optional("peer.secret.file", Text, "A file that holds it. Secrets on further lines are accepted too."),
    fixed("sasl.enabled.mechanisms", ListOf(&["SCRAM-SHA-256", "SCRAM-SHA-512", "PLAIN"]), "SCRAM-SHA-256,SCRAM-SHA-512,PLAIN",
        "The ways to log in."),
    optional("sasl.jaas.config", Secret, "Its user_NAME options are further users for PLAIN."),
    fixed("sasl.server.max.receive.size", Int(1024, 1 << 20), "16384", "The largest request before a login."),
    fixed("security.inter.broker.protocol", OneOf(&["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"]), "PLAINTEXT",
        "SSL has nodes use TLS with each other, and SASL requires peer.secret."),
    optional("ssl.cipher.suites", Text, "The cipher suites, if not all."),
    fixed("ssl.client.auth", OneOf(&["none", "requested", "required"]), "none", "Whether clients of SSL listeners show certificates."),
    fixed("ssl.enabled.protocols", Text, "TLSv1.2,TLSv1.3", "The versions of TLS."),
    fixed("ssl.endpoint.identification.algorithm", Text, "https", "If empty, a node does not check the host in another's certificate."),
    optional("ssl.keystore.certificate.chain", Secret, "The certificates of ssl.keystore.key, as PEM."),
    optional("ssl.keystore.key", Secret, "The private key, as PEM, in place of a file."),
    optional("ssl.keystore.location", Text, "A PEM file with the private key and its certificates."),
    fixed("ssl.keystore.type", Text, "PEM", "Only PEM is read."),
    fixed("ssl.principal.mapping.rules", Text, "DEFAULT", "How a certificate's subject becomes a user's name."),
    optional("ssl.truststore.certificates", Secret, "The trusted certificates, as PEM, in place of a file."),
    optional("ssl.truststore.location", Text, "A PEM file with the trusted certificates."),
    fixed("ssl.truststore.type", Text, "PEM", "Only PEM is read."),
    optional("super.users", Text, "The principals to whom no ACL applies, with semicolons between."),
];

/// Whether a value under this name may be a secret. The name need not be a setting.
pub fn is_secret(name: &str) -> bool {
    [".password", ".secret", ".key", ".jaas.config"].iter().any(|end| name.ends_with(end))
}
