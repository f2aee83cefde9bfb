//! What clients send: frames of every served API and version, Tidelog's own calls, the consumer protocol's
//! subscriptions and assignments, patterns, SCRAM's tokens, and batches under every codec.

use bytes::Bytes;
use tidelog_access::sasl::{Exchange, Mechanism};
use tidelog_wire::batch::{Batch, BatchPolicy, Sequenced, check_produced};
use tidelog_wire::compression::Codec;
use tidelog_wire::extension::history::{GetHistory, GetPositions};
use tidelog_wire::extension::skips::{DismissSkip, GetSkips};
use tidelog_wire::extension::steering::{CancelReplay, Evict, GetStatus, Pause, Resume, StartReplay};
use tidelog_wire::extension::{self, ExtensionRequest};
use tidelog_wire::frame::Request;
use tidelog_wire::pattern::Pattern;
use tidelog_wire::{api, consumer};

use crate::{NOW_MS, batch_of, resealed};

const FRAME: u8 = 0;
const CONSUMER: u8 = 1;
const PATTERN: u8 = 2;
const TOKENS: u8 = 0xff;
/// As any other first byte, it also chooses the topic's policy.
const BATCH: u8 = 3;
const MAX_INFLATED_BYTES: usize = 1 << 20;

pub fn seeds() -> Vec<Vec<u8>> {
    let head =
        |key: i16, version: i16| [&[FRAME][..], &key.to_be_bytes(), &version.to_be_bytes(), &[0; 6]].concat();
    let mut seeds = Vec::new();
    for api in api::SERVED {
        for version in api.versions.min..=api.versions.max {
            // Zeros are empty fields in the older encoding. In the newer they are nulls, which the fuzzer must mend.
            seeds.push([head(api.key as i16, version), vec![0; 64]].concat());
        }
    }
    let arguments = br#"{"group":"billing","reason":"","partitions":[{"topic":"orders","partition":0}]}"#;
    seeds.push([&head(extension::KEY, 0)[..], b"\0\x08GetSkips", arguments].concat());
    seeds.push([&[CONSUMER][..], &consumer::assignment_for(&[0, 3], &[("orders", 1)])].concat());
    seeds.push([&[PATTERN][..], b"(?i)orders-[0-9]{1,3}|.*"].concat());
    seeds.push([&[TOKENS][..], b"n,,n=ann,r=nonce\nc=biws,r=nonce,p=AAAA"].concat());
    for (codec, policy) in Codec::ALL.into_iter().flat_map(|codec| [(codec, BATCH), (codec, 0x45)]) {
        seeds.push([vec![policy], batch_of(b"value").finish(codec, Sequenced::NONE).to_vec()].concat());
    }
    seeds
}

pub fn run(input: &[u8]) -> bool {
    match input {
        [] => false,
        [FRAME, frame @ ..] => request(Bytes::copy_from_slice(frame)),
        [CONSUMER, blob @ ..] => {
            _ = (consumer::subscribed_topics(blob), consumer::claimed(blob), consumer::rack(blob));
            _ = (
                consumer::has_user_data(blob),
                consumer::assignment_without(blob, |_, index| index % 2 == 0),
            );
            consumer::assignment_for(blob, &[("orders", 0)]);
            consumer::assigned(blob).is_ok()
        }
        [PATTERN, text @ ..] => Pattern::new(&String::from_utf8_lossy(text))
            .map(|it| it.select(&["orders-1", ""]).count())
            .is_ok(),
        [TOKENS, tokens @ ..] => {
            // PLAIN is left out, since it hashes a password for each token.
            let mut exchange = Exchange::new(Mechanism::named("SCRAM-SHA-256").expect("it is offered"));
            let steps =
                tokens.split(|byte| *byte == b'\n').take(2).map_while(|it| exchange.step(it, |_| None).ok());
            steps.count() > 0
        }
        [choice, bytes @ ..] => batch(*choice, resealed(bytes).into()),
    }
}

fn request(frame: Bytes) -> bool {
    let Some(own) = ExtensionRequest::parse(&frame) else {
        return Request::parse(frame).is_ok_and(|request| {
            request.client_id();
            api::decodes(&request)
        });
    };
    macro_rules! is_any {
        ($own:ident: $($call:ty),*) => { $($own.arguments::<$call>().is_ok())|* };
    }
    own.is_ok_and(|(_, _, own)| {
        is_any!(own: GetHistory, GetPositions, DismissSkip, GetSkips, CancelReplay, Evict, GetStatus, Pause, Resume, StartReplay)
    })
}

/// Whatever is stored, a consumer must be able to read in full.
fn batch(choice: u8, bytes: Bytes) -> bool {
    let policy = BatchPolicy {
        max_bytes: 1 << 20,
        keys_required: choice & 0x80 != 0,
        log_append_time: choice & 0x40 != 0,
        timestamp_before_max_ms: if choice & 0x20 != 0 { 1000 } else { i64::MAX },
        timestamp_after_max_ms: if choice & 0x10 != 0 { 1000 } else { i64::MAX },
        codec: usize::from(choice & 0x0f).checked_sub(4).and_then(|place| Codec::ALL.get(place).copied()),
        level: None,
    };
    let mut scratch = Vec::new();
    let Ok(checked) = check_produced(&bytes, &policy, NOW_MS, MAX_INFLATED_BYTES, &mut scratch) else {
        return false;
    };
    let stored = checked.to_vec();
    let batch = Batch::first(&stored).expect("it has a header").expect("it is whole");
    assert!(batch.checksum_holds() && batch.bytes().len() == stored.len());
    let records = batch.records(&mut scratch).expect("it inflates");
    let count =
        records.map(|record| record.expect("it is well formed").headers().count()).fold(0, |n, _| n + 1);
    assert_eq!(count, batch.header.record_count);
    true
}
