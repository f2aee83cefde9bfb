//! The monitor's directory: its format and its lock.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;

use anyhow::Result;
use tidelog_watch::replace_file;

use crate::failure::failure;

const FORMAT: u32 = 1;
const FORMAT_FILE: &str = "format";
/// Only a broker's directory has it.
const BROKER_FILE: &str = "identity";

/// Gives the lock, since two monitors in one directory would send each other's alerts. A directory that is
/// refused stays untouched.
pub fn claim(dir: &Path) -> Result<File> {
    let refusal = |cause: String| {
        failure(
            format!("{} {cause}", dir.display()),
            "give this monitor a directory of its own with --data-dir",
        )
    };
    if dir.join(BROKER_FILE).exists() {
        return Err(refusal("belongs to a broker".to_owned()));
    }
    let format = match fs::read_to_string(dir.join(FORMAT_FILE)) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => None,
        read => {
            let format = read.ok().and_then(|text| text.trim().parse::<u32>().ok());
            Some(format.ok_or_else(|| refusal(format!("has a file '{FORMAT_FILE}' that cannot be read")))?)
        }
    };
    if let Some(newer) = format.filter(|format| *format > FORMAT) {
        let cause = format!("{} is in format {newer}, and this Tidelog reads up to {FORMAT}", dir.display());
        return Err(failure(cause, "run the newer Tidelog that wrote it"));
    }
    let unusable = |error| refusal(format!("cannot be used: {error}"));
    fs::create_dir_all(dir).map_err(unusable)?;
    let lock = File::options().create(true).append(true).open(dir.join("lock")).map_err(unusable)?;
    lock.try_lock().map_err(|_| refusal("is in use by another process".to_owned()))?;
    if format != Some(FORMAT) {
        replace_file(&dir.join(FORMAT_FILE), format!("{FORMAT}\n").as_bytes()).map_err(unusable)?;
    }
    Ok(lock)
}
