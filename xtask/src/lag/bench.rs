//! What watching many groups costs, in a broker and in `tidelog monitor`.

use std::io;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::Value;
use xtask::broker::{Broker, Kind};
use xtask::kafka::Kafka;
use xtask::process;
use xtask::workspace::Profile;

use super::crowd::{Crowd, PARTITIONS, TOPIC};
use super::service::{self, Service};
use super::{Commands, GROUP_TOOL};
use crate::bench::usage;

const SIZES: [usize; 2] = [1000, 100];
/// Whole numbers of samples and of rounds of commits.
const WARM_UP: Duration = Duration::from_secs(5);
const TURN: Duration = Duration::from_secs(20);
/// With this window a broker takes no sample during a turn, which shows what the load costs by itself.
const UNWATCHED_MS: u64 = 3_600_000;

type Figures = Vec<(&'static str, f64)>;

pub fn run(kind: Kind) -> Result<()> {
    let measure = if kind == Kind::Tidelog { in_broker } else { in_monitor };
    let [many, few] = [measure(SIZES[0])?, measure(SIZES[1])?];
    println!(
        "\n{}\n\n| On {kind} | {} groups | {} groups |\n|---|---|---|",
        usage::machine()?,
        SIZES[0],
        SIZES[1]
    );
    for ((name, many), (_, few)) in many.iter().zip(few) {
        println!("| {name} | {many:.1} | {few:.1} |");
    }
    Ok(())
}

fn start(kind: Kind, groups: usize, window_ms: Option<u64>) -> Result<(Broker, Commands, Crowd)> {
    let builder = Broker::builder(kind).profile(Profile::Release);
    let broker =
        window_ms.into_iter().fold(builder, |builder, ms| builder.set("lag.window.ms", ms)).start()?;
    let commands = Commands { profile: Profile::Release, bootstrap: broker.address().to_string() };
    commands.run(&format!("topics create {TOPIC} --partitions {PARTITIONS}"))?;
    let crowd = Crowd::gather(broker.address(), groups)?;
    Ok((broker, commands, crowd))
}

/// The share of a core, in percent, that a process uses during `turn`.
fn cpu_share(pid: u32, turn: impl FnOnce() -> Result<()>) -> Result<f64> {
    let (start, before) = (Instant::now(), usage::cpu(pid)?);
    turn()?;
    Ok((usage::cpu(pid)? - before).div_duration_f64(start.elapsed()) * 100.0)
}

/// The median of three, in milliseconds. The pause keeps one from using the figures of the one before.
fn timed(mut action: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut once = || {
        thread::sleep(Duration::from_millis(600));
        let start = Instant::now();
        action().map(|()| start.elapsed())
    };
    let mut times = [once()?, once()?, once()?];
    times.sort();
    Ok(times[1].as_secs_f64() * 1000.0)
}

fn timed_command(mut command: Command) -> Result<f64> {
    timed(|| process::run(command.stdout(Stdio::null())))
}

/// Asks in quick succession, so that figures are used again where they may be.
fn served(site: &str) -> Result<Figures> {
    let scrape =
        timed(|| Ok(io::copy(&mut service::open(&format!("{site}/metrics"))?, &mut io::sink()).map(drop)?))?;
    let mut oldest_ms = 0;
    for _ in 0..20 {
        let report: Value = serde_json::from_str(&service::get(&format!("{site}/api/v1/lag?brief=true"))?)?;
        let taken: Timestamp = report["at"].as_str().context("the report has no time")?.parse()?;
        oldest_ms = oldest_ms.max(Timestamp::now().as_millisecond() - taken.as_millisecond());
    }
    Ok(vec![("A scrape, ms", scrape), ("Age of the figures on receipt, most of 20, ms", oldest_ms as f64)])
}

fn in_broker(groups: usize) -> Result<Figures> {
    let busy = |window_ms| -> Result<_> {
        let (broker, commands, mut crowd) = start(Kind::Tidelog, groups, window_ms)?;
        crowd.work(WARM_UP)?;
        Ok((cpu_share(broker.pid(), || crowd.work(TURN))?, broker, commands))
    };
    let (unwatched, ..) = busy(Some(UNWATCHED_MS))?;
    let (watched, broker, commands) = busy(None)?;
    let at_rest = cpu_share(broker.pid(), || Ok(()).inspect(|()| thread::sleep(TURN)))?;
    let mut figures = vec![
        ("`tidelog lag`, ms", timed_command(commands.command(["lag"])?)?),
        ("`tidelog lag --json`, ms", timed_command(commands.command(["lag", "--json"])?)?),
    ];
    figures.extend(served(&format!("http://{}", broker.http_address().context("it is a Tidelog")?))?);
    figures.extend([
        ("The whole broker while commits stand, % of a core", at_rest),
        ("What watching adds while they move, % of a core", watched - unwatched),
        ("The whole broker's peak memory, MiB", usage::peak_mib(broker.pid())?),
    ]);
    Ok(figures)
}

fn in_monitor(groups: usize) -> Result<Figures> {
    let (_kafka, commands, mut crowd) = start(Kind::Kafka, groups, None)?;
    let monitor = Service::monitor(&commands, "1m", "")?;
    crowd.work(WARM_UP)?;
    let share = cpu_share(monitor.pid(), || crowd.work(TURN))?;
    let mut figures = served(&monitor.url())?;
    figures.extend([
        ("The monitor, % of a core", share),
        ("Its peak memory, MiB", usage::peak_mib(monitor.pid())?),
    ]);
    drop(monitor);

    let mut tool = Kafka::install()?.tool(GROUP_TOOL);
    tool.args([
        "--describe",
        "--all-groups",
        "--timeout",
        "120000",
        "--bootstrap-server",
        &commands.bootstrap,
    ]);
    figures.extend([
        ("Kafka's `--describe --all-groups`, ms", timed_command(tool)?),
        ("`tidelog lag`, ms", timed_command(commands.command(["lag"])?)?),
    ]);
    Ok(figures)
}
