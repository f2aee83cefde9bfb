//! Three nodes of each broker, with default timers, while nodes die, hang, restart or are starved of CPU.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::Signal;
use xtask::broker::Kind;
use xtask::cluster::Cluster;

use super::client::{Client, Program};
use super::table::{self, Row};
use super::{Bench, builder};

pub const FAILOVER: &str = "Failover on three nodes";
pub const ROLLING: &str = "Rolling restart of three nodes";
pub const BUSY: &str = "Three nodes with every core busy";

const NODES: usize = 3;
/// The Java client's default.
const PATIENT: Program = Program::Java("Steady", "30000");
/// Only its own timeout takes a client away from a frozen broker, so a patient one would measure that.
const IMPATIENT: Program = Program::Java("Steady", "500");
/// Lets the load reach its steady state, and the timers lose any phase that a round gave them.
const CALM: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
enum Fault {
    Kill,
    Freeze,
}

impl Bench {
    fn clusters(&self) -> Result<[Cluster; 2]> {
        let start = |kind| Cluster::start(builder(kind, &[]), NODES);
        Ok([start(Kind::Kafka)?, start(self.against)?])
    }

    pub(super) fn failover(&self) -> Result<String> {
        let mut clusters = self.clusters()?;
        let mut rows = Vec::new();
        for (fault, word, program) in [(Fault::Kill, "killed", PATIENT), (Fault::Freeze, "frozen", IMPATIENT)]
        {
            let mut clients = clients(&clusters, word, program)?;
            for (is_controller, who) in [(false, "Leader"), (true, "Leader and controller")] {
                let mut waits = Row::cost(&format!("{who} {word}: to the next acknowledgement, ms"));
                for _ in 0..self.effort.fixed_rounds {
                    for (column, (cluster, client)) in clusters.iter_mut().zip(&mut clients).enumerate() {
                        let wait = strike(cluster, client, fault, is_controller)?;
                        eprintln!("{who} {word}, {}: {wait:.2?}", cluster.nodes[0].kind());
                        waits.add(column, wait.as_secs_f64() * 1e3);
                    }
                }
                rows.push(waits);
            }
            clients.into_iter().try_for_each(Client::finish)?;
        }
        Ok(table::markdown(FAILOVER, &[self.subject()], &rows))
    }

    pub(super) fn rolling(&self) -> Result<String> {
        let mut clusters = self.clusters()?;
        let (mut longest, mut counts) = (Row::cost("Longest wait of a send, ms"), String::new());
        let clients = clients(&clusters, "rolling", PATIENT)?;
        for (column, (cluster, mut client)) in clusters.iter_mut().zip(clients).enumerate() {
            client.ask("tally")?;
            for node in &mut cluster.nodes {
                node.terminate()?;
                node.restart()?;
                client.ask("settle")?;
                thread::sleep(CALM);
            }
            let tally = client.ask("tally")?;
            longest.add(column, tally.get("longest_seconds")? * 1e3);
            let (kind, failed, sent) = (cluster.nodes[0].kind(), tally.get("failed")?, tally.get("sent")?);
            counts += &format!("\nIn {kind}'s rolling restart, {failed} of {sent} sends failed.");
            client.finish()?;
        }
        Ok(table::markdown(ROLLING, &[self.subject()], &[longest]) + &counts + "\n")
    }

    /// Every node leads a partition, so fencing any of them would show in the epochs.
    pub(super) fn busy(&self) -> Result<String> {
        let cluster = Cluster::start(builder(self.against, &[]), NODES)?;
        let mut client = Client::start(PATIENT, &cluster.bootstrap(), "busy")?;
        let before = client.ask("settle")?;
        let (length, done) = (self.effort.busy, AtomicBool::new(false));
        let spinners = 2 * thread::available_parallelism()?.get();
        thread::scope(|scope| {
            for _ in 0..spinners {
                scope.spawn(|| {
                    while !done.load(Ordering::Relaxed) {
                        std::hint::spin_loop()
                    }
                });
            }
            thread::sleep(length);
            done.store(true, Ordering::Relaxed);
        });
        let (tally, after) = (client.ask("tally")?, client.ask("settle")?);
        client.finish()?;
        let rise = |name| Ok::<_, anyhow::Error>(after.get(name)? - before.get(name)?);
        Ok(format!(
            "### {BUSY}\n\n{} with {spinners} spinning threads for {length:?}: {} controller elections, {} leader \
             elections, and {} of {} sends failed.\n",
            self.against,
            rise("term")?,
            rise("epochs")?,
            tally.get("failed")?,
            tally.get("sent")?,
        ))
    }
}

fn clients(clusters: &[Cluster], topic: &str, program: Program) -> Result<Vec<Client>> {
    clusters.iter().map(|cluster| Client::start(program, &cluster.bootstrap(), topic)).collect()
}

/// Gives the time from the fault to the acknowledgement of a record that was sent after it.
fn strike(cluster: &mut Cluster, client: &mut Client, fault: Fault, is_controller: bool) -> Result<Duration> {
    client.ask("settle")?;
    thread::sleep(CALM + Duration::from_millis(fastrand::u64(..1000)));
    let controller = client.ask("settle")?.get("controller")? as usize - 1;
    let victim = if is_controller { controller } else { (controller + 1) % NODES };
    let node = &mut cluster.nodes[victim];

    let start = Instant::now();
    match fault {
        Fault::Kill => node.kill()?,
        Fault::Freeze => node.signal(Signal::STOP)?,
    }
    client.ask(&format!("write {victim}"))?;
    let wait = start.elapsed();
    match fault {
        Fault::Kill => drop(node.restart()?),
        Fault::Freeze => node.signal(Signal::CONT)?,
    }
    client.ask("settle")?;
    let failed = client.ask("tally")?.get("failed")?;
    ensure!(failed == 0.0, "{failed} sends to {} failed", node.kind());
    Ok(wait)
}
