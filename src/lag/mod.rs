//! `tidelog lag`: who is behind, how far, and why.

mod view;

use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use tidelog_client::{Client, Error};
use tidelog_lag::{Archive, GroupReport, Report, Selection, Status, Time, Watcher, Window};
use tidelog_watch::{Survey, now_ms};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use crate::connect::Options;
use crate::failure::{Failures, failure, misuse};
use crate::names::suggest;
use crate::output::{inert_json, notice, print, print_json, quoted, write_stdout};
use crate::outside::Outside;
use crate::process::stop_signals;
use crate::time;

/// Groups are out of sight for a moment while their coordinator changes.
const GAP_PATIENCE: Duration = Duration::from_secs(10);
const GAP_PAUSE: Duration = Duration::from_millis(250);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Args {
    /// Show this group, with its partitions
    group: Option<String>,
    /// Keep showing the latest. With --json, print one timestamped line for each group each time
    #[arg(long)]
    watch: bool,
    /// How often to look with --watch
    #[arg(long, value_name = "DURATION", default_value = "2s", requires = "watch", value_parser = time::length)]
    interval: Duration,
    /// Exit with 1 if a group is falling_behind, blocked, stopped, stalled or losing_data
    #[arg(long, conflicts_with = "watch")]
    check: bool,
    /// Leave out members and partitions
    #[arg(long)]
    brief: bool,
}

/// Asks a Tidelog, and does the watching itself for any other broker.
struct Reporter {
    client: Client,
    selection: Selection,
    own: Option<OwnWatch>,
}

struct OwnWatch {
    outside: Outside,
    watcher: Watcher,
    sampled_ms: i64,
}

/// The field names that Elastic's shippers expect.
#[derive(Serialize)]
struct Line<'a> {
    #[serde(rename = "@timestamp")]
    at: Time,
    estimated: &'a [String],
    #[serde(flatten)]
    group: &'a GroupReport,
}

pub async fn run(args: Args, options: &Options) -> Result<()> {
    if args.interval < SHORTEST_INTERVAL {
        return Err(misuse("--interval is shorter than 50ms", "give a longer one, such as 1s"));
    }
    let brief = args.brief || !options.json && args.group.is_none();
    let selection = Selection { group: args.group, brief, after: None };
    let mut reporter = Reporter { client: options.connect().await?, selection, own: None };
    if args.watch {
        let mut stop_wanted = stop_signals()?;
        return tokio::select! {
            outcome = watch(&mut reporter, args.interval, options.json) => outcome,
            () = stop_wanted() => Ok(()),
        };
    }

    let (deadline, mut report) = (Instant::now() + GAP_PATIENCE, reporter.report().await?);
    while !report.gaps.is_empty() && Instant::now() < deadline {
        sleep(GAP_PAUSE).await;
        report = reporter.report().await?;
    }
    reporter.require_group(&report).await?;
    if options.json {
        print_json(&report)?;
    } else {
        print(view::render(&report, reporter.selection.group.is_some()))?;
    }
    conclude(&report, args.check)
}

fn conclude(report: &Report, check: bool) -> Result<()> {
    let mut failures = Failures::default();
    for gap in &report.gaps {
        failures.push(failure(format!("groups may be missing: {gap}"), "see `tidelog cluster status`"));
    }
    for group in report.groups.iter().filter(|_| check) {
        let name = quoted(&group.group);
        match group.status.filter(|status| status.is_fault()).map(Status::name) {
            Some(status) => failures.push(anyhow::anyhow!("{name} is {status}: {}", view::reason(group))),
            None if !group.complete => {
                let help = "`tidelog cluster status` says which brokers to start";
                failures.push(failure(format!("{name} has a partition with no leader"), help))
            }
            None if group.status.is_none() => {
                notice(format_args!("note: one look cannot tell the status of {name}"))
            }
            None => {}
        }
    }
    failures.finish()
}

/// Once it has shown something, it outlasts any trouble with the cluster.
async fn watch(reporter: &mut Reporter, every: Duration, json: bool) -> Result<()> {
    let (mut ticks, mut is_first) = (interval(every), true);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let report = match reporter.report().await {
            Err(error) if !is_first => {
                Report { at: Time(now_ms()), gaps: vec![error.to_string()], ..Report::default() }
            }
            report => report?,
        };
        if std::mem::take(&mut is_first) {
            reporter.require_group(&report).await?;
        }
        let gaps = report.gaps.iter().map(|gap| format!("warning: groups may be missing: {gap}"));
        let mut text = String::new();
        if json {
            gaps.for_each(notice);
            for group in &report.groups {
                let line =
                    serde_json::to_string(&Line { at: report.at, estimated: &report.estimated, group })?;
                text.extend([&inert_json(&line), "\n"]);
            }
        } else {
            let heading = std::iter::once(Time(report.at.0 / 1000 * 1000).to_string()).chain(gaps);
            let page = view::page(heading, &report, reporter.selection.group.is_some());
            text = if std::io::stdout().is_terminal() { view::over_screen(&page) } else { page + "\n\n" };
        }
        if !write_stdout(text.as_bytes())? {
            return Ok(());
        }
    }
}

impl Reporter {
    async fn report(&mut self) -> Result<Report, Error> {
        let client = &self.client;
        let own = match &mut self.own {
            Some(own) => own,
            None => {
                match Report::gather(self.selection.clone(), |page| async move { client.ask(&page).await })
                    .await
                {
                    Err(Error::NotTidelog { .. }) => self.own.insert(OwnWatch {
                        outside: Outside::new(client.clone(), false),
                        watcher: Watcher::new(Window::default(), Archive::default()),
                        sampled_ms: 0,
                    }),
                    report => return report,
                }
            }
        };
        let all = own.report(self.selection.group.as_deref()).await?;
        Report::gather(self.selection.clone(), |page| std::future::ready(Ok(all.page(&page)))).await
    }

    async fn require_group(&self, report: &Report) -> Result<()> {
        match &self.selection.group {
            Some(name) if report.groups.is_empty() && report.gaps.is_empty() => {
                let known = self.client.groups().await.unwrap_or_default();
                Err(suggest(Error::UnknownGroup(name.clone()), name, known.iter().map(|it| it.name.as_str())))
            }
            _ => Ok(()),
        }
    }
}

impl OwnWatch {
    async fn report(&mut self, only: Option<&str>) -> Result<Report, Error> {
        let at = Time(now_ms());
        let Survey { groups, gaps, estimated, .. } = self.outside.survey(only).await?;
        let (now_ms, watcher) = (now_ms(), &mut self.watcher);
        let is_sample = now_ms - self.sampled_ms >= Window::default().sample_ms() * 3 / 4;
        if is_sample {
            self.sampled_ms = now_ms;
            watcher.tidy(now_ms);
        }
        let judge = |seen| {
            Arc::new(if is_sample { watcher.sample(now_ms, seen) } else { watcher.report(now_ms, seen) })
        };
        let mut groups: Vec<_> = groups.into_iter().map(judge).collect();
        groups.sort_by(|one, other| one.group.cmp(&other.group));
        Ok(Report { at, estimated, gaps, next: None, groups })
    }
}
