//! What to tell a user about an entry of the ledger: why it happened, and the commands that mend it.

use tidelog_wire::extension::skips::{Cause, Skip};

/// Suggested where there is no hold yet.
const FIRST_HOLD_BYTES: u64 = 1 << 30;

/// The end of a sentence that starts with "They were skipped because".
pub fn reason(skip: &Skip) -> String {
    match (skip.cause, skip.hold_bytes) {
        (Cause::NoCommit, _) => {
            "a consumer restarted before the group's first commit, and began at the end".into()
        }
        (Cause::Retention, Some(cap)) => {
            format!(
                "the retention hold gave way, at its cap of {cap} bytes or because a disk was nearly full"
            )
        }
        (Cause::Retention, None) if skip.recover_from.is_some() || skip.recovered => {
            "deletion passed the group's position, and the consumer jumped to the end".into()
        }
        (Cause::Retention, None) => "retention or DeleteRecords passed the group's position".into(),
        (Cause::AddedPartition, _) => "the partition was added, and the consumer began it at the end".into(),
        (Cause::ExpiredCommit, _) => {
            "the group's commit expired, and the consumer began again at the end".into()
        }
        (Cause::Reset, _) => "the group was moved forward".into(),
        (Cause::Damage, _) => "the records were damaged on disk, and an operator cut them out".into(),
    }
}

/// The command that delivers the records, if any is left to deliver. `flags` follow the subcommand.
pub fn recovery(skip: &Skip, flags: &[&str]) -> Option<String> {
    skip.recover_from?;
    let id = skip.id.to_string();
    let rest = [flags, &["--to-skipped", &id, "--execute"]].concat();
    Some(command(&["replay"], &[&skip.group], &rest))
}

/// The group setting that prevents another such skip. A reset is somebody's decision, and has none.
pub fn setting(skip: &Skip) -> Option<String> {
    let hold = |bytes: u64| format!("retention.hold.bytes={}", bytes.min(i64::MAX as u64));
    match skip.cause {
        Cause::NoCommit => Some("start.position=first-assignment".to_owned()),
        Cause::Retention => Some(hold(skip.hold_bytes.map_or(FIRST_HOLD_BYTES, |cap| cap.saturating_mul(2)))),
        Cause::AddedPartition => Some("added.partitions=earliest".to_owned()),
        // The commits of a held group do not expire.
        Cause::ExpiredCommit => Some(hold(FIRST_HOLD_BYTES)),
        Cause::Reset | Cause::Damage => None,
    }
}

/// The command that makes that setting.
pub fn prevention(skip: &Skip, flags: &[&str]) -> Option<String> {
    Some(command(&["config", "group"], &[&skip.group, &setting(skip)?], flags))
}

/// A line that a shell runs as `tidelog` with exactly these words, whatever they hold.
pub fn command(subcommand: &[&str], operands: &[&str], flags: &[&str]) -> String {
    let words = match operands.iter().any(|operand| operand.starts_with('-')) {
        true => [subcommand, flags, &["--"], operands].concat(),
        false => [subcommand, operands, flags].concat(),
    };
    words.into_iter().fold("tidelog".to_owned(), |line, word| format!("{line} {}", shell_word(word)))
}

/// What a terminal would act on is spelled out in `$'...'`, so that it survives being shown and copied.
fn shell_word(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.:,/@+=".contains(c);
    let is_printable = |c: char| "'\"\\".contains(c) || c.escape_debug().len() == 1;
    if word.chars().all(is_plain) && !word.is_empty() && !word.starts_with('=') {
        word.to_owned()
    } else if word.chars().all(is_printable) {
        format!("'{}'", word.replace('\'', r"'\''"))
    } else {
        format!("$'{}'", word.as_bytes().escape_ascii().to_string().replace('!', r"\x21"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_word_of_a_command() {
        for (name, line) in [
            ("billing", "tidelog pause billing --json"),
            ("é $(id); it's", r"tidelog pause 'é $(id); it'\''s' --json"),
            ("a\x1b[2J\n'\u{202e}", r"tidelog pause $'a\x1b[2J\n\'\xe2\x80\xae' --json"),
            ("--execute", "tidelog pause --json -- --execute"),
            ("", "tidelog pause '' --json"),
        ] {
            assert_eq!(command(&["pause"], &[name], &["--json"]), line);
        }
    }
}
