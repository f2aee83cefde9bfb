//! The transaction coordinator where a real one would take too long to get: the end of a producer's epochs,
//! and its limits.

use tidelog_coordinator::Room;
use tidelog_coordinator::transactions::*;
use tidelog_wire::batch::Outcome::{self, Abort, Commit};
use tidelog_wire::{ErrorCode, LeaderEpoch, Offset, ProducerEpoch, ProducerId};

const LIMITS: TransactionLimits = TransactionLimits { max_timeout_ms: 1000, id_expiration_ms: i64::MAX };
const ID: &str = "transfers";
const LAST: ProducerEpoch = ProducerEpoch { id: ProducerId(1), epoch: i16::MAX - 1 };
const NEXT: ProducerEpoch = ProducerEpoch { id: ProducerId(2), epoch: 0 };

struct Desk {
    shard: TransactionShard,
    effects: TransactionEffects,
}

impl Desk {
    /// Its producer has the last epoch that one is given, and an open transaction.
    fn at_the_last_epoch() -> Self {
        let shard = TransactionShard::new(LIMITS, LeaderEpoch(0), Offset(0));
        let mut desk = Self { shard, effects: TransactionEffects::default() };
        desk.shard.supply(LAST.id);
        while desk.init(None) != Ok(LAST) {
            desk.effects.records.clear();
        }
        desk.add(LAST).unwrap();
        desk.shard.supply(NEXT.id);
        desk
    }

    fn init(&mut self, current: Option<ProducerEpoch>) -> Result<ProducerEpoch, Unanswered> {
        self.shard.init(0, (ID, 1000), current, &mut self.effects)
    }

    fn add(&mut self, producer: ProducerEpoch) -> Result<(), Unanswered> {
        self.shard.add(0, (ID, producer), &[("orders".into(), 0)], &mut self.effects).map(drop)
    }

    fn end(&mut self, producer: ProducerEpoch, outcome: Outcome) -> Result<ProducerEpoch, Unanswered> {
        self.shard.end_and_bump(0, (ID, producer), outcome, &mut self.effects)
    }

    fn fail_over(&mut self) {
        let before = self.shard.get(ID).cloned();
        self.shard = TransactionShard::new(LIMITS, LeaderEpoch(1), Offset(0));
        for batch in TransactionRecord::batches(&self.effects.records, 0) {
            self.shard.load(&batch.to_vec()).unwrap();
        }
        assert_eq!(self.shard.get(ID), before.as_ref());
        self.effects.endings.clear();
        self.shard.finish_loading(&mut self.effects);
    }

    /// Gives the producer and the outcome that the markers had.
    fn write_markers(&mut self) -> (ProducerEpoch, Outcome) {
        let ending = self.effects.endings.pop().unwrap();
        self.shard.complete(0, &ending, &mut self.effects);
        (ending.marker.producer, ending.marker.outcome)
    }
}

#[test]
fn a_commit_in_the_last_epoch_gives_a_new_id_also_to_a_retry_after_a_failover() {
    let mut desk = Desk::at_the_last_epoch();
    assert_eq!(desk.end(LAST, Commit), Ok(NEXT));
    desk.fail_over();
    assert_eq!((desk.end(LAST, Commit), desk.add(NEXT)), (Ok(NEXT), Err(Unanswered::Ending)));
    assert_eq!(desk.write_markers(), (ProducerEpoch { epoch: i16::MAX, ..LAST }, Commit));
    desk.fail_over();
    assert_eq!(desk.end(LAST, Commit), Ok(NEXT));
    assert_eq!(desk.end(LAST, Abort), Err(ErrorCode::InvalidTxnState.into()));
    assert_eq!((desk.add(LAST), desk.add(NEXT)), (Err(ErrorCode::InvalidProducerIdMapping.into()), Ok(())));
}

#[test]
fn a_timeout_in_the_last_epoch_still_fences_and_its_producer_can_go_on_either_way() {
    for aborts in [true, false] {
        let mut desk = Desk::at_the_last_epoch();
        desk.shard.tick(1000, &mut desk.effects);
        let fenced = ProducerEpoch { epoch: i16::MAX, ..LAST };
        assert_eq!(desk.write_markers(), (fenced, Abort));
        assert_eq!(desk.add(fenced), Err(ErrorCode::ProducerFenced.into()));
        for _ in 0..2 {
            assert_eq!(if aborts { desk.end(LAST, Abort) } else { desk.init(Some(LAST)) }, Ok(NEXT));
        }
        assert_eq!(desk.add(NEXT), Ok(()));
    }
}

#[test]
fn a_successor_waits_for_the_abort_and_then_gets_a_new_id() {
    let mut desk = Desk::at_the_last_epoch();
    assert_eq!(desk.init(None), Err(Unanswered::Ending));
    assert_eq!(desk.write_markers().1, Abort);
    assert_eq!(desk.init(None), Ok(NEXT));
    assert_eq!(desk.init(Some(LAST)), Err(ErrorCode::ProducerFenced.into()));
}

#[test]
fn at_the_limit_a_new_id_takes_the_place_of_the_one_that_has_been_silent_longest_if_that_is_an_hour() {
    const HOUR_MS: i64 = 3_600_000;
    let limits = TransactionLimits { id_expiration_ms: 100 * HOUR_MS, ..LIMITS };
    let (mut shard, mut effects) =
        (TransactionShard::new(limits, LeaderEpoch(0), Offset(0)), Default::default());
    shard.move_into(&Room::new(0, 0, 1700));
    let mut init = |shard: &mut TransactionShard, now_ms, id| {
        shard.supply(ProducerId(now_ms));
        shard.init(now_ms, (id, 1000), None, &mut effects)
    };
    let open = init(&mut shard, 0, "open").unwrap();
    shard.add(0, ("open", open), &[("orders".into(), 0)], &mut Default::default()).unwrap();
    init(&mut shard, 1, "older").unwrap();
    init(&mut shard, 2, "newer").unwrap();
    assert_eq!(init(&mut shard, HOUR_MS, "late"), Err(ErrorCode::PolicyViolation.into()));
    init(&mut shard, 2 * HOUR_MS, "late").unwrap();
    assert_eq!(Vec::from_iter(shard.all().map(|(id, _)| &**id)), ["late", "newer", "open"]);
}

#[test]
fn one_transaction_has_a_bounded_number_of_partitions() {
    let (mut shard, mut effects) =
        (TransactionShard::new(LIMITS, LeaderEpoch(0), Offset(0)), Default::default());
    shard.supply(NEXT.id);
    shard.init(0, (ID, 1000), None, &mut effects).unwrap();
    let parts = Vec::from_iter((0..=100_000).map(|index| ("orders".into(), index)));
    assert!(shard.add(0, (ID, NEXT), &parts[1..], &mut effects).is_ok());
    assert_eq!(shard.add(0, (ID, NEXT), &parts[..1], &mut effects), Err(ErrorCode::PolicyViolation.into()));
}
