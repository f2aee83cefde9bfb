//! A real client in a process of its own, which loads a broker for one turn at a time.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use xtask::kafka::{Kafka, jdk_command};
use xtask::{install, process, workspace};

/// With this much room for new objects, a client's pauses are too few to show in the broker's percentiles.
const JVM: [&str; 3] = ["-XX:+UseSerialGC", "-Xmn1g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"];

/// A program in `xtask/loads`, with the arguments that follow the address and the topic.
#[derive(Clone, Copy)]
pub enum Program {
    Python(&'static str, &'static str),
    Java(&'static str, &'static str),
}

impl Program {
    pub fn is_java(self) -> bool {
        matches!(self, Program::Java(..))
    }
}

/// What a client says that it did in one turn.
#[derive(Default)]
pub struct Tally(HashMap<String, f64>);

impl Tally {
    fn parse(line: &str) -> Result<Tally> {
        let pair = |word: &str| {
            let (name, number) = word.split_once('=')?;
            Some((name.to_owned(), number.parse().ok()?))
        };
        let pairs: Option<_> = line.split_whitespace().map(pair).collect();
        pairs.map(Tally).with_context(|| format!("the client printed {line:?} in place of its tally"))
    }

    /// Only the counts mean anything afterwards.
    pub fn add(&mut self, other: Tally) {
        other.0.into_iter().for_each(|(name, number)| *self.0.entry(name).or_default() += number);
    }

    pub fn get(&self, name: &str) -> Result<f64> {
        self.0.get(name).copied().with_context(|| format!("the client did not report {name}"))
    }
}

pub struct Client {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Client {
    /// Returns once the client has set up its topic and is ready for a turn.
    pub fn start(program: Program, bootstrap: &str, topic: &str) -> Result<Client> {
        Client::start_with(program, bootstrap, topic, &[])
    }

    /// With more arguments.
    pub fn start_with(program: Program, bootstrap: &str, topic: &str, more: &[String]) -> Result<Client> {
        let loads = workspace::root().join("xtask/loads");
        let (mut command, arguments) = match program {
            Program::Python(script, arguments) => {
                let bin = install::python_clients()?;
                let mut python = Command::new(bin.join("python"));
                python.arg("-B").arg(loads.join(script));
                (python, arguments)
            }
            Program::Java(class, arguments) => {
                let jars = Kafka::install()?.classpath();
                let sources = [class, "Turns"].map(|name| loads.join(format!("{name}.java")));
                let classes = workspace::cached_tool(&format!("load-{class}"), &sources, |classes| {
                    let mut javac = jdk_command("javac");
                    process::run(javac.args(["-proc:none", "-cp", &jars, "-d"]).arg(classes).args(&sources))
                })?;
                let mut java = jdk_command("java");
                java.args(JVM).arg("-cp").arg(format!("{jars}:{}", classes.display())).arg(class);
                (java, arguments)
            }
        };
        command.arg(bootstrap).arg(topic).args(arguments.split_whitespace()).args(more);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().with_context(|| process::cannot_start(&command))?;
        let output = BufReader::new(child.stdout.take().expect("stdout is piped"));
        let mut client = Client { child, output };
        client.await_ready()?;
        Ok(client)
    }

    pub fn run(&mut self, length: Duration) -> Result<Tally> {
        self.begin(length).and_then(|()| self.tally())
    }

    /// Starts a turn, whose end [`Self::tally`] waits for.
    pub fn begin(&mut self, length: Duration) -> Result<()> {
        self.write_line(&length.as_secs_f64().to_string())
    }

    pub fn ask(&mut self, command: &str) -> Result<Tally> {
        self.write_line(command).and_then(|()| self.tally())
    }

    pub fn tally(&mut self) -> Result<Tally> {
        Tally::parse(&self.read_line()?)
    }

    /// Lets the client delete what it wrote and prepare the next turn.
    pub fn tidy(&mut self) -> Result<()> {
        self.write_line("")?;
        self.await_ready()
    }

    /// The end of its input tells a client to leave its group and exit.
    pub fn finish(mut self) -> Result<()> {
        let status = self.child.wait()?;
        ensure!(status.success(), "the client exited with {status}");
        Ok(())
    }

    fn await_ready(&mut self) -> Result<()> {
        let line = self.read_line()?;
        ensure!(line.trim_end() == "ready", "the client printed {line:?} in place of \"ready\"");
        Ok(())
    }

    fn write_line(&mut self, line: &str) -> Result<()> {
        writeln!(self.child.stdin.as_ref().expect("stdin is piped"), "{line}")
            .context("the client has exited")
    }

    fn read_line(&mut self) -> Result<String> {
        let mut line = String::new();
        ensure!(self.output.read_line(&mut line)? > 0, "the client has exited");
        Ok(line)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // Both fail only if it has gone already.
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
