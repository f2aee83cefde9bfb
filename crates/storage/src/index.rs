//! A segment's sparse index, by offset, position and time. It can always be rebuilt from the batches.

use tidelog_wire::batch::crc32c;
use tidelog_wire::{Offset, Reader};

use crate::File;
use crate::chain::Chain;

/// At most this many bytes, plus one batch, lie between entries: 1.4 MiB of index for each GiB of data.
pub(crate) const INTERVAL_BYTES: u64 = 32 << 10;
pub(crate) const ENTRY_BYTES: usize = 44;

/// The start of a batch, and what lies before it in its segment. Only `chain_before` does not grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct IndexEntry {
    pub offset: Offset,
    pub position: u64,
    pub max_timestamp_before: i64,
    pub records_before: u64,
    pub chain_before: Chain,
}

impl IndexEntry {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let [position, records, chain] =
            [self.position, self.records_before, self.chain_before.0].map(|number| number as i64);
        put_checked([self.offset.0, position, self.max_timestamp_before, records, chain], out);
    }

    fn read(file: &dyn File, place: usize) -> Option<Self> {
        let mut bytes = [0; ENTRY_BYTES];
        file.read_at((place * ENTRY_BYTES) as u64, &mut bytes).ok()?;
        Self::decode(&bytes)
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let [offset, position, max_timestamp_before, records_before, chain_before] = get_checked(bytes)?;
        Some(Self {
            offset: Offset(offset),
            position: position as u64,
            max_timestamp_before,
            records_before: records_before as u64,
            chain_before: Chain(chain_before as u64),
        })
    }

    /// The last of a file's first `count` entries that passes `before_target`, counted from 1.
    ///
    /// An unreadable entry counts as failing, which gives an earlier answer: slower, but still right.
    pub fn search(
        file: &dyn File,
        count: usize,
        before_target: impl Fn(&Self) -> bool,
    ) -> Option<(usize, Self)> {
        let (mut low, mut high, mut best) = (0, count, None);
        while low < high {
            let middle = low.midpoint(high);
            match Self::read(file, middle).filter(&before_target) {
                Some(entry) => (best, low) = (Some((middle + 1, entry)), middle + 1),
                None => high = middle,
            }
        }
        best
    }
}

/// Writes an entry of a side file: big-endian numbers and their checksum.
pub(crate) fn put_checked<const N: usize>(numbers: [i64; N], out: &mut Vec<u8>) {
    let start = out.len();
    out.extend(numbers.into_iter().flat_map(i64::to_be_bytes));
    out.extend(crc32c(&out[start..]).to_be_bytes());
}

pub(crate) fn get_checked<const N: usize>(entry: &[u8]) -> Option<[i64; N]> {
    let mut reader = Reader::new(entry);
    let mut numbers = [0; N];
    for number in &mut numbers {
        *number = reader.i64().ok()?;
    }
    (reader.i32().ok()? as u32 == crc32c(&entry[..8 * N])).then_some(numbers)
}
