//! Text that people write: settings files, topics' settings, times and offsets files. Also the data directory's
//! `identity` and `lost`.

use std::collections::BTreeSet;
use std::io::Write;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use tidelog_broker::{Config, decoders};
use tidelog_cluster::settings::{BROKER, GROUP, Setting, TOPIC, Values};
use tidelog_cluster::{Command, ConfigEdit, Resource};
use tidelog_replay::offsets_file::OffsetsFile;
use tidelog_replay::time;
use tidelog_replica::Policy;
use tidelog_wire::BrokerId;

use crate::logs::ID;
use crate::{NOW_MS, peers, properties, text_file};

pub fn seeds() -> Vec<Vec<u8>> {
    let line = |kind: char, it: &Setting| format!("{kind}{}={}\n", it.name, it.default.unwrap_or("1"));
    let written = [
        "b# a comment\nlisteners = PLAINTEXT://[::1]:9092,\\\n B://h\\u006fst:1\nlistener.security.protocol.map:B:PLAINTEXT",
        "bpeers=1=one:9093,2=two:9093\nnode.id=1\nadvertised.listeners=PLAINTEXT://one:9092",
        "bmax.connections.per.ip.overrides=127.0.0.1:3,[::1]:4\nhttp.advertised.url=https://example.com/a",
        "blisteners=SASL_PLAINTEXT://:9092\nsasl.enabled.mechanisms=PLAIN\nsuper.users=User:ann;User:bob",
        "bssl.principal.mapping.rules=RULE:^CN=(.*?),.*$/$1/L,DEFAULT",
        "t2026-01-05T10:00:00.5+01:00",
        "t2026-03-29 02:30 Europe/Paris",
        "tyesterday 10:00pm UTC",
        "t2h ago",
        "tP1DT2H",
        "t@1700000000.25",
        "oorders,0,5\n\"orders\",1,6\n",
        "ogroup;topic;partition;offset\nbilling;orders;0;5\n",
        "oGROUP TOPIC PARTITION CURRENT-OFFSET LOG-END-OFFSET LAG\nbilling orders 0 5 9 4\n",
        "dformat=1\nnode.id=1\ndirectory.id=00000000-0000-0000-0000-000000000001\n",
    ];
    let mut seeds = Vec::from_iter(written.map(String::from));
    seeds.push(format!("d{} 0 5 9 .", ID.topic));
    seeds.extend(BROKER.values().map(|setting| line('b', setting)));
    seeds.extend(TOPIC.iter().chain(GROUP).map(|setting| line('c', setting)));
    seeds.into_iter().map(Vec::from).collect()
}

pub fn run(input: &[u8]) -> bool {
    let Some((kind, bytes)) = input.split_first() else { return false };
    let file = || {
        let mut file = tempfile::NamedTempFile::new().expect("there is room");
        file.write_all(bytes).expect("there is room");
        file
    };
    let text = String::from_utf8_lossy(bytes);
    match kind {
        b'b' => properties::read(file().path()).is_ok_and(|settings| {
            // These would have it read whatever file the fuzzer happened to name.
            let names_no_file =
                |(name, _): &(String, String)| !name.contains("file") && !name.contains("location");
            Config::new(settings.into_iter().filter(names_no_file)).is_ok()
        }),
        b'c' => properties::read(file().path()).is_ok_and(configure),
        b't' => {
            let now = Timestamp::from_millisecond(NOW_MS).expect("it is in range");
            let zones = [TimeZone::UTC, TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").expect("it is valid")];
            let parse =
                |zone| time::parse(&text, &now.to_zoned_datetime(zone)).and_then(time::for_brokers).is_ok();
            zones.map(parse).contains(&true)
        }
        b'o' => text_file::read(file().path()).is_ok_and(|text| {
            let file = OffsetsFile::parse("offsets.csv", &text);
            file.map(|file| (file.has_rows_for("billing"), file.unknown_groups(&BTreeSet::new()))).is_ok()
        }),
        b'd' => decoders::is_identity(&text) | text.lines().any(decoders::is_loss),
        _ => false,
    }
}

/// Whatever the controller accepts, a log must be able to work by.
fn configure(settings: Vec<(String, String)>) -> bool {
    let edits = Vec::from_iter(settings.into_iter().map(|(name, value)| (name, ConfigEdit::Set(value))));
    let mut controller = peers::controller();
    let resources =
        [Resource::Topic("orders".into()), Resource::Group("billing".into()), Resource::Broker(BrokerId(1))];
    let accepted = resources.map(|resource| {
        let command =
            Command::Configure { resource, edits: edits.clone(), from_scratch: false, validate_only: false };
        controller.decide(NOW_MS, command).is_ok()
    });
    let (image, fixed) = (controller.image(), Values::new());
    let topic = image.topic(ID.topic).expect("it was created");
    Policy::of(image.layers(BrokerId(1), &fixed).with_topic(&topic.settings));
    accepted.contains(&true)
}
