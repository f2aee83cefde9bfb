//! The envelope: version negotiation, and frames and bodies that no client should send.

use anyhow::Result;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Message, Request, VersionRange};

use super::{Scenario, produce, text};
use crate::diff::batch::Batch;
use crate::diff::connection::{Received, encode, framed};
use crate::diff::session::{Api, Session};

/// Lists the APIs that have scenarios. Each gets one more that damages its request.
macro_rules! apis {
    ($($key:ident $request:ident,)*) => {
        pub const SCENARIOS: &[Scenario] = &[
            Scenario::new("api versions", ApiKey::ApiVersions, api_versions),
            Scenario::new("bad frames", ApiKey::ApiVersions, frames).since(4),
            Scenario::new("retired produce versions", ApiKey::Produce, retired_produce).since(13),
            $(Scenario::new("bad bodies", ApiKey::$key, bodies::<$request>),)*
        ];

        pub fn encodable_versions(key: i16) -> Option<VersionRange> {
            match key {
                $(<$request>::KEY => Some(<$request>::VERSIONS),)*
                _ => None,
            }
        }
    };
}

apis! {
    AddOffsetsToTxn AddOffsetsToTxnRequest,
    AddPartitionsToTxn AddPartitionsToTxnRequest,
    AddRaftVoter AddRaftVoterRequest,
    AlterClientQuotas AlterClientQuotasRequest,
    AlterConfigs AlterConfigsRequest,
    AlterPartitionReassignments AlterPartitionReassignmentsRequest,
    AlterUserScramCredentials AlterUserScramCredentialsRequest,
    ApiVersions ApiVersionsRequest,
    ConsumerGroupDescribe ConsumerGroupDescribeRequest,
    ConsumerGroupHeartbeat ConsumerGroupHeartbeatRequest,
    CreateAcls CreateAclsRequest,
    CreatePartitions CreatePartitionsRequest,
    CreateTopics CreateTopicsRequest,
    DeleteAcls DeleteAclsRequest,
    DeleteGroups DeleteGroupsRequest,
    DeleteRecords DeleteRecordsRequest,
    DeleteTopics DeleteTopicsRequest,
    DescribeAcls DescribeAclsRequest,
    DescribeClientQuotas DescribeClientQuotasRequest,
    DescribeCluster DescribeClusterRequest,
    DescribeConfigs DescribeConfigsRequest,
    DescribeGroups DescribeGroupsRequest,
    DescribeLogDirs DescribeLogDirsRequest,
    DescribeProducers DescribeProducersRequest,
    DescribeQuorum DescribeQuorumRequest,
    DescribeTopicPartitions DescribeTopicPartitionsRequest,
    DescribeTransactions DescribeTransactionsRequest,
    DescribeUserScramCredentials DescribeUserScramCredentialsRequest,
    ElectLeaders ElectLeadersRequest,
    EndTxn EndTxnRequest,
    Fetch FetchRequest,
    FindCoordinator FindCoordinatorRequest,
    Heartbeat HeartbeatRequest,
    IncrementalAlterConfigs IncrementalAlterConfigsRequest,
    InitProducerId InitProducerIdRequest,
    JoinGroup JoinGroupRequest,
    LeaveGroup LeaveGroupRequest,
    ListConfigResources ListConfigResourcesRequest,
    ListGroups ListGroupsRequest,
    ListOffsets ListOffsetsRequest,
    ListPartitionReassignments ListPartitionReassignmentsRequest,
    ListTransactions ListTransactionsRequest,
    Metadata MetadataRequest,
    OffsetCommit OffsetCommitRequest,
    OffsetDelete OffsetDeleteRequest,
    OffsetFetch OffsetFetchRequest,
    OffsetForLeaderEpoch OffsetForLeaderEpochRequest,
    Produce ProduceRequest,
    RemoveRaftVoter RemoveRaftVoterRequest,
    SaslAuthenticate SaslAuthenticateRequest,
    SaslHandshake SaslHandshakeRequest,
    SyncGroup SyncGroupRequest,
    TxnOffsetCommit TxnOffsetCommitRequest,
    UnregisterBroker UnregisterBrokerRequest,
    WriteTxnMarkers WriteTxnMarkersRequest,
}

const FUTURE_VERSION: i16 = 99;

