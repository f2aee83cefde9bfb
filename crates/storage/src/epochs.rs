//! Where each leader epoch starts in a log.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tidelog_wire::{LeaderEpoch, Offset};

/// Both epochs and offsets rise strictly.
///
/// An epoch without writes matters only until the next one starts at the same offset and replaces it, as
/// in Kafka. Every start of the broker begins a new epoch, so beginning one never needs a write.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Epochs(Vec<(LeaderEpoch, Offset)>);

impl Epochs {
    pub fn begin(&mut self, epoch: LeaderEpoch, start: Offset) {
        if self.0.last().is_some_and(|(last, _)| *last == epoch) {
            return;
        }
        while self.0.pop_if(|(last, last_start)| *last > epoch || *last_start >= start).is_some() {}
        self.0.push((epoch, start));
    }

    pub fn at(&self, offset: Offset) -> LeaderEpoch {
        self.0.iter().rfind(|(_, start)| *start <= offset).map_or(LeaderEpoch::NONE, |(epoch, _)| *epoch)
    }

    /// The epochs that cover the offsets of a range, with their starts.
    pub fn over(&self, range: Range<Offset>) -> &[(LeaderEpoch, Offset)] {
        let first = self.0.partition_point(|(_, start)| *start <= range.start).saturating_sub(1);
        &self.0[first..self.0.partition_point(|(_, start)| *start < range.end).max(first)]
    }

    /// The largest known epoch up to `epoch`, and where it ends. `None` for an epoch from the future.
    pub fn end_of(&self, epoch: LeaderEpoch, log_end: Offset) -> Option<(LeaderEpoch, Offset)> {
        let next = self.0.partition_point(|(known, _)| *known <= epoch);
        let floor = self.0[..next].last().map(|(floor, _)| *floor);
        match self.0.get(next) {
            _ if epoch == LeaderEpoch::NONE => None,
            Some((_, next_start)) => Some((floor.unwrap_or(epoch), *next_start)),
            None => (floor == Some(epoch)).then_some((epoch, log_end)),
        }
    }

    pub fn forget_from(&mut self, log_end: Offset) {
        self.0.retain(|(_, start)| *start < log_end);
    }

    pub fn forget_before(&mut self, log_start: Offset) {
        let covering = self.0.partition_point(|(_, start)| *start <= log_start);
        if covering > 0 {
            self.0.drain(..covering - 1);
            self.0[0].1 = log_start;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_epoch_ends_where_the_next_one_with_writes_starts() {
        let mut epochs = Epochs::default();
        for (epoch, start) in [(1, 0), (2, 10), (3, 10), (5, 25)] {
            epochs.begin(LeaderEpoch(epoch), Offset(start));
        }
        let end_of =
            |epoch| epochs.end_of(LeaderEpoch(epoch), Offset(25)).map(|(epoch, end)| (epoch.0, end.0));
        let ends: Vec<_> = (-1..=6).map(end_of).collect();
        let known = [(0, 0), (1, 10), (1, 10), (3, 25), (3, 25), (5, 25)].map(Some);
        assert_eq!(ends, [&[None][..], &known, &[None]].concat());

        epochs.forget_before(Offset(12));
        assert_eq!([11, 12, 25].map(|offset| epochs.at(Offset(offset)).0), [-1, 3, 5]);
    }
}
