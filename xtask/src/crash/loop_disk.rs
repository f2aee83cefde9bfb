//! An ext4 file system on a loop device, whose backing file holds only what has left its page cache.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::fs::{major, minor, syncfs};
use tempfile::TempDir;
use xtask::process::{self, wait_for};

/// The file is sparse, so only what is written takes space.
const SIZE_BYTES: u64 = 8 << 30;

pub struct LoopDisk {
    directory: TempDir,
}

impl LoopDisk {
    pub fn create() -> Result<LoopDisk> {
        Self::of_size(SIZE_BYTES)
    }

    /// No blocks are kept for root, so it is full for the tests when it would be for a user.
    pub fn of_size(bytes: u64) -> Result<LoopDisk> {
        let disk = LoopDisk { directory: tempfile::Builder::new().prefix("xtask-power-").tempdir()? };
        File::create(disk.image())?.set_len(bytes)?;
        process::output(
            Command::new("mkfs.ext4")
                .args(["-q", "-b", "4096", "-m", "0", "-J", "size=16"])
                .arg(disk.image()),
        )?;
        fs::create_dir(disk.path())?;
        disk.mount().context("cannot mount a loop device, which needs root")?;
        Ok(disk)
    }

    /// Where the file system is mounted.
    pub fn path(&self) -> PathBuf {
        self.directory.path().join("mount")
    }

    pub fn sync(&self) -> Result<()> {
        Ok(syncfs(File::open(self.path())?)?)
    }

    /// Copies the backing file while it is still mounted, and mounts the copy in its place.
    pub fn cut_power(&mut self) -> Result<()> {
        let copy = self.directory.path().join("copy.img");
        // A copy that spans a write shows a state in which the disk never was.
        wait_for("the loop device to stay quiet for one copy", Duration::from_secs(120), || {
            let before = self.writes()?;
            process::output(Command::new("cp").arg("--sparse=always").arg(self.image()).arg(&copy))?;
            Ok((before.is_some() && before == self.writes()?).then_some(()))
        })?;
        self.unmount()?;
        fs::rename(copy, self.image())?;
        self.mount()
    }

    /// How many writes the device has finished, unless a request is under way.
    fn writes(&self) -> Result<Option<u64>> {
        let device = fs::metadata(self.path())?.dev();
        let path = format!("/sys/dev/block/{}:{}/stat", major(device), minor(device));
        let text = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
        let fields: Vec<u64> = text.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
        let (finished, in_flight) = (fields[4], fields[8]);
        Ok((in_flight == 0).then_some(finished))
    }

    fn image(&self) -> PathBuf {
        self.directory.path().join("disk.img")
    }

    /// The options keep ext4 from making anything durable that nobody asked it to.
    fn mount(&self) -> Result<()> {
        let mut mount = Command::new("mount");
        mount.args(["-t", "ext4", "-o", "loop,commit=600,noauto_da_alloc,noinit_itable"]);
        process::output(mount.arg(self.image()).arg(self.path())).map(drop)
    }

    fn unmount(&self) -> Result<()> {
        process::output(Command::new("umount").arg(self.path())).map(drop)
    }
}

impl Drop for LoopDisk {
    fn drop(&mut self) {
        if let Err(error) = self.unmount() {
            eprintln!("{error:#}");
        }
    }
}
