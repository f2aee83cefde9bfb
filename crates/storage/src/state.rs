//! A log's `state` file: everything that a start needs, as of the last checkpoint.
//!
//! Renaming a new one into place is the single step that commits a checkpoint, a deletion or a compaction.

use serde::{Deserialize, Serialize};
use tidelog_wire::Offset;
use tidelog_wire::batch::crc32c;

use crate::compaction::Cleaned;
use crate::epochs::Epochs;
use crate::producers::Producers;
use crate::segment::Summary;
use crate::transactions::Transactions;
use crate::{Damage, File, Result};

/// What a log knows apart from its segments.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Facts {
    pub start: Offset,
    pub end: Offset,
    /// The high watermark, as far as it was known. It saves waiting for followers after a start.
    pub committed: Offset,
    /// Counts the times that the log was cut. What the journal says of an earlier era is void.
    pub era: u64,
    pub epochs: Epochs,
    pub producers: Producers,
    pub transactions: Transactions,
    /// What was deleted from here to `start` was only markers and aborted records.
    pub deleted_records_end: Offset,
    pub cleaned: Cleaned,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct State {
    pub facts: Facts,
    pub segments: Vec<Summary>,
}

impl State {
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = postcard::to_stdvec(self).expect("plain data serialises");
        bytes.extend(crc32c(&bytes).to_be_bytes());
        bytes
    }

    pub fn read(file: &(dyn File + 'static)) -> Result<Self> {
        let bytes = file.read_all()?;
        let checked =
            bytes.split_last_chunk().filter(|(body, crc)| crc32c(body) == u32::from_be_bytes(**crc));
        checked.and_then(|(body, _)| postcard::from_bytes(body).ok()).ok_or_else(|| {
            let cause = "it does not match its checksum";
            Damage { path: file.path().to_owned(), position: 0, offset: None, cause }.into()
        })
    }
}
