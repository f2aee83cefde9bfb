//! Java, Python and Node.js packages, installed into the tool cache from the files that pin them, and Debian's programs.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::{process, workspace};

/// The directory of the jars that `compat/NAME/pom.xml` lists.
pub fn jars(name: &str) -> Result<PathBuf> {
    let pom = workspace::root().join("compat").join(name).join("pom.xml");
    workspace::cached_tool(name, std::slice::from_ref(&pom), |directory| {
        let mut maven = Command::new("mvn");
        maven.args(["--quiet", "--batch-mode", "--file"]).arg(&pom);
        maven.arg("dependency:copy-dependencies");
        process::output(maven.arg(format!("-DoutputDirectory={}", directory.display()))).map(drop)
    })
}

/// The `bin` directory of a virtual environment that holds `requirements`, a path in the workspace.
pub fn python_environment(name: &str, requirements: &str) -> Result<PathBuf> {
    let requirements = workspace::root().join(requirements);
    let environment = workspace::cached_tool(name, std::slice::from_ref(&requirements), |directory| {
        process::output(Command::new("python3").args(["-m", "venv"]).arg(directory))?;
        let mut pip = Command::new(directory.join("bin/python"));
        process::output(pip.args(["-m", "pip", "install", "--requirement"]).arg(&requirements)).map(drop)
    })?;
    Ok(environment.join("bin"))
}

/// The `bin` directory of the environment with the current Kafka clients.
pub fn python_clients() -> Result<PathBuf> {
    python_environment("python-clients", "compat/python/requirements.txt")
}

/// The `node_modules` for `compat/PACKAGE`. It lies outside the sources, so users of it set `NODE_PATH`.
pub fn node_modules(package: &str) -> Result<PathBuf> {
    let names = ["package.json", "package-lock.json"];
    let inputs = names.map(|name| workspace::root().join("compat").join(package).join(name));
    let installed = workspace::cached_tool(package, &inputs, |directory| {
        for (name, input) in names.iter().zip(&inputs) {
            fs::copy(input, directory.join(name))?;
        }
        let mut npm = Command::new("npm");
        npm.args(["ci", "--include=dev", "--ignore-scripts", "--no-audit", "--no-fund"]);
        process::output(npm.current_dir(directory)).map(drop)
    })?;
    Ok(installed.join("node_modules"))
}

/// PATH with the directories of the system's tools, which an ordinary user's often lacks.
pub fn search_path() -> String {
    format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap_or_default())
}

/// Each is a program and the package that has it. Only those that are missing are installed.
pub fn debian_programs(wanted: &[(&str, &str)]) -> Result<()> {
    let path = search_path();
    let is_missing = |program: &str| !std::env::split_paths(&path).any(|it| it.join(program).is_file());
    let packages: Vec<_> = wanted.iter().filter(|(program, _)| is_missing(program)).map(|it| it.1).collect();
    let apt = |arguments: &[&str]| {
        let mut command = Command::new(if rustix::process::geteuid().is_root() { "env" } else { "sudo" });
        process::output(command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]).args(arguments))
    };
    if !packages.is_empty() {
        eprintln!("installing {}", packages.join(" "));
        apt(&["update"])
            .and_then(|_| apt(&[&["install", "-y", "--no-install-recommends"], &packages[..]].concat()))
            .with_context(|| format!("cannot install {}; install that by hand", packages.join(" ")))?;
    }
    Ok(())
}
