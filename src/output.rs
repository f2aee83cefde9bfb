//! Results on stdout, notices on stderr. Text that came from users never steers the terminal.

use std::borrow::Cow;
use std::fmt::{Display, Write as _};
use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
pub use tidelog_replay::names::counted;

/// Writes a result and a newline. A reader that has left, as `head` does, is no failure.
pub fn print(text: impl Display) -> Result<()> {
    write_stdout(format!("{text}\n").as_bytes()).map(drop)
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(inert_json(&serde_json::to_string_pretty(value)?))
}

/// Returns whether anybody is still reading.
pub fn write_stdout(bytes: &[u8]) -> Result<bool> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write to stdout"),
    }
}

pub fn notice(text: impl Display) {
    let lines: String = text.to_string().split('\n').map(|line| format!("{}\n", inert(line))).collect();
    // With stderr gone there is nowhere left to complain.
    let _ = io::stderr().write_all(lines.as_bytes());
}

/// Control characters, and the marks that reorder the text around them.
fn steers_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

/// `text` on one line, with whatever a terminal would act on spelled out as an escape.
pub fn inert(text: &str) -> Cow<'_, str> {
    replace(text, steers_terminal, |c| c.escape_default().to_string())
}

/// JSON escapes only the first 32 control characters by itself.
pub fn inert_json(json: &str) -> Cow<'_, str> {
    replace(json, |c| c != '\n' && steers_terminal(c), |c| format!("\\u{:04x}", c as u32))
}

fn replace(text: &str, matches: impl Fn(char) -> bool, escape: impl Fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(&matches) {
        return text.into();
    }
    text.chars().map(|c| if matches(c) { escape(c) } else { c.to_string() }).collect()
}

/// A name inside a sentence.
pub fn quoted(name: &str) -> String {
    format!("'{}'", inert(name))
}

pub fn joined(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// A table cell, with a dash for what is unknown or empty so that `awk` finds every column.
pub fn cell(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).filter(|text| !text.is_empty()).unwrap_or_else(|| "-".to_owned())
}

/// Left-aligned columns with one space between them, the layout of Kafka's tools.
#[derive(Default)]
pub struct Table {
    columns: Vec<Column>,
}

struct Column {
    /// The heading comes first.
    cells: Vec<String>,
    width: usize,
}

impl Table {
    /// Adds a column that is at least `width` wide.
    pub fn column(
        mut self,
        heading: &str,
        width: usize,
        cells: impl IntoIterator<Item = impl Display>,
    ) -> Self {
        let cells = cells.into_iter().map(|cell| inert(&cell.to_string()).into_owned());
        let cells: Vec<String> = std::iter::once(heading.to_owned()).chain(cells).collect();
        let width = cells.iter().map(|cell| cell.chars().count()).fold(width, usize::max);
        self.columns.push(Column { cells, width });
        self
    }

    pub fn column_if(
        self,
        wanted: bool,
        heading: &str,
        width: usize,
        cells: impl IntoIterator<Item = impl Display>,
    ) -> Self {
        if wanted { self.column(heading, width, cells) } else { self }
    }
}

impl Display for Table {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Some((last, padded)) = self.columns.split_last() else { return Ok(()) };
        for (row, last_cell) in last.cells.iter().enumerate() {
            if row > 0 {
                formatter.write_char('\n')?;
            }
            for Column { cells, width } in padded {
                // Not `{:width$}`, which panics above 65,535.
                let padding = " ".repeat(width + 1 - cells[row].chars().count());
                write!(formatter, "{}{padding}", cells[row])?;
            }
            formatter.write_str(last_cell)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_and_line_breaks_are_spelled_out() {
        assert_eq!(inert("é\x1b[2J\n\u{9b}\u{202e}"), r"é\u{1b}[2J\n\u{9b}\u{202e}");
    }

    #[test]
    fn escaped_json_means_the_same() {
        let value = serde_json::json!({"name": "\x1b\u{7f}\u{9b}\u{202e}"});
        let json = inert_json(&value.to_string()).into_owned();
        assert!(json.bytes().all(|byte| byte.is_ascii_graphic()), "{json}");
        assert_eq!(serde_json::from_str::<serde_json::Value>(&json).unwrap(), value);
    }

    #[test]
    fn columns_grow_to_their_widest_cell() {
        let table = Table::default().column("A", 3, ["x", "y"]).column("B", 0, ["long\t", "é"]).column(
            "C",
            9,
            [1, 2],
        );
        assert_eq!(table.to_string(), "A   B      C\nx   long\\t 1\ny   é      2");
    }
}
