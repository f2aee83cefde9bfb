//! Batches as plain values, so that what was stored can be compared with what was sent.

use tidelog_storage::{Log, ReadLimits, Result};
use tidelog_wire::Offset;
use tidelog_wire::batch::{Batch, BatchBuilder, BatchHeader, NewRecord, OwnedBatch, Sequenced};
use tidelog_wire::compression::Codec;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub timestamp: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    pub header: BatchHeader,
    pub records: Vec<(Offset, Record)>,
}

pub fn encode(records: &[Record], codec: Codec, producer: Sequenced) -> OwnedBatch {
    let mut builder = BatchBuilder::default();
    for Record { timestamp, key, value } in records {
        let (key, value) = (key.as_deref(), value.as_deref());
        builder.push(NewRecord { timestamp: *timestamp, key, value, headers: &[] });
    }
    builder.finish(codec, producer)
}

impl Stored {
    pub fn of(batch: &Batch<'_>) -> Self {
        assert!(batch.checksum_holds(), "a damaged batch was served: {:?}", batch.header);
        let mut scratch = Vec::new();
        let records = batch.records(&mut scratch).expect("a served batch inflates").map(|record| {
            let record = record.expect("a served batch holds whole records");
            let (key, value) = (record.key.map(<[u8]>::to_vec), record.value.map(<[u8]>::to_vec));
            (record.offset, Record { timestamp: record.timestamp, key, value })
        });
        Self { header: batch.header, records: records.collect() }
    }
}

/// Shows `visit` the batches from the one that holds `from`, as a series of fetches would find them.
pub fn read(
    log: &Log,
    mut from: Offset,
    below: Offset,
    max_bytes: usize,
    mut visit: impl FnMut(Batch<'_>),
) -> Result<()> {
    let mut bytes = Vec::new();
    while let Some(slice) = log.read(from, ReadLimits { below, max_bytes, at_least_one: true }).resolve()? {
        assert!(slice.size() > 0 && slice.end > from, "a read from {from} to {below} does not advance");
        bytes.clear();
        slice.file.read_into(slice.range, &mut bytes)?;
        let mut size = 0;
        for batch in Batch::all(&bytes) {
            let batch = batch.expect("a read gives batches");
            assert!(batch.header.end_offset() <= below, "a read passed its limit, {below}");
            size += batch.header.size;
            visit(batch);
        }
        assert_eq!(size, bytes.len(), "a read ends inside a batch");
        from = slice.end;
    }
    Ok(())
}
