//! Writes records to one topic. With `acks=all` it is idempotent, so a retry never writes twice.

use std::collections::VecDeque;

use bytes::Bytes;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};
use tidelog_wire::batch::{BatchBuilder, NewRecord, Sequenced};
use tidelog_wire::compression::Codec;
use tidelog_wire::{ErrorCode, ProducerId};

use crate::error::{check, check_explained};
use crate::partition::nest;
use crate::routing::Share;
use crate::{Address, Client, Error, PerPartition, Result, Topic, TopicPartition};

/// Half of Kafka's default `max.message.bytes`. It shrinks for a topic that takes less.
const BATCH_BYTES: usize = 512 << 10;
/// More than the lengths, deltas and attributes of a record take.
const RECORD_OVERHEAD_BYTES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    None = 0,
    Leader = 1,
    All = -1,
}

#[derive(Clone, Debug)]
pub struct Message {
    /// Left out, it follows from the key as in Kafka's Java client.
    pub partition: Option<i32>,
    pub timestamp_ms: i64,
    pub key: Option<Bytes>,
    pub value: Bytes,
}

/// A failed [`Producer::send`]. Messages for other partitions may have been written all the same.
#[derive(Debug)]
pub struct Rejected {
    /// The place of the first message that is not known to be written.
    pub first: usize,
    pub written: usize,
    pub error: Error,
}

pub struct Producer {
    client: Client,
    topic: Topic,
    acks: Acks,
    codec: Codec,
    /// Where each partition's next batch stands.
    sequences: Vec<Sequenced>,
    /// Takes the messages that have no key, and moves on after each send.
    sticky: usize,
    batch_bytes: usize,
}

impl Producer {
    pub async fn new(client: Client, topic: Topic, acks: Acks, codec: Codec) -> Result<Producer> {
        let mut first = Sequenced::NONE;
        if acks == Acks::All {
            let request = InitProducerIdRequest::default().with_transactional_id(None);
            let reply = client.retry(|| async {
                let reply = client.call_any(&request).await?;
                check(reply.error_code).map(|()| reply)
            });
            let reply = reply.await?;
            first = Sequenced {
                id: ProducerId(reply.producer_id.0),
                epoch: reply.producer_epoch,
                first_sequence: 0,
            };
        }
        let count = topic.partitions.len();
        let (sequences, sticky) = (vec![first; count], fastrand::usize(..count));
        Ok(Producer { client, topic, acks, codec, sequences, sticky, batch_bytes: BATCH_BYTES })
    }

    /// A batch then holds all that one `send` has for its partition, unless the broker finds that too large.
    pub fn with_whole_batches(self) -> Producer {
        Producer { batch_bytes: usize::MAX, ..self }
    }

    /// Writes the messages, in order within each partition, and waits for their acknowledgements.
    /// After a failure the sequences are in doubt, so the producer must not be used again.
    pub async fn send(&mut self, messages: &[Message]) -> Result<(), Rejected> {
        self.sticky = (self.sticky + 1) % self.sequences.len();
        let mut queues = PerPartition::<VecDeque<usize>>::new();
        for (place, message) in messages.iter().enumerate() {
            let index =
                self.partition_of(message).map_err(|error| Rejected { first: 0, written: 0, error })?;
            queues.entry(TopicPartition::new(&self.topic.name, index)).or_default().push_back(place);
        }
        while !queues.is_empty() {
            if let Err(error) = self.send_round(messages, &mut queues).await {
                let first = queues.values().filter_map(VecDeque::front).min().copied().unwrap_or_default();
                let written = messages.len() - queues.values().map(VecDeque::len).sum::<usize>();
                return Err(Rejected { first, written, error });
            }
        }
        Ok(())
    }

    fn partition_of(&self, message: &Message) -> Result<i32> {
        match (message.partition, &message.key) {
            (Some(index), _) => self.topic.partition(index).map(|_| index),
            (None, Some(key)) => Ok((murmur2(key) & i32::MAX) % self.sequences.len() as i32),
            (None, None) => Ok(self.sticky as i32),
        }
    }

