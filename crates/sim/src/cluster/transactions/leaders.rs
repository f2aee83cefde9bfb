//! A partition leader's side of transactions: admitting them, and taking their writes, commits and markers.

use tidelog_coordinator::{CommitRequest, Committed, Connection, Identity, Origin};
use tidelog_wire::batch::{BatchBuilder, Marker, NewRecord};
use tidelog_wire::{ErrorCode, LeaderEpoch, Offset, TransactionStamp};

use super::clients::{Request, Step};
use super::{OFFSETS, STATE};
use crate::cluster::World;
use crate::cluster::hosting::{Reply, Waiter};
use crate::cluster::members::{GROUP, Plain};
use crate::cluster::node::{Place, Run};
use crate::run::note;

impl World {
    fn writable(&self, run: Run, topic: usize) -> Option<Place> {
        let hosted = self.hosted_on(run.node, topic).filter(|it| it.place.run == run)?;
        hosted.replica.check_writable(true).ok().map(|()| hosted.place)
    }

    /// Runs `then` when all that the log now holds is committed.
    fn when_committed(&mut self, place: Place, then: impl FnOnce(&mut Self) + 'static) {
        if let Some(replica) = self.hosted(place).map(|hosted| &hosted.replica) {
            let (epoch, end) = (replica.epoch(), replica.log().end());
            self.await_commit(place, Waiter { epoch, end, reply: Reply::Call(Box::new(then)) });
        }
    }

    pub(super) fn take_write(&mut self, run: Run, topic: usize, request: Request) {
        let Some(place) = self.writable(run, topic) else { return };
        let Some(ticket) = self.change(place, |replica| replica.log_mut().ticket(request.next)).flatten()
        else {
            return self.store(place, request);
        };
        let coordinator = self.leader_known_to(run, STATE).map(|(node, _)| node);
        self.send_to(coordinator, move |world, there| {
            world.enlist(there, (topic, request), move |world, stamp| {
                // Now and then the word is slow enough for the transaction to end meanwhile.
                let delay_ms = if world.chance(10) { world.rng.u64(..150) } else { 0 };
                world.repeat(delay_ms, move |world| {
                    world.send_to(Some(run.node), move |world, _| {
                        if world.change(place, |replica| replica.log_mut().admit(ticket, stamp)) == Some(true)
                        {
                            world.take_write(run, topic, request);
                        }
                    });
                });
            });
        });
    }

    fn store(&mut self, place: Place, request: Request) {
        let stored = match request.step {
            Step::Stage => self.stage(place, request),
            _ => {
                // The number lies where a commit's record has its offset.
                let value = [&[0, 0][..], &i64::from(request.transaction).to_be_bytes()].concat();
                let (mut builder, timestamp) = (BatchBuilder::default(), self.wall_ms(place.run.node));
                builder.push(NewRecord {
                    timestamp,
                    key: Some(&[request.number as u8 % 6]),
                    value: Some(&value),
                    headers: &[],
                });
                Some(self.append_batch(place, &builder.finish_transactional(request.next)).map(drop))
            }
        };
        note!(
            self,
            "n{} takes {:?} of #{} from {:?}: {stored:?}",
            place.run.node,
            request.step,
            request.transaction,
            request.next
        );
        match stored {
            None | Some(Err(ErrorCode::NetworkException)) => {}
            Some(Err(code)) => self.answer_client(request, Err(code)),
            Some(Ok(())) => self
                .when_committed(place, move |world| world.answer_client(request, Ok(request.next.sender()))),
        }
    }

    /// Each client commits the transaction's number, under a partition number of its own.
    fn stage(&mut self, place: Place, request: Request) -> Option<Result<(), ErrorCode>> {
        let producer = request.next.sender();
        // As with EndTxn, the older protocol takes a delayed commit for the next transaction's.
        if !request.bumps && self.transactions.clients[request.client].awaited != request.number {
            return None;
        } else if !self.hosted(place)?.replica.log().has_admitted(producer) {
            return Some(Err(ErrorCode::InvalidProducerEpoch));
        }
        let (topic, mut staged) = (self.part_of(0).0, None);
        self.coordinate(place.run.node, |shard, now, effects| {
            let committed = Committed {
                offset: Offset(request.transaction.into()),
                leader_epoch: LeaderEpoch::NONE,
                metadata: String::new(),
                at_ms: now.wall_ms,
                expires_ms: None,
                topic_id: None,
            };
            let commit = CommitRequest {
                origin: Origin { client_id: "", host: "", connection: &Connection::default() },
                group: GROUP,
                identity: Identity { member_id: "", instance_id: None },
                generation: -1,
                offsets: vec![(topic, request.client as i32, committed)],
            };
            staged = Some(shard.stage(now, producer, commit, &Plain, effects));
            None
        })?;
        staged
    }

    /// `done` runs if the coordinator need not send it again.
    pub(super) fn take_marker(
        &mut self,
        (run, topic, epoch): (Run, usize, LeaderEpoch),
        (marker, stamp): (Marker, TransactionStamp),
        done: impl FnOnce(&mut Self) + 'static,
    ) -> Option<()> {
        let place = self.writable(run, topic)?;
        let replica = &self.hosted(place)?.replica;
        replica.check_epoch(epoch).ok()?;
        let screened = replica.log().screen_marker(&marker, Some(stamp)).map_err(|refusal| refusal.code);
        note!(self, "n{} takes {marker:?} for {}: {screened:?}", run.node, self.topics[topic].name);
        if screened.is_ok() && topic == OFFSETS {
            self.coordinate(run.node, |shard, now, effects| {
                shard.end_transaction(now, marker, effects);
                None
            })?;
        } else if screened.is_ok() {
            self.append_batch(place, &marker.to_batch(self.wall_ms(run.node))).ok()?;
        }
        self.when_committed(place, done);
        Some(())
    }
}
