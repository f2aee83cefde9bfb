//! `cargo xtask`: one module per chore, on top of the harness in `lib.rs`.

mod diff;
mod reference;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Chore {
    /// Send the same requests to Tidelog and to Apache Kafka, and compare the replies
    Diff(diff::Args),
    /// Run Apache Kafka on a free loopback port, to try something against it
    Reference(reference::Args),
}

fn main() -> anyhow::Result<()> {
    match Chore::parse() {
        Chore::Diff(args) => diff::run(args),
        Chore::Reference(args) => reference::run(args),
    }
}
