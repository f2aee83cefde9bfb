//! Where things are: the sources, the cache of installed tools and the `tidelog` binary.

use std::env;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};

use crate::process;

/// Names a `tidelog` binary to use in place of building one.
pub const BINARY_VARIABLE: &str = "XTASK_TIDELOG";
/// Names the directory that caches installed tools, so that several checkouts can share one.
const TOOLS_VARIABLE: &str = "XTASK_TOOLS";

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies inside the workspace")
}

pub fn target_dir() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

fn tools_dir() -> Result<PathBuf> {
    let chosen = env::var_os(TOOLS_VARIABLE).map_or_else(|| target_dir().join("tools"), PathBuf::from);
    fs::create_dir_all(&chosen).with_context(|| format!("cannot create {}", chosen.display()))?;
    Ok(path::absolute(chosen)?)
}

/// Returns the directory of the tool `name`, calling `install` on an empty one unless a finished
/// installation from the same `inputs` (files that pin its versions) is there.
pub fn cached_tool(
    name: &str,
    inputs: &[PathBuf],
    install: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    cached_in(&tools_dir()?, name, inputs, install)
}

fn cached_in(
    tools: &Path,
    name: &str,
    inputs: &[PathBuf],
    install: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    for input in inputs {
        fs::read(input).with_context(|| format!("cannot read {}", input.display()))?.hash(&mut hasher);
    }
    let lock = File::create(tools.join(format!("{name}.lock")))?;
    lock.lock()?;

    // A checkout with other inputs may be using its own installation right now.
    let directory = tools.join(format!("{name}-{:016x}", hasher.finish()));
    let stamp = directory.join(".installed");
    if !stamp.exists() {
        eprintln!("installing {name}");
        if directory.exists() {
            fs::remove_dir_all(&directory)?;
        }
        fs::create_dir(&directory)?;
        install(&directory).with_context(|| format!("cannot install {name}"))?;
        fs::write(stamp, "")?;
    }
    Ok(directory)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Profile {
    /// Shares its artifacts with `cargo test`.
    Dev,
    Release,
}

/// Builds `tidelog`, once per run and profile, unless [`BINARY_VARIABLE`] names one.
pub fn tidelog_binary(profile: Profile) -> Result<PathBuf> {
    static BUILT: Mutex<Vec<Profile>> = Mutex::new(Vec::new());

    if let Some(named) = env::var_os(BINARY_VARIABLE) {
        let named = path::absolute(named)?;
        ensure!(named.is_file(), "{BINARY_VARIABLE} names {}, which is not a file", named.display());
        return Ok(named);
    }
    let (name, directory) = match profile {
        Profile::Dev => ("dev", "debug"),
        Profile::Release => ("release", "release"),
    };
    let mut built = BUILT.lock().expect("no build panics");
    if !built.contains(&profile) {
        process::run(cargo().args(["build", "--bin", "tidelog", "--profile", name]))?;
        built.push(profile);
    }
    Ok(target_dir().join(directory).join("tidelog"))
}

/// The cargo that started us, in the workspace's root.
pub fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(root());
    // `cargo run` describes xtask in these. Build scripts that watch them would be run again.
    for (key, _) in env::vars_os() {
        if key.to_str().is_some_and(|key| key.starts_with("CARGO_PKG_") || key.starts_with("CARGO_MANIFEST_"))
        {
            command.env_remove(key);
        }
    }
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tool_is_installed_once_for_each_version_and_the_others_stay() {
        let tools = tempfile::tempdir().unwrap();
        let (pins, mut installed) = ([tools.path().join("pins")], Vec::new());
        let directories = ["1", "2", "1"].map(|version| {
            fs::write(&pins[0], version).unwrap();
            let install = |directory: &Path| {
                installed.push(version);
                Ok(fs::write(directory.join("version"), version)?)
            };
            cached_in(tools.path(), "tool", &pins, install).unwrap()
        });
        assert_eq!(installed, ["1", "2"]);
        assert_eq!(directories.map(|it| fs::read_to_string(it.join("version")).unwrap()), ["1", "2", "1"]);
    }
}
