//! How brokers are reached.

use std::fmt::Debug;
use std::io;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tidelog_transport::{Connector, Stream};
use tokio::net::TcpStream;

use crate::Address;

pub trait Dial: Debug + Send + Sync {
    fn dial<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Stream>>;
}

#[derive(Clone, Debug)]
pub enum Transport {
    Plain,
    Tls(Connector),
    Custom(Arc<dyn Dial>),
}

impl Transport {
    pub(crate) async fn open(&self, address: &Address) -> io::Result<Stream> {
        let socket = async {
            let socket = TcpStream::connect((address.host.as_str(), address.port)).await?;
            socket.set_nodelay(true).map(|()| socket)
        };
        match self {
            Self::Plain => socket.await.map(Stream::from),
            Self::Tls(connector) => {
                connector.connect(&address.host, socket.await?).await.map_err(|error| match error.kind() {
                    io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => {
                        io::Error::other("it hung up in the TLS handshake, as a listener without TLS does")
                    }
                    _ => error,
                })
            }
            Self::Custom(dialer) => dialer.dial(address).await,
        }
    }
}
