//! The rights that requests about the cluster, its settings, its users and its ACLs need.

use kafka_protocol::messages::*;
use tidelog_access::Operation::*;
use tidelog_access::{On, Rights};

use super::{Demand, Ruling, denial};
use crate::api::client_quotas;
use crate::api::describe_configs::{GROUP, TOPIC};
use crate::api::fields::CLUSTER_OPERATIONS;

pub(super) fn add_raft_voter(
    rights: Rights,
    _: &mut AddRaftVoterRequest,
    _: i16,
) -> Ruling<AddRaftVoterResponse> {
    Ruling::whole(rights.demand(Alter, On::Cluster), |code| {
        AddRaftVoterResponse::default().with_error_code(code).with_error_message(denial())
    })
}

pub(super) fn remove_raft_voter(
    rights: Rights,
    _: &mut RemoveRaftVoterRequest,
    _: i16,
) -> Ruling<RemoveRaftVoterResponse> {
    Ruling::whole(rights.demand(Alter, On::Cluster), |code| {
        RemoveRaftVoterResponse::default().with_error_code(code).with_error_message(denial())
    })
}

pub(super) fn unregister_broker(
    rights: Rights,
    _: &mut UnregisterBrokerRequest,
    _: i16,
) -> Ruling<UnregisterBrokerResponse> {
    Ruling::whole(rights.demand(Alter, On::Cluster), |code| {
        UnregisterBrokerResponse::default().with_error_code(code).with_error_message(denial())
    })
}

pub(super) fn describe_quorum(
    rights: Rights,
    _: &mut DescribeQuorumRequest,
    _: i16,
) -> Ruling<DescribeQuorumResponse> {
    Ruling::whole(rights.demand(Describe, On::Cluster), |code| {
        DescribeQuorumResponse::default().with_error_code(code).with_error_message(denial())
    })
}

pub(super) fn describe_log_dirs(
    rights: Rights,
    _: &mut DescribeLogDirsRequest,
    _: i16,
) -> Ruling<DescribeLogDirsResponse> {
    Ruling::whole(rights.demand(Describe, On::Cluster), |code| {
        DescribeLogDirsResponse::default().with_error_code(code)
    })
}

pub(super) fn list_config_resources(
    rights: Rights,
    _: &mut ListConfigResourcesRequest,
    _: i16,
) -> Ruling<ListConfigResourcesResponse> {
    Ruling::whole(rights.demand(DescribeConfigs, On::Cluster), |code| {
        ListConfigResourcesResponse::default().with_error_code(code)
    })
}

pub(super) fn list_partition_reassignments(
    rights: Rights,
    _: &mut ListPartitionReassignmentsRequest,
    _: i16,
) -> Ruling<ListPartitionReassignmentsResponse> {
    Ruling::whole(rights.demand(Describe, On::Cluster), |code| {
        ListPartitionReassignmentsResponse::default().with_error_code(code).with_error_message(denial())
    })
}

pub(super) fn describe_acls(
    rights: Rights,
    _: &mut DescribeAclsRequest,
    _: i16,
) -> Ruling<DescribeAclsResponse> {
    Ruling::whole(rights.demand(Describe, On::Cluster), |code| {
        DescribeAclsResponse::default().with_error_code(code).with_error_message(denial())
    })
}

pub(super) fn describe_cluster(
    rights: Rights,
    request: &mut DescribeClusterRequest,
    _: i16,
) -> Ruling<DescribeClusterResponse> {
    if !request.include_cluster_authorized_operations {
        return Ruling::Allow;
    }
    let allowed = if rights.sees(On::Cluster) { rights.among(CLUSTER_OPERATIONS, On::Cluster) } else { 0 };
    Ruling::amend(move |reply: &mut DescribeClusterResponse| reply.cluster_authorized_operations = allowed)
}

pub(super) fn alter_partition_reassignments(
    rights: Rights,
    request: &mut AlterPartitionReassignmentsRequest,
    _: i16,
) -> Ruling<AlterPartitionReassignmentsResponse> {
    use alter_partition_reassignments_response::{ReassignablePartitionResponse, ReassignableTopicResponse};
    Ruling::whole(rights.demand(Alter, On::Cluster), |code| {
        let refused =
            ReassignablePartitionResponse::default().with_error_code(code).with_error_message(denial());
        let topics = request.topics.drain(..).map(|topic| {
            let partitions =
                topic.partitions.iter().map(|it| refused.clone().with_partition_index(it.partition_index));
            ReassignableTopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
        });
        let reply = AlterPartitionReassignmentsResponse::default().with_responses(topics.collect());
        reply.with_error_code(code).with_error_message(denial())
    })
}

pub(super) fn elect_leaders(
    rights: Rights,
    request: &mut ElectLeadersRequest,
    version: i16,
) -> Ruling<ElectLeadersResponse> {
    use elect_leaders_response::{PartitionResult, ReplicaElectionResult};
    Ruling::whole(rights.demand(Alter, On::Cluster), |code| {
        let refused = PartitionResult::default().with_error_code(code).with_error_message(denial());
        let topics = request.topic_partitions.take().into_iter().flatten().map(|topic| {
            let partitions = topic.partitions.iter().map(|index| refused.clone().with_partition_id(*index));
            ReplicaElectionResult::default()
                .with_partition_result(partitions.collect())
                .with_topic(topic.topic)
        });
        let reply = ElectLeadersResponse::default().with_replica_election_results(topics.collect());
        reply.with_error_code(if version > 0 { code } else { 0 })
    })
}

