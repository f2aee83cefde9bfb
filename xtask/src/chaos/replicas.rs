//! Compares the committed bytes in the segment files of stopped nodes.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytes::{Buf, Bytes};

/// Where the fields lie in a record batch.
const LENGTH: usize = 8;
const LEADER_EPOCH: usize = 12;
const LAST_OFFSET_DELTA: usize = 23;
const RECORD_COUNT: usize = 57;
const HEADER_BYTES: usize = 61;

fn field(batch: &[u8], at: usize) -> i32 {
    (&batch[at..]).get_i32()
}

/// One replica's batches below the partition's end, by base offset.
pub struct Copy(BTreeMap<i64, Bytes>);

fn entries(dir: &Path, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.file_name().and_then(|name| name.to_str()).is_some_and(&is_wanted));
    paths.sort();
    Ok(paths)
}

impl Copy {
    pub fn read(data_dir: &Path, partition: &str, end: i64) -> Result<Copy> {
        let mut segments = Vec::new();
        for dir in entries(&data_dir.join("logs"), |name| {
            name.rsplit_once('.').is_some_and(|(name, _id)| name == partition)
        })? {
            for path in entries(&dir, |name| name.ends_with(".log"))? {
                segments.push(fs::read(path)?.into());
            }
        }
        Copy::of(segments, end)
    }

    fn of(segments: Vec<Bytes>, end: i64) -> Result<Copy> {
        let (mut batches, mut next) = (BTreeMap::new(), 0);
        for mut rest in segments {
            while next < end && !rest.is_empty() {
                let size =
                    (rest.len() >= HEADER_BYTES).then(|| LEADER_EPOCH + field(&rest, LENGTH) as u32 as usize);
                let size = size.filter(|size| (HEADER_BYTES..=rest.len()).contains(size));
                let batch = rest.split_to(size.with_context(|| format!("it is torn at offset {next}"))?);
                let base = (&batch[..]).get_i64();
                ensure!(base >= next, "it has offset {base} after {}", next - 1);
                next = base + i64::from(field(&batch, LAST_OFFSET_DELTA)) + 1;
                batches.insert(base, batch);
            }
        }
        ensure!(next >= end, "it ends at offset {next}, and {end} is committed");
        Ok(Copy(batches))
    }

    /// Replicas compact at their own pace, so of a compacted log one may lack a batch, or a part of one.
    pub fn first_difference(&self, other: &Copy, is_compacted: bool) -> Option<i64> {
        let differs = |base: &&i64| match (self.0.get(base), other.0.get(base)) {
            (Some(ours), Some(theirs))
                if is_compacted && field(ours, RECORD_COUNT) != field(theirs, RECORD_COUNT) =>
            {
                field(ours, LEADER_EPOCH) != field(theirs, LEADER_EPOCH)
            }
            (Some(ours), Some(theirs)) => ours != theirs,
            _ => !is_compacted,
        };
        self.0.keys().chain(other.0.keys()).filter(differs).min().copied()
    }

    pub fn size_bytes(&self) -> usize {
        self.0.values().map(Bytes::len).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It spans two offsets.
    fn batch(base: i64, epoch: i32, records: &[u8]) -> Bytes {
        let mut batch = [&base.to_be_bytes()[..], &[0; HEADER_BYTES - LENGTH], records].concat();
        let (length, count) = ((batch.len() - LEADER_EPOCH) as i32, records.len() as i32);
        for (at, value) in
            [(LENGTH, length), (LEADER_EPOCH, epoch), (LAST_OFFSET_DELTA, 1), (RECORD_COUNT, count)]
        {
            batch[at..at + 4].copy_from_slice(&value.to_be_bytes());
        }
        batch.into()
    }

    fn difference(segments: &[Bytes], is_compacted: bool) -> Result<Option<i64>> {
        let sound = Copy::of(vec![[batch(0, 1, b"ab"), batch(2, 1, b"cd")].concat().into()], 4)?;
        Ok(sound.first_difference(&Copy::of(segments.to_vec(), 4)?, is_compacted))
    }

    #[test]
    fn neither_segment_bounds_nor_an_uncommitted_tail_is_a_difference() {
        let segments = [batch(0, 1, b"ab"), batch(2, 1, b"cd"), batch(4, 1, b"ef").slice(..30)];
        assert_eq!(difference(&segments, false).unwrap(), None);
    }

    #[test]
    fn other_bytes_another_epoch_and_a_short_log_are_found() {
        for is_compacted in [false, true] {
            let with = |second| difference(&[batch(0, 1, b"ab"), second], is_compacted);
            assert_eq!(with(batch(2, 1, b"cx")).unwrap(), Some(2));
            assert_eq!(with(batch(2, 2, b"cd")).unwrap(), Some(2));
            assert_eq!(with(batch(2, 2, b"d")).unwrap(), Some(2));
            assert!(with(Bytes::new()).is_err());
            assert!(with(batch(0, 1, b"ab")).is_err());
            assert!(with(batch(2, 1, b"cd").slice(..62)).is_err());
        }
    }

    #[test]
    fn only_a_compacted_log_may_lack_records() {
        assert_eq!(difference(&[batch(2, 1, b"d")], true).unwrap(), None);
        assert_eq!(difference(&[batch(2, 1, b"cd")], false).unwrap(), Some(0));
    }
}
