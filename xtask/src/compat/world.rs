//! What a test is given: a running broker, and the means to start clients against it.
//!
//! Only this module holds the brokers' processes.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, anyhow};
use xtask::broker::{Broker, Builder, Kind};
use xtask::cluster::Cluster;
use xtask::process;

use super::clients::{Client, Library};
use super::command::finish;
use super::driver::Driver;
use super::fixture::Fixture;
use super::member::{Member, Subscription};
use super::programs::Programs;

/// Background work that a test waits for happens at once; groups of the consumer protocol may be as quick as
/// classic ones; a killed member is soon missed; all else keeps its default.
const SETTINGS: &[(&str, &str)] = &[
    ("group.consumer.min.session.timeout.ms", "6000"),
    ("group.consumer.max.session.timeout.ms", "1800000"),
    ("group.consumer.min.heartbeat.interval.ms", "300"),
    ("group.min.session.timeout.ms", "3000"),
    ("log.initial.task.delay.ms", "0"),
    ("log.retention.check.interval.ms", "500"),
    ("log.cleaner.backoff.ms", "500"),
];

/// Nothing is measured here, so Kafka may as well start fast.
const KAFKA_JVM: [&str; 3] = ["-Xmx1G", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"];

pub struct World {
    pub kind: Kind,
    pub bootstrap: String,
    pub programs: Arc<Programs>,
    cluster: Mutex<Cluster>,
}

impl World {
    pub fn start(kind: Kind, nodes: usize) -> Result<World> {
        World::with_programs(World::builder(kind), nodes, Arc::new(Programs::install()?))
    }

    /// Runs `test` with brokers of its own, which it may stop.
    pub fn with_own_broker(&self, test: impl FnOnce(&World) -> Result<()>) -> Result<()> {
        self.with_cluster(self.kind, self.nodes().len(), test)
    }

    /// The same, whatever the suite is run against.
    pub fn with_cluster(
        &self,
        kind: Kind,
        nodes: usize,
        test: impl FnOnce(&World) -> Result<()>,
    ) -> Result<()> {
        self.with_brokers(World::builder(kind), nodes, test)
    }

    pub fn builder(kind: Kind) -> Builder {
        let builder = Broker::builder(kind).jvm_options(&KAFKA_JVM);
        SETTINGS.iter().fold(builder, |builder, (key, value)| builder.set(key, value))
    }

    pub fn with_brokers(
        &self,
        builder: Builder,
        nodes: usize,
        test: impl FnOnce(&World) -> Result<()>,
    ) -> Result<()> {
        let world = World::with_programs(builder, nodes, Arc::clone(&self.programs))?;
        test(&world).map_err(|error| {
            let logs: Vec<_> =
                world.cluster().nodes.iter().map(|node| process::tail(&node.log(), 10)).collect();
            anyhow!("{error:#}\nthe end of each broker's log:\n{}", logs.join("\n\n"))
        })
    }

    fn with_programs(builder: Builder, nodes: usize, programs: Arc<Programs>) -> Result<World> {
        let cluster = Cluster::start(builder, nodes)?;
        // One address, so that clients must find the other nodes by themselves.
        Ok(World {
            kind: cluster.nodes[0].kind(),
            bootstrap: cluster.nodes[0].address().to_string(),
            programs,
            cluster: Mutex::new(cluster),
        })
    }

    fn cluster(&self) -> MutexGuard<'_, Cluster> {
        self.cluster.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Each node's id, and where clients reach it.
    pub fn nodes(&self) -> Vec<(i32, SocketAddr)> {
        (1..).zip(self.cluster().nodes.iter().map(Broker::address)).collect()
    }

    /// The bootstrap list for a client that must start while a node is down.
    pub fn all_addresses(&self) -> String {
        self.cluster().bootstrap()
    }

    /// One of the first node's further listeners.
    pub fn listener(&self, name: &str) -> SocketAddr {
        self.cluster().nodes[0].listener(name)
    }

    /// A directory that holds one directory for each partition, whose name starts with `<topic>-`.
    pub fn logs_dir(&self) -> PathBuf {
        let data_dir = self.cluster().nodes[0].data_dir().to_owned();
        if self.kind == Kind::Tidelog { data_dir.join("logs") } else { data_dir }
    }

    /// `kill -9`, then a start on the same files and ports.
    pub fn crash_and_restart(&self) -> Result<()> {
        let mut cluster = self.cluster();
        cluster.nodes.iter_mut().try_for_each(Broker::kill)?;
        cluster.restart()
    }

    /// `kill -9` of one node, then `meanwhile`, then its start.
    pub fn without_node<T>(&self, id: i32, meanwhile: impl FnOnce() -> Result<T>) -> Result<T> {
        self.cluster().nodes[id as usize - 1].kill()?;
        let outcome = meanwhile();
        self.cluster().nodes[id as usize - 1].restart().and(outcome)
    }

    /// Only the node behind [`World::logs_dir`] is stopped cleanly.
    pub fn shut_down(&self) -> Result<()> {
        let mut cluster = self.cluster();
        cluster.nodes[0].terminate()?;
        cluster.nodes.iter_mut().try_for_each(Broker::kill)
    }

    /// Fails if a broker has died, but starts it again so that later tests get their chance.
    pub fn revive(&self) -> Result<()> {
        let revive = |node: &mut Broker| node.check_alive().or_else(|death| node.restart().and(Err(death)));
        self.cluster().nodes.iter_mut().try_for_each(revive)
    }

    pub fn driver(&self, client: Client) -> Result<Driver> {
        Driver::spawn(client.to_string(), self.programs.driver_command(client, &self.bootstrap))
    }

    pub fn join(&self, client: Client, subscription: Subscription) -> Result<Member> {
        if !client.has_new_groups {
            return Member::start(self.driver(client)?, subscription);
        }
        let session = format!("consumer.session.timeout.ms={}", subscription.session_ms);
        let mut configure = Command::new(&self.programs.tidelog);
        configure.args(["-b", &self.bootstrap, "config", "group", subscription.group]);
        finish(configure.args([&session, "consumer.heartbeat.interval.ms=300"]), "")?.success()?;
        Member::start(self.driver(client)?, Subscription { assignor: "server", ..subscription })
    }

    pub fn fixture(&self) -> Result<Fixture> {
        self.bystander(Library::FranzGo).map(Fixture)
    }

    /// For [`Driver::scan`].
    pub fn witness(&self) -> Result<Driver> {
        self.bystander(Library::ConfluentKafka)
    }

    /// A client that is not under test, and works whichever node is down.
    fn bystander(&self, library: Library) -> Result<Driver> {
        let client = library.current();
        Driver::spawn(client.to_string(), self.programs.driver_command(client, &self.all_addresses()))
    }
}

/// A name for a topic or group that no other test uses.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}-{:012x}", fastrand::u64(..1 << 48))
}
