//! The one table of the APIs that the broker serves: their versions and the shapes of their requests.

use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Message, VersionRange};

use crate::shape::Shape::{self, Between, Blob, Fixed, List, Optional, Struct, Tagged, Text};

/// One served API.
#[derive(Debug)]
pub struct Api {
    pub key: ApiKey,
    pub versions: VersionRange,
    pub(crate) shape: Shape,
    #[cfg(test)]
    decode_and_encode: fn(&[u8], i16) -> Option<Vec<u8>>,
}

impl Api {
    pub fn find(key: i16) -> Option<&'static Api> {
        SERVED.iter().find(|api| api.key as i16 == key)
    }

    pub fn serves(&self, version: i16) -> bool {
        (self.versions.min..=self.versions.max).contains(&version)
    }

    /// What ApiVersions tells clients. Older librdkafka silently stops compressing unless Produce is
    /// advertised from v0, so it is, although v0 to v2 are refused. Kafka does the same.
    pub fn advertised(&self) -> VersionRange {
        if self.key == ApiKey::Produce { VersionRange { min: 0, ..self.versions } } else { self.versions }
    }
}

const I8: Shape = Fixed(1);
const I16: Shape = Fixed(2);
const I32: Shape = Fixed(4);
const I64: Shape = Fixed(8);
const UUID: Shape = Fixed(16);
const TEXTS: Shape = List(&Text);
const I32S: Shape = List(&I32);
const TOPIC_PARTITIONS: Shape = List(&Struct(&[Text, I32S]));
const NAMED_BLOBS: Shape = List(&Struct(&[Text, Blob]));

const fn since(version: i16, shape: &'static Shape) -> Shape {
    Between(version, i16::MAX, shape)
}

const fn until(version: i16, shape: &'static Shape) -> Shape {
    Between(0, version, shape)
}

macro_rules! each {
    ($($field:expr),* $(,)?) => { List(&Struct(&[$($field),*])) };
}

macro_rules! served {
    ($($key:ident, $request:ty: [$($field:expr),* $(,)?];)*) => {
        /// Every API that the broker answers, in the order of their keys.
        pub static SERVED: &[Api] = &[$(Api {
            key: ApiKey::$key,
            versions: <$request>::VERSIONS,
            shape: Struct(&[$($field),*]),
            #[cfg(test)]
            decode_and_encode: tests::decode_and_encode::<$request>,
        }),*];

        /// Whether the body decodes as its handler would have it. It is for the fuzz targets.
        #[inline]
        pub fn decodes(request: &crate::frame::Request) -> bool {
            match request.key {
                $(ApiKey::$key => request.decode::<$request>().is_ok(),)*
                _ => false,
            }
        }
    };
}

