//! Installs the pinned clients and builds their drivers.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use xtask::kafka::{Kafka, SHORT_LIVED_JVM, jdk_command};
use xtask::workspace::{self, Profile};
use xtask::{install, process};

use super::clients::{Client, Library};

pub struct Programs {
    pub tidelog: PathBuf,
    pub kafka: Kafka,
    java_classpath: String,
    python_clients: PathBuf,
    kafka_python_2: PathBuf,
    go_driver: PathBuf,
    node_modules: PathBuf,
}

pub fn source(path: &str) -> PathBuf {
    workspace::root().join("compat").join(path)
}

impl Programs {
    pub fn install() -> Result<Programs> {
        let kafka = Kafka::install()?;
        Ok(Programs {
            tidelog: workspace::tidelog_binary(Profile::Dev)?,
            java_classpath: compile_java("java-driver", &["java"], &kafka.classpath())?,
            python_clients: install::python_clients()?,
            kafka_python_2: install::python_environment(
                "kafka-python-2",
                "compat/python/requirements-kafka-python-2.txt",
            )?,
            go_driver: build_go_driver()?,
            node_modules: install::node_modules("node")?,
            kafka,
        })
    }

    /// Runs a Python, Java or Go source file, with that language's clients at hand.
    pub fn source_command(&self, file: &Path) -> Command {
        let mut command = Command::new(self.python_clients.join("python"));
        if file.extension().is_some_and(|extension| extension == "java") {
            command = jdk_command("java");
            command.args(SHORT_LIVED_JVM).args(["-cp", &self.java_classpath]);
        } else if file.extension().is_some_and(|extension| extension == "go") {
            command = Command::new("go");
            command.current_dir(source("go")).arg("run");
        }
        command.arg(file);
        command
    }

    /// Runs a class with the Java frameworks at hand. The first call installs them.
    pub fn framework_command(&self, class: &str) -> Result<Command> {
        let jars = self.kafka.classpath_with_frameworks()?;
        let classes = compile_java("framework-programs", &["java", "frameworks"], &jars)?;
        // Connect finds our connector by a file among the sources.
        let classpath = format!("{classes}:{}", source("frameworks").display());
        let mut command = jdk_command("java");
        command.args(SHORT_LIVED_JVM).args(["-Xmx256m", "-cp", &classpath, class]);
        Ok(command)
    }

    /// The first call installs Quix Streams, which needs an older confluent-kafka than the one under test.
    pub fn quix_command(&self) -> Result<Command> {
        let environment = install::python_environment("quix", "compat/python/requirements-quix.txt")?;
        let mut command = Command::new(environment.join("python"));
        command.arg("-B").arg(source("python/quix_count.py"));
        Ok(command)
    }

    pub fn driver_command(&self, client: Client, bootstrap: &str) -> Command {
        let python = |environment: &PathBuf, script: &str| {
            let mut command = Command::new(environment.join("python"));
            command.arg("-B").arg(source("python").join(script));
            command
        };
        let mut command = match client.library {
            Library::Java => {
                let mut command = jdk_command("java");
                command.args(SHORT_LIVED_JVM).args(["-cp", &self.java_classpath, "Driver"]);
                command
            }
            Library::KafkaPython2 => python(&self.kafka_python_2, "kafka_python_driver.py"),
            Library::KafkaPython3 => python(&self.python_clients, "kafka_python_driver.py"),
            Library::ConfluentKafka => python(&self.python_clients, "confluent_driver.py"),
            Library::Aiokafka => python(&self.python_clients, "aiokafka_driver.py"),
            Library::FranzGo | Library::Sarama => {
                let mut command = Command::new(&self.go_driver);
                command.arg(client.library.current().to_string());
                command
            }
            Library::KafkaJs => {
                let mut command = Command::new("node");
                command.env("NODE_PATH", &self.node_modules).arg(source("node/driver.js"));
                command
            }
        };
        command.arg(bootstrap).args(client.release);
        command
    }
}

/// Compiles the sources in these directories of `compat/`, and gives `classpath` with the classes added.
fn compile_java(name: &str, directories: &[&str], classpath: &str) -> Result<String> {
    let mut sources = Vec::new();
    for directory in directories {
        for entry in fs::read_dir(source(directory))? {
            sources
                .extend(Some(entry?.path()).filter(|path| path.extension().is_some_and(|it| it == "java")));
        }
    }
    sources.sort();
    let classes = workspace::cached_tool(name, &sources, |classes| {
        let mut javac = jdk_command("javac");
        javac.args(["--release", "17", "-proc:none", "-cp", classpath, "-d"]);
        process::output(javac.arg(classes).args(&sources)).map(drop)
    })?;
    Ok(format!("{}:{classpath}", classes.display()))
}

/// Go keeps its own cache, so this is quick when nothing has changed.
fn build_go_driver() -> Result<PathBuf> {
    let binary = workspace::target_dir().join("compat/go-driver");
    process::output(
        Command::new("go").current_dir(source("go")).args(["build", "-buildvcs=false", "-o"]).arg(&binary),
    )?;
    Ok(binary)
}
