//! A target whose seeds are no longer accepted would fuzz nothing but the first check.

use tidelog_fuzz::{logs, peers, requests, state, text};

#[test]
fn every_target_runs_its_seeds_and_accepts_many() {
    macro_rules! check {
        ($($target:ident),*) => {$(
            let seeds = $target::seeds();
            let accepted = seeds.iter().filter(|seed| $target::run(seed)).count();
            assert!(accepted * 4 > seeds.len(), "{} accepts {accepted} of {}", stringify!($target), seeds.len());
        )*};
    }
    check!(logs, peers, requests, state, text);
}
