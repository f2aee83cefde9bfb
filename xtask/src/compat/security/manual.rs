//! Runs the commands of docs/security.md, with loopback addresses and free ports in place of its three machines.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use xtask::port::Port;
use xtask::workspace;

use crate::compat::command::finish;
use crate::compat::driver::Driver;
use crate::compat::expect::{PATIENCE, eventually, expect_eq};
use crate::compat::world::World;

const HOSTS: [(&str, &str); 3] = [("alpha", "127.0.0.1"), ("beta", "127.0.0.2"), ("gamma", "127.0.0.3")];

/// An `sh` block is a script, unless each of its lines starts a node. A `console` block also gives what is printed.
pub fn run(world: &World) -> Result<()> {
    let mut page = fs::read_to_string(workspace::root().join("docs/security.md"))?.replace("DNS:", "IP:");
    let ports = [Port::reserve()?, Port::reserve()?, Port::reserve()?];
    for (port, free) in [":9093", ":9192", ":9308"].into_iter().zip(&ports) {
        page = page.replace(port, &format!(":{}", free.address().port()));
    }
    let page = HOSTS.iter().fold(page, |page, (name, address)| page.replace(name, address));

    let (home, binary) = (tempfile::tempdir()?, world.programs.tidelog.canonicalize()?);
    let path = format!("{}:{}", binary.with_file_name("").display(), env::var("PATH")?);
    let bash = |script: &str, directory: &Path| {
        let mut command = Command::new("bash");
        command.args(["-euo", "pipefail", "-c", script]).current_dir(directory).env("PATH", &path);
        command.env("NO_PROXY", "*").env("no_proxy", "*");
        command
    };
    let words = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
    let (mut nodes, mut examples) = (Vec::new(), 0);
    for block in page.split("```").skip(1).step_by(2) {
        match block.split_once('\n').context("an empty block")? {
            ("sh", lines) if lines.starts_with("tidelog serve") => {
                for line in lines.lines() {
                    let (_, host) = line.split_once("# on ").context("a node needs its host")?;
                    nodes.push(Driver::spawn(
                        host.to_owned(),
                        bash(&format!("exec {line}"), &home.path().join(host)),
                    )?);
                }
                nodes.iter_mut().try_for_each(|node| {
                    node.next_line(PATIENCE)?.context("a node is not ready").map(drop)
                })?;
            }
            ("sh", script) => {
                drop(finish(&mut bash(script, home.path()), "")?.success().context(script.to_owned())?)
            }
            ("console", session) => {
                for example in format!("\n{session}").split("\n$ ").skip(1) {
                    let (line, expected) = example.split_once('\n').unwrap_or((example, ""));
                    // A new user or ACL takes a moment to reach every node.
                    eventually(|| {
                        let ran = finish(&mut bash(line, home.path()), "")?;
                        expect_eq(line, words(&(ran.stdout + &ran.stderr)), words(expected))
                    })?;
                    examples += 1;
                }
            }
            _ => {}
        }
    }
    expect_eq("the nodes, and whether anything was checked", (nodes.len(), examples > 0), (3, true))
}
