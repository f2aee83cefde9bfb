//! `cargo xtask bench`: measures Apache Kafka and Tidelog in turns, and prints Markdown tables.
//!
//! `docs/performance.md` gives the method. Tables go to stdout and progress to stderr.

mod client;
mod failover;
mod overhead;
mod plan;
mod preview;
mod table;
pub mod usage;

use std::ops::RangeInclusive;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use xtask::broker::{Broker, Builder, Kind};
use xtask::shim::SyncShim;
use xtask::workspace::Profile;

use client::Client;
use failover::{BUSY, FAILOVER, ROLLING};
use overhead::OVERHEAD;
use plan::{Better, Load, SECTIONS, Section, Settings, Turn};
use preview::PREVIEW;
use table::Row;

const AT_REST: &str = "Start time and idle memory";
const SECOND_KAFKA: &str = "Second Kafka";

/// As many as Kafka has request threads, so that the slowed disk holds none of them back.
const SLOW_SYNCS_AT_ONCE: u32 = 8;

const WARM_UP_TURN: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Args {
    /// Measure only the loads that have all these words in their name or their table's title
    filter: Vec<String>,
    /// One short round with a cold JVM: shows that the benchmark works, but flatters Tidelog
    #[arg(long)]
    quick: bool,
    /// What to compare with Kafka; a second Kafka shows how much of a ratio is noise
    #[arg(long, value_enum, default_value_t = Kind::Tidelog)]
    against: Kind,
}

struct Effort {
    /// The most turns that Kafka gets to itself before a load is measured.
    warm_up_turns: usize,
    turn: Duration,
    /// Rounds beyond the least are run while Kafka is still improving.
    rounds: RangeInclusive<usize>,
    /// For figures that do not depend on a warm JVM.
    fixed_rounds: usize,
    idle: Duration,
    busy: Duration,
}

const FULL: Effort = Effort {
    warm_up_turns: 10,
    turn: Duration::from_secs(2),
    rounds: 3..=5,
    fixed_rounds: 3,
    idle: Duration::from_secs(3),
    busy: Duration::from_secs(600),
};

const QUICK: Effort = Effort {
    warm_up_turns: 0,
    turn: Duration::from_secs(1),
    rounds: 1..=1,
    fixed_rounds: 1,
    idle: Duration::from_secs(1),
    busy: Duration::from_secs(5),
};

pub fn run(args: Args) -> Result<()> {
    let wanted =
        |name: &str| args.filter.iter().all(|word| name.to_lowercase().contains(&word.to_lowercase()));
    let chosen = SECTIONS.iter().filter_map(|section| {
        let loads = section.loads.iter().filter(|load| wanted(&format!("{} {}", section.title, load.name)));
        Some((section, loads.collect::<Vec<_>>())).filter(|(_, loads)| !loads.is_empty())
    });
    let chosen: Vec<_> = chosen.collect();
    ensure!(
        [AT_REST, PREVIEW, FAILOVER, ROLLING, BUSY, OVERHEAD].into_iter().any(wanted) || !chosen.is_empty(),
        "nothing matches {:?}; there are:\n{}",
        args.filter,
        menu()
    );

    let started = Instant::now();
    let bench = Bench { effort: if args.quick { QUICK } else { FULL }, against: args.against };
    let caveat = if args.quick { " Quick run: the JVM is cold, so do not quote these figures." } else { "" };
    println!("Measured on {}.{caveat}\n", usage::machine()?);
    if wanted(AT_REST) {
        println!("{}", bench.at_rest()?);
    }
    for (section, loads) in chosen {
        println!("{}", bench.section(section, &loads)?);
    }
    if wanted(PREVIEW) {
        println!("{}", bench.preview()?);
    }
    if wanted(FAILOVER) {
        println!("{}", bench.failover()?);
    }
    if wanted(ROLLING) {
        println!("{}", bench.rolling()?);
    }
    if wanted(BUSY) {
        println!("{}", bench.busy()?);
    }
    if wanted(OVERHEAD) {
        println!("{}", bench.overhead()?);
    }
    eprintln!("took {:.0?}", started.elapsed());
    Ok(())
}

fn menu() -> String {
    let loads = |section: &Section| section.loads.iter().map(|load| format!("\n  {}", load.name)).collect();
    let sections = SECTIONS.iter().map(|section| [section.title.to_owned(), loads(section)].concat());
    sections
        .chain([AT_REST, PREVIEW, FAILOVER, ROLLING, BUSY, OVERHEAD].map(str::to_owned))
        .collect::<Vec<_>>()
        .join("\n")
}

struct Bench {
    effort: Effort,
    against: Kind,
}

