//! Bounds the connections of callers who are not known yet, without letting a crowd keep others out.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use parking_lot::Mutex;
use tokio::sync::oneshot;

/// When it is full, the address with the most connections loses its oldest.
#[derive(Debug)]
pub struct Lobby {
    size: usize,
    seats: Mutex<Seats>,
}

#[derive(Debug, Default)]
struct Seats {
    /// By arrival. Dropping a sender turns its connection out.
    by_address: HashMap<IpAddr, BTreeMap<u64, oneshot::Sender<()>>>,
    taken: usize,
    arrivals: u64,
}

struct Seat<'a>(&'a Lobby, IpAddr, u64);

impl Lobby {
    pub fn new(size: usize) -> Self {
        Self { size, seats: Mutex::default() }
    }

    /// Runs `work`, unless its place is needed before it is done.
    pub async fn hold<T>(&self, from: IpAddr, work: impl Future<Output = T>) -> Option<T> {
        let (sender, turned_out) = oneshot::channel();
        let _seat = self.seat(from.to_canonical(), sender);
        tokio::select! {
            biased;
            _ = turned_out => None,
            done = work => Some(done),
        }
    }

    fn seat(&self, from: IpAddr, sender: oneshot::Sender<()>) -> Seat<'_> {
        let mut seats = self.seats.lock();
        if seats.taken >= self.size {
            let oldest = seats.by_address.iter().filter_map(|(address, held)| {
                Some((held.len(), std::cmp::Reverse(*held.first_key_value()?.0), *address))
            });
            if let Some((_, arrival, address)) = oldest.max() {
                seats.free(address, arrival.0);
            }
        }
        (seats.taken, seats.arrivals) = (seats.taken + 1, seats.arrivals + 1);
        let arrival = seats.arrivals;
        seats.by_address.entry(from).or_default().insert(arrival, sender);
        Seat(self, from, arrival)
    }
}

impl Seats {
    fn free(&mut self, address: IpAddr, arrival: u64) {
        let Some(held) = self.by_address.get_mut(&address) else { return };
        self.taken -= usize::from(held.remove(&arrival).is_some());
        if held.is_empty() {
            self.by_address.remove(&address);
        }
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.0.seats.lock().free(self.1, self.2);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_crowd_loses_its_own_oldest_and_whoever_leaves_frees_a_seat() {
        let lobby = Lobby::new(3);
        let mut waiting = [1, 2, 2, 2, 2].map(|host| {
            let mut held = Box::pin(lobby.hold([127, 0, 0, host].into(), std::future::pending::<()>()));
            assert_eq!((&mut held).now_or_never(), None);
            held
        });
        assert_eq!(
            waiting.each_mut().map(|held| held.now_or_never().is_some()),
            [false, true, true, false, false]
        );
        drop(waiting);
        assert!(lobby.seats.lock().taken == 0 && lobby.seats.lock().by_address.is_empty());
    }
}
