//! Links to pages, relative to the first.

use std::fmt::Display;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
pub use tidelog_lag::alerts::group_path as group;
use tidelog_lag::alerts::needs_tilde;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// The group that a decoded part of a path stands for.
pub fn group_in(part: &str) -> &str {
    part.strip_prefix('~').filter(|name| needs_tilde(name)).unwrap_or(part)
}

/// A page or an action below a group's page.
pub fn about(name: &str, action: &str, query: &[(&str, &str)]) -> String {
    with_query(&format!("{}/{action}", group(name)), query)
}

pub fn topic(name: &str) -> String {
    format!("topics/{}", utf8_percent_encode(name, RESERVED))
}

/// The record browser, from an offset on.
pub fn records(name: &str, partition: i32, offset: impl Display) -> String {
    format!("{}?partition={partition}&offset={offset}", topic(name))
}

pub fn record(name: &str, partition: i32, offset: impl Display) -> String {
    format!("{}/{partition}/{offset}", topic(name))
}

/// Empty values are left out.
pub fn with_query(path: &str, query: &[(&str, &str)]) -> String {
    let given = Vec::from_iter(query.iter().filter(|(_, value)| !value.is_empty()));
    match serde_urlencoded::to_string(given).expect("pairs of strings can be encoded") {
        query if query.is_empty() => path.to_owned(),
        query => format!("{path}?{query}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_has_a_path_that_a_browser_keeps() {
        for name in ["billing", "", ".", "..", "...", "~", "~..", "~a", "a/../b?c#d", "\n%41"] {
            let link = group(name);
            let part = link.strip_prefix("groups/").unwrap();
            assert!(!matches!(part, "" | "." | "..") && !part.contains(['/', '?', '#', '\n']), "{link}");
            assert_eq!(group_in(&percent_encoding::percent_decode_str(part).decode_utf8().unwrap()), name);
        }
    }
}
