//! Brokers that stay up and take a section's loads in turns.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Advice, fadvise, syncfs};
use tempfile::TempDir;
use xtask::broker::{Broker, Kind};
use xtask::cluster::Cluster;
use xtask::shim::SyncShim;
use xtask::{install, process};

use super::client::Client;
use super::figures::{Better, Turn};
use super::plan::{Load, Section, Settings};
use super::table::{self, Row};
use super::{Bench, SECOND_KAFKA, builder, usage};

/// As many as Kafka has request threads, so that the slowed disk holds none of them back.
const SLOW_SYNCS_AT_ONCE: u32 = 8;
const WARM_UP_TURN: Duration = Duration::from_secs(3);

impl Bench {
    pub(super) fn section(&self, section: &Section, loads: &[&Load]) -> Result<String> {
        let subjects = match self.against {
            Kind::Tidelog => section.tidelogs,
            Kind::Kafka => &[(SECOND_KAFKA, section.kafka)],
        };
        let mut contenders = vec![Contender::start("Kafka", Kind::Kafka, section.kafka, section)?];
        for (name, settings) in subjects {
            contenders.push(Contender::start(name, self.against, settings, section)?);
        }
        let (mut rows, length) = (Vec::new(), section.stretch * self.effort.turn);
        for (number, load) in loads.iter().enumerate() {
            let measured = self.measure(load, &format!("load{number}"), length, &contenders);
            // A broker's last words explain more than its client's.
            contenders.iter_mut().flat_map(|it| &mut it.cluster.nodes).try_for_each(Broker::check_alive)?;
            match measured {
                Ok(measured) => rows.extend(measured),
                Err(error) => {
                    self.failures.borrow_mut().push(format!("{}: {}: {error:#}", section.title, load.name))
                }
            }
        }
        let mut peak = Row::new("Peak memory of a node, MiB".to_owned(), Better::Lower, contenders.len());
        for (column, contender) in contenders.iter().enumerate() {
            let peaks = contender.pids().into_iter().map(usage::peak_mib).collect::<Result<Vec<_>>>()?;
            peak.add(column, peaks.into_iter().fold(0.0, f64::max));
        }
        rows.push(peak);
        let names: Vec<_> = subjects.iter().map(|(name, _)| *name).collect();
        Ok(table::markdown(section.title, &names, &rows))
    }

    fn measure(
        &self,
        load: &Load,
        topic: &str,
        length: Duration,
        contenders: &[Contender],
    ) -> Result<Vec<Row>> {
        // A slowed disk sets Kafka's pace, however warm its JVM.
        let (warm_up_turns, rounds) = match contenders[0].shim {
            Some(_) => (0, self.effort.fixed_rounds..=self.effort.fixed_rounds),
            None => (self.effort.warm_up_turns, self.effort.rounds.clone()),
        };
        let mut clients = Vec::new();
        for contender in contenders {
            let mut client = contender.client(load, topic).context(contender.name)?;
            // Beside Tidelog, it is a Java client that needs this.
            if contender.cluster.nodes[0].kind() == Kind::Kafka || load.program.is_java() {
                let turns = warm_up_turns * contender.cluster.nodes.len();
                contender.warm_up(&mut client, load, turns).context(contender.name)?;
            }
            clients.push(client);
        }
        let rows = load.figures.iter().map(|figure| {
            Row::new(format!("{}: {}", load.name, figure.name), figure.better, contenders.len())
        });
        let mut rows: Vec<_> = rows.collect();
        for round in 1..=*rounds.end() {
            for (column, (contender, client)) in contenders.iter().zip(&mut clients).enumerate() {
                let turn = contender.take_turn(client, load, length).context(contender.name)?;
                let mut progress = format!("{}, round {round}, {}", load.name, contender.name);
                for (row, figure) in rows.iter_mut().zip(load.figures) {
                    let sample = (figure.of)(&turn)?;
                    row.add(column, sample);
                    progress += &format!("; {}: {}", figure.name, table::rounded(sample));
                }
                eprintln!("{progress}");
            }
            if round >= *rounds.start() && rows[0].kafka_has_settled() {
                break;
            }
        }
        if rounds.start() < rounds.end() && !rows[0].kafka_has_settled() {
            println!("Kafka was still improving in its last round of \"{}\".\n", load.name);
        }
        clients.into_iter().try_for_each(Client::finish)?;
        Ok(rows)
    }
}

struct Contender {
    name: &'static str,
    cluster: Cluster,
    shim: Option<SyncShim>,
    /// With TLS, it holds the broker's key and certificate.
    keys: Option<TempDir>,
}

