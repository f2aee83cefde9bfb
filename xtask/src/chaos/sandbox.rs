//! Runs this program again as the first process of new PID, mount and network namespaces.
//!
//! When that process ends, however it ends, the kernel kills all that it started and takes down its
//! network. Nothing has a name on the host, so there is nothing to clash or to be left behind.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, io, thread};

use anyhow::{Context, Result, ensure};
use rustix::process::{geteuid, getpid};
use xtask::{install, process, workspace};

/// Each program, and the Debian package that has it.
const TOOLS: [(&str, &str); 4] =
    [("ip", "iproute2"), ("nft", "nftables"), ("nsenter", "util-linux"), ("unshare", "util-linux")];

static ABANDONED: AtomicBool = AtomicBool::new(false);

fn unshare() -> Command {
    let mut command = Command::new("unshare");
    if !geteuid().is_root() {
        command.args(["--user", "--map-root-user"]);
    }
    command.args(["--net", "--pid", "--mount-proc", "--fork", "--kill-child"]);
    command.env("PATH", install::search_path());
    command
}

/// Installs the tools that are missing, and tries the namespaces out.
pub fn prepare() -> Result<()> {
    install::debian_programs(&TOOLS)?;
    let trial = "ip link add hub type bridge && ip link add type veth && nft add table ip trial";
    process::output(unshare().args(["sh", "-c", trial])).map(drop).context(
        "this machine does not allow network namespaces with a bridge, veth and nftables; \
         run as root, and in a container with --privileged",
    )
}

pub fn run_inside(tidelog: &Path, args: &[String]) -> Result<ExitStatus> {
    let mut command = unshare();
    command.arg(env::current_exe()?).args(args).env(workspace::BINARY_VARIABLE, tidelog);
    // Ctrl-C reaches only this process. The one inside learns of our end from its stdin, and tidies up.
    command.process_group(0).stdin(Stdio::piped());
    let mut child = command.spawn().with_context(|| process::cannot_start(&command))?;
    let _lifeline = child.stdin.take();
    Ok(child.wait()?)
}

/// The first thing to do inside.
pub fn enter() -> Result<()> {
    ensure!(
        getpid().is_init(),
        "--in-namespace is not for use by hand: it would change this machine's network"
    );
    thread::spawn(|| {
        _ = io::copy(&mut io::stdin(), &mut io::sink());
        ABANDONED.store(true, Ordering::Relaxed);
    });
    Ok(())
}

/// Whether the process outside is gone, as after Ctrl-C.
pub fn is_abandoned() -> bool {
    ABANDONED.load(Ordering::Relaxed)
}
