//! How much room the disk has, and which writes may have it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};

use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, fallocate, statvfs};
use tidelog_lag::human::bytes;
use tidelog_wire::{ErrorCode, Refusal};
use tokio::sync::Notify;

const DEFAULT_FLOOR_BYTES: u64 = 256 << 20;
/// Deleting and starting both need a little room, which another program may take. This file keeps some back.
const RESERVE: &str = "reserve";
const MAX_RESERVE_BYTES: u64 = 32 << 20;
/// How much is written between two looks at the disk.
const MIN_ALLOWANCE_BYTES: u64 = 64 << 10;
const MAX_ALLOWANCE_BYTES: u64 = 64 << 20;

/// The floor is `log.disk.min.free.bytes`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    #[default]
    Ample,
    /// Under twice the floor: retention holds give way.
    Low,
    /// Under the floor, although they have: producers are refused.
    Full,
    /// Under half of it: followers and compaction stop too. The rest is for commits and metadata.
    Critical,
}

#[derive(Debug, Default)]
struct Gauge {
    level: Level,
    floor_setting: Option<u64>,
    holds_gave_way: bool,
    /// What must be freed for the level to be ample.
    short_bytes: u64,
}

#[derive(Debug)]
pub struct Space {
    dir: PathBuf,
    gauge: Mutex<Gauge>,
    /// Spares writers the lock while the level is below full.
    refuses: AtomicBool,
    allowance_bytes: AtomicI64,
    /// Notified when the level rises.
    pub alarm: Notify,
}

/// Of a file system, in bytes. `free` leaves out what only root may use.
#[derive(Clone, Copy)]
pub struct Usage {
    pub size: u64,
    pub free: u64,
}

impl Usage {
    /// Some file systems report a size of zero.
    pub fn reported(dir: &Path) -> Option<Self> {
        let disk = statvfs(dir).ok()?;
        let [size, free] = [disk.f_blocks, disk.f_bavail].map(|blocks| blocks.saturating_mul(disk.f_frsize));
        Some(Self { size, free })
    }

    fn of(dir: &Path) -> Option<Self> {
        Self::reported(dir).filter(|usage| usage.size > 0)
    }

    fn reserve(self) -> u64 {
        MAX_RESERVE_BYTES.min(self.size / 32)
    }
}

impl Gauge {
    fn read(&mut self, Usage { size, free }: Usage) -> u64 {
        let floor = self.floor_setting.unwrap_or(DEFAULT_FLOOR_BYTES.min(size / 10));
        // A little more is needed to go on than to stop, or the level would change with every checkpoint.
        let margin = if self.level >= Level::Full { floor / 8 } else { 0 };
        self.short_bytes = floor.saturating_mul(2).saturating_sub(free);
        self.holds_gave_way &= self.short_bytes > 0;
        self.level = if free < floor / 2 {
            Level::Critical
        } else if free < floor + margin && self.holds_gave_way {
            Level::Full
        } else if self.short_bytes > 0 {
            Level::Low
        } else {
            Level::Ample
        };
        floor
    }
}

/// Gives the reserve back if the disk needs it. A start does this before it writes anything.
pub fn draw_on_reserve(dir: &Path) {
    if Usage::of(dir).is_some_and(|usage| usage.free < usage.reserve() / 2) {
        let _ = fs::remove_file(dir.join(RESERVE));
    }
}

impl Space {
    pub fn new(dir: PathBuf, floor: Option<u64>) -> Self {
        let (gauge, refuses, allowance_bytes, alarm) = Default::default();
        let space = Self { dir, gauge, refuses, allowance_bytes, alarm };
        space.set_floor(floor);
        space
    }

    pub fn level(&self) -> Level {
        self.gauge.lock().level
    }

    pub fn set_floor(&self, floor: Option<u64>) {
        self.gauge.lock().floor_setting = floor;
        self.look();
    }

    /// Gives how many bytes should be freed.
    pub fn look(&self) -> u64 {
        let mut gauge = self.gauge.lock();
        let Some(usage) = Usage::of(&self.dir) else {
            self.allowance_bytes.store(MAX_ALLOWANCE_BYTES as i64, Relaxed);
            return 0;
        };
        if usage.free < usage.reserve() / 2 {
            draw_on_reserve(&self.dir);
        }
        let (before, floor) = (gauge.level, gauge.read(usage));
        self.refuses.store(gauge.level >= Level::Full, Relaxed);
        // Small writes go to the journal too, and so take twice their size.
        let allowance = (usage.free.saturating_sub(floor.saturating_mul(2)) / 4).max(floor / 32);
        self.allowance_bytes.store(allowance.clamp(MIN_ALLOWANCE_BYTES, MAX_ALLOWANCE_BYTES) as i64, Relaxed);
        if gauge.level > before {
            self.alarm.notify_one();
        }
        let (dir, free) = (self.dir.display(), usage.free);
        match (before >= Level::Full, gauge.level >= Level::Full) {
            (false, true) => tracing::error!(
                "the disk of {dir} has {} left, and log.disk.min.free.bytes is {}: writes are refused until \
                 there is room\n  help: enlarge the disk, delete a topic, or lower a topic's retention",
                bytes(free),
                bytes(floor)
            ),
            (true, false) => {
                tracing::info!("the disk of {dir} has {} left: writes are taken again", bytes(free))
            }
            _ => {}
        }
        gauge.short_bytes
    }

    pub fn note_written(&self, bytes: usize) {
        if self.allowance_bytes.fetch_sub(bytes as i64, Relaxed) < bytes as i64 {
            self.look();
        }
    }

    pub fn note_holds_gave_way(&self) {
        self.gauge.lock().holds_gave_way = true;
        self.look();
    }

    pub fn admit_producer(&self) -> Result<(), Refusal> {
        let message = "The broker's disk is nearly full. Writes are taken again when it has room.";
        if self.refuses.load(Relaxed) {
            Err(Refusal::new(ErrorCode::KafkaStorageError, message))
        } else {
            Ok(())
        }
    }

    pub fn is_critical(&self) -> bool {
        self.refuses.load(Relaxed) && self.level() == Level::Critical
    }

    pub fn lacks_reserve(&self) -> bool {
        !self.dir.join(RESERVE).exists()
    }

    /// It waits for the device. A file system that cannot set space aside is left with an empty file.
    pub fn make_reserve(&self) {
        if let Some(usage) = Usage::of(&self.dir).filter(|usage| usage.free > 4 * usage.reserve())
            && let Ok(file) = File::create(self.dir.join(RESERVE))
        {
            let _ = fallocate(&file, FallocateFlags::empty(), 0, usage.reserve());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holds_give_way_before_writes_are_refused_and_writes_resume_with_a_margin() {
        let mut gauge = Gauge { floor_setting: Some(800), ..Gauge::default() };
        let mut level = |free, gave_way| {
            gauge.holds_gave_way |= gave_way;
            gauge.read(Usage { size: 10_000, free });
            gauge.level
        };
        assert_eq!([1600, 1599, 700].map(|free| level(free, false)), [Level::Ample, Level::Low, Level::Low]);
        assert_eq!(
            [700, 399, 899].map(|free| level(free, true)),
            [Level::Full, Level::Critical, Level::Full]
        );
        assert_eq!([900, 1600, 700].map(|free| level(free, false)), [Level::Low, Level::Ample, Level::Low]);
    }
}
