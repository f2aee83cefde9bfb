//! The differences from Kafka that are meant. `docs/differences.md` lists the same table for users.

use std::collections::BTreeSet;

use super::compare::Difference;

struct Deliberate {
    what: &'static str,
    why: &'static str,
    /// Each is `API | scenario / part / step | path | Kafka's value | ours`, where `*` stands for any
    /// text. Keep them narrow: whatever they match is never looked at again.
    patterns: &'static [&'static str],
}

const TABLE: &[Deliberate] = &[];

/// The number of the entry that covers a difference.
pub fn excuse(difference: &Difference) -> Option<usize> {
    let Difference { api, path, reference, subject, .. } = difference;
    let fields = [&format!("{api:?}"), &difference.place(), path, reference, subject];
    let covers = |pattern: &&str| pattern.split(" | ").zip(fields).all(|(glob, text)| matches(glob, text));
    TABLE.iter().position(|entry| entry.patterns.iter().any(covers))
}

pub fn unused(seen: &BTreeSet<usize>) -> impl Iterator<Item = String> {
    let unseen = TABLE.iter().enumerate().filter(|(number, _)| !seen.contains(number));
    unseen.map(|(_, entry)| entry.row())
}

impl Deliberate {
    fn row(&self) -> String {
        format!("| {} | {} |", self.what, self.why)
    }
}

fn matches(glob: &str, text: &str) -> bool {
    let Some((head, tail)) = glob.split_once('*') else { return glob == text };
    text.strip_prefix(head).is_some_and(|rest| {
        (0..=rest.len()).filter_map(|skipped| rest.get(skipped..)).any(|rest| matches(tail, rest))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_docs_list_the_same_differences() {
        let docs = include_str!("../../../docs/differences.md");
        let table = docs.lines().skip_while(|line| *line != "| Difference | Why |").skip(2);
        let listed: Vec<_> = table.take_while(|line| line.starts_with('|')).collect();
        let rows: Vec<_> = TABLE.iter().map(Deliberate::row).collect();
        assert!(listed == rows, "the table in docs/differences.md should be:\n{}", rows.join("\n"));
    }

    #[test]
    fn every_pattern_names_all_five_fields() {
        for pattern in TABLE.iter().flat_map(|entry| entry.patterns) {
            assert_eq!(pattern.split(" | ").count(), 5, "{pattern}");
        }
    }

    #[test]
    fn a_star_stands_for_any_text() {
        assert!(matches("topics[*].error_code", "topics[a].partitions[0].error_code"));
        assert!(!matches("topics[*].error_code", "topics[a].error_code_2"));
    }
}
