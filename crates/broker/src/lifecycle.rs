//! Starting and stopping a broker.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tidelog_cluster::{AccessChange, BrokerEpoch, Command, Endpoint, Image, PartitionState, Registration};
use tidelog_quorum::{Quorum, VoterId};
use tidelog_replica::Replica;
use tidelog_storage::{OsDisk, Recovered, Store};
use tidelog_wire::PartitionId;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::task::{JoinSet, block_in_place};
use uuid::Uuid;

use crate::catalog::SharedCatalog;
use crate::control::{Control, Steward};
use crate::data_dir::DataDir;
use crate::host::{Halt, Host};
use crate::http::{Entrance, Readiness};
use crate::listeners::Address;
use crate::node::Node;
use crate::peers::{Handoffs, Identity, RaftDialer};
use crate::space::Space;
use crate::upkeep::{Upkeep, retention, warden};
use crate::{Config, Error, clock, connection, groups, http, lag, queries, replication, transactions};

const WAITING_LINKS: usize = 64;

/// A running broker. Dropping it without [`Broker::stop`] loses nothing, but the next start is a recovery.
pub struct Broker {
    kafka_addresses: Vec<SocketAddr>,
    http_address: SocketAddr,
    readiness: Arc<Readiness>,
    epoch: BrokerEpoch,
    node: Arc<Node>,
    tasks: JoinSet<()>,
    steward: Option<Steward>,
    upkeep: Upkeep,
    data_dir: DataDir,
}

fn address_of(listener: &TcpListener) -> SocketAddr {
    listener.local_addr().expect("it is bound")
}

impl Broker {
    /// Returns when clients are being served. In a cluster, that takes a majority of the voters.
    pub async fn start(config: Config) -> Result<Self, Error> {
        let halt = Halt::default();
        tokio::select! {
            started = Self::start_unless_halted(Arc::new(config), halt.clone()) => started,
            cause = halt.pulled() => Err(cause),
        }
    }

    async fn start_unless_halted(config: Arc<Config>, halt: Halt) -> Result<Self, Error> {
        if config.layers().flag("io.portable") {
            tidelog_platform::use_fallbacks();
        }
        let mut data_dir = DataDir::open(&config.data_dir, config.node_id)?;
        let (mut sockets, mut endpoints) = (Vec::new(), Vec::new());
        for listener in &config.listeners {
            let socket = listener.address.bind("--listen").await?;
            endpoints.push(listener.endpoint(address_of(&socket).port()));
            sockets.push(socket);
        }
        let catalog = SharedCatalog::new(data_dir.node, config.fixed.clone());
        let http_socket = config.http.bind("--http").await?;
        let (http_address, readiness) =
            (address_of(&http_socket), Arc::new(Readiness::new(data_dir.node, catalog.clone())));
        let mut tasks = JoinSet::new();
        let kafka_addresses = Vec::from_iter(sockets.iter().map(address_of));
        config.security.warn_of_openings(&kafka_addresses, http_address);
        let web = lag::web_settings(&config, http_address);
        let watch = block_in_place(|| lag::open_watch(&config, &web.url));
        let (guests, incoming_guests) = mpsc::channel(WAITING_LINKS);
        let entrance = Entrance::new(data_dir.node, config.clone(), kafka_addresses[0], guests.clone());
        let routes = tidelog_web::routes(entrance.clone(), web);
        tasks.spawn(http::serve(http_socket, config.security.http.tls.clone(), readiness.clone(), routes));

        let (replication, incoming_links) = mpsc::channel(WAITING_LINKS);
        let (queries, incoming_queries) = mpsc::channel(WAITING_LINKS);
        let links = Handoffs { replication, queries, guests };
        let (control, steward) =
            take_part(&mut data_dir, (config.clone(), catalog.clone(), halt.clone()), links, &mut tasks)
                .await?;
        control.join().await?;

        let image = catalog.read().image.clone();
        let disk = Arc::new(OsDisk::new(config.limits.open_files(0)));
        let (store, recovered) = block_in_place(|| open_logs(disk.clone(), &data_dir, &image))?;
        let epoch = control
            .register(registration(&config, &control.me, &image, endpoints, &data_dir, &recovered)?)
            .await?;
        let is_news = |id: &Uuid| control.me.cluster.set(*id).is_ok() || data_dir.former_id.is_some();
        if let Some(cluster) = catalog.read().image.cluster_id().filter(is_news) {
            data_dir.note_cluster(cluster)?;
        }

        add_first_user(&config, &control, &catalog).await;

        let floor = catalog.read().layers().optional("log.disk.min.free.bytes");
        let space = Space::new(data_dir.path.clone(), floor);
        let (host, queues) = Host::new(store, space, halt);
        catalog.start_hosting(host.clone(), epoch, recovered);
        let node = Arc::new(Node::new(data_dir.node, config, catalog, control, (host, disk), watch));
        let upkeep = Upkeep::start(&node, queues.chores)?;
        tasks.spawn(replication::keep_links(node.clone(), incoming_links));
        tasks.spawn(replication::tick(node.clone(), queues.ticks));
        tasks.spawn(replication::pass_on(node.clone(), queues.commands));
        tasks.spawn(queries::serve(node.clone(), incoming_queries));
        tasks.spawn(retention::enforce(node.clone()));
        tasks.spawn(warden::watch(node.clone()));
        tasks.spawn(groups::keep_time(node.clone()));
        tasks.spawn(groups::losses::enter(node.clone()).await);
        tasks.spawn(transactions::keep_time(node.clone()));
        tasks.spawn(transactions::markers::keep_writing(node.clone()));
        tasks.spawn(lag::keep_watch(node.clone()));
        tasks.spawn(connection::guests::serve(node.clone(), incoming_guests));
        entrance.open(&node);
        for (socket, door) in sockets.into_iter().zip(&node.config.security.doors) {
            tasks.spawn(connection::accept(node.clone(), socket, door.clone()));
        }
        readiness.set_serving(true);
        Ok(Self { kafka_addresses, http_address, readiness, epoch, node, tasks, steward, upkeep, data_dir })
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
        self.node.host.halt.pulled().await
    }

