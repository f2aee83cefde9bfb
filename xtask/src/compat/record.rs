//! Records as the drivers exchange them, and the test data that the scenarios share.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use xtask::clock::now_ms;

pub const HOUR_MS: i64 = 60 * 60 * 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub partition: i32,
    /// In a record that is about to be sent, where the test expects it to land.
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<String>,
    pub value: Option<String>,
    pub headers: Vec<(String, String)>,
}

/// Plain records for partition 0.
pub fn numbered(offsets: Range<i64>) -> Vec<Record> {
    let timestamp = now_ms();
    let record = |offset| Record {
        partition: 0,
        offset,
        timestamp,
        key: Some(format!("key-{offset}")),
        value: Some(format!("value-{offset}")),
        headers: Vec::new(),
    };
    offsets.map(record).collect()
}

/// Records with null and empty parts, headers, text beyond ASCII and timestamps out of order.
pub fn varied(offsets: Range<i64>) -> Vec<Record> {
    let mut records = numbered(offsets);
    for record in &mut records {
        record.timestamp -= record.offset * 7919 % 1000;
        match record.offset % 6 {
            0 => record.key = None,
            1 => record.value = None,
            2 => (record.key, record.value) = (Some(String::new()), Some(String::new())),
            3 => record.headers = vec![("trace".into(), "größe ✓".into()), ("empty".into(), String::new())],
            4 => record.value = Some("潮汐 🌊".into()),
            // Some clients send a batch uncompressed unless compressing it pays.
            _ => record.value = Some("ebb and flow ".repeat(500)),
        }
    }
    records
}

/// Records of which those before `first_recent` are over 25 hours old and the rest under 23, so that
/// "a day ago" means the same record however long a test takes.
pub fn around_a_day_old(offsets: Range<i64>, first_recent: i64) -> Vec<Record> {
    let mut records = numbered(offsets);
    for record in &mut records {
        let age_hours = if record.offset < first_recent { 25 } else { 23 };
        record.timestamp += (record.offset - first_recent) * 1000 - age_hours * HOUR_MS;
    }
    records
}
