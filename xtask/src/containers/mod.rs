//! `cargo xtask containers`: runs the image's commands, with each deployment's variables, without a container engine.
//!
//! Each stand-in has its own network, host name and view of the files, and runs as the image's user.

mod files;

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;
use xtask::process::{self, wait_for};
use xtask::workspace::{self, Profile};

use self::files::{Container, Image};
use crate::chaos::network::{self, NODES, Network, NodeId};
use crate::chaos::sandbox;

const PATIENCE: Duration = Duration::from_secs(120);
const PATH: &str = "PATH=/usr/local/bin:/usr/bin:/bin";

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, hide = true)]
    in_namespace: bool,
}

pub fn run(args: Args) -> Result<()> {
    let tidelog = workspace::tidelog_binary(Profile::Dev)?;
    if !args.in_namespace {
        ensure!(geteuid().is_root(), "this needs root, to run programs as the image's user");
        sandbox::prepare()?;
        let status = sandbox::run_inside(&tidelog, &["containers".into(), "--in-namespace".into()])?;
        ensure!(status.success(), "a deployment does not work");
        return Ok(());
    }
    sandbox::enter()?;
    let (image, network) = (files::image()?, Network::create()?);
    let alone =
        files::compose("compat/containers.yaml")?.into_iter().map(|it| (it.names[0].clone(), vec![it]));
    let clusters = [
        ("Compose".into(), files::compose("packaging/compose.yaml")?),
        ("three nodes, as for Apache's image".into(), files::compose("compat/containers-three.yaml")?),
        ("Kubernetes".into(), files::stateful_set()?),
    ];
    for (title, containers) in alone.chain(clusters) {
        let line = |(node, it): (NodeId, &Container)| {
            format!("{} {}\n", network::address(node, 0).ip(), it.names.join(" "))
        };
        let hosts = format!(
            "127.0.0.1 localhost\n{}",
            String::from_iter(NODES.into_iter().zip(&containers).map(line))
        );
        let start =
            |(node, container)| StandIn::start(&network, node, (&image, container), (&tidelog, &hosts));
        let running = NODES.into_iter().zip(&containers).map(start).collect::<Result<Vec<_>>>()?;
        let logs = || String::from_iter(running.iter().map(StandIn::log));
        try_out(&image, &containers, &running).with_context(|| format!("{title}:\n{}", logs()))?;
        running.into_iter().try_for_each(StandIn::stop)?;
        println!("ok {title}");
    }
    Ok(())
}

fn try_out(image: &Image, containers: &[Container], running: &[StandIn]) -> Result<()> {
    for (container, stand_in) in containers.iter().zip(running) {
        wait_for("the broker to start", PATIENCE, || Ok(stand_in.log().contains("is ready").then_some(())))?;
        for check in container.probes.iter().chain([&image.health_check]) {
            wait_for(check, PATIENCE, || Ok(stand_in.shell(check).ok()))?;
        }
    }
    for (container, stand_in) in containers.iter().zip(running) {
        for address in &container.reached_at {
            let status = stand_in.shell(&format!("tidelog cluster status -b {address} --json"))?;
            let host = address.split(':').next().unwrap_or_default();
            ensure!(status.contains(&format!("\"{host}")), "{address} is not advertised: {status}");
            let copies = containers.len();
            stand_in.shell(&format!("tidelog perf -b {address} -d 200ms --rate 100 -p 3 -r {copies}"))?;
        }
    }
    Ok(())
}

struct StandIn {
    child: Child,
    scratch: TempDir,
}

impl StandIn {
    fn start(
        network: &Network,
        node: NodeId,
        (image, container): (&Image, &Container),
        (tidelog, hosts): (&Path, &str),
    ) -> Result<StandIn> {
        let scratch = tempfile::tempdir()?;
        fs::write(scratch.path().join("hosts"), hosts)?;
        // Every change lands in the scratch directory.
        let mut script = format!(
            "hostname {}
             for directory in etc usr/local var/lib; do
                 mkdir -p $directory/upper $directory/work
                 mount -t overlay -o lowerdir=/$directory,upperdir=$PWD/$directory/upper,workdir=$PWD/$directory/work none /$directory
             done
             cp --remove-destination hosts /etc/hosts\n",
            container.names[0]
        );
        for (from, to) in &image.copies {
            let from = from.as_ref().map_or(tidelog.to_owned(), |from| workspace::root().join(from));
            script +=
                &format!("mkdir -p $(dirname {to}) && cp --remove-destination '{}' {to}\n", from.display());
        }
        let (user, group) = image.user.split_once(':').context("the image's user has no group")?;
        script += &format!(
            "install -d -o {user} -g {group} {}
             cd / && mount -t tmpfs none /tmp
             exec setpriv --reuid={user} --regid={group} --clear-groups env -i {PATH} \"$@\"",
            image.volume
        );
        let (mut command, log) =
            (network.command(node, "unshare"), File::create(scratch.path().join("log"))?);
        command.args(["--mount", "--uts", "sh", "-ec", &script, "sh"]).args(&container.variables);
        command.args(container.command.as_ref().unwrap_or(&image.command)).current_dir(&scratch);
        Ok(StandIn { child: command.stdout(log.try_clone()?).stderr(log).spawn()?, scratch })
    }

    fn log(&self) -> String {
        fs::read_to_string(self.scratch.path().join("log")).unwrap_or_default()
    }

    fn shell(&self, line: &str) -> Result<String> {
        let mut command = Command::new("nsenter");
        command.args(["--net", "--mount", "--uts", "--target", &self.child.id().to_string()]);
        process::output(command.args(["env", "-i", PATH, "sh", "-c", line]))
    }

    /// As an engine does it.
    fn stop(mut self) -> Result<()> {
        kill_process(Pid::from_child(&self.child), Signal::TERM)?;
        let status = wait_for("the broker to stop", PATIENCE, || Ok(self.child.try_wait()?))?;
        ensure!(status.success(), "it stopped with {status}:\n{}", self.log());
        Ok(())
    }
}
