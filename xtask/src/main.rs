//! `cargo xtask`: one module per chore, on top of the harness in `lib.rs`.

mod bench;
mod chaos;
mod compat;
mod console;
mod containers;
mod crash;
mod diff;
mod dist;
mod flood;
mod fuzz;
mod generated;
mod lag;
mod licences;
mod lint;
mod local_cluster;
mod mutants;
mod reference;
mod sim;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Chore {
    /// Measure Tidelog and Apache Kafka in turns, and print the ratios
    Bench(bench::Args),
    /// Run three nodes under kills, freezes, partitions and wipes, and check what their clients were told
    Chaos(chaos::Args),
    /// Run three nodes on this machine until Ctrl-C
    Cluster(local_cluster::Args),
    /// Run the Dockerfile's commands with the Compose files' and the StatefulSet's variables, as plain processes
    Containers(containers::Args),
    /// Kill a broker under load, or cut its power, and check that nothing acknowledged is lost
    Crash(crash::Args),
    /// Send the same requests to Tidelog and to Apache Kafka, and compare the replies
    Diff(diff::Args),
    /// Crowd a broker that has 512 MiB, and check that a healthy client goes on
    Flood,
    /// Feed the parsers made-up input under cargo-fuzz
    Fuzz(fuzz::Args),
    /// Make a release archive and a Debian package, then unpack and run each
    Dist(dist::Args),
    /// Write docs/reference from the code, and add what is new to tests/interface.txt
    Docs,
    /// Add a data directory in today's format to tests/data, which every later release must open
    KeepData { name: String },
    /// Run real clients and Kafka's tools against a broker
    Compat(compat::Args),
    /// Drive the console in headless Chromium, and take screenshots of it
    Console(console::Args),
    /// Prove lag, metrics and alerts with real clients, Prometheus, Alertmanager and Apache Kafka
    Lag(lag::Args),
    /// Lint the sources that are not Rust
    Lint,
    /// Break each rule of replication and transactions in turn, and see that the simulator finds it
    Mutants(mutants::Args),
    /// Run Apache Kafka on a free loopback port, to try something against it
    Reference(reference::Args),
    /// Run the simulator, or replay one of its seeds
    Sim(sim::Args),
}

fn main() -> anyhow::Result<()> {
    match Chore::parse() {
        Chore::Bench(args) => bench::run(args),
        Chore::Chaos(args) => chaos::run(args),
        Chore::Cluster(args) => local_cluster::run(args),
        Chore::Containers(args) => containers::run(args),
        Chore::Crash(args) => crash::run(args),
        Chore::Diff(args) => diff::run(args),
        Chore::Flood => flood::run(),
        Chore::Fuzz(args) => fuzz::run(args),
        Chore::Dist(args) => dist::run(args),
        Chore::Docs => generated::docs(),
        Chore::KeepData { name } => generated::keep_data(&name),
        Chore::Compat(args) => compat::run(args),
        Chore::Lag(args) => lag::run(args),
        Chore::Console(args) => console::run(args),
        Chore::Lint => lint::run(),
        Chore::Mutants(args) => mutants::run(args),
        Chore::Reference(args) => reference::run(args),
        Chore::Sim(args) => sim::run(args),
    }
}
