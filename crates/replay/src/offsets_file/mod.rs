//! Offsets files: `topic,partition,offset` for one group, or with the group in front for several.
//!
//! They are written as Kafka's tool writes them, and read as people and spreadsheets save them.

mod rows;

use std::collections::{BTreeMap, BTreeSet};

use tidelog_client::{Client, PerPartition, TopicPartition};
use tidelog_wire::Offset;

use self::rows::{BadRow, Row};
use crate::error::{Error, Result, refused};
use crate::names::{counted, find_topic, quoted, suggest};

/// A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
const FORMULA_STARTS: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];
/// Kafka's tool quotes a longer name without looking at it.
const LONGEST_UNQUOTED: usize = 24;

#[derive(Debug)]
pub struct OffsetsFile {
    name: String,
    rows: Vec<Row>,
    /// A sentence for each line above the table.
    pub notes: Vec<String>,
}

impl OffsetsFile {
    /// `name` is what messages call the file. Lines end in `\n`.
    pub fn parse(name: &str, text: &str) -> Result<OffsetsFile> {
        let parsed = rows::parse(text)
            .map_err(|BadRow { line, cause, help }| in_row(name, line, refused(cause, help)))?;
        if parsed.rows.is_empty() {
            return Err(refused(format!("{name} holds no offsets"), rows::LAYOUT));
        }
        let note =
            |(line, title): &(u64, String)| format!("{name} line {line}: passing over {}", quoted(title));
        Ok(OffsetsFile {
            name: name.to_owned(),
            notes: parsed.titles.iter().map(note).collect(),
            rows: parsed.rows,
        })
    }

    pub fn names_groups(&self) -> bool {
        self.rows.iter().any(|row| row.group.is_some())
    }

    pub fn has_rows_for(&self, group: &str) -> bool {
        self.rows_for(group).next().is_some()
    }

    /// An error for each group that the file names and `known` lacks.
    pub fn unknown_groups(&self, known: &BTreeSet<String>) -> Vec<Error> {
        let mut seen: BTreeSet<&str> = known.iter().map(|name| name.trim()).collect();
        let named = self.rows.iter().filter_map(|row| Some((row.group.as_deref()?, row.line)));
        let errors = named.filter(|(group, _)| seen.insert(group)).map(|(group, line)| {
            let error = tidelog_client::Error::UnknownGroup(group.to_owned());
            in_row(&self.name, line, suggest(error, group, known.iter().map(String::as_str)))
        });
        errors.collect()
    }

    /// A sentence about the rows of other groups, if there are any. One that is a slip for `group` is an error.
    pub(crate) async fn other_groups(&self, client: &Client, group: &str) -> Result<Option<String>> {
        let named = self.rows.iter().filter_map(|row| Some((row.group.as_deref()?, row.line)));
        let others: Vec<_> = named.filter(|(name, _)| *name != group.trim()).collect();
        let Some(&(first, first_line)) = others.first() else { return Ok(None) };
        let known: BTreeSet<String> = client.groups().await?.into_iter().map(|it| it.name).collect();
        for &(name, line) in others.iter().filter(|(name, _)| !known.contains(*name)) {
            let error = tidelog_client::Error::UnknownGroup(name.to_owned());
            if let slip @ Error::Refused { .. } = suggest(error, name, [group].into_iter()) {
                return Err(in_row(&self.name, line, slip));
            }
        }
        let rows = counted(others.len(), "row");
        Ok(Some(format!(
            "{}: passing over {rows} for other groups, such as {} on line {first_line}",
            self.name,
            quoted(first)
        )))
    }

    /// The group's offsets, once every partition among them is known to exist.
    pub async fn offsets(&self, client: &Client, group: &str) -> Result<PerPartition<Offset>> {
        let mut topics = BTreeMap::new();
        let mut offsets = PerPartition::new();
        for Row { line, partition, offset, .. } in Vec::from_iter(self.rows_for(group)) {
            let place = |error| in_row(&self.name, *line, error);
            if !topics.contains_key(&partition.topic) {
                topics.insert(&partition.topic, find_topic(client, &partition.topic).await.map_err(place)?);
            }
            topics[&partition.topic].partition(partition.index).map_err(|error| place(error.into()))?;
            offsets.insert(partition.clone(), *offset);
        }
        if offsets.is_empty() {
            let cause = format!("{} has no row for group {}", self.name, quoted(group));
            return Err(refused(cause, "name a group that it has rows for, or take out its first column"));
        }
        Ok(offsets)
    }

    fn rows_for(&self, group: &str) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(move |row| row.group.as_deref().is_none_or(|name| name == group.trim()))
    }
}

fn in_row(file: &str, line: u64, error: Error) -> Error {
    Error::Row { file: file.to_owned(), line, error: Box::new(error) }
}

/// One row, without its line end. A topic's name has too few kinds of character to hold a formula.
pub fn row(group: Option<&str>, partition: &TopicPartition, offset: Offset) -> String {
    let group = group.map(|name| field(&guarded(name)) + ",").unwrap_or_default();
    format!("{group}{},{},{offset}", field(&partition.topic), partition.index)
}

fn field(text: &str) -> String {
    if text.encode_utf16().count() > LONGEST_UNQUOTED || text.contains(|c| c <= ',' || c == ';') {
        return format!("\"{}\"", text.replace('"', "\"\""));
    }
    text.to_owned()
}

fn needs_guard(name: &str) -> bool {
    name.trim_start_matches(['\'', ' ']).starts_with(FORMULA_STARTS)
}

fn guarded(name: &str) -> String {
    format!("{}{name}", if needs_guard(name) { "'" } else { "" })
}

fn unguarded(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|name| needs_guard(name)).unwrap_or(cell).trim()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_group_names_stay_text_and_read_back() {
        for (group, written) in [
            ("billing", "billing"),
            ("a, \"b\"", r#""a, ""b""""#),
            ("two\nlines", "\"two\nlines\""),
            ("=cmd|'/c calc'!A1", "\"'=cmd|'/c calc'!A1\""),
            ("'@home", "\"''@home\""),
            ("'plain", "\"'plain\""),
            ("x;=1", "\"x;=1\""),
        ] {
            let text = row(Some(group), &TopicPartition::new("t", 0), Offset(5));
            assert_eq!(text, format!("{written},t,0,5"));
            assert_eq!(rows::parse(&text).unwrap().rows[0].group.as_deref(), Some(group));
        }
    }
}
