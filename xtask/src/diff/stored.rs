//! Reads record batches into a tree. Their bytes cannot be compared as they are: they hold producer
//! ids and clocks, and two compressors never agree.

use anyhow::{Context, Result, bail, ensure};
use bytes::Buf;

use super::batch::PREFIX_BYTES;
use super::codec;
use super::value::Value;

pub fn batches(mut bytes: &[u8]) -> Value {
    let mut batches = Vec::new();
    // A fetch may end with the beginning of a batch, which clients throw away.
    while let Some(length) = bytes.get(8..).and_then(|mut rest| rest.try_get_u32().ok())
        && let Some((whole, rest)) = bytes.split_at_checked(PREFIX_BYTES + length as usize)
    {
        // Not bare bytes, which the normaliser would hand back to be read as batches, for ever.
        let unreadable = |_| Value::fields([("unreadable", Value::Bytes(whole.to_vec()))]);
        batches.push(batch(whole).unwrap_or_else(unreadable));
        bytes = rest;
    }
    Value::List(batches)
}

fn batch(mut bytes: &[u8]) -> Result<Value> {
    let base_offset = bytes.try_get_i64()?;
    bytes.try_get_i32()?;
    let leader_epoch = bytes.try_get_i32()?;
    ensure!(bytes.try_get_u8()? == 2, "not a batch");
    ensure!(bytes.try_get_u32()? == crc_fast::crc32_iscsi(bytes), "wrong checksum");
    let attributes = bytes.try_get_i16()?;
    Ok(Value::fields([
        ("base_offset", Value::atom(base_offset)),
        ("leader_epoch", Value::atom(leader_epoch)),
        ("attributes", Value::atom(attributes)),
        ("last_offset_delta", Value::atom(bytes.try_get_i32()?)),
        ("base_timestamp", Value::atom(bytes.try_get_i64()?)),
        ("max_timestamp", Value::atom(bytes.try_get_i64()?)),
        ("producer_id", Value::atom(bytes.try_get_i64()?)),
        ("producer_epoch", Value::atom(bytes.try_get_i16()?)),
        ("base_sequence", Value::atom(bytes.try_get_i32()?)),
        ("count", Value::atom(bytes.try_get_i32()?)),
        ("records", records(&codec::decompress(attributes & 7, bytes)?)?),
    ]))
}

fn records(mut bytes: &[u8]) -> Result<Value> {
    let mut records = Vec::new();
    while !bytes.is_empty() {
        let length = usize::try_from(varint(&mut bytes)?)?;
        let mut body = bytes.split_off(..length).context("a record is cut short")?;
        records.push(Value::fields([
            ("attributes", Value::atom(body.try_get_u8()?)),
            ("timestamp_delta", Value::atom(varint(&mut body)?)),
            ("offset_delta", Value::atom(varint(&mut body)?)),
            ("contents", Value::Bytes(body.to_vec())),
        ]));
    }
    Ok(Value::List(records))
}

fn varint(bytes: &mut &[u8]) -> Result<i64> {
    let mut zigzag = 0;
    for shift in (0..64).step_by(7) {
        let byte = bytes.try_get_u8()?;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    bail!("a varint does not end")
}

#[cfg(test)]
mod tests {
    use super::super::batch::Batch;
    use super::super::codec::Codec;
    use super::*;

    #[test]
    fn every_codec_gives_the_same_records() {
        let batch = Batch::random(&mut fastrand::Rng::with_seed(1));
        let expected = records(&batch.plain_records()).unwrap();
        for codec in Codec::ALL {
            let read = super::batch(&batch.clone().compressed(codec).encode()).unwrap();
            assert_eq!(read.field("records"), Some(&expected), "{codec:?}");
        }
    }

    #[test]
    fn a_batch_cut_short_at_the_end_is_left_out() {
        let whole = Batch::of(2).encode();
        assert_eq!(batches(&[&whole, &whole[..30]].concat()), batches(&whole));
    }
}
