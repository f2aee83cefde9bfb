//! `cargo xtask fuzz`: builds the targets in `fuzz/` with cargo-fuzz, seeds them and runs each for a while.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use xtask::{process, workspace};

const CARGO_FUZZ_VERSION: &str = "0.13.2";
/// A target that finds it set writes valid inputs there before it starts.
const SEEDS_VARIABLE: &str = "FUZZ_SEEDS";
const GRACE_SECONDS: u32 = 300;
const MAX_MEMORY_BYTES: u64 = 1 << 30;

#[derive(clap::Args)]
pub struct Args {
    /// Only the targets whose names hold one of these
    filters: Vec<String>,
    /// How long each target runs. 0 only builds them
    #[arg(long, default_value_t = 600)]
    seconds: u32,
    /// Run the targets as they were last built
    #[arg(long)]
    no_build: bool,
}

fn build() -> Result<()> {
    let installed = workspace::cached_tool(&format!("cargo-fuzz-{CARGO_FUZZ_VERSION}"), &[], |directory| {
        let install =
            ["install", "cargo-fuzz", "--locked", "--debug", "--version", CARGO_FUZZ_VERSION, "--root"];
        process::run(workspace::cargo().args(install).arg(directory))
    })?;
    // There is no unsafe code for a sanitizer to check, and without one the stable toolchain will do.
    let mut build = Command::new(installed.join("bin/cargo-fuzz"));
    build.args([
        "build",
        "--sanitizer=none",
        "--debug-assertions",
        "--codegen-units=16",
        "--features=libfuzzer",
    ]);
    process::run(build.arg("--target-dir").arg(home()).current_dir(workspace::root().join("fuzz")))
}

fn home() -> PathBuf {
    workspace::target_dir().join("fuzz")
}

pub fn run(Args { filters, seconds, no_build }: Args) -> Result<()> {
    let sources = fs::read_dir(workspace::root().join("fuzz/targets"))?.flatten();
    let mut names: Vec<_> =
        sources.filter_map(|it| Some(it.path().file_stem()?.to_str()?.to_owned())).collect();
    names.retain(|name| filters.is_empty() || filters.iter().any(|filter| name.contains(filter)));
    names.sort();
    ensure!(!names.is_empty(), "no target in fuzz/targets has such a name");
    if !no_build {
        build()?;
    }
    let host = process::output(Command::new("rustc").args(["--print", "host-tuple"]))?;
    let programs = home().join(host.trim()).join("release");

    let mut failed = Vec::new();
    for name in names.iter().filter(|_| seconds > 0) {
        let [corpus, findings] = ["corpus", "findings"].map(|kind| home().join(kind).join(name));
        [&corpus, &findings].into_iter().try_for_each(fs::create_dir_all)?;
        let mut fuzzer = Command::new("timeout");
        // libFuzzer can deadlock while it reports an input that hangs.
        fuzzer.args(["--signal=KILL", &(seconds + GRACE_SECONDS).to_string(), "prlimit"]);
        // Without a sanitizer, libFuzzer would not see memory that is asked for and never touched.
        fuzzer
            .arg(format!("--data={MAX_MEMORY_BYTES}"))
            .arg(programs.join(name))
            .arg(&corpus)
            .env(SEEDS_VARIABLE, &corpus)
            .arg(format!("-artifact_prefix={}/", findings.display()));
        fuzzer.args(["-timeout=30", "-len_control=20", "-print_funcs=0", "-entropic_scale_per_exec_time=1"]);
        let output = fuzzer.arg(format!("-max_total_time={seconds}")).output();
        let output = output.with_context(|| process::cannot_start(&fuzzer))?;
        let log = String::from_utf8_lossy(&output.stderr);
        fs::write(findings.with_extension("log"), &*log)?;
        if output.status.success() {
            println!(
                "{name}: clean; {}",
                log.lines().rfind(|line| line.contains("DONE")).unwrap_or_default()
            );
        } else {
            let said = Vec::from_iter(log.lines().filter(|line| !line.starts_with('#'))).join("\n");
            println!("{name}: FAILED\n{}", process::tail(&said, 60));
            failed.push(name.as_str());
        }
    }
    ensure!(
        failed.is_empty(),
        "{} found something. Give a target's program the file to see it again",
        failed.join(", ")
    );
    Ok(())
}
