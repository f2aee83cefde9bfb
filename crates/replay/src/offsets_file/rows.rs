//! Finds the rows in an offsets file's text, whatever its separator, header and padding.

use std::collections::{HashMap, HashSet};

use tidelog_client::TopicPartition;
use tidelog_wire::Offset;

use super::unguarded;
use crate::names::{counted, quoted};

pub const LAYOUT: &str =
    "write every row as topic,partition,offset, or every row as group,topic,partition,offset";
/// Where several fit equally well, the first wins.
const SEPARATORS: [u8; 5] = *b",;\t| ";

#[derive(Debug)]
pub struct Row {
    pub line: u64,
    pub group: Option<String>,
    pub partition: TopicPartition,
    pub offset: Offset,
}

#[derive(Debug)]
pub struct Parsed {
    pub rows: Vec<Row>,
    /// What stood above the table, by line.
    pub titles: Vec<(u64, String)>,
}

#[derive(Debug)]
pub struct BadRow {
    pub line: u64,
    pub cause: String,
    pub help: &'static str,
}

/// A row that is not blank.
struct Line {
    number: u64,
    cells: Vec<String>,
}

/// Which cell holds what.
#[derive(Clone, Copy, PartialEq)]
struct Columns {
    group: Option<usize>,
    topic: usize,
    partition: usize,
    offset: usize,
    count: usize,
}

pub fn parse(text: &str) -> Result<Parsed, BadRow> {
    let readings = SEPARATORS.iter().rev().map(|&separator| split(text, separator));
    let lines = readings
        .max_by_key(|lines| lines.iter().filter(|line| line.numbers() >= 2 && line.cells.len() >= 3).count());
    let mut lines = lines.unwrap_or_default();

    // A damaged first row must not pass for a title, so without a header a title holds no number.
    let header =
        lines.iter().take_while(|line| line.numbers() < 2).position(|line| line.as_header().is_some());
    let is_row =
        |line: &Line| line.numbers() > 0 || line.cells.iter().skip(1).any(|cell| is_spreadsheet_error(cell));
    let start = header.or_else(|| lines.iter().position(is_row)).unwrap_or(lines.len());
    let (titles, table) = lines.split_at_mut(start);
    drop_empty_columns(table);
    let titles = titles.iter().map(|line| (line.number, line.cells.join(" "))).collect();
    let Some(first) = table.first() else { return Ok(Parsed { rows: Vec::new(), titles }) };
    let columns = first.as_header().map_or_else(|| first.plain_columns(), Ok)?;

    let mut rows = Vec::new();
    let mut seen = HashMap::new();
    // Files that were joined repeat their header.
    for line in table.iter().filter(|line| line.as_header() != Some(columns) && !line.is_comment()) {
        let row = line.as_row(columns)?;
        let key = (row.group.clone(), row.partition.clone());
        let (earlier, offset) = *seen.entry(key).or_insert((row.line, row.offset));
        if offset != row.offset {
            let cause =
                format!("{} gets offset {} here but {offset} on line {earlier}", row.partition, row.offset);
            return Err(line.bad(cause, "delete one of the two rows"));
        }
        rows.push(row);
    }
    Ok(Parsed { rows, titles })
}

fn split(text: &str, separator: u8) -> Vec<Line> {
    let mut builder = csv::ReaderBuilder::new();
    let reader = builder.delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes());
    // Reading cannot fail: the text is UTF-8 in memory, and rows may have any length.
    let lines = reader.into_records().flatten().filter_map(|record| {
        let position = record.position()?;
        let blank_lines =
            text.bytes().skip(position.byte() as usize).take_while(|&byte| byte == b'\n').count();
        let mut cells: Vec<String> = record.iter().map(unpadded).collect();
        if separator == b' ' {
            cells.retain(|cell| !cell.is_empty());
        }
        cells.truncate(cells.iter().rposition(|cell| !cell.is_empty())? + 1);
        Some(Line { number: position.line() + blank_lines as u64, cells })
    });
    lines.collect()
}

