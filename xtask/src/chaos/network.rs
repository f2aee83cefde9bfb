//! A network namespace for each node, joined by a bridge in ours, and the rules that cut it.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use xtask::process::{self, wait_for};

pub type NodeId = u8;

pub const NODES: [NodeId; 3] = [1, 2, 3];
pub const KAFKA_PORT: u16 = 9092;
pub const PEER_PORT: u16 = 9093;
pub const HTTP_PORT: u16 = 9308;
/// The clients and this program are at the bridge itself.
const HUB: u8 = 254;

fn host(number: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 0, 0, number)
}

pub fn address(node: NodeId, port: u16) -> SocketAddr {
    (host(node), port).into()
}

/// Packets are dropped without a word, as by a broken link.
#[derive(Clone, Copy)]
pub enum Cut {
    /// Everything to and from a node, the clients' packets included.
    Node(NodeId),
    /// Every packet in one direction.
    Packets { from: NodeId, to: NodeId },
    /// What one node sends to the other's node-to-node port. Connections made the other way still work.
    Calls { from: NodeId, to: NodeId },
}

pub struct Network {
    /// A namespace with no name lasts as long as a process is in it.
    anchors: Vec<Child>,
}

fn ip(mut command: Command, arguments: &str) -> Result<()> {
    process::output(command.args(arguments.split(' '))).map(drop)
}

impl Network {
    pub fn create() -> Result<Network> {
        let here = |arguments: &str| ip(Command::new("ip"), arguments);
        here("link add hub up type bridge")?;
        here(&format!("address add {}/24 dev hub", host(HUB)))?;
        let mut network = Network { anchors: Vec::new() };
        for node in NODES {
            let mut anchor = Command::new("unshare");
            anchor.args(["--net", "sleep", "infinity"]).stdin(Stdio::null());
            let anchor = anchor.spawn().with_context(|| process::cannot_start(&anchor))?;
            let pid = anchor.id();
            network.anchors.push(anchor);
            wait_for("a network namespace", Duration::from_secs(60), || {
                let is_apart =
                    fs::read_link(format!("/proc/{pid}/ns/net"))? != fs::read_link("/proc/self/ns/net")?;
                Ok(is_apart.then_some(()))
            })?;

            here(&format!("link add node{node} up master hub type veth peer name eth0 netns {pid}"))?;
            let there = |arguments: &str| ip(network.command(node, "ip"), arguments);
            there(&format!("address add {}/24 dev eth0", host(node)))?;
            there("link set eth0 up")?;
            there("link set lo up")?;
            network.nft(node, "add table ip cuts")?;
            for hook in ["input", "output"] {
                network.nft(
                    node,
                    &format!("add chain ip cuts {hook} {{ type filter hook {hook} priority 0; }}"),
                )?;
            }
        }
        Ok(network)
    }

    /// The program takes the place of `nsenter`, so signals reach it.
    pub fn command(&self, node: NodeId, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        let anchor = &self.anchors[usize::from(node - 1)];
        command.args(["--net", "--target", &anchor.id().to_string()]).arg(program);
        command
    }

    fn nft(&self, node: NodeId, script: &str) -> Result<()> {
        process::output(self.command(node, "nft").arg(script)).map(drop)
    }

    pub fn cut(&self, cut: Cut) -> Result<()> {
        let refuse = |node, matching: String| self.nft(node, &format!("add rule ip cuts {matching} drop"));
        match cut {
            Cut::Node(node) => {
                refuse(node, "input iifname eth0".into())?;
                refuse(node, "output oifname eth0".into())
            }
            Cut::Packets { from, to } => refuse(to, format!("input ip saddr {}", host(from))),
            Cut::Calls { from, to } => {
                refuse(to, format!("input ip saddr {} tcp dport {PEER_PORT}", host(from)))
            }
        }
    }

    pub fn heal(&self) -> Result<()> {
        NODES.into_iter().try_for_each(|node| self.nft(node, "flush table ip cuts"))
    }
}
