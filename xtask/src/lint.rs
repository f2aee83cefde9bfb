//! `cargo xtask lint`: the linters for every language but Rust, over all the files that git would track, and
//! the check of licences.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use xtask::kafka::{Kafka, jdk_command};
use xtask::{install, process, workspace};

type Linter = fn() -> Result<()>;

pub fn run() -> Result<()> {
    let linters: [(&str, Linter); 8] = [
        ("Python", python),
        ("Go", go),
        ("JavaScript", javascript),
        ("CSS", css),
        ("Java", java),
        ("C", c),
        ("shell", shell),
        ("the licences of dependencies", crate::licences::check),
    ];
    let mut failed = Vec::new();
    for (language, lint) in linters {
        println!("linting {language}");
        if let Err(error) = lint() {
            eprintln!("{error:#}");
            failed.push(language);
        }
    }
    ensure!(failed.is_empty(), "the linters for {} failed", failed.join(", "));
    Ok(())
}

fn in_root(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(workspace::root());
    command
}

fn files(patterns: &[&str]) -> Result<Vec<String>> {
    let mut git = in_root("git");
    git.args(["ls-files", "-z", "--cached", "--others", "--exclude-standard", "--"]).args(patterns);
    Ok(process::output(&mut git)?.split_terminator('\0').map(str::to_owned).collect())
}

fn python() -> Result<()> {
    let linters = install::python_environment("python-linters", "compat/python/requirements-lint.txt")?;
    let clients = install::python_clients()?;
    let sources = files(&["*.py"])?;
    process::run(in_root(linters.join("ruff")).args(["check", "--no-cache"]).args(&sources))?;
    process::run(in_root(linters.join("ruff")).args(["format", "--check", "--no-cache"]).args(&sources))?;

    let mut mypy = in_root(linters.join("mypy"));
    // Most Kafka clients ship no types, and confluent-kafka does not declare what it exports.
    mypy.args(["--strict", "--ignore-missing-imports", "--implicit-reexport"]);
    mypy.arg("--python-executable").arg(clients.join("python"));
    process::run(mypy.arg("--cache-dir").arg(workspace::target_dir().join("mypy")).args(&sources))
}

fn go() -> Result<()> {
    let unformatted = process::output(in_root("gofmt").arg("-l").args(files(&["*.go"])?))?;
    ensure!(unformatted.is_empty(), "run gofmt -w on:\n{unformatted}");
    for module in files(&["*go.mod"])? {
        let directory = Path::new(&module).with_file_name(".");
        process::run(in_root("go").arg("-C").arg(directory).args(["vet", "./..."]))?;
    }
    Ok(())
}

fn javascript() -> Result<()> {
    let modules = install::node_modules("node")?;
    let mut eslint = in_root(modules.join(".bin/eslint"));
    eslint.env("NODE_PATH", &modules).args(["--max-warnings=0", "--config=compat/node/eslint.config.js"]);
    process::run(eslint.args(files(&["*.js"])?))
}

fn css() -> Result<()> {
    let modules = install::node_modules("browser")?;
    let mut stylelint = in_root(modules.join(".bin/stylelint"));
    stylelint.args(["--max-warnings=0", "--config=compat/browser/stylelint.json", "--config-basedir"]);
    stylelint.arg(&modules);
    process::run(stylelint.args(files(&["*.css"])?))
}

fn java() -> Result<()> {
    let classes = tempfile::tempdir()?;
    let mut javac = jdk_command("javac");
    // `path` and `classfile` would judge Kafka's jars, not our code.
    javac.current_dir(workspace::root()).args(["-Xlint:all,-path,-classfile", "-Werror", "-proc:none"]);
    javac
        .args(["--release", "17", "-cp", &Kafka::install()?.classpath_with_frameworks()?, "-d"])
        .arg(classes.path());
    process::run(javac.args(files(&["*.java"])?))
}

fn c() -> Result<()> {
    for source in files(&["*.c"])? {
        process::run(in_root("cc").args(["-fsyntax-only", "-Wall", "-Wextra", "-Werror", &source]))?;
    }
    Ok(())
}

fn shell() -> Result<()> {
    install::debian_programs(&[("shellcheck", "shellcheck")])?;
    process::run(in_root("shellcheck").args(files(&["*.sh", ".ci/run"])?))
}
