//! Who gets in, and what they may do: passwords, both sides of SASL, ACLs, and the secret that nodes share.
//!
//! It knows no socket, file or clock. Nothing here prints a secret, also not through `Debug`.

mod acl;
mod acls;
mod cluster_secret;
pub mod jaas;
mod naming;
mod principal;
mod rights;
pub mod sasl;
mod users;

pub use acl::{Acl, CLUSTER_NAME, Filter, Grant, Kind, Operation, Pattern, Permission, Reach, WILDCARD};
pub use acls::Acls;
pub use cluster_secret::ClusterSecret;
pub use naming::Naming;
pub use principal::Principal;
pub use rights::{Authorizer, On, Rights};
pub use users::{Credential, Credentials, Hash, Salted, Users, random};

/// Text that `Debug` does not show.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secret(pub String);

impl std::fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("(hidden)")
    }
}
