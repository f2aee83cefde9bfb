//! A flipped bit in something that was synced: it is reported or harmless, and never cut off or served.

use std::path::Path;

use tidelog_storage::{Error, Store};

use super::{Node, Partition};
use crate::records::{self, Stored};
use crate::run::note;

impl Node {
    /// Ends a run, because a log stays damaged.
    pub(super) fn damage(&mut self) {
        let threshold = if self.rng.bool() { 0 } else { u64::MAX };
        for index in 0..self.partitions.len() {
            self.append(index).expect("the disk is sound");
            self.store.sync(&[&self.partitions[index].log], &[], threshold).expect("the disk is sound");
        }
        self.disk.kill();
        let mut files = self.disk.files();
        files.retain(|(_, size)| *size > 0);
        let (path, size) = self.rng.choice(files).expect("something was written");
        let bit = self.rng.usize(..size * 8);
        note!(self, "flip bit {} of byte {} of {}", bit % 8, bit / 8, path.display());
        self.disk.flip(&path, bit);

        // The second start no longer has the journal to tell it what was synced.
        for _ in 0..2 {
            self.check_damaged(&path);
            self.disk.cut_power();
        }
    }

    fn check_damaged(&self, damaged: &Path) {
        let mut recovered = match Store::open(self.disk.mount(), Path::new("/"), |_| true, self.wall_ms()) {
            Ok((_, recovered)) => recovered,
            Err(Error::Damaged(damage)) => return assert_eq!(damage.path, damaged),
            Err(error) => panic!("damage was not reported as such: {error}"),
        };
        for Partition { id, model, .. } in &self.partitions {
            let log = match recovered.remove(id).expect("the log has files") {
                Ok(log) => log,
                Err(unusable) => {
                    let named = unusable.to_string().contains(damaged.to_str().expect("a path of text"));
                    assert!(named, "the report names another file: {unusable}");
                    continue;
                }
            };
            assert_eq!(log.end(), model.end(), "synced records were cut off");
            let mut next = log.start();
            let read = records::read(&log, log.start(), log.end(), 500, |batch| {
                assert!(model.is_compacted || batch.header.base_offset <= next, "{next} was skipped");
                next = batch.header.end_offset();
                model.check_batch(&Stored::of(&batch));
            });
            match read {
                Ok(()) => assert_eq!(next, log.end(), "a read stopped without an error"),
                Err(Error::Damaged(damage)) => assert_eq!(damage.path, damaged),
                Err(error) => panic!("damage was not reported as such: {error}"),
            }
        }
    }
}