fn drop_empty_columns(table: &mut [Line]) {
    let filled =
        table.iter().flat_map(|line| line.cells.iter().enumerate().filter(|(_, cell)| !cell.is_empty()));
    let used: HashSet<usize> = filled.map(|(column, _)| column).collect();
    for line in table {
        let mut columns = 0..;
        line.cells.retain(|_| columns.next().is_some_and(|column| used.contains(&column)));
    }
}

/// The CSV reader takes a quote after a space for text.
fn unpadded(cell: &str) -> String {
    let trimmed = cell.trim();
    let inner = trimmed.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    inner.filter(|_| !cell.starts_with('"')).unwrap_or(trimmed).trim().to_owned()
}

/// Spreadsheets add `.0` or `.00`. Three digits after a mark could be thousands, so they are refused.
fn whole_number(cell: &str) -> Option<i64> {
    let whole = [".0", ".00", ",0", ",00"].iter().find_map(|zeros| cell.strip_suffix(zeros)).unwrap_or(cell);
    whole.parse().ok()
}

/// Such as `#N/A` or `#REF!`.
fn is_spreadsheet_error(cell: &str) -> bool {
    cell.strip_prefix('#')
        .is_some_and(|rest| rest == "N/A" || rest.ends_with(['!', '?']) && rest == rest.to_uppercase())
}

fn is_date(cell: &str) -> bool {
    ['-', '.']
        .iter()
        .any(|mark| cell.split(*mark).filter(|part| !part.is_empty()).count() == 3 && cell.len() == 10)
}

impl Line {
    fn numbers(&self) -> usize {
        let is_numeric = |cell: &str| {
            cell.contains(|c: char| c.is_ascii_digit())
                && !is_date(cell)
                && cell.chars().all(|c| c.is_ascii_digit() || "+-.,' ".contains(c))
        };
        if self.is_comment() { 0 } else { self.cells.iter().filter(|cell| is_numeric(cell)).count() }
    }

    /// A group's name may start with `#`, but Kafka's tool writes a row with four cells for it.
    fn is_comment(&self) -> bool {
        let is_shaped_like_a_row =
            self.cells.len() == 3 && self.cells[1..].iter().all(|it| whole_number(it).is_some());
        let is_damaged =
            is_spreadsheet_error(&self.cells[0]) || is_shaped_like_a_row && !self.cells[0].starts_with("# ");
        self.cells[0].starts_with('#')
            && !is_damaged
            && !(self.cells.len() == 4 && whole_number(&self.cells[3]).is_some())
    }

    fn as_header(&self) -> Option<Columns> {
        let plain = |cell: &String| cell.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
        let headings: Vec<String> = self.cells.iter().map(plain).collect();
        let find = |names: &[&str]| names.iter().find_map(|name| headings.iter().position(|it| it == name));
        Some(Columns {
            group: find(&["group", "groupid", "consumergroup"]),
            topic: find(&["topic", "topicname"])?,
            partition: find(&["partition", "partitionid"])?,
            offset: find(&["newoffset", "offset", "currentoffset"])?,
            count: self.cells.len(),
        })
    }

    fn plain_columns(&self) -> Result<Columns, BadRow> {
        let count = self.cells.len();
        let group = match count {
            3 => None,
            4 => Some(0),
            cells => return Err(self.bad(format!("the row has {}", counted(cells, "cell")), LAYOUT)),
        };
        Ok(Columns { group, topic: count - 3, partition: count - 2, offset: count - 1, count })
    }

