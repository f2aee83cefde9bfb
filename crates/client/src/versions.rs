//! The versions of each request that this client speaks.
//!
//! Within a range a request has one shape, so callers fill it in without asking which version will be
//! chosen. Every range reaches from Kafka 2.4 or earlier, or from the request's first version, into what
//! Kafka 4 serves.

use std::ops::RangeInclusive;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

pub trait Spoken: Request {
    const NAME: &str;
    const SPOKEN: RangeInclusive<i16>;
}

macro_rules! spoken {
    ($($request:ident $versions:expr,)*) => {$(
        impl Spoken for $request {
            const NAME: &str = stringify!($request).split_at(stringify!($request).len() - "Request".len()).0;
            const SPOKEN: RangeInclusive<i16> = $versions;
        }
    )*};
}

spoken! {
    AddRaftVoterRequest 0..=0,
    AlterPartitionReassignmentsRequest 0..=0,
    AlterUserScramCredentialsRequest 0..=0,
    // Every broker answers v0, which saves a second round trip with those older or newer than us.
    ApiVersionsRequest 0..=0,
    ConsumerGroupDescribeRequest 0..=1,
    CreateAclsRequest 1..=3,
    CreatePartitionsRequest 0..=3,
    CreateTopicsRequest 4..=7,
    DeleteAclsRequest 1..=3,
    DeleteGroupsRequest 0..=2,
    DeleteRecordsRequest 0..=2,
    DeleteTopicsRequest 1..=5,
    DescribeAclsRequest 1..=3,
    DescribeClusterRequest 0..=2,
    DescribeConfigsRequest 1..=4,
    DescribeGroupsRequest 0..=5,
    DescribeLogDirsRequest 1..=4,
    DescribeQuorumRequest 0..=2,
    DescribeTopicPartitionsRequest 0..=0,
    DescribeUserScramCredentialsRequest 0..=0,
    ElectLeadersRequest 1..=2,
    FetchRequest 4..=12,
    FindCoordinatorRequest 0..=3,
    HeartbeatRequest 0..=4,
    IncrementalAlterConfigsRequest 0..=1,
    InitProducerIdRequest 0..=4,
    JoinGroupRequest 1..=9,
    LeaveGroupRequest 3..=5,
    ListGroupsRequest 0..=5,
    ListOffsetsRequest 2..=7,
    ListPartitionReassignmentsRequest 0..=0,
    MetadataRequest 4..=12,
    OffsetCommitRequest 2..=9,
    OffsetDeleteRequest 0..=0,
    OffsetFetchRequest 2..=7,
    ProduceRequest 3..=11,
    RemoveRaftVoterRequest 0..=0,
    SaslAuthenticateRequest 0..=2,
    SaslHandshakeRequest 1..=1,
    SyncGroupRequest 0..=4,
    UnregisterBrokerRequest 0..=0,
}

/// The newest version that both sides know.
pub fn negotiate<R: Spoken>(served: &[api_versions_response::ApiVersion]) -> Option<i16> {
    let api = served.iter().find(|api| api.api_key == R::KEY)?;
    let newest = api.max_version.min(*R::SPOKEN.end());
    (newest >= api.min_version.max(*R::SPOKEN.start())).then_some(newest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_shared_version_is_chosen() {
        let chosen = |min, max| {
            let api = api_versions_response::ApiVersion::default().with_api_key(MetadataRequest::KEY);
            negotiate::<MetadataRequest>(&[api.with_min_version(min).with_max_version(max)])
        };
        assert_eq!(
            [chosen(0, 7), chosen(0, 99), chosen(0, 3), chosen(13, 99)],
            [Some(7), Some(12), None, None]
        );
        assert_eq!(negotiate::<MetadataRequest>(&[]), None);
    }
}
