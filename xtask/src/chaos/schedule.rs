//! Which faults strike, in what order and for how long. All of it follows from the seed.

use std::time::Duration;

use fastrand::Rng;

use super::network::{NODES, NodeId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillOne,
    KillController,
    KillTwo,
    KillAll,
    Freeze,
    Isolate,
    IsolateFromPeers,
    DropPacketsOneWay,
    DropCallsOneWay,
    Bridge,
    Wipe,
    RollingRestart,
}

use Fault::*;

/// These may strike a cluster in any state.
const AT_ANY_TIME: [Fault; 10] = [
    KillOne,
    KillController,
    KillTwo,
    KillAll,
    Freeze,
    Isolate,
    IsolateFromPeers,
    DropPacketsOneWay,
    DropCallsOneWay,
    Bridge,
];
/// A wipe could take a record's last copy, and a rolling restart could wait for ever.
const ONLY_WHEN_WHOLE: [Fault; 2] = [Wipe, RollingRestart];

#[derive(Debug, PartialEq)]
pub struct Blow {
    pub fault: Fault,
    /// The nodes in the order in which the fault takes them, counted on from the controller.
    ranks: [u8; 3],
    /// Tells apart the two forms of a fault that has two.
    pub variant: bool,
    pub lasts: Duration,
    /// If so, the next blow falls on a cluster that is recovering. If not, the two overlap.
    pub then_heal: bool,
}

impl Blow {
    pub fn nodes(&self, controller: NodeId) -> [NodeId; 3] {
        self.ranks.map(|rank| NODES[usize::from(controller - 1 + rank) % NODES.len()])
    }
}

pub struct Schedule {
    rng: Rng,
    /// Every fault opens a round once before any does so again.
    deck: Vec<Fault>,
}

impl Schedule {
    pub fn new(seed: u64) -> Schedule {
        Schedule { rng: Rng::with_seed(seed), deck: Vec::new() }
    }

    /// One to three blows. The cluster is whole before the first.
    pub fn next_round(&mut self) -> Vec<Blow> {
        if self.deck.is_empty() {
            self.deck = [&AT_ANY_TIME[..], &ONLY_WHEN_WHOLE].concat();
            self.rng.shuffle(&mut self.deck);
        }
        let mut faults = Vec::from_iter(self.deck.pop());
        while faults.len() < 3 && self.rng.bool() {
            faults.extend(self.rng.choice(AT_ANY_TIME));
        }
        faults.into_iter().map(|fault| self.blow(fault)).collect()
    }

    fn blow(&mut self, fault: Fault) -> Blow {
        let mut ranks = [0, 1, 2];
        self.rng.shuffle(&mut ranks);
        match fault {
            KillController => ranks = [0, 1, 2],
            KillOne if ranks[0] == 0 => ranks.swap(0, 1),
            _ => {}
        }
        // Unnoticed, about as long as a broker's session, and past a group member's.
        let spans_ms = [0..500, 1000..3000, 1000..3000, 3000..9000];
        let span_ms = self.rng.choice(spans_ms).expect("there are spans");
        let lasts = Duration::from_millis(self.rng.u64(span_ms));
        Blow { fault, ranks, variant: self.rng.bool(), lasts, then_heal: self.rng.bool() }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn rounds(seed: u64, count: usize) -> Vec<Vec<Blow>> {
        let mut schedule = Schedule::new(seed);
        (0..count).map(|_| schedule.next_round()).collect()
    }

    #[test]
    fn a_seed_gives_one_schedule() {
        assert_eq!(rounds(1, 50), rounds(1, 50));
        assert_ne!(rounds(1, 50), rounds(2, 50));
    }

    #[test]
    fn twelve_rounds_hold_every_fault_and_a_wipe_only_opens_one() {
        let openers: BTreeSet<_> = rounds(3, 12).iter().map(|round| round[0].fault).collect();
        assert_eq!(openers.len(), 12);
        let rounds = rounds(3, 500);
        assert!(
            rounds.iter().flat_map(|round| &round[1..]).all(|blow| !ONLY_WHEN_WHOLE.contains(&blow.fault))
        );
    }
}
