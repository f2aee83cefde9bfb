//! Loads `xtask/shims/sync.c` into a broker, to change what its syncs cost.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::broker::Builder;
use crate::{process, workspace};

/// A slow disk for one broker. It must outlive that broker.
pub struct SyncShim {
    directory: TempDir,
    delay: Duration,
    at_once: u32,
}

impl SyncShim {
    /// Adds `delay` to each sync. No more than `at_once` delays overlap.
    pub fn slow(delay: Duration, at_once: u32) -> Result<SyncShim> {
        let shim = SyncShim { directory: tempfile::tempdir()?, delay, at_once };
        let mut compiler = Command::new("cc");
        compiler.args(["-O2", "-shared", "-fPIC", "-o"]).arg(shim.library());
        process::output(compiler.arg(workspace::root().join("xtask/shims/sync.c")))?;
        fs::write(shim.count_file(), 0_u64.to_ne_bytes())?;
        Ok(shim)
    }

    pub fn load_into(&self, broker: Builder) -> Builder {
        broker
            .env("LD_PRELOAD", self.library())
            .env("SYNC_SHIM_DELAY_US", self.delay.as_micros().to_string())
            .env("SYNC_SHIM_IN_FLIGHT", self.at_once.to_string())
            .env("SYNC_SHIM_COUNT_FILE", self.count_file())
    }

    /// How many syncs the broker has asked for so far.
    pub fn count(&self) -> Result<u64> {
        let bytes = fs::read(self.count_file())?;
        Ok(u64::from_ne_bytes(*bytes.first_chunk().context("the count of syncs is cut short")?))
    }

    fn library(&self) -> PathBuf {
        self.directory.path().join("sync.so")
    }

    fn count_file(&self) -> PathBuf {
        self.directory.path().join("count")
    }
}
