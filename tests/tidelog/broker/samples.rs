//! A request with something in it for each API, at any version.

use bytes::Bytes;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use super::member::Member;
use crate::support::batches::plain;
use crate::support::requests::{self, LATEST, TOPIC_RESOURCE, Topic, text};
use crate::support::transactor::Transactor;
use crate::support::wire;

/// It has never been given an id.
const NOBODY: Transactor = Transactor::unknown("nobody");
const NO_NODE: i32 = 0x7777;

pub struct Sample {
    /// Without its size.
    pub request: Vec<u8>,
    /// Fails unless the frame is a whole reply of that API and version. Gives its fields as text.
    pub check_reply: Box<dyn Fn(Bytes) -> String>,
}

fn of<R: Request<Response: std::fmt::Debug>>(version: i16, request: R) -> Sample {
    const CORRELATION_ID: i32 = 77;
    let check = move |frame| {
        let (correlation_id, reply) = wire::decode::<R::Response>(version, frame);
        assert_eq!(correlation_id, CORRELATION_ID);
        format!("{reply:?}")
    };
    Sample { request: wire::encode(version, CORRELATION_ID, &request), check_reply: Box::new(check) }
}

/// Every advertised API of Kafka's and version, apart from the Produce versions that are advertised only for show.
pub fn served(client: &mut wire::Client) -> Vec<(ApiKey, i16)> {
    let apis = client
        .ask(&api_versions())
        .api_keys
        .into_iter()
        .filter(|api| api.api_key != tidelog_wire::extension::KEY);
    let apis = apis.flat_map(|api| {
        (api.min_version..=api.max_version).map(move |version| (api.api_key.try_into().unwrap(), version))
    });
    apis.filter(|&(key, version)| key != ApiKey::Produce || version >= 3).collect()
}

pub fn api_versions() -> ApiVersionsRequest {
    ApiVersionsRequest::default()
        .with_client_software_name(text("test"))
        .with_client_software_version(text("1"))
}

/// A list of one element, with these fields and defaults for the rest.
macro_rules! one {
    ($element:ty { $($field:ident: $value:expr),* $(,)? }) => {{
        let mut element = <$element>::default();
        $(element.$field = $value;)*
        vec![element]
    }};
}