fn bodies<R: Api + Default>(s: &mut Session) -> Result<()> {
    let version = s.version(R::key());
    let blank = encode(&R::default(), version)?;
    let mut cases = Vec::new();
    // Its blank form asks for every topic, a page of which depends on the other cases.
    if R::key() != ApiKey::DescribeTopicPartitions {
        cases.push(("blank", version, blank.clone()));
        cases.push(("bytes after", version, [&blank[..], b"more"].concat()));
    }
    if !blank.is_empty() {
        cases.push(("cut short", version, blank[..s.rng.usize(..blank.len())].to_vec()));
    }
    // Read as a length or a count, in either encoding, this is far more than the frame holds.
    cases.push(("huge lengths", version, [0x7f, 0x7f, 0x7f, 0x7f].into()));
    if version == R::VERSIONS.min && R::key() != ApiKey::ApiVersions {
        cases.push(("version too new", FUTURE_VERSION, blank.clone()));
        cases.push(("version too old", version - 1, blank));
    }
    for (label, version, body) in cases {
        s.part(label, |s| {
            let mut connection = s.connect()?;
            let sent = s.send_bytes::<R>(&mut connection, "", version, &body)?;
            // A blank Produce asks for no acknowledgement.
            match R::key() {
                ApiKey::Produce => s.listen(&mut connection, &sent),
                _ => s.receive(&mut connection, &sent),
            };
            Ok(())
        });
    }
    Ok(())
}

fn api_versions(s: &mut Session) -> Result<()> {
    let from = |name, version| {
        ApiVersionsRequest::default()
            .with_client_software_name(text(name))
            .with_client_software_version(text(version))
    };
    for (name, version) in [("diff", "1.0-rc.1"), ("a b", "1"), ("diff", ""), ("-diff", "1")] {
        s.call(format!("from {name:?} {version:?}"), &from(name, version))?;
    }
    s.client_id = None;
    s.call("without a client id", &from("diff", "1"))?;
    let tagged = from("diff", "1").with_unknown_tagged_field(77, "later".into());
    s.call("with an unknown tag", &tagged)?;

    let mut connection = s.connect()?;
    for version in [FUTURE_VERSION, -1] {
        let mut sent =
            s.send_bytes::<ApiVersionsRequest>(&mut connection, "unknown version", version, &[])?;
        sent.reply_version = 0;
        s.receive(&mut connection, &sent);
    }
    let retry = s.send(&mut connection, "on the same connection", &from("diff", "1"))?;
    s.receive(&mut connection, &retry);
    Ok(())
}

fn frames(s: &mut Session) -> Result<()> {
    let header = |key: i16, client_id: &[u8]| framed(&[&key.to_be_bytes()[..], &[0; 6], client_id].concat());
    let cases: [(&str, Vec<u8>); 11] = [
        ("empty frame", framed(&[])),
        ("negative length", vec![0xff; 4]),
        ("length over the limit", (200_i32 << 20).to_be_bytes().into()),
        ("half a header", framed(&[0, 18, 0])),
        ("unknown API", header(999, &[0, 0])),
        ("negative API", header(-1, &[0, 0])),
        ("API for controllers", header(ApiKey::BrokerHeartbeat as i16, &[0, 0])),
        ("client id past the end", header(18, &[0, 9, b'a'])),
        ("client id not UTF-8", header(18, &[0, 2, 0xff, 0xfe])),
        ("HTTP", b"GET / HTTP/1.1\r\n\r\n".into()),
        ("frame not finished", header(18, &[0, 0])[..9].into()),
    ];
    for (label, bytes) in cases {
        s.part(label, |s| {
            let mut connection = s.connect()?;
            connection.write(&bytes);
            let outcome = match connection.receive(s.silence_deadline()) {
                Received::Frame(_) => "a reply",
                Received::Closed => "hang-up",
                Received::Nothing => "silence",
            };
            s.note("", outcome);
            Ok(())
        });
    }
    Ok(())
}

/// Advertised for the sake of old librdkafka, but not served.
fn retired_produce(s: &mut Session) -> Result<()> {
    let topic = s.topic("t", 1, &[])?;
    let modern = encode(&produce::request(&topic, 0, Batch::of(1).encode()), 3)?;
    // These versions are version 3 without its first field, a null transactional id.
    let body = &modern[2..];
    for version in 0..3 {
        let mut connection = s.connect()?;
        let sent = s.send_bytes::<ProduceRequest>(&mut connection, "", version, body)?;
        s.receive(&mut connection, &sent);
    }
    Ok(())
}
