//! Connections that are plain or TLS, for clients, nodes and HTTP alike. It knows nothing of what they carry.

mod stream;

pub use stream::{Reader, Stream, Writer};
