//! What the fuzz targets do with an input.
//!
//! Each target's module has `seeds`, which gives valid inputs, and `run`, which says whether an input was accepted.
//! A panic, a hang and a huge allocation are findings.

mod harm;
pub mod logs;
pub mod peers;
pub mod requests;
pub mod state;
pub mod text;

// Links to the binary's own files, since it has no library to take them from.
mod properties;
mod text_file;

/// Stands in for the binary's module, which would bring its terminal along.
mod failure {
    pub fn failure(cause: impl std::fmt::Display, help: impl std::fmt::Display) -> anyhow::Error {
        anyhow::anyhow!("{cause}; {help}")
    }
}

use std::path::PathBuf;

use tidelog_wire::batch::{Batch, BatchBuilder, NewRecord, crc32c};

const NOW_MS: i64 = 1_700_000_000_000;

/// Writes the seeds into the directory that `FUZZ_SEEDS` names, if it is set.
pub fn sow(seeds: fn() -> Vec<Vec<u8>>) {
    let Some(corpus) = std::env::var_os("FUZZ_SEEDS").map(PathBuf::from) else { return };
    for (number, seed) in seeds().into_iter().enumerate() {
        std::fs::write(corpus.join(format!("seed-{number}")), seed).expect("the corpus can be written");
    }
}

fn encode(value: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("plain data serialises")
}

fn batch_of(value: &[u8]) -> BatchBuilder {
    let mut builder = BatchBuilder::default();
    for (key, headers) in [(Some(&b"key"[..]), &[(&b"name"[..], Some(&b"text"[..]))][..]), (None, &[])] {
        builder.push(NewRecord { timestamp: NOW_MS, key, value: Some(value), headers });
    }
    builder
}

/// Makes the batches' checksums hold, which no mutation would.
fn resealed(batches: &[u8]) -> Vec<u8> {
    const CHECKSUM: std::ops::Range<usize> = 17..21;
    let (mut sealed, mut start) = (batches.to_vec(), 0);
    for batch in Batch::all(batches).flatten() {
        sealed[start..][CHECKSUM].copy_from_slice(&crc32c(&batch.bytes()[CHECKSUM.end..]).to_be_bytes());
        start += batch.bytes().len();
    }
    sealed
}
