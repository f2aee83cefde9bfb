//! Moves a shard's records to and from its partition.

use tidelog_coordinator::{Record, Shard};
use tidelog_storage::ReadLimits;
use tidelog_wire::ErrorCode;
use tokio::task::block_in_place;

use crate::clock;
use crate::partition::Written;

const READ_BYTES: usize = 1 << 20;

/// Applies the whole log, committed or not: under this leader, all of it will be.
pub(super) fn load(Written { partition, end, .. }: &Written, shard: &mut Shard) -> Result<(), ErrorCode> {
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
            shard.load(clock::now(), &bytes).map_err(|fault| {
                tracing::error!(
                    "{} cannot be loaded from offset {from}: {fault}",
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
pub(super) fn append(written: &mut Written, records: &[Record], now_ms: i64) -> Result<(), ErrorCode> {
    if records.is_empty() {
        return Ok(());
    }
    let epoch = written.epoch;
    let batches = Record::batches(records, now_ms);
    for placed in written.partition.append(&batches, |replica| replica.check_leader(epoch).map(drop)) {
        written.end = placed.map_err(|refusal| refusal.code)?.0.end;
    }
    Ok(())
}
