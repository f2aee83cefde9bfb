//! Counts clients' requests.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use kafka_protocol::messages::ApiKey;
use tidelog_lag::Requests;

/// Above Kafka's keys. The last place is for Tidelog's own calls and for anything else.
const KEYS: usize = 128;

#[derive(Debug)]
pub struct Traffic {
    /// By API key, the requests and their bytes.
    requests: [[AtomicU64; 2]; KEYS],
}

impl Default for Traffic {
    fn default() -> Self {
        Self { requests: std::array::from_fn(|_| Default::default()) }
    }
}

impl Traffic {
    /// Takes a frame without its size.
    pub fn count(&self, frame: &[u8]) {
        let key = frame
            .first_chunk()
            .map(|key| i16::from_be_bytes(*key))
            .filter(|key| ApiKey::try_from(*key).is_ok());
        let [count, bytes] = &self.requests[key.map_or(KEYS, |key| key as usize).min(KEYS - 1)];
        count.fetch_add(1, Relaxed);
        bytes.fetch_add(frame.len() as u64, Relaxed);
    }

    /// Of the APIs that have been used.
    pub fn requests(&self) -> Vec<Requests> {
        let used = (0_i16..).zip(&self.requests).filter(|(_, [count, _])| count.load(Relaxed) > 0);
        let requests = used.map(|(key, [count, bytes])| Requests {
            api: ApiKey::try_from(key).map_or("Other".to_owned(), |api| format!("{api:?}")),
            count: count.load(Relaxed),
            bytes: bytes.load(Relaxed),
        });
        requests.collect()
    }
}
