//! The report as people read it.

use tidelog_lag::human::{ahead, bytes, counted, duration, number, rate, sparkline};
use tidelog_lag::{GroupReport, Measures, Report, Status, Trend};

use crate::output::{Table, cell, inert, joined};

/// A coming loss is mentioned when it is this near.
const NEAR_LOSS_SECONDS: f64 = 86_400.0;

/// Writes figures, and marks those that are estimates.
#[derive(Clone, Copy)]
struct Figures<'a>(&'a Report);

impl Figures<'_> {
    fn seconds(self, measure: &str, seconds: Option<f64>) -> String {
        let is_estimate = self.0.is_estimate(measure) && seconds != Some(0.0);
        cell(seconds.map(|seconds| format!("{}{}", if is_estimate { "~" } else { "" }, duration(seconds))))
    }

    fn columns(self, table: Table, rows: &[Measures]) -> Table {
        table
            .column("STATUS", 0, rows.iter().map(|row| row.status.map_or("unknown", Status::name)))
            .column("LAG", 0, rows.iter().map(|row| cell(row.lag.map(number))))
            .column("AGE", 0, rows.iter().map(|row| self.seconds("age_seconds", row.age_seconds)))
    }

    fn groups(self) -> Table {
        let groups = &self.0.groups;
        let table = Table::default().column("GROUP", 0, groups.iter().map(|it| cell(Some(&it.group))));
        self.columns(table, &Vec::from_iter(groups.iter().map(|group| group.measures())))
            .column("TREND", 0, groups.iter().map(|group| sparkline(&group.recent_lag)))
            .column("MEMBERS", 0, groups.iter().map(|group| group.members))
            .column("REASON", 0, groups.iter().map(|group| &group.reason))
    }

    fn summary(self, group: &GroupReport) -> String {
        let rates = [group.read_rate, group.arrival_rate].map(|it| cell(it.map(|it| rate(it) + "/s")));
        let size = group.backlog_bytes.map(|size| format!(", {}", bytes(size))).unwrap_or_default();
        let rows = [
            ("Group", format!("{} ({}, {})", group.group, group.state, counted(group.members, "member"))),
            ("Status", format!("{}: {}", group.status.map_or("unknown", Status::name), group.reason)),
            ("Lag", cell(group.lag.map(number))),
            ("Trend", format!("{} {}", sparkline(&group.recent_lag), cell(group.trend.map(Trend::name)))),
            ("Backlog", cell(group.backlog.map(|records| counted(records, "record") + &size))),
            ("Age", self.seconds("age_seconds", group.age_seconds)),
            ("Reads", format!("{}, while {} arrive", rates[0], rates[1])),
            ("Caught up in", self.seconds("catch_up_seconds", group.catch_up_seconds.map(f64::from))),
            ("Loss in", self.seconds("loss_in_seconds", group.loss_in_seconds)),
        ];
        let skip =
            group.last_skip.as_ref().map(|skip| ("Last skip", format!("{}: {}", skip.at, skip.description)));
        joined(rows.into_iter().chain(skip).map(|(name, value)| format!("{name:<13}{}", inert(&value))), "\n")
    }

    fn partitions(self, group: &GroupReport) -> Table {
        let mut rows = Vec::from_iter(&group.partitions);
        rows.sort_by_key(|row| std::cmp::Reverse(row.status.filter(|status| status.is_fault())));
        let table = Table::default().column("TOPIC", 0, rows.iter().map(|row| &row.topic)).column(
            "PARTITION",
            0,
            rows.iter().map(|row| row.partition),
        );
        self.columns(table, &Vec::from_iter(rows.iter().map(|row| row.measures())))
            .column("BACKLOG", 0, rows.iter().map(|row| cell(row.backlog.map(number))))
            .column_if(group.lost > Some(0), "LOST", 0, rows.iter().map(|row| cell(row.lost.map(number))))
            .column("COMMITTED", 0, rows.iter().map(|row| cell(row.committed)))
            .column("END", 0, rows.iter().map(|row| cell(row.end)))
            .column("MEMBER", 0, rows.iter().map(|row| cell(row.member.as_ref())))
    }
}

pub fn reason(group: &GroupReport) -> String {
    inert(&group.reason).into_owned()
}

pub fn render(report: &Report, in_detail: bool) -> String {
    let figures = Figures(report);
    let mut parts = match &report.groups[..] {
        [] => {
            return "No consumer groups are known. One shows here once a consumer joins it or commits."
                .to_owned();
        }
        [group] if in_detail && group.partitions.is_empty() => vec![figures.summary(group)],
        [group] if in_detail => vec![figures.summary(group), figures.partitions(group).to_string()],
        _ => vec![figures.groups().to_string()],
    };
    let losses = report.groups.iter().filter_map(|group| {
        let seconds = group.at_risk_in_seconds.filter(|seconds| *seconds < NEAR_LOSS_SECONDS);
        let (when, advice) = (ahead(seconds?), group.advice.as_ref()?);
        Some(
            inert(&format!("Retention may delete unread records of {} {when}: {advice}.", group.group))
                .into_owned(),
        )
    });
    parts.push(joined(losses, "\n"));
    if !report.estimated.is_empty() {
        parts.push(
            "This is not a Tidelog: ~ marks an estimate, and - what Kafka's APIs do not tell.".to_owned(),
        );
    }
    joined(parts.iter().filter(|part| !part.is_empty()), "\n\n")
}

pub fn page(heading: impl Iterator<Item = String>, report: &Report, in_detail: bool) -> String {
    let heading = joined(heading.map(|line| inert(&line).into_owned()), "\n");
    if report.groups.is_empty() && !report.gaps.is_empty() {
        heading
    } else {
        format!("{heading}\n{}", render(report, in_detail))
    }
}

/// Draws over what the terminal shows. What does not fit is cut, since a page that scrolls cannot be redrawn.
pub fn over_screen(page: &str) -> String {
    let size = rustix::termios::tcgetwinsize(std::io::stdout()).ok().filter(|size| size.ws_row > 2);
    let room = size.map_or(usize::MAX, |size| usize::from(size.ws_row) - 1);
    let mut lines: Vec<_> = page.lines().map(str::to_owned).collect();
    if lines.len() > room {
        let more = lines.drain(room - 1..).count();
        lines.push(format!("and {}", counted(more, "more line")));
    }
    // Home and wrapping off; each line over a cleared one; then wrapping on and the rest cleared.
    format!("\x1b[H\x1b[?7l{}\x1b[?7h\x1b[J", joined(lines.iter().map(|line| format!("\x1b[K{line}\n")), ""))
}
