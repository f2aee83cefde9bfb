//! One broker process, Tidelog or Apache Kafka, on free loopback ports.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, fmt};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::kafka::{Kafka, jdk_command};
use crate::port::Port;
use crate::process::{self, wait_for};
use crate::workspace::{self, Profile};

/// Generous, because a JVM on a busy machine is slow and a dead broker is noticed at once anyway.
const PATIENCE: Duration = Duration::from_secs(240);

/// The heap and collector that Kafka's own start script chooses.
const KAFKA_JVM: [&str; 5] =
    ["-Xms1G", "-Xmx1G", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Kind {
    Tidelog,
    Kafka,
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Kind::Tidelog => "Tidelog",
            Kind::Kafka => "Kafka",
        })
    }
}

#[derive(Clone)]
pub struct Builder {
    kind: Kind,
    profile: Profile,
    program: Option<PathBuf>,
    data_dir: Option<PathBuf>,
    settings: BTreeMap<String, String>,
    environment: Vec<(OsString, OsString)>,
    jvm_options: Vec<String>,
    /// Arguments of `prlimit`.
    limits: Vec<String>,
    /// Beside the plain one: names and protocols.
    listeners: Vec<(&'static str, &'static str)>,
    /// In a cluster, where the other voters reach it.
    voter: Option<SocketAddr>,
}

