//! The memory that all connections together may hold for requests that are still arriving, and for
//! replies that their clients have yet to take.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;

/// While unsent replies are over the budget, a client has this long to take one.
const TIME_TO_READ: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Budget {
    bytes: usize,
    ledger: Mutex<Ledger>,
    /// The length of the ledger's queue.
    waiting: AtomicUsize,
    unsent_bytes: AtomicUsize,
}

#[derive(Debug, Default)]
struct Ledger {
    lent_bytes: usize,
    /// One connection at a time may finish its request whatever the others hold, or they could all wait
    /// for each other, and a request larger than the budget for ever.
    is_overdrawn: bool,
    /// It is served from both ends in turn. The front starves nobody, and the back lets a newcomer past a
    /// crowd of stalled senders, who look like any other until they have been given memory.
    queue: BTreeMap<Place, (usize, oneshot::Sender<Loan>)>,
    serves_the_back: bool,
    arrivals: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    /// It has never finished a large request.
    is_stranger: bool,
    arrival: u64,
}

#[derive(Debug, Default)]
struct Loan {
    bytes: usize,
    is_overdraft: bool,
}

/// One connection's share.
#[derive(Debug)]
pub struct Share<'a> {
    budget: &'a Budget,
    loan: Loan,
    asked: Option<(Place, oneshot::Receiver<Loan>)>,
}

/// Adds to a count until it is dropped.
struct Counted<'a>(&'a AtomicUsize, usize);

impl<'a> Counted<'a> {
    fn new(count: &'a AtomicUsize, amount: usize) -> Self {
        count.fetch_add(amount, Relaxed);
        Self(count, amount)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
        Self { bytes, ledger: Mutex::default(), waiting: 0.into(), unsent_bytes: 0.into() }
    }

    /// Counts replies that wait for their client, and returns if they must make way. One is never too large alone.
    pub async fn crowded_out(&self, bytes: usize) {
        let _unsent = Counted::new(&self.unsent_bytes, bytes);
        let others = || self.unsent_bytes.load(Relaxed) - bytes;
        if others() / 2 <= self.bytes {
            tokio::time::sleep(TIME_TO_READ).await;
            while others() <= self.bytes {
                tokio::time::sleep(TIME_TO_READ).await;
            }
        }
    }

    pub fn share(&self) -> Share<'_> {
        Share { budget: self, loan: Loan::default(), asked: None }
    }

    fn serve(&self, ledger: &mut Ledger) {
        let Ledger { lent_bytes, is_overdrawn, queue, serves_the_back, .. } = ledger;
        while let Some(next) = if *serves_the_back { queue.last_entry() } else { queue.first_entry() } {
            let loan = match next.get().0 {
                bytes if bytes <= self.bytes - *lent_bytes => Loan { bytes, is_overdraft: false },
                _ if !*is_overdrawn => Loan { bytes: 0, is_overdraft: true },
                _ => break,
            };
            *lent_bytes += loan.bytes;
            *is_overdrawn |= loan.is_overdraft;
            *serves_the_back ^= true;
            next.remove().1.send(loan).expect("a share leaves the queue before it goes");
        }
        self.waiting.store(queue.len(), Relaxed);
    }
}

impl Share<'_> {
    pub fn try_grow_to(&mut self, bytes: usize) -> bool {
        let lacking = bytes.saturating_sub(self.loan.bytes);
        if lacking > 0 {
            let mut ledger = self.budget.ledger.lock();
            if !ledger.queue.is_empty() || lacking > self.budget.bytes - ledger.lent_bytes {
                return false;
            }
            ledger.lent_bytes += lacking;
            self.loan.bytes += lacking;
        }
        true
    }

    /// If it is cancelled, the share keeps its place. Call it again with the same size.
    pub async fn grow_to(&mut self, bytes: usize, is_stranger: bool) {
        if self.asked.is_none() && !self.loan.is_overdraft && !self.try_grow_to(bytes) {
            let (mut ledger, (sender, receiver)) = (self.budget.ledger.lock(), oneshot::channel());
            ledger.arrivals += 1;
            let place = Place { is_stranger, arrival: ledger.arrivals };
            ledger.queue.insert(place, (bytes - self.loan.bytes, sender));
            self.asked = Some((place, receiver));
            self.budget.serve(&mut ledger);
        }
        if let Some((_, answer)) = &mut self.asked {
            let more = answer.await.expect("only the share gives its place up");
            self.loan = Loan { bytes: self.loan.bytes + more.bytes, ..more };
            self.asked = None;
        }
    }

    pub fn is_overdrawn(&self) -> bool {
        self.loan.is_overdraft
    }

    pub fn has_asked(&self) -> bool {
        self.asked.is_some()
    }

    /// How many other connections are waiting for memory.
    pub fn rivals(&self) -> usize {
        let is_queued = self.asked.as_ref().is_some_and(|(_, answer)| answer.is_empty());
        self.budget.waiting.load(Relaxed).saturating_sub(is_queued.into())
    }

    pub fn release(&mut self) {
        let mut ledger = self.budget.ledger.lock();
        let unclaimed = self.asked.take().and_then(|(place, mut answer)| {
            ledger.queue.remove(&place);
            answer.try_recv().ok()
        });
        for loan in unclaimed.into_iter().chain([std::mem::take(&mut self.loan)]) {
            ledger.lent_bytes -= loan.bytes;
            ledger.is_overdrawn &= !loan.is_overdraft;
        }
        self.budget.serve(&mut ledger);
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.release();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_regular_and_a_newcomer_get_past_a_crowd_whose_oldest_are_served_too() {
        const REGULAR: usize = 5;
        let budget = Budget::new(0);
        let mut shares = Vec::from_iter((0..10).map(|number| (number, budget.share())));
        let order = std::iter::from_fn(|| {
            let mut served = None;
            for (place, (number, share)) in shares.iter_mut().enumerate() {
                served = served.or(share.grow_to(1, *number != REGULAR).now_or_never().map(|()| place));
            }
            Some(shares.remove(served?).0)
        });
        assert_eq!(Vec::from_iter(order), [0, 9, REGULAR, 8, 1, 7, 2, 6, 3, 4]);
    }

    #[test]
    fn what_is_lent_to_a_connection_that_has_gone_comes_back() {
        let budget = Budget::new(10);
        let mut shares = [(); 4].map(|()| budget.share());
        let served = shares.each_mut().map(|share| share.grow_to(10, true).now_or_never().is_some());
        assert_eq!(served, [true, true, false, false]);
        drop(shares);
        assert!(budget.share().try_grow_to(10) && !budget.ledger.lock().is_overdrawn);
    }
}
