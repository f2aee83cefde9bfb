//! A disk that keeps only the promises that [`Disk`] makes.

mod device;
mod mount;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;
use tidelog_storage::Disk;

use device::{Device, Inode, Luck};
use mount::Mount;

/// The machine's view of its disk. A process gets its own from [`SimDisk::mount`].
#[derive(Clone, Debug)]
pub struct SimDisk(Arc<Mutex<Machine>>);

#[derive(Debug)]
struct Machine {
    device: Device,
    rng: Rng,
    /// Counts processes. The calls of all but the current one fail.
    process: u64,
    halted: bool,
    /// How many more changes or syncs the process gets to make.
    calls_left: Option<u32>,
    /// How many more syncs succeed.
    syncs_left: Option<u32>,
    syncs: u64,
}

impl SimDisk {
    /// An empty disk, whose root is `/`.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Machine {
            device: Device::new(),
            rng: Rng::with_seed(seed),
            process: 0,
            halted: false,
            calls_left: None,
            syncs_left: None,
            syncs: 0,
        })))
    }

    pub fn mount(&self) -> Arc<dyn Disk> {
        Arc::new(Mount::new(self.clone()))
    }

    /// Stops the process in its tracks after so many more changes or syncs: all later calls fail.
    pub fn halt_after(&self, calls: u32) {
        self.0.lock().calls_left = Some(calls);
    }

    /// Fails a sync after so many more. As on Linux, the cache keeps what the device never got. The process halts.
    pub fn fail_sync_after(&self, syncs: u32) {
        self.0.lock().syncs_left = Some(syncs);
    }

    /// Takes back the faults that have yet to strike.
    pub fn disarm(&self) {
        let mut machine = self.0.lock();
        (machine.calls_left, machine.syncs_left) = (None, None);
    }

    /// Whether a fault has struck, which [`Self::kill`] or [`Self::cut_power`] must now follow.
    pub fn has_halted(&self) -> bool {
        self.0.lock().halted
    }

    /// Counts the calls in which a process would have waited for the device.
    pub fn syncs(&self) -> u64 {
        self.0.lock().syncs
    }

    /// Ends the process. The cache stays, as unsynced as it was.
    pub fn kill(&self) {
        self.disarm();
        let mut machine = self.0.lock();
        machine.process += 1;
        machine.halted = false;
    }

    /// Ends the process and the cache. Each unsynced change is kept, torn or lost, whatever became of earlier ones.
    pub fn cut_power(&self) {
        self.kill();
        let Machine { device, rng, .. } = &mut *self.0.lock();
        device.cut_power(Luck([0, 0, 30, 60, 90][rng.usize(..5)]), rng);
    }

    /// Every file's path and size.
    pub fn files(&self) -> Vec<(PathBuf, usize)> {
        let device = &self.0.lock().device;
        let (mut files, mut dirs) = (Vec::new(), vec![(PathBuf::from("/"), 0)]);
        while let Some((path, dir)) = dirs.pop() {
            for (name, inode) in &device.dirs[dir].cached {
                match *inode {
                    Inode::File(file) => files.push((path.join(name), device.files[file].cached.len())),
                    Inode::Dir(inner) => dirs.push((path.join(name), inner)),
                }
            }
        }
        files
    }

    /// Flips one bit of a file, on the device and in the cache.
    pub fn flip(&self, path: &Path, bit: usize) {
        let device = &mut self.0.lock().device;
        let file = device.file(path).expect("the file to damage exists");
        let file = &mut device.files[file];
        for copy in [&mut file.cached, &mut file.durable] {
            copy.get_mut(bit / 8).into_iter().for_each(|byte| *byte ^= 1 << (bit % 8));
        }
    }
}
