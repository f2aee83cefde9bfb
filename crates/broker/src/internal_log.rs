//! Moves a coordinator's records to and from its partition of an internal topic.

use tidelog_storage::ReadLimits;
use tidelog_wire::batch::OwnedBatch;
use tidelog_wire::{ErrorCode, Malformed};
use tokio::task::block_in_place;

use crate::node::Node;
use crate::partition::Written;

const READ_BYTES: usize = 1 << 20;

/// All that the partition holds, if this node leads it.
pub fn open(node: &Node, topic: &str, index: i32) -> Result<Written, ErrorCode> {
    let partition = node.catalog.read().partition_named(topic, index)?;
    let (epoch, end) = partition
        .look(|replica| replica.check_writable(false).map(|()| (replica.epoch(), replica.log().end())))?;
    Ok(Written { partition, epoch, end })
}

/// Applies the whole log, committed or not: under this leader, all of it will be.
pub fn load(
    Written { partition, end, .. }: &Written,
    mut apply: impl FnMut(&[u8]) -> Result<(), Malformed>,
) -> Result<(), ErrorCode> {
    let mut from = partition.look(|replica| Ok(replica.log().start()))?;
    if from == *end {
        return Ok(());
    }
    block_in_place(|| {
        let limits = ReadLimits { below: *end, max_bytes: READ_BYTES, at_least_one: true };
        let mut bytes = Vec::new();
        loop {
            let read = partition.look(|replica| Ok(replica.log().read(from, limits)))?;
            let Some(slice) = read.resolve().map_err(|error| partition.complain(error))? else {
                return Ok(());
            };
            bytes.clear();
            slice.file.read_into(slice.range, &mut bytes).map_err(|error| partition.complain(error))?;
            apply(&bytes).map_err(|fault| {
                tracing::error!(
                    "{} cannot be loaded from offset {from}: {fault}\n  help: `tidelog inspect check` finds any damage once \
                     the broker is stopped. If a newer Tidelog wrote the records, run that one",
                    slice.file.path().display()
                );
                ErrorCode::CorruptMessage
            })?;
            if slice.end <= from {
                // The log was cut under the read, so this node no longer leads.
                return Err(ErrorCode::NotLeaderOrFollower);
            }
            from = slice.end;
        }
    })
}

/// Appends whether or not enough replicas are in sync: the shard has already changed.
pub fn append(written: &mut Written, batches: &[OwnedBatch]) -> Result<(), ErrorCode> {
    let epoch = written.epoch;
    for placed in written.partition.append(batches, |replica| replica.check_leader(epoch).map(drop)) {
        written.end = placed.map_err(|refusal| refusal.code)?.0.end;
    }
    Ok(())
}
