//! Counts clients' connections and requests.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use kafka_protocol::messages::ApiKey;
use tidelog_lag::Requests;

/// Above Kafka's keys. The last place is for Tidelog's own calls and for anything else.
const KEYS: usize = 128;

#[derive(Debug)]
pub struct Traffic {
    connections: AtomicU64,
    /// By API key, the requests and their bytes.
    requests: [[AtomicU64; 2]; KEYS],
}

/// Counts as a connection until it is dropped.
pub struct Open<'a>(&'a AtomicU64);

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Default for Traffic {
    fn default() -> Self {
        Self { connections: AtomicU64::default(), requests: std::array::from_fn(|_| Default::default()) }
    }
}

impl Traffic {
    pub fn connection(&self) -> Open<'_> {
        self.connections.fetch_add(1, Relaxed);
        Open(&self.connections)
    }

    pub fn connections(&self) -> u64 {
        self.connections.load(Relaxed)
    }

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
