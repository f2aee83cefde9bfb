//! Changing the notes that the cluster keeps for its nodes.

use tidelog_wire::ErrorCode;

use super::{Controller, Decision, refuse};
use crate::Record;

/// Every node holds them in memory, and every snapshot repeats them.
const MAX_BYTES: usize = 16 << 20;

impl Controller {
    pub(super) fn note(&mut self, key: String, expected: Option<&String>, text: Option<String>) -> Decision {
        let notes = self.image.notes();
        if notes.get(&key) != expected || text.as_ref() == expected {
            return Ok(());
        }
        // Changes are let through, or what is stored could not be brought to its end.
        if let (None, Some(text)) = (expected, &text)
            && notes.iter().chain([(&key, text)]).map(|(key, text)| key.len() + text.len()).sum::<usize>()
                > MAX_BYTES
        {
            return refuse(
                ErrorCode::PolicyViolation,
                "Alerts already fill their 16 MiB of the metadata. Delete some rules.",
            );
        }
        self.record(Record::Noted(key, text));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tidelog_wire::BrokerId;

    use super::*;
    use crate::Image;

    #[test]
    fn a_note_changes_only_as_expected_and_within_bounds_and_is_in_snapshots() {
        let mut controller = Controller::new(Image::default(), BrokerId(1), Default::default(), 1);
        controller.note("k".into(), None, Some("a".into())).unwrap();
        controller.note("k".into(), None, Some("late".into())).unwrap();
        assert!(controller.note("large".into(), None, Some("x".repeat(MAX_BYTES))).is_err());
        let restored = Image::decode(&controller.image().encode()).unwrap();
        assert_eq!(**restored.notes(), [("k".to_owned(), "a".to_owned())].into());
    }
}
