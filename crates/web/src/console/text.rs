//! Users' names and bytes as text that can be seen, has a bounded length, and cannot pass for something else.

use std::fmt::Write;

use jiff::Timestamp;
use maud::{Markup, html};

const MAX_NAME_CHARS: usize = 250;
const MAX_SENTENCE_CHARS: usize = 1000;

/// Spells out control characters and those that turn the direction of text, except for those in `kept`.
fn visible(text: &str, most_chars: usize, kept: &[char]) -> String {
    let mut shown = String::new();
    for (count, c) in text.chars().enumerate() {
        let turns_text =
            matches!(c, '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        let is_hidden = c.is_control() || turns_text || matches!(c, '\u{200b}' | '\u{feff}');
        match c {
            _ if count == most_chars => return shown + "…",
            _ if is_hidden && !kept.contains(&c) => shown.extend(c.escape_default()),
            _ => shown.push(c),
        }
    }
    shown
}

pub fn name(name: &str) -> String {
    if name.is_empty() { "\"\"".to_owned() } else { visible(name, MAX_NAME_CHARS, &[]) }
}

/// Words of ours, with users' names among them.
pub fn phrase(text: &str) -> String {
    visible(text, MAX_SENTENCE_CHARS, &[])
}

/// The same with a full stop, and with code where it has backticks. It gets a capital unless it starts with
/// what may be a name.
pub fn sentence(text: &str) -> Markup {
    let mut text = phrase(text);
    if text
        .split([' ', ','])
        .next()
        .is_some_and(|word| !word.is_empty() && word.bytes().all(|it| it.is_ascii_lowercase()))
    {
        text[..1].make_ascii_uppercase();
    }
    if !text.ends_with(['.', '?', '…']) {
        text.push('.');
    }
    html! {
        @for (place, part) in text.split('`').enumerate() {
            @if place % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

/// A key, a value or a header: as text if it is UTF-8, and otherwise in hexadecimal.
pub fn bytes(bytes: Option<&[u8]>, most_chars: usize) -> Markup {
    match bytes.map(|bytes| (bytes, str::from_utf8(bytes))) {
        None => html! { span.tag { "null" } },
        Some(([], _)) => html! { span.tag { "empty" } },
        Some((_, Ok(text))) => html! { (visible(text, most_chars, &['\n', '\t'])) },
        Some((bytes, Err(_))) => {
            let mut hex = String::new();
            for byte in bytes.iter().take(most_chars / 3) {
                let _ = write!(hex, "{byte:02x} ");
            }
            html! { span.tag { "hex" } " " (hex) @if bytes.len() > most_chars / 3 { "…" } }
        }
    }
}

/// In UTC, by a `strftime` pattern. Empty for what is no time.
pub fn clock(at_ms: i64, pattern: &str) -> String {
    let time = Timestamp::from_millisecond(at_ms).ok().filter(|_| at_ms >= 0);
    time.map(|time| time.strftime(pattern).to_string()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_would_not_be_seen_is_spelled_out() {
        assert_eq!(name("é\n\u{1b}\u{202e}x"), r"é\n\u{1b}\u{202e}x");
        assert_eq!(name(&"é".repeat(9000)), "é".repeat(MAX_NAME_CHARS) + "…");
        assert_eq!(sentence("run `a <b>`").0, "Run <code>a &lt;b&gt;</code>.");
        assert_eq!(sentence("orders:0 is stuck").0, "orders:0 is stuck.");
    }

    #[test]
    fn bytes_are_text_or_hexadecimal_and_are_cut_short() {
        assert_eq!(bytes(Some(b"<i>\n\0abc"), 6).0, "&lt;i&gt;\n\\u{0}a…");
        assert!(bytes(Some(&[0xff, 0, 1]), 6).0.ends_with(" ff 00 …"));
        assert!(bytes(None, 6).0.contains("null") && bytes(Some(b""), 6).0.contains("empty"));
    }
}
