//! `cargo xtask bench`: measures Apache Kafka and Tidelog in turns, and prints Markdown tables.
//!
//! `docs/performance.md` gives the method. Tables go to stdout and progress to stderr.

mod chart;
mod client;
mod failover;
mod figures;
mod overhead;
mod plan;
mod preview;
mod rest;
mod sizes;
mod soak;
mod table;
mod turns;
pub mod usage;

use std::cell::RefCell;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use xtask::broker::{Broker, Builder, Kind};
use xtask::workspace::Profile;

use plan::{SECTIONS, Section, Settings};

const SECOND_KAFKA: &str = "Second Kafka";

type Study = fn(&Bench) -> Result<String>;

/// The tables that are not loads in turns.
const STUDIES: [(&str, Study); 9] = [
    (rest::AT_REST, Bench::at_rest),
    (sizes::MANY_PARTITIONS, Bench::many_partitions),
    (preview::PREVIEW, Bench::preview),
    (failover::FAILOVER, Bench::failover),
    (failover::ROLLING, Bench::rolling),
    (failover::BUSY, Bench::busy),
    (overhead::OVERHEAD, Bench::overhead),
    (sizes::GROWTH, Bench::growth),
    (soak::SOAK, Bench::soak),
];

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
    /// Measure nothing: draw the chart in docs/performance.md again, from that page's tables
    #[arg(long, exclusive = true)]
    chart: bool,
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
    soak: Duration,
}

const FULL: Effort = Effort {
    warm_up_turns: 10,
    turn: Duration::from_secs(2),
    rounds: 3..=5,
    fixed_rounds: 3,
    idle: Duration::from_secs(3),
    busy: Duration::from_secs(600),
    soak: Duration::from_secs(3600),
};

const QUICK: Effort = Effort {
    warm_up_turns: 0,
    turn: Duration::from_secs(1),
    rounds: 1..=1,
    fixed_rounds: 1,
    idle: Duration::from_secs(1),
    busy: Duration::from_secs(5),
    soak: Duration::from_secs(12),
};

pub fn run(args: Args) -> Result<()> {
    if args.chart {
        return chart::draw();
    }
    let wanted =
        |name: &str| args.filter.iter().all(|word| name.to_lowercase().contains(&word.to_lowercase()));
    let chosen = SECTIONS.iter().filter_map(|section| {
        let loads = section.loads.iter().filter(|load| wanted(&format!("{} {}", section.title, load.name)));
        Some((section, loads.collect::<Vec<_>>())).filter(|(_, loads)| !loads.is_empty())
    });
    let chosen: Vec<_> = chosen.collect();
    let studies: Vec<_> = STUDIES.iter().filter(|(title, _)| wanted(title)).collect();
    ensure!(
        !studies.is_empty() || !chosen.is_empty(),
        "nothing matches {:?}; there are:\n{}",
        args.filter,
        menu()
    );

    let started = Instant::now();
    let bench = Bench {
        effort: if args.quick { QUICK } else { FULL },
        against: args.against,
        failures: RefCell::default(),
    };
    let caveat = if args.quick { " Quick run: the JVM is cold, so do not quote these figures." } else { "" };
    println!("Measured on {}.{caveat}\n", usage::machine()?);
    for (section, loads) in chosen {
        println!("{}", bench.section(section, &loads)?);
    }
    for (_, study) in studies {
        println!("{}", study(&bench)?);
    }
    eprintln!("took {:.0?}", started.elapsed());
    let failures = bench.failures.take();
    ensure!(failures.is_empty(), "these loads failed, and are left out:\n{}", failures.join("\n"));
    Ok(())
}

fn menu() -> String {
    let loads = |section: &Section| section.loads.iter().map(|load| format!("\n  {}", load.name)).collect();
    let sections = SECTIONS.iter().map(|section| [section.title.to_owned(), loads(section)].concat());
    sections.chain(STUDIES.map(|(title, _)| title.to_owned())).collect::<Vec<_>>().join("\n")
}

struct Bench {
    effort: Effort,
    against: Kind,
    /// One load's failure does not cost the others their figures.
    failures: RefCell<Vec<String>>,
}

impl Bench {
    fn subject(&self) -> &'static str {
        if self.against == Kind::Kafka { SECOND_KAFKA } else { "Tidelog" }
    }
}

fn builder(kind: Kind, settings: Settings) -> Builder {
    let builder = Broker::builder(kind).profile(Profile::Release);
    settings.iter().fold(builder, |builder, (key, value)| builder.set(key, value))
}