    /// Hands its partitions over, closes every connection, and makes every log durable.
    pub async fn stop(mut self) -> Result<(), Error> {
        self.readiness.set_serving(false);
        self.node.control.hand_over(self.epoch).await;
        self.tasks.shutdown().await;
        self.node.watch.save(true).await;
        drop(self.steward);
        self.node.control.quorum.stop().await;
        block_in_place(|| {
            drop(self.upkeep);
            let replicas =
                self.node.catalog.stop_hosting().into_iter().filter_map(|partition| partition.close());
            let logs: Vec<_> = replicas.map(Replica::into_log).map(Mutex::new).collect();
            self.node.host.store.checkpoint_all(|| logs)?;
            // It is refused after a failed sync, which may have left nothing for the checkpoint to do.
            self.node.host.halt.check()?;
            self.data_dir.note_clean_stop()
        })
    }
}

/// Opens the metadata log and, unless this node is on its own, the port for other nodes.
async fn take_part(
    data_dir: &mut DataDir,
    (config, catalog, halt): (Arc<Config>, SharedCatalog, Halt),
    links: Handoffs,
    tasks: &mut JoinSet<()>,
) -> Result<(Control, Option<Steward>), Error> {
    let voter = VoterId { node: data_dir.node.0, directory: data_dir.id };
    let cluster = data_dir.cluster.map_or_else(OnceLock::new, OnceLock::from);
    let (seeds, trust) = (config.seeds.clone(), config.security.peers.clone());
    let me = Arc::new(Identity { voter, run: Uuid::new_v4(), cluster, seeds, trust });
    let quorum = match Quorum::open(&data_dir.metadata(), voter, catalog.clone(), RaftDialer(me.clone()))
        .await
    {
        // The other voters must be a majority without this one.
        Err(error) if error.is_damage && me.seeds.0.len() > if me.seeds.lists(me.node()) { 2 } else { 0 } => {
            let kept = data_dir.replace_metadata()?;
            tracing::error!(
                "the metadata is damaged ({error}), and is kept as {}. This node fetches it from the others",
                kept.display()
            );
            return Box::pin(take_part(data_dir, (config, catalog, halt), links, tasks)).await;
        }
        opened => opened?,
    };
    let status = quorum.status();
    if status.members.is_empty() && data_dir.former_id.is_none() {
        data_dir.check_blank()?;
    }

    // A member of a larger cluster remembers its address, so the flags are needed only to change it.
    let listed = me.seeds.0.get(&me.node());
    let remembered = status.member(voter).filter(|_| status.members.len() > 1).map(|member| &member.address);
    let own = listed.or(remembered).map(|address| Address::parse(address)).transpose()?;
    let (socket, address) = match config.peer_listener.clone().or(own) {
        Some(wanted) => {
            let socket = wanted.bind("--peers or --peer-listen").await?;
            me.trust.check(address_of(&socket))?;
            let address = listed
                .cloned()
                .unwrap_or_else(|| wanted.seen_from_outside(address_of(&socket).port()).to_string());
            (Some(socket), address)
        }
        None if me.seeds.0.is_empty() => (None, String::new()),
        None => {
            let cause =
                format!("node {} is not in the list of peers, and has no address of its own", me.node());
            return Err(Error::new(
                cause,
                "give it its --node-id from the list, or --peer-listen to join without a vote",
            ));
        }
    };

    let (control, deciding) = Control::new(me, address, quorum, (config, catalog, halt.clone()));
    tasks.spawn(deciding);
    let watched = control.clone();
    tasks.spawn(async move { halt.pull(watched.quorum.failure().await) });
    let steward = socket.map(|socket| Steward::start(control.clone(), socket, links)).transpose();
    Ok((control, steward.map_err(Error::no_thread)?))
}