pub(super) fn create_acls(
    rights: Rights,
    request: &mut CreateAclsRequest,
    _: i16,
) -> Ruling<CreateAclsResponse> {
    Ruling::whole(rights.demand(Alter, On::Cluster), |code| {
        let refused = create_acls_response::AclCreationResult::default().with_error_code(code);
        CreateAclsResponse::default()
            .with_results(vec![refused.with_error_message(denial()); request.creations.len()])
    })
}

pub(super) fn delete_acls(
    rights: Rights,
    request: &mut DeleteAclsRequest,
    _: i16,
) -> Ruling<DeleteAclsResponse> {
    Ruling::whole(rights.demand(Alter, On::Cluster), |code| {
        let refused = delete_acls_response::DeleteAclsFilterResult::default().with_error_code(code);
        DeleteAclsResponse::default()
            .with_filter_results(vec![refused.with_error_message(denial()); request.filters.len()])
    })
}

pub(super) fn describe_user_scram_credentials(
    rights: Rights,
    request: &mut DescribeUserScramCredentialsRequest,
    _: i16,
) -> Ruling<DescribeUserScramCredentialsResponse> {
    use describe_user_scram_credentials_response::DescribeUserScramCredentialsResult;
    Ruling::whole(rights.demand(Describe, On::Cluster), |code| {
        let refused =
            DescribeUserScramCredentialsResult::default().with_error_code(code).with_error_message(denial());
        let reply = DescribeUserScramCredentialsResponse::default()
            .with_error_code(code)
            .with_error_message(denial());
        reply.with_results(vec![refused; request.users.as_ref().map_or(0, Vec::len)])
    })
}

pub(super) fn alter_user_scram_credentials(
    rights: Rights,
    request: &mut AlterUserScramCredentialsRequest,
    _: i16,
) -> Ruling<AlterUserScramCredentialsResponse> {
    use alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
    Ruling::whole(rights.demand(Alter, On::Cluster), |code| {
        let refused =
            AlterUserScramCredentialsResult::default().with_error_code(code).with_error_message(denial());
        let users =
            request.deletions.iter().map(|it| &it.name).chain(request.upsertions.iter().map(|it| &it.name));
        let results = std::collections::BTreeSet::from_iter(users)
            .into_iter()
            .map(|it| refused.clone().with_user(it.clone()));
        AlterUserScramCredentialsResponse::default().with_results(results.collect())
    })
}

pub(super) fn describe_client_quotas(
    rights: Rights,
    _: &mut DescribeClientQuotasRequest,
    _: i16,
) -> Ruling<DescribeClientQuotasResponse> {
    Ruling::whole(rights.demand(DescribeConfigs, On::Cluster), |code| {
        DescribeClientQuotasResponse::default()
            .with_error_code(code)
            .with_error_message(denial())
            .with_entries(None)
    })
}

pub(super) fn alter_client_quotas(
    rights: Rights,
    request: &mut AlterClientQuotasRequest,
    _: i16,
) -> Ruling<AlterClientQuotasResponse> {
    Ruling::whole(rights.demand(AlterConfigs, On::Cluster), |code| {
        let refused = request.entries.drain(..).map(|entry| client_quotas::answer(entry, code, denial()));
        AlterClientQuotasResponse::default().with_entries(refused.collect())
    })
}

/// Whose settings these are. Any but a topic's and a group's are the cluster's.
fn owner(kind: i8, name: &str) -> On<'_> {
    match kind {
        TOPIC => On::Topic(name),
        GROUP => On::Group(name),
        _ => On::Cluster,
    }
}

/// The three requests about settings have the same fields, in types of their own.
macro_rules! by_owner {
    ($rights:ident, $operation:ident, $request:ident, $reply:ident.$results:ident, $result:ty) => {
        Ruling::each(
            &mut $request.resources,
            |it| $rights.demand($operation, owner(it.resource_type, &it.resource_name)),
            |reply: &mut $reply, it, code| {
                let result = <$result>::default().with_error_code(code).with_error_message(denial());
                reply
                    .$results
                    .push(result.with_resource_type(it.resource_type).with_resource_name(it.resource_name));
            },
        )
    };
}

pub(super) fn describe_configs(
    rights: Rights,
    request: &mut DescribeConfigsRequest,
    _: i16,
) -> Ruling<DescribeConfigsResponse> {
    use describe_configs_response::DescribeConfigsResult;
    by_owner!(rights, DescribeConfigs, request, DescribeConfigsResponse.results, DescribeConfigsResult)
}

pub(super) fn alter_configs(
    rights: Rights,
    request: &mut AlterConfigsRequest,
    _: i16,
) -> Ruling<AlterConfigsResponse> {
    use alter_configs_response::AlterConfigsResourceResponse;
    by_owner!(rights, AlterConfigs, request, AlterConfigsResponse.responses, AlterConfigsResourceResponse)
}

pub(super) fn incremental_alter_configs(
    rights: Rights,
    request: &mut IncrementalAlterConfigsRequest,
    _: i16,
) -> Ruling<IncrementalAlterConfigsResponse> {
    use incremental_alter_configs_response::AlterConfigsResourceResponse as Response;
    by_owner!(rights, AlterConfigs, request, IncrementalAlterConfigsResponse.responses, Response)
}
