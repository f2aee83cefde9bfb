//! Who may send what: each API from a client that has not logged in, and from every one of the users.

use anyhow::Result;
use kafka_protocol::messages::ApiKey as K;
use kafka_protocol::messages::*;

use super::consumer::Consumer;
use super::member::Member;
use super::setup::{TIMEOUT_MS, Topic, creatable, create_request};
use super::transactor::Transactor;
use super::users::{self, USERS};
use super::{Scenario, access, commits, configs, fetch, lookups, produce, text};
use crate::diff::batch::Batch;
use crate::diff::connection::Connection;
use crate::diff::session::{Api, Session};

/// What the requests are about. Where they can, they name something that exists and something that does not.
struct Scene {
    topic: Topic,
    unknown: Topic,
    /// It has a commit, and no members.
    group: String,
    transactor: Transactor,
}

impl Scene {
    fn each_topic<T>(&self, item: impl Fn(&Topic) -> T) -> Vec<T> {
        vec![item(&self.topic), item(&self.unknown)]
    }

    fn groups(&self) -> Vec<GroupId> {
        vec![text(&self.group), text(&self.unknown.name)]
    }

    /// One that the group does not know.
    fn member(&self, s: &Session) -> Member {
        Member {
            group: self.group.clone(),
            id: text("stranger"),
            generation: 7,
            ..Member::new(s, "stranger")
        }
    }

    /// A topic, a group and the broker, as owners of settings.
    fn each_owner<T>(&self, item: impl Fn(i8, &str) -> T) -> Vec<T> {
        vec![
            item(configs::TOPIC, &self.topic.name),
            item(configs::GROUP, &self.group),
            item(configs::BROKER, "1"),
        ]
    }
}

/// A struct of the protocol with these fields, and defaults for the rest.
macro_rules! new {
    ($type:ty { $($field:ident: $value:expr),* $(,)? }) => {{
        let mut new = <$type>::default();
        $(new.$field = $value;)*
        new
    }};
}

macro_rules! scenarios {
    ($($api:ident $($variant:literal)? => |$s:pat_param, $scene:pat_param| $request:expr,)*) => {
        pub const SCENARIOS: &[Scenario] = &[$(Scenario::new(concat!("rights", $(" to ", $variant)?), K::$api, |s| {
            from_everybody(s, |$s, $scene| Ok($request))
        }),)*];
    };
}

