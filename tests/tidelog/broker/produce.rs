//! What is stored, and what is refused.

use kafka_protocol::messages::InitProducerIdRequest;
use tidelog_wire::ErrorCode;
use tidelog_wire::batch::{BatchHeader, HEADER_BYTES, NewRecord, Sequenced};
use tidelog_wire::compression::Codec;

use super::{crash, start};
use crate::support::batches::*;
use crate::support::requests;
use crate::support::wire::outcome;

#[test]
fn acks_0_gets_no_reply_and_the_connection_goes_on() {
    let (_broker, mut client, topic) = start(&[], &[]);
    client.send(9, &requests::produce(&topic, 0, &plain(&["unanswered"])).with_acks(0));
    assert_eq!(client.produce(&topic, 0, &plain(&["answered"])), Ok(1));
}

#[test]
fn a_failure_under_acks_0_closes_the_connection() {
    let (_broker, mut client, topic) = start(&[], &[]);
    client.send(9, &requests::produce(&topic, 99, &plain(&["lost"])).with_acks(0));
    assert_eq!(client.read_frame(), None);
}

#[test]
fn what_any_reply_acknowledged_survives_a_kill() {
    for durability in ["durability=disk", "durability=replicated"] {
        let (mut broker, mut client, topic) = start(&[], &[durability]);
        client.produce(&topic, 0, &plain(&["all"])).unwrap();
        assert_eq!(client.offer(&requests::produce(&topic, 0, &plain(&["one"])).with_acks(1)).base_offset, 1);
        assert_eq!(values_in(&crash(&mut broker).read_log(&topic, 0)), ["all", "one"]);
    }
}

#[test]
fn an_unset_max_timestamp_is_stored_corrected() {
    let (_broker, mut client, topic) = start(&[], &[]);
    for codec in Codec::ALL {
        let honest = timed(codec, &[5, 9, 7]);
        client
            .produce(&topic, 0, &forged(BatchHeader { max_timestamp: -1, ..honest.header }, honest.body))
            .unwrap();
    }
    let log = client.read_log(&topic, 0);
    assert_eq!(headers_in(&log).iter().map(|header| header.max_timestamp).collect::<Vec<_>>(), [9; 5]);
    assert_eq!(records_in(&log).len(), 15);
}

#[test]
fn a_batch_may_be_as_large_as_the_limit_and_no_larger() {
    let (_broker, mut client, topic) = start(&[], &[]);
    client.set(&topic, "max.message.bytes", &plain(&["fits"]).header.size.to_string());
    assert_eq!(client.produce(&topic, 0, &plain(&["fits!"])), Err(ErrorCode::MessageTooLarge));
    assert_eq!(client.produce(&topic, 0, &plain(&["fits"])), Ok(0));
}

#[test]
fn a_compacted_topic_refuses_a_batch_with_a_keyless_record_and_says_which() {
    let (_broker, mut client, topic) = start(&[], &["cleanup.policy=compact"]);
    let records = [NewRecord { key: Some(b"k"), ..record("keyed") }, record("keyless")];
    let answer = client.offer(&requests::produce(&topic, 0, &build(Codec::None, Sequenced::NONE, records)));
    assert_eq!((outcome(answer.error_code), answer.base_offset), (Err(ErrorCode::InvalidRecord), -1));
    assert_eq!(answer.record_errors[0].batch_index, 1);
    assert_eq!(client.bounds(&topic, 0), (0, 0));
}

#[test]
fn every_codec_is_served_as_it_was_sent() {
    let (_broker, mut client, topic) = start(&[], &[]);
    for codec in Codec::ALL {
        let headers = [(&b"twice"[..], Some(&b"1"[..])), (b"twice", None)];
        let batch =
            build(codec, Sequenced::NONE, [NewRecord { headers: &headers, ..record("a") }, record("")]);
        let offset = client.produce(&topic, 0, &batch).unwrap();
        let served = client.fetch(&topic, 0, offset).records.unwrap();
        assert_eq!(
            (headers_in(&served)[0].crc, &served[HEADER_BYTES..]),
            (batch.header.crc, &batch.body[..])
        );
        assert_eq!(values_in(&served), ["a", ""]);
    }
}

#[test]
fn a_topic_with_its_own_codec_converts_every_other() {
    let (_broker, mut client, topic) = start(&[], &[]);
    for wanted in Codec::ALL {
        client.set(
            &topic,
            "compression.type",
            if wanted == Codec::None { "uncompressed" } else { wanted.name() },
        );
        for sent in Codec::ALL {
            let offset = client.produce(&topic, 0, &build(sent, Sequenced::NONE, [record("same")])).unwrap();
            let served = client.fetch(&topic, 0, offset).records.unwrap();
            assert_eq!((headers_in(&served)[0].codec, values_in(&served)), (wanted, vec!["same".into()]));
        }
    }
}

