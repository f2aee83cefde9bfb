//! Starting and stopping a broker.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tidelog_cluster::{Command, Image, Registration};
use tidelog_quorum::{Quorum, VoterId};
use tidelog_replica::Replica;
use tidelog_storage::{OsDisk, Recovered, Store};
use tokio::net::TcpListener;
use tokio::task::{JoinSet, block_in_place};
use uuid::Uuid;

use crate::catalog::SharedCatalog;
use crate::control::Control;
use crate::data_dir::DataDir;
use crate::host::{Halt, Host};
use crate::node::Node;
use crate::upkeep::Upkeep;
use crate::{Config, Error, clock, connection, groups, http};

/// A running broker. Dropping it without [`Broker::stop`] loses nothing, but the next start is a recovery.
pub struct Broker {
    kafka_addresses: Vec<SocketAddr>,
    http_address: SocketAddr,
    ready: Arc<AtomicBool>,
    node: Arc<Node>,
    host: Arc<Host>,
    quorum: Arc<Quorum>,
    tasks: JoinSet<()>,
    upkeep: Upkeep,
    data_dir: DataDir,
}

fn address_of(listener: &TcpListener) -> SocketAddr {
    listener.local_addr().expect("it is bound")
}

impl Broker {
    /// Returns when clients are being served.
    pub async fn start(config: Config) -> Result<Self, Error> {
        let data_dir = DataDir::open(&config.data_dir, config.node_id)?;
        let (mut sockets, mut endpoints) = (Vec::new(), Vec::new());
        for listener in &config.listeners {
            let socket = listener.address.bind("--listen").await?;
            endpoints.push(listener.endpoint(address_of(&socket).port()));
            sockets.push(socket);
        }
        let http_socket = config.http.bind("--http").await?;
        let (http_address, ready) = (address_of(&http_socket), Arc::new(AtomicBool::new(false)));
        let mut tasks = JoinSet::new();
        tasks.spawn(http::serve(http_socket, ready.clone()));

        let (id, halt) = (data_dir.node, Halt::default());
        let catalog = SharedCatalog::new(id, config.fixed.clone());
        let voter = VoterId { node: id.0, directory: data_dir.id };
        let quorum = Arc::new(Quorum::start(&data_dir.metadata(), voter, catalog.clone()).await?);
        let (control, controlling) =
            Control::new(id, config.fixed.clone(), &catalog, quorum.clone(), halt.clone());
        tasks.spawn(controlling);

        let image = catalog.read().image.clone();
        let crashed = !data_dir.take_clean_stop()?;
        let (store, recovered) = block_in_place(|| open_logs(&data_dir, &image))?;
        let registration = Registration {
            cluster_id: image.cluster_id().unwrap_or_else(Uuid::new_v4),
            id,
            replaces: image.brokers().get(&id).map(|before| before.epoch),
            run: Uuid::new_v4(),
            directory: data_dir.id,
            endpoints,
            peer_address: None,
            rack: config.layers().text("broker.rack"),
            crashed,
            damaged: recovered.iter().filter(|(_, log)| log.is_err()).map(|(id, _)| *id).collect(),
        };
        if control.run(Command::Register(registration)).await.is_err() {
            return Err(halt.pulled().await);
        }
        let epoch = catalog.read().image.brokers()[&id].epoch;
        let (chores, chore_queue) = mpsc::channel();
        let host = Arc::new(Host::new(store, halt, chores));
        catalog.start_hosting(host.clone(), epoch, recovered);

        let node = Arc::new(Node::new(id, config, catalog, control));
        let upkeep = Upkeep::start(&node, &host, chore_queue)?;
        tasks.spawn(groups::keep_time(node.clone()));
        let kafka_addresses = sockets.iter().map(address_of).collect();
        for (socket, listener) in sockets.into_iter().zip(&node.config.listeners) {
            tasks.spawn(connection::accept(node.clone(), socket, listener.name.as_str().into()));
        }
        ready.store(true, Ordering::Relaxed);
        Ok(Self { kafka_addresses, http_address, ready, node, host, quorum, tasks, upkeep, data_dir })
    }

    /// One for each listener.
    pub fn kafka_addresses(&self) -> &[SocketAddr] {
        &self.kafka_addresses
    }

    pub fn http_address(&self) -> SocketAddr {
        self.http_address
    }

    /// Returns if the broker can no longer keep its promises. It must then be dropped, not stopped.
    pub async fn failure(&self) -> Error {
        self.host.halt.pulled().await
    }

    /// Closes every connection, and makes every log durable.
    pub async fn stop(mut self) -> Result<(), Error> {
        self.ready.store(false, Ordering::Relaxed);
        self.tasks.shutdown().await;
        self.quorum.stop().await;
        block_in_place(|| {
            drop(self.upkeep);
            let replicas =
                self.node.catalog.stop_hosting().into_iter().filter_map(|partition| partition.close());
            let logs: Vec<_> = replicas.map(Replica::into_log).map(Mutex::new).collect();
            self.host.store.checkpoint_all(|| logs)?;
            self.data_dir.note_clean_stop()
        })
    }
}

fn open_logs(data_dir: &DataDir, image: &Image) -> Result<(Store, Recovered), Error> {
    if image.cluster_id().is_none() {
        data_dir.check_blank()?;
    }
    // Half of the file handles are left for sockets.
    let disk = Arc::new(OsDisk::new(raise_file_limit() / 2));
    let wanted = |id| image.partition(id).is_some_and(|state| state.replicas.contains(&data_dir.node));
    let (store, recovered) = Store::open(disk, &data_dir.path, wanted, clock::wall_ms())?;
    for unusable in recovered.values().filter_map(|log| log.as_ref().err()) {
        tracing::error!("a partition is not served: {unusable}");
    }
    Ok((store, recovered))
}

/// Gives how many files this process may have open.
fn raise_file_limit() -> usize {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |files| files as usize)
}
