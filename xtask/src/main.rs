//! `cargo xtask`: one module per chore, on top of the harness in `lib.rs`.

mod reference;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Chore {
    /// Run Apache Kafka on a free loopback port, to try something against it
    Reference(reference::Args),
}

fn main() -> anyhow::Result<()> {
    match Chore::parse() {
        Chore::Reference(args) => reference::run(args),
    }
}
