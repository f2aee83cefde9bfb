//! A checksum for what a batch's own leaves out.

use serde::{Deserialize, Serialize};
use tidelog_wire::batch::BatchHeader;

pub(crate) const BROKEN: &str = "a batch from here on has had its offsets or its epoch changed";

/// Sums up the offsets and epochs of a segment's batches so far.
///
/// Continuity cannot vouch for them all: an epoch may rise at any batch, and compaction leaves gaps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Chain(pub u64);

impl Chain {
    /// Each step is one-to-one, so a change to any single field always shows.
    pub fn with(self, header: &BatchHeader) -> Self {
        let fields = [header.base_offset.0, header.last_offset_delta.into(), header.leader_epoch.0.into()];
        let step =
            |sum: u64, field: i64| (sum ^ field as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
        Self(fields.into_iter().fold(self.0, step))
    }
}
