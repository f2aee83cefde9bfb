//! Connections that are plain or TLS, for clients, nodes and HTTP alike. It knows nothing of what they carry.
//!
//! TLS is set up by Kafka's `ssl.*` keys, from PEM files. A file that changes is read again for the next
//! connection.

mod lobby;
mod pem;
mod settings;
mod stream;
mod subject;
mod tls;
mod verifier;

pub use lobby::Lobby;
pub use settings::{ClientAuth, Protocol, Settings};
pub use stream::{Reader, Stream, Writer};
pub use tls::{Acceptor, Connector};

/// Why TLS cannot be set up, and what to do about that.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Error {
    pub cause: String,
    pub help: String,
}

impl Error {
    fn new(cause: impl ToString, help: impl ToString) -> Self {
        Self { cause: cause.to_string(), help: help.to_string() }
    }
}
