//! Decides where replicas go. It knows nothing of brokers but their racks, and does no I/O.
//!
//! Racks come first, then the number of replicas on each broker, then the number of preferred leaders.
//! Among equal choices it spreads each topic, and then copies the smallest partition.

mod board;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use board::Board;
use tidelog_client::{PerPartition, TopicPartition};
use tidelog_wire::BrokerId;

#[derive(Clone, Debug)]
pub struct Layout {
    /// Every broker that a partition names.
    pub brokers: BTreeMap<BrokerId, Site>,
    pub partitions: PerPartition<Placement>,
}

#[derive(Clone, Debug)]
pub struct Site {
    /// The brokers with no rack count as one rack.
    pub rack: Option<String>,
    /// A closed broker gains nothing, and loses replicas only to a drain or a lower number of copies.
    pub open: bool,
}

#[derive(Clone, Debug)]
pub struct Placement {
    /// The first is the preferred leader.
    pub replicas: Vec<BrokerId>,
    /// How many replicas it is to have.
    pub copies: usize,
    pub bytes: u64,
    /// It counts towards its brokers' loads, but is left as it is.
    pub pinned: bool,
}

/// The new replicas of the partitions that change.
pub type Plan = PerPartition<Vec<BrokerId>>;

/// A partition that cannot have all its copies.
#[derive(Debug)]
pub struct TooFewBrokers {
    pub partition: TopicPartition,
    pub copies: usize,
    pub brokers: usize,
}

pub fn rebalance(layout: &Layout) -> Result<Plan, TooFewBrokers> {
    let mut board = Board::new(layout, |_| true);
    board.resize()?;
    board.spread_over_racks();
    board.even_out_replicas();
    board.even_out_leaders();
    Ok(board.plan())
}

/// Replaces the replicas on one broker, and copies nothing else.
pub fn drain(layout: &Layout, broker: BrokerId) -> Result<Plan, TooFewBrokers> {
    let mut board = Board::new(layout, |placement| placement.replicas.contains(&broker));
    board.evict(broker);
    board.resize()?;
    board.even_out_leaders();
    Ok(board.plan())
}