scenarios! {
    Produce => |_, it| new!(ProduceRequest {
        acks: -1,
        timeout_ms: TIMEOUT_MS,
        topic_data: it.each_topic(|topic| produce::request(topic, 0, Batch::of(1).encode()).topic_data.remove(0)),
    }),
    Produce "transact" => |_, it| it.transactor.write_request(&it.unknown),
    Fetch => |_, it| fetch::request(&it.topic, Vec::new())
        .with_topics(it.each_topic(|topic| fetch::of(topic, vec![fetch::at(0, 0)]))),
    ListOffsets => |_, it| lookups::request(&it.topic, 0, -1)
        .with_topics(it.each_topic(|topic| lookups::request(topic, 0, -1).topics.remove(0))),
    Metadata => |s, it| metadata(s, it),
    Metadata "list" => |s, _| MetadataRequest::default().with_topics((s.version(K::Metadata) == 0).then(Vec::new)),
    DescribeTopicPartitions => |_, it| new!(DescribeTopicPartitionsRequest {
        topics: vec![new!(describe_topic_partitions_request::TopicRequest { name: text(&it.topic.name) })],
    }),
    OffsetForLeaderEpoch => |_, it| new!(OffsetForLeaderEpochRequest {
        topics: it.each_topic(|topic| new!(offset_for_leader_epoch_request::OffsetForLeaderTopic {
            topic: text(&topic.name),
            partitions: vec![Default::default()],
        })),
    }),
    DescribeProducers => |_, it| new!(DescribeProducersRequest {
        topics: it.each_topic(|topic| new!(describe_producers_request::TopicRequest {
            name: text(&topic.name),
            partition_indexes: vec![0],
        })),
    }),
    CreateTopics => |s, it| create_request(vec![creatable(&s.name("new"), 1, &[]), creatable(&it.topic.name, 1, &[])])
        .with_validate_only(true),
    DeleteTopics => |s, it| delete_topics(s, it)?,
    DeleteRecords => |_, it| lookups::delete_request(&it.topic, 0, 0)
        .with_topics(it.each_topic(|topic| lookups::delete_request(topic, 0, 0).topics.remove(0))),
    CreatePartitions => |_, it| new!(CreatePartitionsRequest {
        validate_only: true,
        timeout_ms: TIMEOUT_MS,
        topics: it.each_topic(|topic| new!(create_partitions_request::CreatePartitionsTopic {
            name: text(&topic.name),
            count: 2,
            assignments: None,
        })),
    }),

    FindCoordinator => |s, it| find_coordinator(s, &it.group, 0),
    FindCoordinator "transact" => |s, it| find_coordinator(s, &it.transactor.name, s.since(K::FindCoordinator, 1, 1)),
    JoinGroup => |s, it| it.member(s).join_request(),
    SyncGroup => |s, it| it.member(s).sync_request(),
    Heartbeat => |s, it| it.member(s).heartbeat_request(),
    LeaveGroup => |s, it| match s.version(K::LeaveGroup) {
        ..3 => new!(LeaveGroupRequest { group_id: text(&it.group), member_id: text("stranger") }),
        _ => new!(LeaveGroupRequest { group_id: text(&it.group), members: vec![it.member(s).identity()] }),
    },
    ConsumerGroupHeartbeat => |s, it| Consumer { epoch: 7, ..Consumer::new(s, "stranger", &it.topic) }.full_request(),
    ConsumerGroupDescribe => |s, it| {
        let consumer = Consumer::new(s, "member", &it.topic);
        s.quietly(1, &consumer.full_request())?;
        new!(ConsumerGroupDescribeRequest {
            group_ids: [it.groups(), vec![text(&consumer.group)]].concat(),
            include_authorized_operations: true,
        })
    },
    DescribeGroups => |s, it| new!(DescribeGroupsRequest {
        groups: it.groups(),
        include_authorized_operations: s.since(K::DescribeGroups, 3, true),
    }),
    ListGroups => |_, _| ListGroupsRequest::default(),
    DeleteGroups => |_, it| new!(DeleteGroupsRequest { groups_names: it.groups() }),
    OffsetCommit => |_, it| commits::request(&it.group, &it.topic, &[])
        .with_topics(it.each_topic(|topic| commits::request("", topic, &[(0, 0)]).topics.remove(0))),
    OffsetFetch => |s, it| commits::fetch_request(s, &[&it.group], Some(&[(&it.topic, &[0]), (&it.unknown, &[0])])),
    OffsetFetch "list" => |s, it| commits::fetch_request(s, &[&it.group], (s.version(K::OffsetFetch) < 2).then_some(&[])),
    OffsetDelete => |_, it| new!(OffsetDeleteRequest {
        group_id: text(&it.group),
        topics: it.each_topic(|topic| new!(offset_delete_request::OffsetDeleteRequestTopic {
            name: text(&topic.name),
            partitions: vec![Default::default()],
        })),
    }),

    InitProducerId => |_, _| InitProducerIdRequest::default().with_transactional_id(None),
    InitProducerId "transact" => |_, it| it.transactor.init_request(),
    AddPartitionsToTxn => |s, it| it.transactor.add_request(s, &it.topic, &[0]),
    AddOffsetsToTxn => |_, it| new!(AddOffsetsToTxnRequest {
        transactional_id: text(&it.unknown.name),
        group_id: text(&it.group),
    }),
    TxnOffsetCommit => |_, it| it.transactor.commit_request(&it.group, &it.unknown, &[(0, 0)]),
    EndTxn => |_, it| new!(EndTxnRequest { transactional_id: text(&it.unknown.name) }),
    WriteTxnMarkers => |_, it| new!(WriteTxnMarkersRequest {
        markers: vec![new!(write_txn_markers_request::WritableTxnMarker {
            topics: vec![new!(write_txn_markers_request::WritableTxnMarkerTopic {
                name: text(&it.unknown.name),
                partition_indexes: vec![0],
            })],
        })],
    }),
    DescribeTransactions => |s, it| {
        s.at_least(K::AddPartitionsToTxn, 5);
        s.quietly(5, &it.transactor.add_request(s, &it.topic, &[0]))?;
        new!(DescribeTransactionsRequest { transactional_ids: vec![text(&it.transactor.name), text(&it.unknown.name)] })
    },
    ListTransactions => |_, _| ListTransactionsRequest::default(),

    DescribeConfigs => |_, it| new!(DescribeConfigsRequest {
        resources: it.each_owner(|kind, name| new!(describe_configs_request::DescribeConfigsResource {
            resource_type: kind,
            resource_name: text(name),
            configuration_keys: Some(vec![text("segment.ms")]),
        })),
    }),
    AlterConfigs => |_, it| new!(AlterConfigsRequest {
        validate_only: true,
        resources: it.each_owner(|kind, name| new!(alter_configs_request::AlterConfigsResource {
            resource_type: kind,
            resource_name: text(name),
        })),
    }),
    IncrementalAlterConfigs => |_, it| new!(IncrementalAlterConfigsRequest {
        validate_only: true,
        resources: it.each_owner(|kind, name| configs::edit_request(kind, name, &[]).resources.remove(0)),
    }),
    ListConfigResources => |s, _| new!(ListConfigResourcesRequest {
        resource_types: s.since(K::ListConfigResources, 1, vec![configs::TOPIC]),
    }),

    DescribeCluster => |_, _| new!(DescribeClusterRequest { include_cluster_authorized_operations: true }),
    DescribeLogDirs => |_, _| DescribeLogDirsRequest::default(),
    DescribeQuorum => |_, _| new!(DescribeQuorumRequest {
        topics: vec![new!(describe_quorum_request::TopicData { topic_name: text("other"), partitions: vec![Default::default()] })],
    }),
    ElectLeaders => |_, it| new!(ElectLeadersRequest {
        topic_partitions: Some(it.each_topic(|topic| new!(elect_leaders_request::TopicPartitions {
            topic: text(&topic.name),
            partitions: vec![0],
        }))),
    }),
    AlterPartitionReassignments => |_, it| new!(AlterPartitionReassignmentsRequest {
        topics: it.each_topic(|topic| new!(alter_partition_reassignments_request::ReassignableTopic {
            name: text(&topic.name),
            partitions: vec![Default::default()],
        })),
    }),
    ListPartitionReassignments => |_, _| ListPartitionReassignmentsRequest::default(),
    UnregisterBroker => |_, _| new!(UnregisterBrokerRequest { broker_id: BrokerId(9) }),
    AddRaftVoter => |_, _| AddRaftVoterRequest::default(),
    RemoveRaftVoter => |_, _| RemoveRaftVoterRequest::default(),

    DescribeClientQuotas "quotas" => |_, _| new!(DescribeClientQuotasRequest { strict: true }),
    AlterClientQuotas "quotas" => |_, it| new!(AlterClientQuotasRequest {
        validate_only: true,
        entries: vec![new!(alter_client_quotas_request::EntryData {
            entity: vec![new!(alter_client_quotas_request::EntityData {
                entity_type: text("user"),
                entity_name: Some(text(&it.unknown.name)),
            })],
        })],
    }),

    DescribeAcls => |_, it| access::describing(&access::of_topic(&it.unknown.name)),
    CreateAcls => |_, it| new!(CreateAclsRequest { creations: vec![users::acl("bob", users::READ, users::TOPIC, &it.topic.name)] }),
    DeleteAcls => |_, it| new!(DeleteAclsRequest { filters: vec![access::of_topic(&it.unknown.name)] }),
    DescribeUserScramCredentials => |_, it| access::describe_users(&[&it.unknown.name]),
    AlterUserScramCredentials => |_, it| access::alter_users(&[(&it.unknown.name, 1)], &[]),
}

