//! Java properties files, the format of Kafka's `server.properties` and client settings.
//!
//! One thing differs from Java on purpose: spaces at the end of a line are dropped. Nobody
//! can see them, and Kafka trims them from nearly every value too.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;

use crate::failure::failure;
use crate::text_file;

/// The file's entries in order. Where a key repeats, only its last entry is kept, as in Java.
pub fn read(path: &Path) -> Result<Vec<(String, String)>> {
    parse(&text_file::read(path)?).map_err(|BadEscape { line }| {
        failure(
            format!("{} line {line}: \\u is not followed by a character's four hex digits", path.display()),
            r"write a backslash as \\, or use / in paths",
        )
    })
}

#[derive(Debug, PartialEq)]
struct BadEscape {
    line: usize,
}

fn parse(text: &str) -> Result<Vec<(String, String)>, BadEscape> {
    let mut entries = Vec::new();
    let mut lines = text.lines().map(str::trim_start).zip(1..);
    while let Some((first, line)) = lines.next() {
        if first.is_empty() || first.starts_with(['#', '!']) {
            continue;
        }
        let mut entry = String::new();
        let mut part = first;
        while let Some(continued) = without_continuation(part) {
            entry.push_str(continued);
            part = lines.next().map_or("", |(next, _)| next);
        }
        entry.push_str(part);

        let (key, value) = split(entry.trim_end());
        entries.push(unescape(key).zip(unescape(value)).ok_or(BadEscape { line })?);
    }
    let mut seen = HashSet::new();
    entries.reverse();
    entries.retain(|(key, _)| seen.insert(key.clone()));
    entries.reverse();
    Ok(entries)
}

fn ends_in_escape(text: &str) -> bool {
    text.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1
}

/// Spaces after the backslash are forgiven, so a value that ends in a space must write it `\u0020`.
fn without_continuation(line: &str) -> Option<&str> {
    let line = line.trim_end();
    ends_in_escape(line).then(|| &line[..line.len() - 1])
}

/// The key ends at the first unescaped `=`, `:` or space.
fn split(entry: &str) -> (&str, &str) {
    let mut escaped = false;
    let end = entry.find(|c: char| {
        let ends_key = !escaped && (c == '=' || c == ':' || c.is_whitespace());
        escaped = !escaped && c == '\\';
        ends_key
    });
    let (key, rest) = entry.split_at(end.unwrap_or(entry.len()));
    let rest = rest.trim_start();
    (key, rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start())
}

fn unescape(text: &str) -> Option<String> {
    // `\u` names UTF-16 units, and two of them may make one character.
    let mut units = Vec::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        let plain = match (c == '\\').then(|| chars.next()).flatten() {
            None => c,
            Some('t') => '\t',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('f') => '\x0C',
            Some('u') => {
                units.push(
                    (0..4).try_fold(0, |unit, _| Some(unit << 4 | chars.next()?.to_digit(16)? as u16))?,
                );
                continue;
            }
            Some(other) => other,
        };
        units.extend_from_slice(plain.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_reads(text: &str, expected: &[(&str, &str)]) {
        let entries = parse(text).unwrap();
        let entries: Vec<_> = entries.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
        assert_eq!(entries, expected, "{text:?}");
    }

    #[test]
    fn every_separator_and_spacing_reads_the_same() {
        for text in ["a.b=h:1", "a.b:h:1", "a.b h:1", "  a.b \t=  h:1 \t", "a.b : h:1\n\n", "a.b\u{A0}= h:1"]
        {
            assert_reads(text, &[("a.b", "h:1")]);
        }
    }

    #[test]
    fn comments_take_whole_lines_and_never_continue() {
        assert_reads("# one \\\na=1 # kept\n  ! two\nb", &[("a", "1 # kept"), ("b", "")]);
    }

    #[test]
    fn lines_continue_after_an_odd_number_of_backslashes() {
        assert_reads(
            "a=x,\\\n    y, \\  \n  #z\nb=c:\\\\\nc=end\\",
            &[("a", "x,y, #z"), ("b", "c:\\"), ("c", "end")],
        );
    }

    #[test]
    fn escapes_work_in_keys_and_values() {
        assert_reads(r"a\=b\ c=\ \t\u00e9\uD83D\uDE00\:\u0020", &[("a=b c", " \té😀: ")]);
    }

    #[test]
    fn the_last_entry_of_a_key_wins() {
        assert_reads("a=1\nb=2\na=3", &[("b", "2"), ("a", "3")]);
    }

    #[test]
    fn a_windows_path_that_looks_like_an_escape_is_named_by_line() {
        assert_eq!(parse("a=1\n\nlog.dirs=C:\\users\\me"), Err(BadEscape { line: 3 }));
    }
}