served! {
    Produce, ProduceRequest: [Text, I16, I32, each![until(12, &Text), since(13, &UUID), each![I32, Blob]]];
    Fetch, FetchRequest: [
        until(14, &I32), I32, I32, I32, I8, since(7, &I32), since(7, &I32),
        each![until(12, &Text), since(13, &UUID), each![
            I32, since(9, &I32), I64, since(12, &I32), since(5, &I64), I32, Tagged(0, &UUID), Tagged(1, &I64),
        ]],
        since(7, &each![until(12, &Text), since(13, &UUID), I32S]),
        since(11, &Text), Tagged(0, &Text), Tagged(1, &Struct(&[I32, I64])),
    ];
    ListOffsets, ListOffsetsRequest: [
        I32, since(2, &I8), each![Text, each![I32, since(4, &I32), I64]], since(10, &I32),
    ];
    Metadata, MetadataRequest: [each![since(10, &UUID), Text], since(4, &I8), Between(8, 10, &I8), since(8, &I8)];
    OffsetCommit, OffsetCommitRequest: [
        Text, I32, Text, since(7, &Text), until(4, &I64), each![Text, each![I32, I64, since(6, &I32), Text]],
    ];
    OffsetFetch, OffsetFetchRequest: [
        until(7, &Text), until(7, &TOPIC_PARTITIONS),
        since(8, &each![Text, since(9, &Text), since(9, &I32), TOPIC_PARTITIONS]), since(7, &I8),
    ];
    FindCoordinator, FindCoordinatorRequest: [until(3, &Text), since(1, &I8), since(4, &TEXTS)];
    JoinGroup, JoinGroupRequest: [
        Text, I32, since(1, &I32), Text, since(5, &Text), Text, NAMED_BLOBS, since(8, &Text),
    ];
    Heartbeat, HeartbeatRequest: [Text, I32, Text, since(3, &Text)];
    LeaveGroup, LeaveGroupRequest: [Text, until(2, &Text), since(3, &each![Text, Text, since(5, &Text)])];
    SyncGroup, SyncGroupRequest: [Text, I32, Text, since(3, &Text), since(5, &Text), since(5, &Text), NAMED_BLOBS];
    DescribeGroups, DescribeGroupsRequest: [TEXTS, since(3, &I8)];
    ListGroups, ListGroupsRequest: [since(4, &TEXTS), since(5, &TEXTS)];
    SaslHandshake, SaslHandshakeRequest: [Text];
    ApiVersions, ApiVersionsRequest: [since(3, &Text), since(3, &Text)];
    CreateTopics, CreateTopicsRequest: [each![Text, I32, I16, each![I32, I32S], each![Text, Text]], I32, I8];
    DeleteTopics, DeleteTopicsRequest: [since(6, &each![Text, UUID]), until(5, &TEXTS), I32];
    DeleteRecords, DeleteRecordsRequest: [each![Text, each![I32, I64]], I32];
    InitProducerId, InitProducerIdRequest: [Text, I32, since(3, &I64), since(3, &I16)];
    OffsetForLeaderEpoch, OffsetForLeaderEpochRequest: [since(3, &I32), each![Text, each![I32, I32, I32]]];
    AddPartitionsToTxn, AddPartitionsToTxnRequest: [
        since(4, &each![Text, I64, I16, I8, TOPIC_PARTITIONS]),
        until(3, &Text), until(3, &I64), until(3, &I16), until(3, &TOPIC_PARTITIONS),
    ];
    AddOffsetsToTxn, AddOffsetsToTxnRequest: [Text, I64, I16, Text];
    EndTxn, EndTxnRequest: [Text, I64, I16, I8];
    WriteTxnMarkers, WriteTxnMarkersRequest: [each![I64, I16, I8, TOPIC_PARTITIONS, I32]];
    TxnOffsetCommit, TxnOffsetCommitRequest: [
        Text, Text, I64, I16, since(3, &I32), since(3, &Text), since(3, &Text),
        each![Text, each![I32, I64, since(2, &I32), Text]],
    ];
    DescribeAcls, DescribeAclsRequest: [I8, Text, I8, Text, Text, I8, I8];
    CreateAcls, CreateAclsRequest: [each![I8, Text, I8, Text, Text, I8, I8]];
    DeleteAcls, DeleteAclsRequest: [each![I8, Text, I8, Text, Text, I8, I8]];
    DescribeConfigs, DescribeConfigsRequest: [each![I8, Text, TEXTS], I8, since(3, &I8)];
    AlterConfigs, AlterConfigsRequest: [each![I8, Text, each![Text, Text]], I8];
    DescribeLogDirs, DescribeLogDirsRequest: [TOPIC_PARTITIONS];
    SaslAuthenticate, SaslAuthenticateRequest: [Blob];
    CreatePartitions, CreatePartitionsRequest: [each![Text, I32, each![I32S]], I32, I8];
    DeleteGroups, DeleteGroupsRequest: [TEXTS];
    ElectLeaders, ElectLeadersRequest: [since(1, &I8), TOPIC_PARTITIONS, I32];
    IncrementalAlterConfigs, IncrementalAlterConfigsRequest: [each![I8, Text, each![Text, I8, Text]], I8];
    AlterPartitionReassignments, AlterPartitionReassignmentsRequest: [I32, since(1, &I8), each![Text, each![I32, I32S]]];
    ListPartitionReassignments, ListPartitionReassignmentsRequest: [I32, TOPIC_PARTITIONS];
    OffsetDelete, OffsetDeleteRequest: [Text, each![Text, each![I32]]];
    DescribeClientQuotas, DescribeClientQuotasRequest: [each![Text, I8, Text], I8];
    AlterClientQuotas, AlterClientQuotasRequest: [each![each![Text, Text], each![Text, I64, I8]], I8];
    DescribeUserScramCredentials, DescribeUserScramCredentialsRequest: [each![Text]];
    AlterUserScramCredentials, AlterUserScramCredentialsRequest: [each![Text, I8], each![Text, I8, I32, Blob, Blob]];
    DescribeQuorum, DescribeQuorumRequest: [each![Text, each![I32]]];
    DescribeCluster, DescribeClusterRequest: [I8, since(1, &I8), since(2, &I8)];
    DescribeProducers, DescribeProducersRequest: [TOPIC_PARTITIONS];
    UnregisterBroker, UnregisterBrokerRequest: [I32];
    DescribeTransactions, DescribeTransactionsRequest: [TEXTS];
    ListTransactions, ListTransactionsRequest: [TEXTS, List(&I64), since(1, &I64), since(2, &Text)];
    ConsumerGroupHeartbeat, ConsumerGroupHeartbeatRequest: [
        Text, Text, I32, Text, Text, I32, TEXTS, since(1, &Text), Text, each![UUID, I32S],
    ];
    ConsumerGroupDescribe, ConsumerGroupDescribeRequest: [TEXTS, I8];
    ListConfigResources, ListConfigResourcesRequest: [since(1, &List(&I8))];
    DescribeTopicPartitions, DescribeTopicPartitionsRequest: [each![Text], I32, Optional(&Struct(&[Text, I32]))];
    AddRaftVoter, AddRaftVoterRequest: [Text, I32, I32, UUID, each![Text, Text, I16]];
    RemoveRaftVoter, RemoveRaftVoterRequest: [Text, I32, UUID];
}

