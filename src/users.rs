//! `tidelog users`: the users who may log in. A password is never an argument, and never leaves this process.

use std::io::{self, BufRead, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::builder::NonEmptyStringValueParser;
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};
use serde_json::{Value, json};
use tidelog_access::sasl::Mechanism;
use tidelog_access::{Hash, Salted};
use tidelog_wire::ErrorCode;

use crate::connect::Options;
use crate::failure::{failure, misuse};
use crate::output::{Table, joined, notice, print, print_json, quoted};
use crate::process::stop_signals;
use crate::text_file;

const MAX_PASSWORD_BYTES: u64 = 4096;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Show the users
    List,
    /// Add a user, or change a user's password. It is asked for, or read from stdin
    #[command(visible_alias = "add")]
    Set {
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        name: String,
        /// A file that holds the password
        #[arg(long, value_name = "FILE")]
        password_file: Option<PathBuf>,
        /// How often the password is hashed
        #[arg(long, value_name = "N", default_value_t = 8192, value_parser = clap::value_parser!(u32).range(4096..=16_384))]
        iterations: u32,
    },
    /// Remove a user. Its ACLs stay
    Remove { name: String },
}

pub async fn run(action: Action, options: &Options) -> Result<()> {
    let (name, done) = match action {
        Action::List => return list(options).await,
        Action::Set { name, password_file, iterations } => {
            let password = password(password_file.as_deref()).await?;
            let client = options.connect().await?;
            // Kafka changes one credential of a user in a request.
            for hash in Hash::ALL {
                client.set_credential(&name, Salted::new(hash, &password, iterations)).await?;
            }
            (name, "Set the password of")
        }
        Action::Remove { name } => {
            let (client, mut existed) = (options.connect().await?, false);
            for hash in Hash::ALL {
                match client.remove_credential(&name, hash).await {
                    Err(error) if error.code() == Some(ErrorCode::ResourceNotFound) => {}
                    removed => existed = removed.map(|()| true)?,
                }
            }
            if !existed {
                return Err(failure(
                    format!("there is no user {}", quoted(&name)),
                    "`tidelog users list` shows them",
                ));
            }
            (name, "Removed")
        }
    };
    if options.json {
        print_json(&json!({"user": name}))
    } else {
        print(format_args!("{done} {}", quoted(&name)))
    }
}

async fn list(options: &Options) -> Result<()> {
    let users = options.connect().await?.users().await?;
    if options.json {
        let credential = |(hash, iterations): (&Hash, &i32)| json!({"mechanism": Mechanism::Scram(*hash).name(), "iterations": iterations});
        let users = users.iter().map(
            |(name, all)| json!({"user": name, "credentials": Value::from_iter(all.iter().map(credential))}),
        );
        return print_json(&json!({"users": Value::from_iter(users)}));
    }
    let mechanisms = users.values().map(|all| joined(all.keys().copied().map(Mechanism::Scram), ","));
    print(Table::default().column("USER", 0, users.keys()).column("MECHANISMS", 0, mechanisms))
}

async fn password(file: Option<&Path>) -> Result<String> {
    let text = match file {
        Some(path) => text_file::read(path)?,
        None if io::stdin().is_terminal() => ask().await?,
        None => read_line()?,
    };
    let password = text.trim_end_matches(['\r', '\n']);
    if password.is_empty() || password.contains(['\n', '\0']) || password.len() as u64 >= MAX_PASSWORD_BYTES {
        let cause = format!("a password is one line of text, of less than {MAX_PASSWORD_BYTES} bytes");
        return Err(misuse(cause, "type it, pipe it in, or give --password-file"));
    }
    Ok(password.to_owned())
}

fn read_line() -> Result<String> {
    let mut line = String::new();
    io::stdin().lock().take(MAX_PASSWORD_BYTES).read_line(&mut line).context("cannot read the password")?;
    Ok(line)
}

/// Ctrl-C is caught, or it would leave the terminal without its echo.
async fn ask() -> Result<String> {
    let mut stop_wanted = stop_signals()?;
    let before = tcgetattr(io::stdin())?;
    let mut silent = before.clone();
    silent.local_modes.remove(LocalModes::ECHO);
    tcsetattr(io::stdin(), OptionalActions::Now, &silent)?;
    let typing = tokio::task::spawn_blocking(|| {
        ["Password:", "Once more:"].map(|prompt| {
            notice(prompt);
            read_line()
        })
    });
    let typed = tokio::select! { typed = typing => typed.ok(), () = stop_wanted() => None };
    tcsetattr(io::stdin(), OptionalActions::Now, &before)?;
    let [first, second] = typed.context("interrupted")?;
    let (first, second) = (first?, second?);
    if first == second { Ok(first) } else { Err(failure("the two passwords differ", "try again")) }
}
