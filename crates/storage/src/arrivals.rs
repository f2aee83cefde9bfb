//! When records reached the leader, whatever clock their producers had.

use serde::{Deserialize, Serialize};
use tidelog_wire::Offset;

use crate::File;
use crate::index::{get_checked, put_checked};

pub(crate) const INTERVAL_MS: u64 = 1000;
pub(crate) const ENTRY_BYTES: usize = 20;

/// The records from `offset` up to the next entry arrived within a second after `time_ms`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Arrival {
    pub offset: Offset,
    pub time_ms: i64,
}

impl Arrival {
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        put_checked([self.offset.0, self.time_ms], out);
    }

    /// Leaves damaged entries out, so that their records seem as old as the ones before.
    pub(crate) fn decode_all(bytes: &[u8]) -> impl Iterator<Item = Self> {
        let entries = bytes.chunks_exact(ENTRY_BYTES).filter_map(get_checked);
        entries.map(|[offset, time_ms]| Self { offset: Offset(offset), time_ms })
    }

    /// The entry among a file's first `count` that covers `offset`, unless the search meets a damaged one.
    pub(crate) fn search(file: &dyn File, count: usize, offset: Offset) -> Option<Self> {
        let (mut places, mut covering, mut bytes) = (0..count, None, [0; ENTRY_BYTES]);
        while !places.is_empty() {
            let middle = places.start.midpoint(places.end);
            file.read_at((middle * ENTRY_BYTES) as u64, &mut bytes).ok()?;
            match Self::decode_all(&bytes).next()? {
                entry if entry.offset <= offset => (covering, places.start) = (Some(entry), middle + 1),
                _ => places.end = middle,
            }
        }
        covering
    }

    /// The entry among sorted `arrivals` that covers `offset`.
    pub(crate) fn covering(arrivals: &[Self], offset: Offset) -> Option<Self> {
        arrivals[..arrivals.partition_point(|arrival| arrival.offset <= offset)].last().copied()
    }
}