fn from_everybody<R: Api>(s: &mut Session, request: fn(&mut Session, &Scene) -> Result<R>) -> Result<()> {
    let topic = match R::key() {
        K::ConsumerGroupDescribe => s.assignable_topic("t", 1)?,
        _ => s.topic("t", 1, &[])?,
    };
    let (unknown, group) = (Topic::unknown(s), s.name("group"));
    s.quietly(8, &commits::request(&group, &topic, &[(0, 0)]))?;
    let scene = Scene { topic, unknown, group, transactor: Transactor::start(s, "transactor")? };
    s.part("no login", |s| {
        let (mut connection, request) = (Connection::open(s.login_address)?, request(s, &scene)?);
        let sent = s.send(&mut connection, "", &request)?;
        s.receive(&mut connection, &sent);
        Ok(())
    });
    for &(user, ..) in USERS {
        s.part(user, |s| request(s, &scene).and_then(|request| s.check_as(user, "", &request)));
    }
    Ok(())
}

/// The topic that does not exist has a name that cannot be created, so that only the right to create it shows.
fn metadata(s: &Session, scene: &Scene) -> MetadataRequest {
    let (version, names) = (s.version(K::Metadata), [&scene.topic.name, "no such topic"]);
    new!(MetadataRequest {
        topics: Some(
            names.map(|name| new!(metadata_request::MetadataRequestTopic { name: Some(text(name)) })).into()
        ),
        include_topic_authorized_operations: version >= 8,
        include_cluster_authorized_operations: (8..=10).contains(&version),
    })
}

fn delete_topics(s: &mut Session, scene: &Scene) -> Result<DeleteTopicsRequest> {
    use delete_topics_request::DeleteTopicState;
    let names = [text(&s.topic("named", 1, &[])?.name), text(&scene.unknown.name)];
    let request = DeleteTopicsRequest::default().with_timeout_ms(TIMEOUT_MS);
    if s.version(K::DeleteTopics) < 6 {
        return Ok(request.with_topic_names(names.into()));
    }
    let by_id =
        [s.topic("by-id", 1, &[])?.id, scene.unknown.id].map(|id| new!(DeleteTopicState { topic_id: id }));
    Ok(request.with_topics([names.map(|name| new!(DeleteTopicState { name: Some(name) })), by_id].concat()))
}

fn find_coordinator(s: &Session, key: &str, kind: i8) -> FindCoordinatorRequest {
    match s.version(K::FindCoordinator) {
        ..4 => new!(FindCoordinatorRequest { key_type: kind, key: text(key) }),
        _ => new!(FindCoordinatorRequest { key_type: kind, coordinator_keys: vec![text(key)] }),
    }
}
