//! Draws the chart in `docs/performance.md` from that page's own tables.

use std::fmt::Write;
use std::fs;

use anyhow::{Context, Result};
use xtask::workspace;

use super::table::rounded;

const PAGE: &str = "docs/performance.md";
const PICTURE: &str = "docs/images/performance.svg";

/// The start of a table's title, the start of a row in it, the bar's label, and the ratio aimed for.
type Bar = (&'static str, &'static str, &'static str, f64);

const BARS: [Bar; 23] = [
    ("Start time", "Start to", "Start", 50.0),
    ("Start time", "Idle memory", "Idle memory", 25.0),
    ("Neither", "Peak memory", "Peak memory", 10.0),
    ("Neither", "Produce in 16 KiB batches: broker", "CPU: 16 KiB batches", 3.5),
    ("Neither", "Produce in 1 MB batches: broker", "CPU: 1 MB batches", 1.5),
    ("Neither", "Produce JSON", "CPU: lz4", 2.0),
    ("Neither", "Fetch", "CPU: fetch", 1.3),
    ("Neither", "One-record requests, pipelined", "CPU: one record, pipelined", 5.0),
    ("Neither", "One-record requests, each awaited: broker", "CPU: one record, awaited", 5.0),
    ("Neither", "Synchronous commits: broker", "CPU: commit", 5.0),
    ("Neither", "Synchronous commits: median", "Wait for a commit", 2.0),
    ("Neither", "Send to receipt: median", "Send to receipt, median", 2.0),
    ("Neither", "Send to receipt: p99", "Send to receipt, p99", 2.0),
    ("Both sync", "Produce in 16 KiB batches: broker", "Synced, CPU: 16 KiB batches", 3.0),
    ("Both sync", "Send to receipt: median", "Synced, send to receipt", 1.5),
    ("Three copies", "Produce in 16 KiB batches: broker", "Three copies, CPU: 16 KiB batches", 6.0),
    ("Three copies", "Send to receipt: median", "Three copies, send to receipt, median", 3.0),
    ("Three copies", "Send to receipt: p99", "Three copies, send to receipt, p99", 5.0),
    ("Defaults", "16 partitions: MB/s", "Defaults on three nodes, 16 partitions", 1.0),
    ("Defaults", "1,000 partitions: MB/s", "Defaults on three nodes, 1,000 partitions", 1.0),
    ("10,000", "Create", "10,000 partitions: create and write", 5.0),
    ("10,000", "Memory", "10,000 partitions: memory", 8.0),
    ("10,000", "From kill", "10,000 partitions: kill -9 to writable", 20.0),
];

const GRID: [f64; 9] = [0.5, 1.0, 2.0, 5.0, 10.0, 20.0, 50.0, 100.0, 500.0];
const WIDTH: usize = 820;
const TOP: usize = 56;
const ROW_HEIGHT: usize = 22;
const PARITY_X: f64 = 330.0;
const DECADE_WIDTH: f64 = 160.0;

pub fn draw() -> Result<()> {
    let root = workspace::root();
    Ok(fs::write(root.join(PICTURE), svg(&fs::read_to_string(root.join(PAGE))?)?)?)
}

/// The row's first figure in bold.
fn ratio(page: &str, title: &str, row: &str) -> Option<f64> {
    let table = page.split("\n### ").find(|section| section.starts_with(title))?;
    let line = table.lines().find(|line| line.strip_prefix("| ").is_some_and(|it| it.starts_with(row)))?;
    line.split("**").nth(1)?.parse().ok()
}

fn x_of(ratio: f64) -> f64 {
    (PARITY_X + DECADE_WIDTH * ratio.log10()).round()
}

fn svg(page: &str) -> Result<String> {
    let bottom = TOP + BARS.len() * ROW_HEIGHT;
    let height = bottom + 10;
    let mut out = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="#fff"/>
<text x="10" y="20" font-size="14">Times better than Apache Kafka, on a log scale. A black mark is the target; an orange bar falls short of it.</text>
"##
    );
    for line in GRID {
        let (x, colour) = (x_of(line), if line == 1.0 { "#333" } else { "#ddd" });
        writeln!(out, r#"<path d="M{x} {}V{bottom}" stroke="{colour}"/>"#, TOP - 4)?;
        writeln!(out, r#"<text x="{x}" y="{}" text-anchor="middle">{line}</text>"#, TOP - 10)?;
    }
    for (number, (title, row, label, target)) in BARS.into_iter().enumerate() {
        let ratio = ratio(page, title, row)
            .with_context(|| format!("{PAGE} has no row \"{row}\" under \"{title}\""))?;
        let (y, x, mark) = (TOP + number * ROW_HEIGHT, x_of(ratio), x_of(target));
        let (colour, baseline) = (if ratio >= target { "#2a7ab0" } else { "#e08a1e" }, y + 14);
        writeln!(out, r#"<text x="10" y="{baseline}">{label}</text>"#)?;
        writeln!(out, r#"<path d="M{PARITY_X} {}H{x}" stroke="{colour}" stroke-width="14"/>"#, y + 10)?;
        writeln!(out, r##"<path d="M{mark} {y}v20" stroke="#000" stroke-width="2"/>"##)?;
        writeln!(out, r#"<text x="{}" y="{baseline}">{}</text>"#, x.max(mark) + 6.0, rounded(ratio))?;
    }
    Ok(out + "</svg>\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_comes_from_the_named_table() {
        let page =
            "\n### One\n| Fetch | 4 | 2 | **2.00** |\n### Two\n| Fetch | 3 | 6 | **0.500** (0.4 to 0.6) |";
        assert_eq!(["One", "Two", "Three"].map(|it| ratio(page, it, "Fetch")), [Some(2.0), Some(0.5), None]);
    }

    #[test]
    fn the_chart_shows_the_pages_figures() {
        let read = |path| fs::read_to_string(workspace::root().join(path)).unwrap();
        assert!(svg(&read(PAGE)).unwrap() == read(PICTURE), "run `cargo xtask bench --chart`");
    }
}
