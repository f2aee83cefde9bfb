//! The nodes, their network and their clients, and what is done to them. Every wait watches all of them.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::clients::Clients;
use super::health::{self, Whole};
use super::network::{Cut, NODES, Network, NodeId};
use super::node::Node;
use super::replicas::Copy;
use super::sandbox;
use super::schedule::{Blow, Fault};

/// Generous, for a busy machine. What has not happened by then is taken to be stuck.
const PATIENCE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(100);

pub struct World {
    network: Network,
    nodes: Vec<Node>,
    pub clients: Clients,
}

impl World {
    pub fn start(scratch: &Path, seed: u64) -> Result<World> {
        let network = Network::create()?;
        let nodes = NODES.iter().map(|&id| Node::new(id, &network, scratch)).collect::<Result<_>>()?;
        let mut world = World { network, nodes, clients: Clients::start(scratch, seed)? };
        world.heal()?;
        world.until("the load did not start", |world| {
            ensure!(world.clients.checker().started, "the topics are not created");
            Ok(())
        })?;
        Ok(world)
    }

    fn node(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[usize::from(id - 1)]
    }

    fn watch(&mut self) -> Result<()> {
        ensure!(!sandbox::is_abandoned(), "interrupted");
        self.nodes.iter_mut().try_for_each(Node::watch)?;
        self.clients.watch()
    }

    /// An error from `probe` says what is still missing.
    fn until<T>(&mut self, failure: &str, probe: impl Fn(&World) -> Result<T>) -> Result<T> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            self.watch()?;
            match probe(self) {
                Ok(value) => return Ok(value),
                Err(missing) if Instant::now() > deadline => bail!("{failure} in {PATIENCE:?}: {missing:#}"),
                Err(_) => thread::sleep(POLL),
            }
        }
    }

    pub fn pass(&mut self, time: Duration) -> Result<()> {
        let end = Instant::now() + time;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            self.watch()?;
            thread::sleep(left.min(POLL));
        }
        Ok(())
    }

    /// Tells `announce` what is about to be done.
    pub fn strike(&mut self, blow: &Blow, controller: NodeId, announce: impl Fn(&str)) -> Result<()> {
        let order @ [a, b, c] = blow.nodes(controller);
        let cut = |what: String, cuts: &[Cut]| {
            announce(&what);
            cuts.iter().try_for_each(|&cut| self.network.cut(cut))
        };
        let calls = |from, to| Cut::Calls { from, to };
        let packets = |from, to| Cut::Packets { from, to };
        match blow.fault {
            Fault::KillOne | Fault::KillController => self.kill(&order[..1], announce),
            Fault::KillTwo => self.kill(&order[..2], announce),
            Fault::KillAll => self.kill(&order, announce),
            Fault::Freeze => {
                announce(&format!("freeze {a}"));
                self.node(a).freeze()
            }
            Fault::Isolate => cut(format!("isolate {a}"), &[Cut::Node(a)]),
            Fault::IsolateFromPeers => cut(
                format!("cut {a} off from its peers"),
                &[calls(a, b), calls(a, c), calls(b, a), calls(c, a)],
            ),
            Fault::DropPacketsOneWay if blow.variant => {
                cut(format!("drop packets from {a} to its peers"), &[packets(a, b), packets(a, c)])
            }
            Fault::DropPacketsOneWay => {
                cut(format!("drop packets to {a} from its peers"), &[packets(b, a), packets(c, a)])
            }
            Fault::DropCallsOneWay if blow.variant => {
                cut(format!("drop calls from {a}"), &[calls(a, b), calls(a, c)])
            }
            Fault::DropCallsOneWay => cut(format!("drop calls to {a}"), &[calls(b, a), calls(c, a)]),
            Fault::Bridge => cut(format!("part {a} from {b}; both see {c}"), &[packets(a, b), packets(b, a)]),
            Fault::Wipe => {
                announce(&format!("wipe {a}"));
                self.node(a).wipe()?;
                // At once, the others still count its former self as alive and in sync.
                if blow.variant { self.node(a).revive() } else { Ok(()) }
            }
            Fault::RollingRestart => order.into_iter().try_for_each(|id| {
                announce(&format!("restart {id}"));
                self.stop(&[id])?;
                self.node(id).revive()?;
                self.until("a restarted node did not become ready", |_| health::ready(id))
            }),
        }
    }

    fn kill(&mut self, ids: &[NodeId], announce: impl Fn(&str)) -> Result<()> {
        announce(&format!("kill {ids:?}"));
        // Frozen first, so that none lives to react to another's death.
        ids.iter().try_for_each(|&id| self.node(id).freeze())?;
        ids.iter().try_for_each(|&id| self.node(id).kill())
    }

    fn stop(&mut self, ids: &[NodeId]) -> Result<()> {
        ids.iter().try_for_each(|&id| self.node(id).begin_to_stop())?;
        self.until("SIGTERM did not take effect", |world| {
            match ids.iter().find(|&id| world.nodes[usize::from(id - 1)].is_running()) {
                Some(id) => bail!("node {id} is running"),
                None => Ok(()),
            }
        })
    }

    pub fn heal(&mut self) -> Result<()> {
        self.network.heal()?;
        self.nodes.iter_mut().try_for_each(Node::revive)
    }

    pub fn until_whole(&mut self) -> Result<Whole> {
        self.until("the cluster did not become whole", |_| health::whole())
    }

    pub fn until_served(&mut self) -> Result<()> {
        self.clients.checker().demand_progress();
        self.until("the clients did not go on", |world| match world.clients.checker().awaited() {
            Some(awaited) => bail!("{awaited} is not acknowledged"),
            None => Ok(()),
        })
    }

    /// Stops the load and then the nodes, and checks what they hold. Gives the bytes of all replicas.
    pub fn audit(&mut self) -> Result<usize> {
        self.clients.stop_load();
        // Its length grows with the run's, so the patience is for each step.
        while !self.clients.are_done() {
            let before = self.clients.checker().audited();
            self.until("the audit did not go on", |World { clients, .. }| {
                ensure!(
                    clients.are_done() || clients.checker().audited() > before,
                    "it has read {before} records"
                );
                Ok(())
            })?;
        }
        self.clients.checker().finish()?;
        let placement = self.until_whole()?.placement;
        self.stop(&NODES)?;

        let (ends, mut bytes) = (self.clients.checker().ends.clone(), 0);
        for (partition, end) in ends {
            let mut first = None;
            for &id in placement.get(&partition).with_context(|| format!("{partition} is gone"))? {
                let copy = Copy::read(&self.node(id).data_dir, &partition, end);
                let copy =
                    copy.with_context(|| format!("the replica of {partition} on node {id} is unsound"))?;
                bytes += copy.size_bytes();
                let Some((other, model)) = &first else {
                    first = Some((id, copy));
                    continue;
                };
                if let Some(offset) = copy.first_difference(model, partition.starts_with("__")) {
                    bail!("replicas differ: {partition} at offset {offset}, on nodes {other} and {id}");
                }
            }
        }
        Ok(bytes)
    }
}