#[test]
fn snappy_is_taken_raw_or_framed_and_written_with_big_endian_versions() {
    const XERIAL: &[u8] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
    let (_broker, mut client, topic) = start(&[], &[]);
    let batch = plain(&["snap"]);
    let size = batch.body.len() as u8;
    // The inflated size, then one literal.
    let raw = [&[size, (size - 1) << 2], &batch.body[..]].concat();
    let xerial = [XERIAL, &(raw.len() as u32).to_be_bytes(), &raw].concat();
    for body in [raw, xerial] {
        client
            .produce(&topic, 0, &forged(BatchHeader { codec: Codec::Snappy, ..batch.header }, body))
            .unwrap();
    }
    assert_eq!(values_in(&client.read_log(&topic, 0)), ["snap", "snap"]);

    client.set(&topic, "compression.type", "snappy");
    client.produce(&topic, 1, &batch).unwrap();
    assert!(client.read_log(&topic, 1)[HEADER_BYTES..].starts_with(XERIAL));
}

#[test]
fn records_keep_the_producers_time_or_get_the_brokers_as_the_topic_says() {
    let (_broker, mut client, topic) = start(&[], &[]);
    let times = |log: &[u8]| records_in(log).iter().map(|record| record.timestamp).collect::<Vec<_>>();
    assert_eq!(
        client.offer(&requests::produce(&topic, 0, &timed(Codec::Lz4, &[9, 5]))).log_append_time_ms,
        -1
    );
    assert_eq!(times(&client.read_log(&topic, 0)), [9, 5]);

    client.set(&topic, "message.timestamp.type", "LogAppendTime");
    for codec in Codec::ALL {
        let before_ms = now_ms();
        let answer = client.offer(&requests::produce(&topic, 1, &timed(codec, &[9, i64::MAX])));
        assert!((before_ms..=now_ms()).contains(&answer.log_append_time_ms));
        let served = client.fetch(&topic, 1, answer.base_offset).records.unwrap();
        assert_eq!(times(&served), [answer.log_append_time_ms; 2]);
    }
}

#[test]
fn each_of_the_last_five_batches_may_be_repeated_also_after_a_kill_or_a_stop() {
    let (mut broker, mut client, topic) = start(&[], &[]);
    let id = client.ask(&InitProducerIdRequest::default().with_transactional_id(None)).producer_id.0;
    let batch = |number: i64| sequenced(producer(id, 0, number as i32 * 2), &["a", "b"]);
    (0..6).for_each(|number| assert_eq!(client.produce(&topic, 0, &batch(number)), Ok(number * 2)));

    for cleanly in [false, true, false] {
        (1..6).for_each(|number| assert_eq!(client.produce(&topic, 0, &batch(number)), Ok(number * 2)));
        assert_eq!(client.produce(&topic, 0, &batch(0)), Err(ErrorCode::OutOfOrderSequenceNumber));
        if cleanly {
            broker.stop();
        }
        client = crash(&mut broker);
    }
    assert_eq!(client.produce(&topic, 0, &batch(6)), Ok(12));
    let next = client.ask(&InitProducerIdRequest::default().with_transactional_id(None)).producer_id.0;
    assert!(next > id, "a producer id is never given out twice");
}

#[test]
fn an_unknown_producer_starts_anywhere_and_a_higher_epoch_at_zero() {
    let (_broker, mut client, topic) = start(&[], &[]);
    let mut send =
        |epoch, sequence| client.produce(&topic, 0, &sequenced(producer(4, epoch, sequence), &["v"]));
    assert_eq!(send(0, i32::MAX), Ok(0));
    assert_eq!(send(0, 1), Err(ErrorCode::OutOfOrderSequenceNumber));
    assert_eq!(send(0, 0), Ok(1));
    assert_eq!(send(1, 1), Err(ErrorCode::OutOfOrderSequenceNumber));
    assert_eq!(send(1, 0), Ok(2));
    assert_eq!(send(0, 1), Err(ErrorCode::InvalidProducerEpoch));
}

#[test]
fn null_records_get_an_error() {
    let (_broker, mut client, topic) = start(&[], &[]);
    let answer = client.offer(&requests::produce_bytes(&topic, 0, None));
    assert_eq!((outcome(answer.error_code), answer.base_offset), (Err(ErrorCode::InvalidRecord), -1));
}

#[test]
fn three_records_at_one_offset_are_refused() {
    let (_broker, mut client, topic) = start(&[], &[]);
    let one = plain(&["v"]);
    for codec in Codec::ALL {
        let header = BatchHeader { codec, record_count: 3, last_offset_delta: 2, ..one.header };
        let batch = tidelog_wire::batch::OwnedBatch::seal(header, &one.body.repeat(3), None);
        assert_eq!(client.produce(&topic, 0, &batch), Err(ErrorCode::InvalidRecord));
    }
    assert_eq!(client.bounds(&topic, 0), (0, 0));
}

#[test]
fn a_corrupt_batch_fails_its_own_partition_only() {
    let (_broker, mut client, topic) = start(&[], &[]);
    let mut corrupt = plain(&["bad"]);
    corrupt.header.crc ^= 1;
    let mut request = requests::produce(&topic, 0, &corrupt);
    request.topic_data[0]
        .partition_data
        .append(&mut requests::produce(&topic, 1, &plain(&["good"])).topic_data[0].partition_data);

    let answers = client.ask(&request).responses.remove(0).partition_responses;
    let outcomes: Vec<_> = answers.iter().map(|answer| outcome(answer.error_code)).collect();
    assert_eq!(outcomes, [Err(ErrorCode::CorruptMessage), Ok(())]);
    assert_eq!([client.bounds(&topic, 0), client.bounds(&topic, 1)], [(0, 0), (0, 1)]);
}
