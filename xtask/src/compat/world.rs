//! What a test is given: a running broker, and the means to start clients against it.
//!
//! Only this module holds the broker's process. Tests act on all nodes at once, however many there are.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, anyhow};
use xtask::broker::{Broker, Kind};
use xtask::process;

use super::clients::{Client, Library};
use super::driver::Driver;
use super::fixture::Fixture;
use super::member::{Member, Subscription};
use super::programs::Programs;

/// Background work that a test waits for happens at once; all else keeps its default.
const SETTINGS: [(&str, &str); 3] = [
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
    broker: Mutex<Broker>,
}

impl World {
    pub fn start(kind: Kind) -> Result<World> {
        World::with_programs(kind, Arc::new(Programs::install()?))
    }

    /// Runs `test` with a broker of its own, which it may stop.
    pub fn with_own_broker(&self, test: impl FnOnce(&World) -> Result<()>) -> Result<()> {
        let world = World::with_programs(self.kind, Arc::clone(&self.programs))?;
        test(&world).map_err(|error| {
            anyhow!("{error:#}\nthe end of the broker's log:\n{}", process::tail(&world.broker().log(), 10))
        })
    }

    fn with_programs(kind: Kind, programs: Arc<Programs>) -> Result<World> {
        let builder = Broker::builder(kind).jvm_options(&KAFKA_JVM);
        let broker =
            SETTINGS.iter().fold(builder, |builder, (key, value)| builder.set(key, value)).start()?;
        Ok(World { kind, bootstrap: broker.address().to_string(), programs, broker: Mutex::new(broker) })
    }

    fn broker(&self) -> MutexGuard<'_, Broker> {
        self.broker.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Each node's id, and where clients reach it.
    pub fn nodes(&self) -> Vec<(i32, SocketAddr)> {
        vec![(1, self.broker().address())]
    }

    /// A directory that holds one directory for each partition, whose name starts with `<topic>-`.
    pub fn logs_dir(&self) -> PathBuf {
        match self.kind {
            Kind::Tidelog => self.broker().data_dir().join("logs"),
            Kind::Kafka => self.broker().data_dir().to_owned(),
        }
    }

    /// `kill -9`, then a start on the same files and ports.
    pub fn crash_and_restart(&self) -> Result<()> {
        let mut broker = self.broker();
        broker.kill()?;
        broker.restart().map(drop)
    }

    pub fn shut_down(&self) -> Result<()> {
        self.broker().terminate().map(drop)
    }

    /// Fails if the broker has died, but starts it again so that later tests get their chance.
    pub fn revive(&self) -> Result<()> {
        let mut broker = self.broker();
        broker.check_alive().or_else(|death| broker.restart().and(Err(death)))
    }

    pub fn driver(&self, client: Client) -> Result<Driver> {
        Driver::spawn(client.to_string(), self.programs.driver_command(client, &self.bootstrap))
    }

    pub fn join(&self, client: Client, subscription: Subscription) -> Result<Member> {
        Member::start(self.driver(client)?, subscription)
    }

    pub fn fixture(&self) -> Result<Fixture> {
        self.driver(Library::FranzGo.current()).map(Fixture)
    }
}

/// A name for a topic or group that no other test uses.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}-{:012x}", fastrand::u64(..1 << 48))
}