async fn add_first_user(config: &Config, control: &Control, catalog: &SharedCatalog) {
    let has_none = || catalog.read().image.users().is_empty();
    let security = &config.security;
    while let Some((name, credentials)) = security.first_user.clone().filter(|_| has_none()) {
        match control.run(Command::Access(AccessChange::AddFirstUser(name, credentials))).await {
            Ok(_) => return,
            Err(refusal) => tracing::warn!("waiting to create the first user: {refusal}"),
        }
    }
    if has_none() && security.doors.iter().all(|door| door.has_login() && door.own_users.is_empty()) {
        tracing::warn!(
            "there is no user, so nobody can log in\n  help: set first.user and first.user.password.file"
        );
    }
}

fn open_logs(disk: Arc<OsDisk>, data_dir: &DataDir, image: &Image) -> Result<(Store, Recovered), Error> {
    if image.cluster_id().is_none() {
        data_dir.check_blank()?;
    }
    let is_ours = |id| image.partition(id).is_some_and(|state| state.replicas.contains(&data_dir.node));
    let (store, recovered) =
        Store::open(disk, &data_dir.path, |id| is_ours(id) || image.never_had(id), clock::wall_ms())?;
    // Going on would delete such a log, or give out its epochs and producer ids a second time.
    for (id, log) in &recovered {
        let is_newer = |state: &PartitionState| log.as_ref().is_ok_and(|log| log.last_epoch() > state.epoch);
        if image.partition(*id).is_none_or(is_newer) {
            let (logs, PartitionId { topic, partition }) = (data_dir.path.join("logs"), id);
            let cause =
                format!("the log {}/*-{partition}.{topic} is newer than the metadata", logs.display());
            return Err(Error::new(
                cause,
                "restore the whole data directory from one backup, or move that log away",
            ));
        }
    }
    for unusable in recovered.values().filter_map(|log| log.as_ref().err()) {
        tracing::error!("a partition is not served: {unusable}");
    }
    Ok((store, recovered))
}

fn registration(
    config: &Config,
    me: &Identity,
    image: &Image,
    endpoints: Vec<Endpoint>,
    data_dir: &DataDir,
    recovered: &Recovered,
) -> Result<Registration, Error> {
    Ok(Registration {
        cluster_id: image.cluster_id().unwrap_or_else(Uuid::new_v4),
        id: me.node(),
        replaces: image.brokers().get(&me.node()).map(|before| before.epoch),
        run: me.run,
        directory: data_dir.id,
        former_directory: data_dir.former_id,
        endpoints,
        rack: config.layers().text("broker.rack"),
        crashed: !data_dir.take_clean_stop()?,
        damaged: recovered.iter().filter(|(_, log)| log.is_err()).map(|(id, _)| *id).collect(),
    })
}
