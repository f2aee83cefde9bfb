//! `cargo xtask console`: the console in headless Chromium.

use std::path::{self, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use xtask::workspace::{self, Profile};
use xtask::{install, process};

#[derive(clap::Args)]
pub struct Args {
    /// Save every page here, light and dark
    #[arg(long, value_name = "DIR")]
    screenshots: Option<PathBuf>,
    /// The browser [default: chromium or google-chrome on the PATH; root installs Debian's if there is none]
    #[arg(long, value_name = "FILE")]
    chromium: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let mut node = Command::new("node");
    node.current_dir(workspace::root()).args(["--test-reporter=spec", "compat/browser/console.test.js"]);
    node.env("CHROMIUM", args.chromium.map_or_else(chromium, |given| Ok(path::absolute(given)?))?);
    node.env("NODE_PATH", install::node_modules("browser")?);
    node.env("TIDELOG", workspace::tidelog_binary(Profile::Dev)?).env_remove("SCREENSHOTS");
    if let Some(directory) = args.screenshots {
        fs::create_dir_all(&directory).with_context(|| format!("cannot make {}", directory.display()))?;
        node.env("SCREENSHOTS", path::absolute(directory)?);
    }
    process::run(&mut node)
}

fn chromium() -> Result<PathBuf> {
    let find = || {
        let names = ["chromium", "chromium-browser", "google-chrome"];
        env::split_paths(&env::var_os("PATH")?)
            .flat_map(|it| names.map(|name| it.join(name)))
            .find(|it| it.is_file())
    };
    if find().is_none() && rustix::process::geteuid().is_root() {
        install::debian_programs(&[("chromium", "chromium")])?;
    }
    find().context(
        "there is no Chromium on the PATH; run `sudo apt-get install chromium`, or name one with --chromium",
    )
}
