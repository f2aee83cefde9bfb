//! A Tidelog broker inside a test's own process. The `tidelog` program is this package's binary.
//!
//! ```
//! let broker = tidelog::TestBroker::start()?;
//! let bootstrap_servers = broker.address().to_string();
//! # std::net::TcpStream::connect(bootstrap_servers)?;
//! # Ok::<(), std::io::Error>(())
//! ```

use std::io;
use std::net::SocketAddr;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use tidelog_broker::{Broker, Config};
use tokio::sync::oneshot;

/// One node on free loopback ports, with its data in a temporary directory. Dropping it stops the node and
/// removes the directory.
///
/// It has threads of its own, so the test may use any async runtime, or none.
#[derive(Debug)]
pub struct TestBroker {
    address: SocketAddr,
    http_address: SocketAddr,
    running: Option<(oneshot::Sender<()>, JoinHandle<io::Result<()>>)>,
}

impl TestBroker {
    /// Returns when clients are being served.
    pub fn start() -> io::Result<Self> {
        Self::with_settings(&[])
    }

    /// The same, with broker settings such as `("num.partitions", "3")`.
    pub fn with_settings(settings: &[(&str, &str)]) -> io::Result<Self> {
        let home = tempfile::Builder::new().prefix("tidelog-test-").tempdir()?;
        let data_dir = home.path().to_string_lossy();
        let own = [("log.dirs", &*data_dir), ("listeners", "127.0.0.1:0"), ("http.listener", "127.0.0.1:0")];
        let settings = own.iter().chain(settings).map(|(key, value)| (key.to_string(), value.to_string()));
        let config = Config::new(settings).map_err(explain)?;

        let ((started, addresses), (stop, stop_wanted)) = (mpsc::channel(), oneshot::channel());
        let thread = thread::Builder::new().name("tidelog".into()).spawn(move || {
            let _home = home;
            let runtime =
                tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
            runtime.block_on(async {
                let broker = Broker::start(config).await.map_err(explain)?;
                let _ = started.send((broker.kafka_addresses()[0], broker.http_address()));
                let _ = stop_wanted.await;
                broker.stop().await.map_err(explain)
            })
        })?;
        match addresses.recv() {
            Ok((address, http_address)) => Ok(Self { address, http_address, running: Some((stop, thread)) }),
            Err(_) => Err(thread.join().ok().and_then(Result::err).unwrap_or(io::ErrorKind::Other.into())),
        }
    }

    /// For a client's `bootstrap.servers`.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Where the console, the metrics and the JSON API are.
    pub fn http_address(&self) -> SocketAddr {
        self.http_address
    }
}

impl Drop for TestBroker {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            // Its data is thrown away, so it does not matter how it stopped.
            let _ = thread.join();
        }
    }
}

fn explain(error: tidelog_broker::Error) -> io::Error {
    io::Error::other(format!("{}; {}", error.cause, error.help))
}