#[cfg(test)]
mod tests {
    use kafka_protocol::protocol::{Decodable, Encodable};
    use proptest::prelude::*;

    use super::*;
    use crate::shape::Walk;
    use crate::shape::tests::Generator;

    pub fn decode_and_encode<R: Decodable + Encodable>(mut bytes: &[u8], version: i16) -> Option<Vec<u8>> {
        let mut out = Vec::new();
        R::decode(&mut bytes, version).ok()?.encode(&mut out, version).ok()?;
        Some(out)
    }

    fn every_request(choices: &[u8]) -> impl Iterator<Item = (&'static Api, i16, bool, Vec<u8>)> {
        let versions = |api: &'static Api| (api.versions.min..=api.versions.max).map(move |v| (api, v));
        SERVED.iter().flat_map(versions).map(|(api, version)| {
            let flexible = api.key.request_header_version(version) >= 2;
            let mut choices = choices.iter().cycle();
            let choose = || *choices.next().unwrap();
            let mut generator = Generator { out: Vec::new(), version, flexible, choose };
            generator.write(&api.shape);
            (api, version, flexible, generator.out)
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(48))]

        #[test]
        fn shapes_agree_with_the_codec(choices in prop::collection::vec(any::<u8>(), 61)) {
            for (api, version, flexible, bytes) in every_request(&choices) {
                let mut walk = Walk::new(&bytes, version, flexible);
                prop_assert!(walk.over(&api.shape).is_ok() && walk.rest().is_empty());
                let again = (api.decode_and_encode)(&bytes, version);
                prop_assert_eq!(again, Some(bytes), "{:?} v{}", api.key, version);
            }
        }

        #[test]
        fn what_passes_the_walk_decodes_to_no_more_than_it_holds(
            choices in prop::collection::vec(any::<u8>(), 61),
            place: prop::sample::Index,
            byte: u8,
        ) {
            for (api, version, flexible, mut bytes) in every_request(&choices) {
                if !bytes.is_empty() {
                    *place.get_mut(&mut bytes) = byte;
                }
                if Walk::new(&bytes, version, flexible).over(&api.shape).is_ok() {
                    let again = (api.decode_and_encode)(&bytes, version).unwrap_or_default();
                    prop_assert!(again.len() <= bytes.len());
                }
            }
        }
    }

    #[test]
    fn librdkafka_finds_every_version_that_it_looks_for() {
        use ApiKey::*;
        let wanted = [(Produce, 0), (Produce, 3), (Produce, 7), (Fetch, 4), (Fetch, 10), (ListOffsets, 1)]
            .into_iter()
            .chain([(OffsetCommit, 2), (OffsetFetch, 1), (Metadata, 0), (FindCoordinator, 0), (JoinGroup, 0)])
            .chain([(SyncGroup, 0), (Heartbeat, 0), (LeaveGroup, 0), (InitProducerId, 0)]);
        for (key, version) in wanted {
            let range = Api::find(key as i16).unwrap().advertised();
            assert!((range.min..=range.max).contains(&version), "{key:?} v{version}");
        }
    }
}
