//! Who a connection belongs to.

use std::fmt;
use std::sync::Arc;

const USER: &str = "User:";
const ANONYMOUS: &str = "ANONYMOUS";

/// A user, spelled as ACLs spell one: `User:alice`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Principal(Arc<str>);

impl Principal {
    pub fn user(name: &str) -> Self {
        Self(format!("{USER}{name}").into())
    }

    /// Whoever has neither logged in nor shown a certificate.
    pub fn anonymous() -> Self {
        Self::user(ANONYMOUS)
    }

    pub fn is_anonymous(&self) -> bool {
        self.name() == ANONYMOUS
    }

    /// Without `User:`.
    pub fn name(&self) -> &str {
        &self.0[USER.len()..]
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Principal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