    fn as_row(&self, columns: Columns) -> Result<Row, BadRow> {
        let last = columns.offset.max(columns.partition).max(columns.topic).max(columns.group.unwrap_or(0));
        if !(last + 1..=columns.count).contains(&self.cells.len()) {
            let cells = counted(self.cells.len(), "cell");
            return Err(
                self.bad(format!("the row has {cells} where the first has {}", columns.count), LAYOUT)
            );
        }
        if self
            .cells
            .iter()
            .enumerate()
            .any(|(column, cell)| cell.contains('\n') && Some(column) != columns.group)
        {
            return Err(self
                .bad("a quoted cell runs on into the next rows".into(), "close its quote on the same line"));
        }
        let is_used =
            |column| [columns.topic, columns.partition].contains(&column) || Some(column) == columns.group;
        let after_offset =
            self.cells.get(columns.offset + 1).filter(|_| columns.count <= 5 && !is_used(columns.offset + 1));
        if after_offset.is_some_and(|cell| cell.len() == 3 && cell.bytes().all(|it| it.is_ascii_digit()))
            && self.cells[columns.offset].len() <= 3
        {
            return Err(
                self.bad("the offset may have a separator of thousands".into(), "write it without one")
            );
        }
        let name = |column: usize, what: &str| match self.cells[column].as_str() {
            "" => Err(self.bad(format!("the {what} is missing"), LAYOUT)),
            name => Ok(name),
        };
        let number = |column: usize, what: &str, largest: i64| {
            let cell = name(column, what)?;
            whole_number(cell).filter(|number| (0..=largest).contains(number)).ok_or_else(|| {
                let help = "write a whole number from 0 up, with no separators or exponent";
                self.bad(format!("{} is not a valid {what}", quoted(cell)), help)
            })
        };
        let index = number(columns.partition, "partition", i32::MAX.into())? as i32;
        Ok(Row {
            line: self.number,
            group: columns
                .group
                .map(|column| name(column, "group"))
                .transpose()?
                .map(|it| unguarded(it).to_owned()),
            partition: TopicPartition::new(name(columns.topic, "topic")?, index),
            offset: Offset(number(columns.offset, "offset", i64::MAX)?),
        })
    }

    fn bad(&self, cause: String, help: &'static str) -> BadRow {
        BadRow { line: self.number, cause, help }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_saving_gives_the_same_rows() {
        for text in [
            "orders,0,950\norders,1,7",
            "orders;0;950\n\n;;\norders;1;7;;\n",
            "orders\t0\t950\norders\t1\t7\n",
            "\"orders\",\"0\",\"950\"\n orders , \"1\" , 7 \n",
            "topic,partition,offset\norders,0,950.0\ntopic,partition,offset\norders,1,7\n",
            "Plan for 2026, second try\n\nOffset;Topic;Partition;Note\n950,00;orders;0;why not\n7;orders;1\n",
            "\nWarn: Partition 2 from topic orders is empty.\norders,0,950\norders,1,7\n\n",
            "Replay plan,2026-01-05\norders,0,950\norders,1,7\n",
            "sep=;\norders;0;950\n# checked\norders;1;7\n",
            ",orders,,0,950\n,orders,,1,7\n",
            "\nTOPIC    PARTITION  NEW-OFFSET\norders   0          950\norders   1          7\n",
        ] {
            let rows = parse(text).unwrap().rows;
            let rows: Vec<_> =
                rows.iter().map(|row| format!("{:?} {} {}", row.group, row.partition, row.offset)).collect();
            assert_eq!(rows, ["None orders:0 950", "None orders:1 7"], "{text:?}");
        }
    }

    #[test]
    fn a_bad_row_is_named_by_its_line() {
        for (text, line, cause) in [
            ("t,0,abc\nt,1,7", 1, "'abc' is not a valid offset"),
            ("t,#N/A,#N/A\nt,1,7", 1, "not a valid partition"),
            ("t,1,7\n#N/A,#N/A,0", 2, "not a valid partition"),
            ("topic,partition,offset,note\nt,0,0,\"see\nt,1,7", 2, "runs on"),
            ("topic,partition,offset,note\nt,0,1,000", 2, "thousands"),
            ("t,0\nt,1,7", 1, "has 2 cells"),
            ("t,0,1\n\n\nt,1,-1", 4, "'-1' is not a valid offset"),
            ("t,0,1\nt,1,1,000", 2, "has 4 cells where the first has 3"),
            ("t;0;1\nt;1;1.000", 2, "'1.000' is not a valid offset"),
            ("t,0,1\nt,1,1.2E+11", 2, "not a valid offset"),
            ("t,0,1\nt,4294967296,1", 2, "not a valid partition"),
            ("t,0,1\n,1,1", 2, "the topic is missing"),
            ("t,0,1\nt,0,1\nt,0,2", 3, "t:0 gets offset 2 here but 1 on line 1"),
        ] {
            let bad = parse(text).unwrap_err();
            assert!(bad.line == line && bad.cause.contains(cause), "{text:?}: {bad:?}");
        }
    }
}
