//! What to tell a user about an entry of the ledger: why it happened, and the commands that mend it.

use tidelog_wire::extension::skips::{Cause, Skip};
use tidelog_wire::shell::command;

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
