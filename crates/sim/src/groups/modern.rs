//! How a consumer of the consumer protocol (KIP-848) keeps its place. It reads and commits as a classic one does.

use std::collections::BTreeSet;

use tidelog_coordinator::{Heard, HeartbeatRequest};
use tidelog_wire::{ErrorCode, PartitionId};

use super::consumer::{Consumer, HOST, REBALANCE_MS, REPLY_TIMEOUT_MS};
use super::coordinator::Answer;
use super::{GROUP, TOPIC, TOPIC_ID, World};

#[derive(Default)]
pub struct Modern {
    /// An assignment that it has yet to take up.
    told: Option<BTreeSet<usize>>,
    owes_acknowledgement: bool,
    /// Its last heartbeat was answered, so the next says only what has changed.
    is_sure: bool,
}

impl World {
    pub(super) fn run_modern(&mut self, consumer: &mut Consumer, modern: &mut Modern) {
        if let Some(told) = modern.told.take_if(|_| self.rng.u8(..3) == 0) {
            consumer.take_up(&Vec::from_iter(told));
            (modern.owes_acknowledgement, consumer.next_heartbeat_ms) = (true, 0);
            if self.rng.bool() {
                self.commit_in_hand(consumer);
            }
        } else if consumer.next_heartbeat_ms <= self.now_ms {
            self.send_heartbeat(consumer, modern);
        } else {
            self.poll(consumer);
        }
    }

    fn send_heartbeat(&mut self, consumer: &mut Consumer, modern: &mut Modern) {
        let (ticket, metadata) = (self.ticket(consumer, REPLY_TIMEOUT_MS), self.metadata);
        let is_full = !std::mem::take(&mut modern.is_sure);
        let lists = std::mem::take(&mut modern.owes_acknowledgement) || is_full;
        let owned =
            consumer.owned.keys().map(|index| PartitionId { topic: TOPIC_ID, partition: *index as i32 });
        let request = HeartbeatRequest {
            identity: consumer.identity(),
            epoch: consumer.generation,
            client_id: &consumer.client_id,
            client_host: HOST,
            rebalance_timeout_ms: is_full.then_some(REBALANCE_MS as i32),
            topics: is_full.then(|| vec![TOPIC]),
            owned: lists.then(|| owned.collect()),
            ..HeartbeatRequest::default()
        };
        self.coordinate(|shard, now, effects| {
            let heard = shard.consumer_heartbeat(now, (GROUP, &request), &metadata, effects);
            Some((ticket, Answer::Beaten(heard.map_err(|refusal| refusal.code))))
        });
    }

    pub(super) fn answer_modern(&self, consumer: &mut Consumer, answer: &Result<Heard, ErrorCode>) {
        let modern = consumer.modern.as_mut().expect("only such a consumer asks");
        match answer {
            Ok(Heard { epoch, interval_ms, assignment }) => {
                let told =
                    assignment.as_ref().map(|all| all.iter().map(|it| it.partition as usize).collect());
                (modern.told, modern.is_sure) = (told.or(modern.told.take()), true);
                // Steps are long, and the consumer needs some for its records.
                (consumer.generation, consumer.next_heartbeat_ms) =
                    (*epoch, self.now_ms + interval_ms.max(&200));
            }
            Err(_) => {
                *modern = Modern::default();
                (consumer.generation, consumer.owned, consumer.in_hand) = Default::default();
            }
        }
    }
}
