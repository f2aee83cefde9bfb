//! The flags that every client command takes, and the connection that they describe.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use tidelog_client::{Address, Client, Config, Transport};
use tidelog_transport::Protocol;
use tidelog_wire::shell;

use crate::failure::{failure, misuse};
use crate::output::{joined, notice, quoted};
use crate::{properties, secure};

const DEFAULT_BOOTSTRAP: &str = "localhost:9092";

#[derive(clap::Args)]
#[command(next_help_heading = "Options of every client command", next_display_order = 100)]
pub struct Options {
    /// The broker to ask first, or several with commas between [default: localhost:9092]
    #[arg(short, long, global = true, value_name = "HOST:PORT", value_parser = Bootstrap::parse)]
    bootstrap_server: Option<Bootstrap>,
    /// A file of Kafka client properties
    #[arg(long, global = true, value_name = "FILE")]
    command_config: Option<PathBuf>,
    /// Print results as JSON
    #[arg(long, global = true)]
    pub json: bool,
    #[arg(skip)]
    pub subcommand: String,
}

/// With whether a prefix such as `SSL://` says that the plain protocol will not do.
#[derive(Clone)]
struct Bootstrap(Vec<Address>, bool);

impl Bootstrap {
    fn parse(text: &str) -> Result<Bootstrap, String> {
        let (mut addresses, mut needs_security) = (Vec::new(), false);
        for entry in text.split([',', ' ']).filter(|entry| !entry.is_empty()) {
            // As in Kafka's clients, a listener's name means nothing. The properties give the protocol.
            let (name, address) = entry.split_once("://").unwrap_or(("", entry));
            needs_security |= Protocol::named(name).is_some_and(|protocol| protocol.tls || protocol.sasl);
            let address = address.parse().map_err(|why| format!("{} is not HOST:PORT: {why}", quoted(entry)));
            addresses.push(address?);
        }
        if addresses.is_empty() {
            Err("it names no broker".to_owned())
        } else {
            Ok(Bootstrap(addresses, needs_security))
        }
    }
}

impl Options {
    /// The parser takes these flags anywhere, but `serve -b` would not listen where the user meant.
    pub fn refuse_for_serve(&self) -> Result<()> {
        if self.bootstrap_server.is_some() || self.command_config.is_some() || self.json {
            let cause = "-b, --command-config and --json are for the client commands";
            return Err(misuse(
                cause,
                "give a broker its address with --listen, and its settings with --config",
            ));
        }
        Ok(())
    }

    /// The flags that aim another command at the same cluster.
    pub fn flags(&self) -> Vec<String> {
        let bootstrap =
            self.bootstrap_server.iter().map(|Bootstrap(addresses, _)| ("-b", joined(addresses, ",")));
        let file = self.command_config.iter().map(|path| ("--command-config", path.display().to_string()));
        bootstrap.chain(file).flat_map(|(flag, value)| [flag.to_owned(), value]).collect()
    }

    /// A command about `group` on the same cluster, for the user to copy into a shell.
    pub fn command_line(&self, subcommand: &str, group: &str, flags: &[&str]) -> String {
        let own = self.flags();
        let flags = Vec::from_iter(own.iter().map(String::as_str).chain(flags.iter().copied()));
        shell::command(&[subcommand], &[group], &flags)
    }

    pub async fn connect(&self) -> Result<Client> {
        Ok(Client::connect(self.config()?).await?)
    }

    pub fn config(&self) -> Result<Config> {
        let mut config = Config::new(vec![DEFAULT_BOOTSTRAP.parse().expect("the default is an address")]);
        // The ledger of skips tells a group's readers from tools by their client ids.
        config.client_id = format!("tidelog-{}", self.subcommand);
        if let Some(path) = &self.command_config {
            apply_file(path, &mut config)?;
        }
        if let Some(Bootstrap(addresses, needs_security)) = &self.bootstrap_server {
            if *needs_security && config.login.is_none() && matches!(config.transport, Transport::Plain) {
                let help = "give --command-config a file with security.protocol and the keys that go with it";
                return Err(misuse(
                    "-b names a secured listener, and no properties say how to reach it",
                    help,
                ));
            }
            config.bootstrap.clone_from(addresses);
        }
        Ok(config)
    }
}

/// Who is running the command, for a group's history.
pub fn user() -> String {
    ["SUDO_USER", "USER", "LOGNAME"].into_iter().find_map(|key| std::env::var(key).ok()).unwrap_or_default()
}

fn apply_file(path: &Path, config: &mut Config) -> Result<()> {
    let mut unused = Vec::new();
    let mut properties = properties::read(path)?.into_iter().collect();
    secure::apply(&mut properties, config).with_context(|| path.display().to_string())?;
    for (key, value) in properties {
        let refuse =
            |help: &str| failure(format!("{}: cannot use {key}={}", path.display(), quoted(&value)), help);
        match key.as_str() {
            "bootstrap.servers" => config.bootstrap = Bootstrap::parse(&value).map_err(|why| refuse(&why))?.0,
            "client.id" => config.client_id.clone_from(&value),
            "default.api.timeout.ms" => {
                let count = value.parse::<u32>().ok().filter(|&count| count > 0);
                let count = count.ok_or_else(|| refuse("give a number of milliseconds above 0"))?;
                config.patience = Duration::from_millis(count.into());
            }
            "isolation.level" => {
                config.read_committed = match value.to_ascii_lowercase().as_str() {
                    "read_committed" => true,
                    "read_uncommitted" => false,
                    _ => return Err(refuse("give read_committed or read_uncommitted")),
                }
            }
            _ => unused.push(quoted(&key)),
        }
    }
    if !unused.is_empty() {
        notice(format_args!("note: {}: no effect here: {}", path.display(), joined(unused, ", ")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bootstrap_list_may_carry_spaces_and_kafkas_prefix() {
        let Bootstrap(addresses, _) = Bootstrap::parse("PLAINTEXT://a:1, b,").unwrap();
        assert_eq!(joined(addresses, " "), "a:1 b:9092");
        for text in ["", ",", "a:port"] {
            assert!(Bootstrap::parse(text).is_err(), "{text}");
        }
    }
}