impl Contender {
    fn start(name: &'static str, kind: Kind, settings: Settings, section: &Section) -> Result<Contender> {
        let mut builder = builder(kind, settings);
        if kind == Kind::Kafka {
            // By default it would delete a turn's files a minute later, in the middle of another turn.
            builder = builder.set("log.segment.delete.delay.ms", 100).set("log.initial.task.delay.ms", 0);
            // By default each transaction would wait 20 ms for the last one, and too few would run to warm the JVM.
            builder = builder.set("add.partitions.to.txn.retry.backoff.ms", 1);
        }
        let shim =
            section.added_to_each_sync.map(|delay| SyncShim::slow(delay, SLOW_SYNCS_AT_ONCE)).transpose()?;
        if let Some(shim) = &shim {
            builder = shim.load_into(builder);
        }
        let keys = section.tls.then(make_keys).transpose()?;
        if let Some(keys) = &keys {
            builder = builder.with_listener("SSL", "SSL", &[]).set("ssl.keystore.type", "PEM");
            builder = builder.set("ssl.keystore.location", keys.path().join("broker.pem").display());
        }
        Ok(Contender { name, cluster: Cluster::start(builder, section.nodes)?, shim, keys })
    }

    fn client(&self, load: &Load, topic: &str) -> Result<Client> {
        let Some(keys) = &self.keys else {
            return Client::start(load.program, &self.cluster.bootstrap(), topic);
        };
        let trusted = format!("ssl.truststore.location={}", keys.path().join("certificate.pem").display());
        let settings =
            ["security.protocol=SSL", "ssl.truststore.type=PEM", &trusted].map(|it| format!("client.{it}"));
        Client::start_with(load.program, &self.cluster.nodes[0].listener("SSL").to_string(), topic, &settings)
    }

    fn pids(&self) -> Vec<u32> {
        self.cluster.nodes.iter().map(Broker::pid).collect()
    }

    /// Compiling takes as long as it takes, so this goes by the load's first figure and not by the clock.
    fn warm_up(&self, client: &mut Client, load: &Load, most_turns: usize) -> Result<()> {
        let figure = &load.figures[0];
        let mut row = Row::new(String::new(), figure.better, 1);
        // Three JVMs that compile on the same cores improve slowly, and by fits and starts.
        let brokers = self.cluster.nodes.iter().filter(|node| node.kind() == Kind::Kafka).count();
        for _ in 0..most_turns {
            let sample = (figure.of)(&self.take_turn(client, load, WARM_UP_TURN)?)?;
            eprintln!(
                "{}, warming up, {}; {}: {}",
                load.name,
                self.name,
                figure.name,
                table::rounded(sample)
            );
            row.add(0, sample);
            if row.first_has_settled_for(table::SETTLED_ROUNDS * brokers.max(1)) {
                return Ok(());
            }
        }
        if most_turns > 0 {
            println!("{} had not settled when its warm-up for \"{}\" ended.\n", self.name, load.name);
        }
        Ok(())
    }

    fn take_turn(&self, client: &mut Client, load: &Load, length: Duration) -> Result<Turn> {
        // What an earlier turn left in the page cache must not be written back during this one.
        syncfs(File::open(self.cluster.nodes[0].data_dir())?)?;
        if load.is_cold {
            self.cluster.nodes.iter().try_for_each(|node| evict(node.data_dir()))?;
        }
        let pids = self.pids();
        let syncs = || self.shim.as_ref().map_or(Ok(0), SyncShim::count);
        let (cpu_before, syncs_before) = (usage::cpu_when_quiet(&pids)?, syncs()?);
        let start = Instant::now();
        let tally = client.run(length)?;
        let elapsed = start.elapsed();
        let (cpu, all_syncs) = (usage::cpu_when_quiet(&pids)? - cpu_before, syncs()?);
        ensure!(self.shim.is_none() || all_syncs > 0, "no sync went through the shim, so none was slowed");
        client.tidy()?;
        usage::cpu_when_quiet(&pids)?;
        Ok(Turn { tally, elapsed, cpu, syncs: all_syncs - syncs_before })
    }
}

fn make_keys() -> Result<TempDir> {
    install::debian_programs(&[("openssl", "openssl")])?;
    let keys = tempfile::tempdir()?;
    for line in [
        "req -x509 -newkey rsa:2048 -noenc -subj /CN=broker -addext subjectAltName=IP:127.0.0.1 -keyout broker.pem -out broker.pem",
        "x509 -in broker.pem -out certificate.pem",
    ] {
        process::output(Command::new("openssl").args(line.split(' ')).current_dir(&keys))?;
    }
    Ok(keys)
}

/// Drops the segments under `directory` from the page cache. One that is deleted meanwhile needs no dropping.
fn evict(directory: &Path) -> Result<()> {
    for path in fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if path.is_dir() {
            evict(&path)?;
        } else if let Some(Ok(file)) = path.extension().filter(|it| *it == "log").map(|_| File::open(&path)) {
            fadvise(file, 0, None, Advice::DontNeed)?;
        }
    }
    Ok(())
}