impl Builder {
    /// A broker setting, under Kafka's key.
    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.settings.insert(key.to_owned(), value.to_string());
        self
    }

    /// Anonymous clients, such as those of the plain listener, keep every right.
    pub fn with_acls(self) -> Self {
        self.set("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer")
            .set("super.users", "User:ANONYMOUS")
    }

    /// One more listener. With SASL it takes both SCRAMs, and PLAIN with these names and passwords.
    pub fn with_listener(
        mut self,
        name: &'static str,
        protocol: &'static str,
        users: &[(&str, &str)],
    ) -> Self {
        self.listeners.push((name, protocol));
        let map: String =
            self.listeners.iter().map(|(name, protocol)| format!(",{name}:{protocol}")).collect();
        self = self
            .set("listener.security.protocol.map", format!("PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT{map}"));
        if !protocol.starts_with("SASL") {
            return self;
        }
        let users: String =
            users.iter().map(|(user, password)| format!(" user_{user}=\"{password}\"")).collect();
        let key = |mechanism| format!("listener.name.{}.{mechanism}.sasl.jaas.config", name.to_lowercase());
        let module = |module| format!("org.apache.kafka.common.security.{module}LoginModule required");
        self.set("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512")
            .set(&key("plain"), module("plain.Plain") + &users + ";")
            .set(&key("scram-sha-256"), module("scram.Scram") + ";")
            .set(&key("scram-sha-512"), module("scram.Scram") + ";")
    }

    pub fn env(mut self, key: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.environment.push((key.into(), value.into()));
        self
    }

    /// Which build of Tidelog to run; the dev build unless told.
    pub fn profile(mut self, profile: Profile) -> Self {
        self.profile = profile;
        self
    }

    /// Runs this Tidelog in place of a build.
    pub fn program(mut self, path: impl Into<PathBuf>) -> Self {
        self.program = Some(path.into());
        self
    }

    /// Keeps the data in `directory`, which outlives the broker, in place of a temporary one.
    pub fn data_dir(mut self, directory: impl Into<PathBuf>) -> Self {
        self.data_dir = Some(directory.into());
        self
    }

    /// Lets Tidelog have no more files and sockets open than this.
    pub fn open_files(mut self, count: u64) -> Self {
        self.limits.push(format!("--nofile={count}"));
        self
    }

    /// Has the kernel refuse Tidelog more heap and stacks than this, touched or not. That ends the process.
    pub fn memory_cap(mut self, bytes: u64) -> Self {
        self.limits.push(format!("--data={bytes}"));
        self
    }

    /// Replaces the options of Kafka's JVM.
    pub fn jvm_options(mut self, options: &[&str]) -> Self {
        self.jvm_options = options.iter().map(|&option| option.to_owned()).collect();
        self
    }

    pub(crate) fn kind(&self) -> Kind {
        self.kind
    }

    pub(crate) fn voter(mut self, id: usize, address: SocketAddr) -> Self {
        self.voter = Some(address);
        self.set("node.id", id)
    }

    /// Builds or installs the broker if need be, starts it and waits until it answers.
    pub fn start(self) -> Result<Broker> {
        let mut broker = self.prepare()?;
        broker.restart()?;
        Ok(broker)
    }

    pub(crate) fn prepare(self) -> Result<Broker> {
        let scratch = tempfile::Builder::new().prefix("xtask-broker-").tempdir()?;
        let data_dir = self.data_dir.clone().unwrap_or_else(|| scratch.path().join("data"));
        let (port, side_port) = (Port::reserve()?, Port::reserve()?);
        let (mut listen, mut listeners) = (format!("PLAINTEXT://{}", port.address()), BTreeMap::new());
        for (name, _) in &self.listeners {
            listen += &format!(",{name}://{}", listeners.entry(*name).or_insert(Port::reserve()?).address());
        }
        let mut command = match self.kind {
            Kind::Tidelog => self.tidelog_command(&data_dir, &listen, side_port.address())?,
            Kind::Kafka => {
                let controller = self.voter.unwrap_or(side_port.address());
                self.kafka_command(scratch.path(), &data_dir, &listen, controller)?
            }
        };
        command.envs(self.environment);
        Ok(Broker { kind: self.kind, command, child: None, port, side_port, listeners, data_dir, scratch })
    }

    fn tidelog_command(&self, data_dir: &Path, listen: &str, http: SocketAddr) -> Result<Command> {
        let binary = self.program.clone().map_or_else(|| workspace::tidelog_binary(self.profile), Ok)?;
        let mut command = Command::new(if self.limits.is_empty() { &binary } else { Path::new("prlimit") });
        if !self.limits.is_empty() {
            command.args(&self.limits).arg(&binary);
        }
        command.arg("serve").arg("--data-dir").arg(data_dir);
        command.args(["--listen", listen, "--http", &http.to_string()]);
        remove_inherited_settings(&mut command);
        for (key, value) in &self.settings {
            // A secret is not taken as an argument.
            match key.ends_with(".jaas.config") {
                true => {
                    command.env(format!("TIDELOG_{}", key.to_uppercase().replace(['.', '-'], "_")), value)
                }
                false => command.args(["--set", &format!("{key}={value}")]),
            };
        }
        Ok(command)
    }

    /// Also formats the data directory, unless that has been done.
    fn kafka_command(
        &self,
        scratch: &Path,
        data_dir: &Path,
        listen: &str,
        controller: SocketAddr,
    ) -> Result<Command> {
        let mut properties = format!(
            "process.roles=broker,controller\n\
             node.id=1\n\
             controller.quorum.voters=1@{controller}\n\
             controller.listener.names=CONTROLLER\n\
             listeners={listen},CONTROLLER://{controller}\n\
             log.dirs={}\n\
             offsets.topic.replication.factor=1\n\
             transaction.state.log.replication.factor=1\n\
             transaction.state.log.min.isr=1\n\
             share.coordinator.state.topic.replication.factor=1\n\
             share.coordinator.state.topic.min.isr=1\n\
             group.initial.rebalance.delay.ms=0\n",
            data_dir.display()
        );
        // In a properties file the last value of a key wins.
        properties.extend(self.settings.iter().map(|(key, value)| format!("{key}={value}\n")));
        let config = scratch.join("server.properties");
        fs::write(&config, properties)?;

        let kafka = Kafka::install()?;
        if !data_dir.join("meta.properties").exists() {
            // Any 16 bytes in base64 will do, and a fixed id saves starting a JVM to draw one.
            let format = ["format", "--cluster-id", "dGlkZWxvZy1yZWZlcmVuYw", "--config"];
            process::output(kafka.tool("kafka.tools.StorageTool").args(format).arg(&config))?;
        }
        let mut command = jdk_command("java");
        command.args(&self.jvm_options).arg("-cp").arg(kafka.classpath()).arg("kafka.Kafka").arg(config);
        Ok(command)
    }
}

/// A broker with a fixed address and data directory. Dropping it kills the process.
pub struct Broker {
    kind: Kind,
    command: Command,
    child: Option<Child>,
    port: Port,
    /// Tidelog's HTTP port, or Kafka's controller.
    side_port: Port,
    listeners: BTreeMap<&'static str, Port>,
    data_dir: PathBuf,
    scratch: TempDir,
}

