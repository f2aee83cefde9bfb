//! Apache Kafka's jars, and a JDK to run them.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::install;

/// The installed broker, stock tools and Java client.
#[derive(Clone)]
pub struct Kafka {
    jars: PathBuf,
}

impl Kafka {
    /// Fetches the jars with Maven, unless they are cached.
    pub fn install() -> Result<Kafka> {
        Ok(Kafka { jars: install::jars("kafka")? })
    }

    /// With Kafka Streams and Spring Kafka too, which it fetches unless they are cached.
    pub fn classpath_with_frameworks(&self) -> Result<String> {
        Ok(format!("{}:{}/*", self.classpath(), install::jars("frameworks")?.display()))
    }

    pub fn classpath(&self) -> String {
        format!("{}/*", self.jars.display())
    }

    /// A command that runs `class`, tuned for a short life. The caller adds the arguments.
    pub fn tool(&self, class: &str) -> Command {
        let mut command = jdk_command("java");
        command.args(SHORT_LIVED_JVM).arg("-cp").arg(self.classpath()).arg(class);
        command
    }
}

/// The optimising compiler and a concurrent collector cost a short run more than they give back.
pub const SHORT_LIVED_JVM: [&str; 3] =
    ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"];

/// `program` (`java`, `javac`) from the newest JDK in `JAVA_HOME` or `/usr/lib/jvm`, or else from `PATH`.
pub fn jdk_command(program: &str) -> Command {
    let installed = fs::read_dir("/usr/lib/jvm").into_iter().flatten().flatten().map(|entry| entry.path());
    let newest = installed
        .chain(env::var_os("JAVA_HOME").map(PathBuf::from))
        .filter(|home| home.join("bin/javac").is_file())
        .max_by_key(|home| major_version(home));
    Command::new(newest.map_or_else(|| program.into(), |home| home.join("bin").join(program)))
}

fn major_version(home: &Path) -> Option<u32> {
    let release = fs::read_to_string(home.join("release")).ok()?;
    let version = release.lines().find_map(|line| line.strip_prefix("JAVA_VERSION=\""))?;
    version.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}