    /// Sends one batch from each queue, and takes what was written off the queues.
    async fn send_round(
        &mut self,
        messages: &[Message],
        queues: &mut PerPartition<VecDeque<usize>>,
    ) -> Result<()> {
        let mut batches = PerPartition::new();
        let mut counts = Vec::new();
        for (partition, queue) in &*queues {
            let builder = self.fill_batch(queue.iter().map(|&place| &messages[place]));
            counts.push((builder.record_count(), builder.size()));
            let batch = builder.finish(self.codec, self.sequences[partition.index as usize]);
            batches.insert(partition.clone(), Bytes::from(batch.to_vec()));
        }
        let outcomes = self.client.ask_leaders(batches, |leader, share| self.send_to(leader, share)).await;

        let mut failure = None;
        for (((partition, outcome), queue), (count, size)) in
            outcomes.into_iter().zip(queues.values_mut()).zip(counts)
        {
            match outcome {
                Ok(()) => {
                    queue.drain(..count as usize);
                    let next = &mut self.sequences[partition.index as usize];
                    if self.acks == Acks::All {
                        next.first_sequence = Sequenced::advance(next.first_sequence, count);
                    }
                }
                // Nothing was stored, so the same sequence numbers serve for smaller batches.
                Err(error) if count > 1 && is_too_large(&error) => {
                    self.batch_bytes = self.batch_bytes.min(size / 2)
                }
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        queues.retain(|_, queue| !queue.is_empty());
        failure.map_or(Ok(()), Err)
    }

    fn fill_batch<'a>(&self, messages: impl Iterator<Item = &'a Message>) -> BatchBuilder {
        let mut builder = BatchBuilder::default();
        for Message { timestamp_ms, key, value, .. } in messages {
            let size = key.as_ref().map_or(0, Bytes::len) + value.len() + RECORD_OVERHEAD_BYTES;
            if builder.record_count() > 0 && builder.size() + size > self.batch_bytes {
                break;
            }
            builder.push(NewRecord {
                timestamp: *timestamp_ms,
                key: key.as_deref(),
                value: Some(value),
                headers: &[],
            });
        }
        builder
    }

    async fn send_to(&self, leader: Address, share: Share<Bytes>) -> Result<Share<Result<()>>> {
        let unacknowledged = share.iter().map(|(partition, _)| (partition.clone(), Ok(()))).collect();
        let topics = nest(
            share,
            |index, batch| PartitionProduceData::default().with_index(index).with_records(Some(batch)),
            |name, partitions| TopicProduceData::default().with_name(name).with_partition_data(partitions),
        );
        let request = ProduceRequest::default()
            .with_acks(self.acks as i16)
            .with_timeout_ms(self.client.broker_timeout_ms())
            .with_topic_data(topics);
        if self.acks == Acks::None {
            return self.client.send(&leader, &request).await.map(|()| unacknowledged);
        }
        let mut answers = Vec::new();
        for topic in self.client.call(&leader, &request).await?.responses {
            for answer in topic.partition_responses {
                let about_record =
                    answer.record_errors.first().and_then(|it| it.batch_index_error_message.as_ref());
                let outcome =
                    check_explained(answer.error_code, about_record.or(answer.error_message.as_ref()));
                answers.push((TopicPartition::new(&topic.name, answer.index), outcome));
            }
        }
        Ok(answers)
    }
}

fn is_too_large(error: &Error) -> bool {
    matches!(error.code(), Some(ErrorCode::MessageTooLarge | ErrorCode::RecordListTooLarge))
}

/// MurmurHash2 with Kafka's seed, so that a key goes where other producers send it.
fn murmur2(key: &[u8]) -> i32 {
    const SEED: u32 = 0x9747_b28c;
    const MIX: u32 = 0x5bd1_e995;
    let (words, tail) = key.as_chunks();
    let mut hash = words.iter().fold(SEED ^ key.len() as u32, |hash, word| {
        let word = u32::from_le_bytes(*word).wrapping_mul(MIX);
        hash.wrapping_mul(MIX) ^ (word ^ word >> 24).wrapping_mul(MIX)
    });
    if !tail.is_empty() {
        hash = (hash ^ tail.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte))).wrapping_mul(MIX);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(MIX);
    (hash ^ hash >> 15) as i32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_hash_as_in_the_java_client() {
        let keys = ["", "a", "ab", "abc", "abcd", "customer-é"];
        assert_eq!(
            keys.map(|key| murmur2(key.as_bytes())),
            [275646681, -1563381124, 316155434, 479470107, -1323649548, -1223684569,]
        );
    }
}
