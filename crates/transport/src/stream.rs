//! One type for every kind of connection. A plain one costs a branch more than its socket.

use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio_rustls::TlsStream;

const PIPE_BYTES: usize = 64 << 10;
const CLOSED_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// What is written may be held back until it is flushed.
#[derive(Debug)]
pub struct Stream(Kind<TcpStream, Box<Mutex<Layered>>>);

#[derive(Debug)]
pub struct Reader<'a>(Kind<ReadHalf<'a>, &'a Mutex<Layered>>);

#[derive(Debug)]
pub struct Writer<'a>(Kind<WriteHalf<'a>, &'a Mutex<Layered>>);

#[derive(Debug)]
enum Kind<P, L> {
    Plain(P),
    Layered(L),
}

/// Its two directions share their state, so the halves take turns.
#[derive(Debug)]
enum Layered {
    Tls(Box<TlsStream<TcpStream>>),
    Pipe(DuplexStream),
}

impl From<TcpStream> for Stream {
    fn from(socket: TcpStream) -> Self {
        Self(Kind::Plain(socket))
    }
}

impl From<TlsStream<TcpStream>> for Stream {
    fn from(stream: TlsStream<TcpStream>) -> Self {
        Self::layered(Layered::Tls(stream.into()))
    }
}

impl Stream {
    fn layered(layered: Layered) -> Self {
        Self(Kind::Layered(Mutex::new(layered).into()))
    }

    /// The two ends of a connection within this process.
    pub fn pipe() -> [Self; 2] {
        <[_; 2]>::from(tokio::io::duplex(PIPE_BYTES)).map(|end| Self::layered(Layered::Pipe(end)))
    }

    pub fn split(&mut self) -> (Reader<'_>, Writer<'_>) {
        match &mut self.0 {
            Kind::Plain(socket) => {
                let (reading, writing) = socket.split();
                (Reader(Kind::Plain(reading)), Writer(Kind::Plain(writing)))
            }
            Kind::Layered(shared) => (Reader(Kind::Layered(shared)), Writer(Kind::Layered(shared))),
        }
    }

    /// Has the calling task's runtime watch the socket, in place of the one that opened it.
    pub fn adopt(mut self) -> io::Result<Self> {
        let socket = match &mut self.0 {
            Kind::Plain(socket) => socket,
            Kind::Layered(layered) => match layered.get_mut() {
                Layered::Tls(stream) => stream.get_mut().0,
                Layered::Pipe(_) => return Ok(self),
            },
        };
        *socket = TcpStream::from_std(socket.as_fd().try_clone_to_owned()?.into())?;
        Ok(self)
    }

    /// What the TLS handshake settled, if there was one.
    pub(crate) fn tls<T>(&self, look: impl FnOnce(&TlsStream<TcpStream>) -> Option<T>) -> Option<T> {
        let Kind::Layered(layered) = &self.0 else { return None };
        let Layered::Tls(stream) = &*layered.lock() else { return None };
        look(stream)
    }
}

impl Reader<'_> {
    /// Returns when the other end has closed a socket. It reads nothing, so it must poll: unread bytes keep
    /// a socket ready.
    pub async fn closed(&self) {
        let is_end = |ready: io::Result<tokio::io::Ready>| !ready.is_ok_and(|ready| !ready.is_read_closed());
        loop {
            let has_ended = match &self.0 {
                Kind::Plain(socket) => is_end(socket.ready(Interest::READABLE).await),
                Kind::Layered(layered) => match &*layered.lock() {
                    Layered::Tls(stream) => {
                        stream.get_ref().0.ready(Interest::READABLE).now_or_never().is_some_and(is_end)
                    }
                    Layered::Pipe(_) => false,
                },
            };
            if has_ended {
                return;
            }
            tokio::time::sleep(CLOSED_POLL_INTERVAL).await;
        }
    }
}

impl Writer<'_> {
    /// The socket, if bytes go to it as they are, so that the kernel can send files.
    pub fn plain(&self) -> Option<&TcpStream> {
        match &self.0 {
            Kind::Plain(socket) => Some(socket.as_ref()),
            Kind::Layered(_) => None,
        }
    }
}

macro_rules! forward {
    ($this:ident.$method:ident($($argument:ident),*)) => {
        match &mut $this.get_mut().0 {
            Kind::Plain(socket) => Pin::new(socket).$method($($argument),*),
            Kind::Layered(layered) => match &mut *layered.lock() {
                Layered::Tls(stream) => Pin::new(stream).$method($($argument),*),
                Layered::Pipe(stream) => Pin::new(stream).$method($($argument),*),
            },
        }
    };
}

type Polled<T = ()> = Poll<io::Result<T>>;

macro_rules! readable {
    ($($type:ty),*) => {$(
        impl AsyncRead for $type {
            fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Polled {
                forward!(self.poll_read(cx, buffer))
            }
        }
    )*};
}

macro_rules! writable {
    ($($type:ty),*) => {$(
        impl AsyncWrite for $type {
            fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Polled<usize> {
                forward!(self.poll_write(cx, bytes))
            }

            fn poll_write_vectored(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                parts: &[IoSlice<'_>],
            ) -> Polled<usize> {
                forward!(self.poll_write_vectored(cx, parts))
            }

            fn is_write_vectored(&self) -> bool {
                true
            }

            fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
                forward!(self.poll_flush(cx))
            }

            fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
                forward!(self.poll_shutdown(cx))
            }
        }
    )*};
}

readable!(Stream, Reader<'_>);
writable!(Stream, Writer<'_>);
