//! An hour under mixed load, to see whether memory or waits creep up.

use std::fmt::Write;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use xtask::broker::Kind;
use xtask::process;
use xtask::workspace::{self, Profile};

use super::client::{Client, Program};
use super::table::rounded;
use super::{Bench, builder, usage};

pub const SOAK: &str = "An hour under mixed load";

const LAPS: u32 = 6;
const FOLLOWED: &str =
    "groups=3 rate=1000 client.linger.ms=0 topic.segment.bytes=16777216 topic.retention.ms=120000";
const COMPACTED: &str =
    "groups=1 rate=500 producers=10 keys=50000 topic.segment.bytes=4194304 topic.cleanup.policy=compact";
const VISIT_EVERY: Duration = Duration::from_secs(10);
/// Topics, producers, groups and connections that come and go.
const VISITS: [&str; 4] = [
    "perf --duration 500ms --rate 1000",
    "consume followed --group visitor --max-messages 100",
    "lag",
    "replay visitor --to-earliest --execute",
];

impl Bench {
    pub(super) fn soak(&self) -> Result<String> {
        let broker = builder(Kind::Tidelog, &[("log.retention.check.interval.ms", "10000")]).start()?;
        let (address, binary) = (broker.address().to_string(), workspace::tidelog_binary(Profile::Release)?);
        let mut followed = Client::start(Program::Java("Traffic", FOLLOWED), &address, "followed")?;
        let mut compacted = Client::start(Program::Java("Traffic", COMPACTED), &address, "compacted")?;
        let mut transactions =
            Client::start(Program::Java("SmallTransactions", "1"), &address, "transactions")?;
        let lap = self.effort.soak / LAPS;
        let mut visit = || -> Result<()> {
            let start = Instant::now();
            while start.elapsed() < lap {
                transactions.run(Duration::from_millis(100))?;
                transactions.tidy()?;
                for line in VISITS {
                    process::output(Command::new(&binary).args(line.split(' ')).args(["-b", &address]))?;
                }
                thread::sleep(VISIT_EVERY.min(lap.saturating_sub(start.elapsed())));
            }
            Ok(())
        };

        let mut text = format!(
            "### {SOAK}\n\n| Up to minute | Memory, MiB | Its peak so far | Open files | Send to receipt: median, ms | \
             p99, ms | Compacted topic: p99, ms |\n|--:|--:|--:|--:|--:|--:|--:|\n"
        );
        for number in 1..=LAPS {
            followed.begin(lap)?;
            compacted.begin(lap)?;
            visit()?;
            let pid = broker.pid();
            let (memory, peak, files) =
                (usage::resident_mib(pid)?, usage::peak_mib(pid)?, usage::open_files(pid)?);
            let (plain, keyed) = (followed.tally()?, compacted.tally()?);
            [&mut followed, &mut compacted].into_iter().try_for_each(Client::tidy)?;
            let waits = [plain.get("median_seconds")?, plain.get("p99_seconds")?, keyed.get("p99_seconds")?];
            let line = format!(
                "| {} | {} | {} | {files} | {} |",
                (number * lap).as_secs() / 60,
                rounded(memory),
                rounded(peak),
                waits.map(|it| rounded(it * 1e3)).join(" | ")
            );
            eprintln!("{line}");
            _ = writeln!(text, "{line}");
        }
        [followed, compacted, transactions].into_iter().try_for_each(Client::finish)?;
        Ok(text)
    }
}