/// None of them waits. Those that would remove the topic or change who is in the group name others.
pub fn sample(key: ApiKey, version: i16, topic: &Topic, member: &Member) -> Sample {
    let (name, group) = (topic.name.clone(), member.group.as_str());
    let own_name = format!("{}-{version}", name.as_str());
    match key {
        ApiKey::Produce => of(version, requests::produce(topic, 0, &plain(&["sample"]))),
        ApiKey::Fetch => of(version, requests::fetch(topic, &[(0, 0), (1, 0), (2, 9)])),
        ApiKey::ListOffsets => of(version, requests::list_offset(topic, 0, LATEST)),
        ApiKey::Metadata => of(version, requests::metadata(&[&name])),
        ApiKey::OffsetCommit => {
            let mut request = member.commit_request(topic, 1);
            request.topics[0].partitions[0].committed_leader_epoch = 0;
            of(version, request)
        }
        ApiKey::OffsetFetch if version < 8 => of(version, requests::fetch_commits(group, topic, &[0, 1])),
        ApiKey::OffsetFetch => {
            let topics = one!(offset_fetch_request::OffsetFetchRequestTopics {
                name: name,
                partition_indexes: vec![0, 1]
            });
            let groups = one!(offset_fetch_request::OffsetFetchRequestGroup {
                group_id: text(group),
                topics: Some(topics)
            });
            of(version, OffsetFetchRequest::default().with_groups(groups))
        }
        ApiKey::FindCoordinator if version < 4 => {
            of(version, FindCoordinatorRequest::default().with_key(text(group)))
        }
        ApiKey::FindCoordinator => {
            of(version, FindCoordinatorRequest::default().with_coordinator_keys(vec![text(group)]))
        }
        ApiKey::JoinGroup => {
            let request = member.join_request().with_group_id(text(&own_name)).with_member_id(text(""));
            of(version, request.with_group_instance_id((version >= 5).then(|| text("instance"))))
        }
        ApiKey::Heartbeat => of(version, member.heartbeat_request()),
        ApiKey::LeaveGroup if version < 3 => {
            of(version, LeaveGroupRequest::default().with_group_id(text(group)).with_member_id(text("other")))
        }
        ApiKey::LeaveGroup => {
            let members = one!(leave_group_request::MemberIdentity { member_id: text("other") });
            of(version, LeaveGroupRequest::default().with_group_id(text(group)).with_members(members))
        }
        ApiKey::SyncGroup => of(version, member.sync_request(&[(&member.id, "all")])),
        ApiKey::DescribeGroups => {
            let groups = vec![text(group), text(&format!("{}-5", name.as_str()))];
            let request = DescribeGroupsRequest::default().with_groups(groups);
            of(version, request.with_include_authorized_operations(version >= 3))
        }
        ApiKey::ListGroups => of(version, ListGroupsRequest::default()),
        ApiKey::ApiVersions => of(version, api_versions()),
        ApiKey::CreateTopics => of(version, requests::create_topic(&own_name, 2, 1, &["retention.ms=9"])),
        ApiKey::DeleteTopics if version < 6 => {
            of(version, DeleteTopicsRequest::default().with_topic_names(vec![text(&own_name)]))
        }
        ApiKey::DeleteTopics => {
            let topics = one!(delete_topics_request::DeleteTopicState { name: Some(text(&own_name)) });
            of(version, DeleteTopicsRequest::default().with_topics(topics))
        }
        ApiKey::DeleteRecords => of(version, requests::delete_records(topic, 0, 0)),
        ApiKey::InitProducerId => of(version, InitProducerIdRequest::default().with_transactional_id(None)),
        ApiKey::AddPartitionsToTxn if version < 4 => of(version, NOBODY.add_request(topic)),
        ApiKey::AddPartitionsToTxn => {
            let transactions = one!(add_partitions_to_txn_request::AddPartitionsToTxnTransaction {
                transactional_id: text(NOBODY.name),
                topics: NOBODY.add_request(topic).v3_and_below_topics,
            });
            of(version, AddPartitionsToTxnRequest::default().with_transactions(transactions))
        }
        ApiKey::AddOffsetsToTxn => of(version, NOBODY.add_offsets_request(group)),
        ApiKey::EndTxn => of(version, NOBODY.end_request(true)),
        ApiKey::WriteTxnMarkers => {
            let mut request = NOBODY.abort_request(topic);
            request.markers[0].topics[0].partition_indexes = vec![1, 9];
            of(version, request)
        }
        ApiKey::TxnOffsetCommit => of(version, NOBODY.commit_request(group, topic, 1)),
        ApiKey::DescribeTransactions => of(
            version,
            DescribeTransactionsRequest::default().with_transactional_ids(vec![text(NOBODY.name)]),
        ),
        ApiKey::ListTransactions => of(version, ListTransactionsRequest::default()),
        ApiKey::OffsetForLeaderEpoch => of(version, requests::end_of_epoch(topic, 0, 0)),
        ApiKey::DescribeAcls => {
            let request = DescribeAclsRequest::default().with_resource_type_filter(1);
            of(version, request.with_operation(1).with_permission_type(1))
        }
        ApiKey::CreateAcls => {
            let creations = one!(create_acls_request::AclCreation {
                resource_type: TOPIC_RESOURCE,
                resource_name: name.0,
                principal: text("User:sample"),
                host: text("*"),
                operation: 3,
                permission_type: 3,
            });
            of(version, CreateAclsRequest::default().with_creations(creations))
        }
        ApiKey::DeleteAcls => {
            let filters = one!(delete_acls_request::DeleteAclsFilter {
                resource_type_filter: TOPIC_RESOURCE,
                resource_name_filter: Some(name.0),
                principal_filter: Some(text("User:sample")),
                host_filter: None,
                operation: 1,
                permission_type: 1,
            });
            of(version, DeleteAclsRequest::default().with_filters(filters))
        }
        ApiKey::DescribeUserScramCredentials => of(version, DescribeUserScramCredentialsRequest::default()),
        ApiKey::AlterUserScramCredentials => {
            let upsertions = one!(alter_user_scram_credentials_request::ScramCredentialUpsertion {
                name: text("sample"),
                mechanism: 1,
                iterations: 4096,
                salt: Bytes::from_static(b"salt"),
                salted_password: Bytes::from_static(&[7; 32]),
            });
            of(version, AlterUserScramCredentialsRequest::default().with_upsertions(upsertions))
        }
        ApiKey::SaslHandshake => of(version, SaslHandshakeRequest::default().with_mechanism(text("PLAIN"))),
        ApiKey::SaslAuthenticate => {
            of(version, SaslAuthenticateRequest::default().with_auth_bytes("\0sample\0wrong".into()))
        }
        ApiKey::DescribeConfigs => {
            let request = requests::describe_settings(TOPIC_RESOURCE, &name).with_include_synonyms(true);
            of(version, request.with_include_documentation(version >= 3))
        }
        ApiKey::AlterConfigs => {
            let configs = one!(alter_configs_request::AlterableConfig {
                name: text("segment.ms"),
                value: Some(text("90000"))
            });
            let resources = one!(alter_configs_request::AlterConfigsResource {
                resource_type: TOPIC_RESOURCE,
                resource_name: name.0,
                configs: configs,
            });
            of(version, AlterConfigsRequest::default().with_resources(resources))
        }
        ApiKey::DescribeLogDirs => {
            let topics =
                one!(describe_log_dirs_request::DescribableLogDirTopic { topic: name, partitions: vec![0] });
            of(version, DescribeLogDirsRequest::default().with_topics(Some(topics)))
        }
        ApiKey::CreatePartitions => {
            let topics = one!(create_partitions_request::CreatePartitionsTopic {
                name: name,
                count: 4 + i32::from(version),
                assignments: None,
            });
            of(version, CreatePartitionsRequest::default().with_topics(topics))
        }
        ApiKey::DeleteGroups => {
            of(version, DeleteGroupsRequest::default().with_groups_names(vec![text(group)]))
        }
        ApiKey::IncrementalAlterConfigs => {
            of(version, requests::alter_setting(TOPIC_RESOURCE, &name, "segment.ms", Some("80000")))
        }
        ApiKey::ListPartitionReassignments => of(version, ListPartitionReassignmentsRequest::default()),
        ApiKey::OffsetDelete => {
            let partitions = one!(offset_delete_request::OffsetDeleteRequestPartition { partition_index: 1 });
            let topics =
                one!(offset_delete_request::OffsetDeleteRequestTopic { name: name, partitions: partitions });
            of(version, OffsetDeleteRequest::default().with_group_id(text(group)).with_topics(topics))
        }
        ApiKey::DescribeClientQuotas => {
            let components = one!(describe_client_quotas_request::ComponentData {
                entity_type: text("client-id"),
                _match: Some(name.0)
            });
            of(version, DescribeClientQuotasRequest::default().with_components(components))
        }
        ApiKey::AlterClientQuotas => {
            of(version, requests::set_quota(&name, "producer_byte_rate", Some(1e12)))
        }
        ApiKey::DescribeCluster => of(version, DescribeClusterRequest::default()),
        ApiKey::DescribeProducers => {
            let topics =
                one!(describe_producers_request::TopicRequest { name: name, partition_indexes: vec![0] });
            of(version, DescribeProducersRequest::default().with_topics(topics))
        }
        ApiKey::ConsumerGroupHeartbeat => {
            let request = ConsumerGroupHeartbeatRequest::default()
                .with_group_id(text("modern"))
                .with_member_id(text(&format!("member-{version}")))
                .with_rebalance_timeout_ms(60_000)
                .with_subscribed_topic_names(Some(vec![name]));
            of(version, request.with_topic_partitions(Some(Vec::new())))
        }
        ApiKey::ConsumerGroupDescribe => {
            of(version, ConsumerGroupDescribeRequest::default().with_group_ids(vec![text("modern")]))
        }
        ApiKey::ListConfigResources => of(version, ListConfigResourcesRequest::default()),
        ApiKey::DescribeTopicPartitions => {
            let topics = one!(describe_topic_partitions_request::TopicRequest { name: name });
            of(version, DescribeTopicPartitionsRequest::default().with_topics(topics))
        }
        ApiKey::ElectLeaders => {
            let topics = one!(elect_leaders_request::TopicPartitions { topic: name, partitions: vec![0] });
            of(version, ElectLeadersRequest::default().with_topic_partitions(Some(topics)))
        }
        ApiKey::AlterPartitionReassignments => {
            let replicas = Some(vec![BrokerId(1)]);
            let partitions =
                one!(alter_partition_reassignments_request::ReassignablePartition { replicas: replicas });
            let topics = one!(alter_partition_reassignments_request::ReassignableTopic {
                name: name,
                partitions: partitions
            });
            of(version, AlterPartitionReassignmentsRequest::default().with_topics(topics))
        }
        ApiKey::DescribeQuorum => {
            let partitions = one!(describe_quorum_request::PartitionData { partition_index: 0 });
            let topics = one!(describe_quorum_request::TopicData {
                topic_name: text("__cluster_metadata"),
                partitions: partitions
            });
            of(version, DescribeQuorumRequest::default().with_topics(topics))
        }
        ApiKey::UnregisterBroker => {
            of(version, UnregisterBrokerRequest::default().with_broker_id(BrokerId(NO_NODE)))
        }
        ApiKey::AddRaftVoter => of(version, AddRaftVoterRequest::default().with_voter_id(NO_NODE)),
        ApiKey::RemoveRaftVoter => of(version, RemoveRaftVoterRequest::default().with_voter_id(NO_NODE)),
        other => panic!("{other:?} is advertised, so it needs a sample here"),
    }
}