impl Broker {
    pub fn builder(kind: Kind) -> Builder {
        Builder {
            kind,
            profile: Profile::Dev,
            program: None,
            data_dir: None,
            settings: BTreeMap::new(),
            environment: Vec::new(),
            listeners: Vec::new(),
            voter: None,
            limits: Vec::new(),
            jvm_options: KAFKA_JVM.map(str::to_owned).to_vec(),
        }
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// Where Kafka clients connect.
    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// # Panics
    /// If it was not given a listener of this name.
    pub fn listener(&self, name: &str) -> SocketAddr {
        self.listeners[name].address()
    }

    /// Where Tidelog serves HTTP. Kafka does not.
    pub fn http_address(&self) -> Option<SocketAddr> {
        (self.kind == Kind::Tidelog).then(|| self.side_port.address())
    }

    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    /// # Panics
    /// If the broker has been stopped.
    pub fn pid(&self) -> u32 {
        self.child.as_ref().expect("the broker is running").id()
    }

    /// All that the broker has printed, across restarts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).into_owned()
    }

    /// Fails, with the end of its log, if the broker has exited.
    pub fn check_alive(&mut self) -> Result<()> {
        let child = self.child.as_mut().context("the broker has been stopped")?;
        if let Some(status) = child.try_wait()? {
            self.child = None;
            bail!("{} exited with {status}:\n{}", self.kind, process::tail(&self.log(), 40));
        }
        Ok(())
    }

    /// `kill -9`, returning once the process is gone. Does nothing to a stopped broker.
    pub fn kill(&mut self) -> Result<()> {
        if let Some(mut child) = self.child.take() {
            child.kill()?;
            child.wait()?;
        }
        Ok(())
    }

    /// SIGTERM, returning once the process is gone.
    pub fn terminate(&mut self) -> Result<ExitStatus> {
        let child = self.child.as_mut().context("the broker has been stopped")?;
        kill_process(Pid::from_child(child), Signal::TERM)?;
        let status = wait_for("the broker to stop", PATIENCE, || Ok(child.try_wait()?))?;
        self.child = None;
        Ok(status)
    }

    /// Starts a stopped broker on the same directory and ports. Returns how long it took to answer.
    pub fn restart(&mut self) -> Result<Duration> {
        let start = Instant::now();
        self.spawn()?;
        self.await_answer()?;
        Ok(start.elapsed())
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(
            Pid::from_child(self.child.as_ref().context("the broker has been stopped")?),
            signal,
        )?)
    }

    pub(crate) fn spawn(&mut self) -> Result<()> {
        ensure!(self.child.is_none(), "kill or terminate the broker before restarting it");
        let log = File::options().create(true).append(true).open(self.log_path())?;
        self.command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        self.child = Some(self.command.spawn().with_context(|| process::cannot_start(&self.command))?);
        Ok(())
    }

    pub(crate) fn await_answer(&mut self) -> Result<()> {
        wait_for("the broker to answer ApiVersions", PATIENCE, || {
            self.check_alive()?;
            Ok(ask_api_versions(self.address()).ok())
        })
    }

    fn log_path(&self) -> PathBuf {
        self.scratch.path().join("broker.log")
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if let Err(error) = self.kill() {
            eprintln!("cannot kill {}: {error}", self.kind);
        }
    }
}

/// The caller's own settings must not change what is tested.
pub fn remove_inherited_settings(command: &mut Command) {
    for (key, _) in env::vars_os().filter(|(key, _)| key.as_encoded_bytes().starts_with(b"TIDELOG_")) {
        command.env_remove(key);
    }
}

/// An open port proves nothing: Kafka binds its own well before it serves requests.
fn ask_api_versions(address: SocketAddr) -> io::Result<()> {
    // Length 10, API 18, version 0, correlation id 1, no client id.
    const REQUEST: [u8; 14] = [0, 0, 0, 10, 0, 18, 0, 0, 0, 0, 0, 1, 0xff, 0xff];
    // Correlation id 1, no error.
    const REPLY_START: [u8; 6] = [0, 0, 0, 1, 0, 0];

    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(Duration::from_secs(5)))?;
    stream.write_all(&REQUEST)?;
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut reply = Vec::new();
    stream.take(u32::from_be_bytes(length).into()).read_to_end(&mut reply)?;
    if reply.starts_with(&REPLY_START) { Ok(()) } else { Err(io::ErrorKind::InvalidData.into()) }
}
