//! `cargo xtask cluster`: three nodes on loopback, to try things against.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tokio::signal::unix::{SignalKind, signal};
use xtask::port::Port;
use xtask::process::{self, wait_for};
use xtask::workspace::{self, Profile};

const NODES: u16 = 3;
/// Node 1's ports for Kafka, HTTP and its peers. The other nodes count up from them.
const FIRST_PORTS: [u16; 3] = [9092, 9308, 9192];
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const STOP_PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// Use free ports in place of 9092 to 9094 (Kafka), 9308 to 9310 (HTTP) and 9192 to 9194 (peers)
    #[arg(long)]
    free_ports: bool,
    /// Keep the nodes' data and logs here, in place of a temporary directory
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// A setting for every node
    #[arg(long = "set", value_name = "KEY=VALUE")]
    settings: Vec<String>,
}

/// Dropping it kills the process.
struct Node {
    id: usize,
    child: Child,
    log: PathBuf,
}

pub fn run(args: Args) -> Result<()> {
    let binary = workspace::tidelog_binary(Profile::Dev)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(serve(&binary, args))
}

async fn serve(binary: &Path, args: Args) -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;

    let scratch = tempfile::Builder::new().prefix("tidelog-cluster-").tempdir()?;
    let home = args.data_dir.as_deref().unwrap_or(scratch.path());
    fs::create_dir_all(home).with_context(|| format!("cannot create {}", home.display()))?;
    let count = if args.free_ports { usize::from(NODES) * FIRST_PORTS.len() } else { 0 };
    let claims = (0..count).map(|_| Port::reserve()).collect::<Result<Vec<_>>>()?;
    let mut free = claims.iter().map(Port::address);
    let mut address = |usual: u16| free.next().unwrap_or(SocketAddr::from((Ipv4Addr::LOCALHOST, usual)));
    let addresses: Vec<_> =
        (0..NODES).map(|step| FIRST_PORTS.map(|first| address(first + step).to_string())).collect();
    let peers: Vec<_> = addresses.iter().zip(1..).map(|([.., peer], id)| format!("{id}={peer}")).collect();

    let mut nodes = Vec::new();
    for ([kafka, http, _], id) in addresses.iter().zip(1..) {
        let mut command = Command::new(binary);
        command.args(["serve", "--node-id", &id.to_string(), "--listen", kafka, "--http", http]);
        command.args(["--peers", &peers.join(","), "--data-dir"]).arg(home.join(format!("node-{id}")));
        command.args(args.settings.iter().flat_map(|setting| ["--set", setting]));
        nodes.push(Node::start(id, command, home.join(format!("node-{id}.log")))?);
    }

    tokio::select! {
        outcome = watch(&mut nodes, &addresses) => outcome?,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        _ = hangup.recv() => {}
    }
    // One at a time, so that each finds a controller to hand its partitions to.
    let outcomes: Vec<_> = nodes.into_iter().map(Node::stop).collect();
    outcomes.into_iter().collect()
}

/// Once they are all up, a node may be killed to see what happens: the others run on.
async fn watch(nodes: &mut Vec<Node>, addresses: &[[String; 3]]) -> Result<()> {
    while !nodes.iter().all(|node| node.output().contains("tidelog is ready")) {
        for node in nodes.iter_mut() {
            if node.child.try_wait()?.is_some() {
                bail!(
                    "node {} did not start (if a port is taken, pass --free-ports):\n{}",
                    node.id,
                    node.last_words()
                );
            }
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    for (node, [kafka, http, _]) in nodes.iter().zip(addresses) {
        println!(
            "node {}: kafka {kafka}, http {http}, process {}, log {}",
            node.id,
            node.child.id(),
            node.log.display()
        );
    }
    let bootstrap = Vec::from_iter(addresses.iter().map(|[kafka, ..]| kafka.as_str())).join(",");
    println!("\nTry: cargo run -q --bin tidelog -- cluster status -b {bootstrap}\nCtrl-C stops the nodes.");

    while !nodes.is_empty() {
        tokio::time::sleep(POLL_INTERVAL).await;
        nodes.retain_mut(|node| {
            let status = node.child.try_wait().ok().flatten();
            status.inspect(|status| eprintln!("node {} ended with {status}", node.id)).is_none()
        });
    }
    bail!("every node has ended")
}

impl Node {
    fn start(id: usize, mut command: Command, log: PathBuf) -> Result<Node> {
        let file = File::create(&log).with_context(|| format!("cannot create {}", log.display()))?;
        // In a process group of its own, it does not get the terminal's Ctrl-C along with the others.
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).process_group(0);
        Ok(Node { id, child: command.spawn().with_context(|| process::cannot_start(&command))?, log })
    }

    fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    fn last_words(&self) -> String {
        process::tail(&self.output(), 10)
    }

    fn stop(mut self) -> Result<()> {
        if self.child.try_wait()?.is_none() {
            kill_process(Pid::from_child(&self.child), Signal::TERM)?;
            let status = wait_for("a node to stop", STOP_PATIENCE, || Ok(self.child.try_wait()?))?;
            ensure!(status.success(), "node {} stopped with {status}:\n{}", self.id, self.last_words());
        }
        Ok(())
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // Both fail only if it has gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
