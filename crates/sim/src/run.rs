//! Running one seed, and telling what happened in it.

use std::cell::RefCell;
use std::fmt::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use crate::{cluster, groups, storage};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Simulation {
    /// One node's logs, against a model of what they should hold.
    Storage,
    /// Three to five brokers and their clients, against what the clients were promised.
    Cluster,
    /// One group under replays, pauses and failovers, against what it was delivered.
    Groups,
    /// The same with members of the consumer protocol, alone or beside classic ones.
    ConsumerGroups,
    /// Transactions over two topics and a group, on a cluster, against being all or nothing.
    Transactions,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Failure {
    pub simulation: Simulation,
    pub seed: u64,
    pub cause: String,
}

/// One line for each step, if anyone wants them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Trace(Option<Rc<RefCell<String>>>);

impl Simulation {
    pub const ALL: [Self; 5] =
        [Self::Storage, Self::Cluster, Self::Groups, Self::ConsumerGroups, Self::Transactions];

    pub fn name(self) -> &'static str {
        match self {
            Self::Storage => "storage",
            Self::Cluster => "cluster",
            Self::Groups => "groups",
            Self::Transactions => "transactions",
            Self::ConsumerGroups => "consumer-groups",
        }
    }

    pub fn run(self, seed: u64) -> Result<(), Failure> {
        self.run_with(seed, Trace::default())
    }

    /// Runs the seed, and also gives its steps.
    pub fn trace(self, seed: u64) -> (Result<(), Failure>, String) {
        let lines = Rc::<RefCell<String>>::default();
        (self.run_with(seed, Trace(Some(lines.clone()))), lines.take())
    }

    fn run_with(self, seed: u64, trace: Trace) -> Result<(), Failure> {
        let run = || match self {
            Self::Storage => storage::run(seed, trace),
            Self::Cluster => cluster::run(seed, trace, cluster::Load::Plain),
            Self::Transactions => cluster::run(seed, trace, cluster::Load::Transactional),
            Self::Groups => groups::run(seed, trace, false),
            Self::ConsumerGroups => groups::run(seed, trace, true),
        };
        catch_unwind(AssertUnwindSafe(run)).map_err(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let cause = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic").to_owned();
            Failure { simulation: self, seed, cause }
        })
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, seed) = (self.simulation.name(), self.seed);
        writeln!(f, "{name} seed {seed} fails: {}", self.cause)?;
        write!(f, "  help: see its steps with `cargo xtask sim --only {name} --seed {seed}`")
    }
}

impl Trace {
    pub fn is_wanted(&self) -> bool {
        self.0.is_some()
    }

    pub fn note(&self, now_ms: u64, step: fmt::Arguments<'_>) {
        if let Some(lines) = &self.0 {
            writeln!(lines.borrow_mut(), "{now_ms:>7} {step}").expect("a string takes any text");
        }
    }
}

/// Adds a line to the trace of something that has `trace` and `now_ms`.
macro_rules! note {
    ($world:expr, $($step:tt)*) => {
        if $world.trace.is_wanted() {
            $world.trace.note($world.now_ms, format_args!($($step)*))
        }
    };
}
pub(crate) use note;