impl Bench {
    fn subject(&self) -> &'static str {
        if self.against == Kind::Kafka { SECOND_KAFKA } else { "Tidelog" }
    }

    fn at_rest(&self) -> Result<String> {
        let mut brokers = Vec::new();
        for kind in [Kind::Kafka, self.against] {
            // The first start formats the directory, and brings the program into the page cache.
            let mut broker = builder(kind, &[]).start()?;
            broker.terminate()?;
            brokers.push(broker);
        }
        let row = |name: &str| Row::new(name.to_owned(), Better::Lower, brokers.len());
        let (mut start, mut memory) = (row("Start to first reply, ms"), row("Idle memory, MiB"));
        for _ in 0..self.effort.fixed_rounds {
            for (column, broker) in brokers.iter_mut().enumerate() {
                start.add(column, broker.restart()?.as_secs_f64() * 1e3);
                thread::sleep(self.effort.idle);
                memory.add(column, usage::resident_mib(broker.pid())?);
                broker.terminate()?;
            }
        }
        Ok(table::markdown(AT_REST, &[self.subject()], &[start, memory]))
    }

    fn section(&self, section: &Section, loads: &[&Load]) -> Result<String> {
        let subjects = match self.against {
            Kind::Tidelog => section.tidelogs,
            Kind::Kafka => &[(SECOND_KAFKA, section.kafka)],
        };
        let mut contenders = vec![Contender::start("Kafka", Kind::Kafka, section.kafka, section)?];
        for (name, settings) in subjects {
            contenders.push(Contender::start(name, self.against, settings, section)?);
        }
        let mut rows = Vec::new();
        for (number, load) in loads.iter().enumerate() {
            let measured = self.measure(load, &format!("load{number}"), &contenders);
            // A broker's last words explain more than its client's.
            contenders.iter_mut().try_for_each(|contender| contender.broker.check_alive())?;
            rows.extend(measured.with_context(|| format!("{}: {}", section.title, load.name))?);
        }
        let names: Vec<_> = subjects.iter().map(|(name, _)| *name).collect();
        Ok(table::markdown(section.title, &names, &rows))
    }

    fn measure(&self, load: &Load, topic: &str, contenders: &[Contender]) -> Result<Vec<Row>> {
        // A slowed disk sets Kafka's pace, however warm its JVM.
        let (warm_up_turns, rounds) = match contenders[0].shim {
            Some(_) => (0, self.effort.fixed_rounds..=self.effort.fixed_rounds),
            None => (self.effort.warm_up_turns, self.effort.rounds.clone()),
        };
        let mut clients = Vec::new();
        for contender in contenders {
            let mut client = Client::start(load.program, &contender.broker.address().to_string(), topic)?;
            if contender.broker.kind() == Kind::Kafka {
                contender.warm_up(&mut client, load, warm_up_turns)?;
            }
            clients.push(client);
        }
        let rows = load.figures.iter().map(|figure| {
            Row::new(format!("{}: {}", load.name, figure.name), figure.better, contenders.len())
        });
        let mut rows: Vec<_> = rows.collect();
        for round in 1..=*rounds.end() {
            for (column, (contender, client)) in contenders.iter().zip(&mut clients).enumerate() {
                let turn = contender.take_turn(client, self.effort.turn).context(contender.name)?;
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

fn builder(kind: Kind, settings: Settings) -> Builder {
    let builder = Broker::builder(kind).profile(Profile::Release);
    settings.iter().fold(builder, |builder, (key, value)| builder.set(key, value))
}

struct Contender {
    name: &'static str,
    broker: Broker,
    shim: Option<SyncShim>,
}

impl Contender {
    fn start(name: &'static str, kind: Kind, settings: Settings, section: &Section) -> Result<Contender> {
        let mut builder = builder(kind, settings);
        if kind == Kind::Kafka {
            // By default it would delete a turn's files a minute later, in the middle of another turn.
            builder = builder.set("log.segment.delete.delay.ms", 100).set("log.initial.task.delay.ms", 0);
        }
        let shim =
            section.added_to_each_sync.map(|delay| SyncShim::slow(delay, SLOW_SYNCS_AT_ONCE)).transpose()?;
        if let Some(shim) = &shim {
            builder = shim.load_into(builder);
        }
        Ok(Contender { name, broker: builder.start()?, shim })
    }

    /// Compiling takes as long as it takes, so this goes by the load's first figure and not by the clock.
    fn warm_up(&self, client: &mut Client, load: &Load, most_turns: usize) -> Result<()> {
        let figure = &load.figures[0];
        let mut row = Row::new(String::new(), figure.better, 1);
        for _ in 0..most_turns {
            let sample = (figure.of)(&self.take_turn(client, WARM_UP_TURN)?)?;
            eprintln!(
                "{}, warming up, {}; {}: {}",
                load.name,
                self.name,
                figure.name,
                table::rounded(sample)
            );
            row.add(0, sample);
            if row.kafka_has_settled() {
                break;
            }
        }
        Ok(())
    }

    fn take_turn(&self, client: &mut Client, length: Duration) -> Result<Turn> {
        let pid = self.broker.pid();
        let syncs = || self.shim.as_ref().map_or(Ok(0), SyncShim::count);
        let (cpu_before, syncs_before) = (usage::cpu_when_quiet(pid)?, syncs()?);
        let start = Instant::now();
        let tally = client.run(length)?;
        let elapsed = start.elapsed();
        let (cpu, syncs) = (usage::cpu_when_quiet(pid)? - cpu_before, syncs()? - syncs_before);
        ensure!(self.shim.is_none() || syncs > 0, "no sync went through the shim, so none was slowed");
        client.tidy()?;
        usage::cpu_when_quiet(pid)?;
        Ok(Turn { tally, elapsed, cpu, syncs })
    }
}
