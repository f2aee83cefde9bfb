//! One module for each request, named as the protocol names it.

mod access;
mod acls;
mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod alter_configs;
mod alter_partition_reassignments;
pub mod api_versions;
mod client_quotas;
mod consumer_group_describe;
mod consumer_group_heartbeat;
mod create_partitions;
mod create_topics;
mod delete_groups;
mod delete_records;
mod delete_topics;
mod describe_cluster;
mod describe_configs;
mod describe_groups;
mod describe_log_dirs;
mod describe_producers;
mod describe_quorum;
mod describe_topic_partitions;
mod describe_transactions;
mod elect_leaders;
mod end_txn;
pub mod extension;
pub mod fetch;
mod fields;
mod find_coordinator;
mod heartbeat;
mod init_producer_id;
mod join_group;
mod leave_group;
mod list_config_resources;
mod list_groups;
mod list_offsets;
mod list_partition_reassignments;
mod list_transactions;
mod metadata;
pub mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod offset_for_leader_epoch;
mod pending;
pub mod produce;
mod raft_voters;
mod sasl;
mod scram_credentials;
mod sync_group;
mod txn_offset_commit;
mod unregister_broker;
mod write_txn_markers;

use std::net::IpAddr;
use std::sync::Arc;

use kafka_protocol::messages::ApiKey;
use tidelog_access::{Principal, Rights};
use tidelog_coordinator::{Connection, Origin};
use tidelog_wire::frame::Request;
use tokio::sync::Notify;

pub use access::Demand;
pub use pending::Pending;

use crate::connection::{Close, Outbox};
use crate::node::Node;

/// Who is asking, and of which node.
pub struct Caller<'a> {
    pub node: &'a Node,
    pub listener: &'a str,
    /// Settled before the first request that is handled, and the same from then on.
    pub principal: Principal,
    address: IpAddr,
    /// As a member's description gives it.
    pub host: String,
    pub connection: Connection,
    /// `fetch.max.bytes`, or less under a quota.
    pub max_fetch_bytes: usize,
    /// Woken by the partitions that this connection waits on.
    pub watcher: Arc<Notify>,
}

impl<'a> Caller<'a> {
    pub fn new(node: &'a Node, listener: &'a str, principal: Principal, address: IpAddr) -> Self {
        let connection = if principal.is_anonymous() {
            Connection::default()
        } else {
            Connection::of(principal.to_string())
        };
        let host = format!("/{}", address.to_canonical());
        let max_fetch_bytes = node.config.max_fetch_bytes;
        Self {
            node,
            listener,
            principal,
            address,
            host,
            connection,
            max_fetch_bytes,
            watcher: Arc::default(),
        }
    }
}

impl Caller<'_> {
    #[inline]
    pub fn rights(&self) -> Rights {
        self.node.rights_of(&self.principal, self.address)
    }

    pub fn origin<'a>(&'a self, client_id: &'a str) -> Origin<'a> {
        Origin { client_id, host: &self.host, connection: &self.connection }
    }
}

/// Answers a request whose wait does not overlap with others'. It may be cancelled at any await.
pub async fn answer(caller: &Caller<'_>, mut request: Request, out: &mut Outbox) -> Result<(), Close> {
    let Some(amendment) = access::screen(caller, &mut request, &mut out.bytes)? else { return Ok(()) };
    let (node, to) = (caller.node, request.reply_to);
    let (version, client_id) = (to.version, request.client_id());
    let origin = caller.origin(&client_id);
    macro_rules! reply {
        ($reply:expr) => {{
            let reply = amendment.applied_to($reply);
            Ok(to.encode(&reply, &mut out.bytes)?)
        }};
    }
    match request.key {
        ApiKey::Fetch => fetch::handle(caller, origin.client(), request.decode()?, to, out).await,
        ApiKey::ListOffsets => reply!(list_offsets::handle(node, request.decode()?, version).await),
        ApiKey::Metadata => reply!(metadata::handle(caller, request.decode()?, version).await),
        ApiKey::OffsetFetch => {
            reply!(offset_fetch::handle(node, &client_id, request.decode()?, version).await)
        }
        ApiKey::FindCoordinator => reply!(find_coordinator::handle(caller, request.decode()?, version).await),
        ApiKey::JoinGroup => {
            reply!(join_group::handle(caller, client_id.to_string(), request.decode()?, version).await)
        }
        ApiKey::Heartbeat => reply!(heartbeat::handle(node, request.decode()?).await),
        ApiKey::LeaveGroup => reply!(leave_group::handle(node, request.decode()?, version).await),
        ApiKey::SyncGroup => reply!(sync_group::handle(node, request.decode()?, version).await),
        ApiKey::DescribeGroups => reply!(describe_groups::handle(node, request.decode()?, version).await),
        ApiKey::ListGroups => reply!(list_groups::handle(node, request.decode()?).await),
        ApiKey::ApiVersions => reply!(api_versions::handle(&request.decode()?, version)),
        ApiKey::CreateTopics => reply!(create_topics::handle(node, request.decode()?).await),
        ApiKey::DeleteTopics => reply!(delete_topics::handle(caller, request.decode()?, version).await),
        ApiKey::DeleteRecords => reply!(delete_records::handle(node, request.decode()?).await),
        ApiKey::InitProducerId => reply!(init_producer_id::handle(node, request.decode()?, version).await),
        ApiKey::AddPartitionsToTxn => {
            reply!(add_partitions_to_txn::handle(caller, request.decode()?, version).await)
        }
        ApiKey::AddOffsetsToTxn => reply!(add_offsets_to_txn::handle(node, request.decode()?, version).await),
        ApiKey::EndTxn => reply!(end_txn::handle(node, request.decode()?, version).await),
        ApiKey::WriteTxnMarkers => reply!(write_txn_markers::handle(node, request.decode()?).await),
        ApiKey::TxnOffsetCommit => {
            reply!(txn_offset_commit::handle(caller, &client_id, request.decode()?, version).await)
        }
        ApiKey::DescribeTransactions => reply!(describe_transactions::handle(node, request.decode()?).await),
        ApiKey::ListTransactions => reply!(list_transactions::handle(node, request.decode()?).await),
        ApiKey::OffsetForLeaderEpoch => reply!(offset_for_leader_epoch::handle(node, request.decode()?)),
        ApiKey::SaslHandshake => reply!(sasl::handshake_out_of_turn()),
        ApiKey::SaslAuthenticate => reply!(sasl::authenticate_out_of_turn()),
        ApiKey::DescribeAcls => reply!(acls::describe(node, &request.decode()?)),
        ApiKey::CreateAcls => reply!(acls::create(node, request.decode()?).await),
        ApiKey::DeleteAcls => reply!(acls::delete(node, request.decode()?).await),
        ApiKey::DescribeUserScramCredentials => reply!(scram_credentials::describe(node, request.decode()?)),
        ApiKey::AlterUserScramCredentials => reply!(scram_credentials::alter(node, request.decode()?).await),
        ApiKey::DescribeConfigs => reply!(describe_configs::handle(node, request.decode()?)),
        ApiKey::AlterConfigs => reply!(alter_configs::handle(node, request.decode()?).await),
        ApiKey::DescribeLogDirs => reply!(describe_log_dirs::handle(node, request.decode()?)),
        ApiKey::CreatePartitions => reply!(create_partitions::handle(node, request.decode()?).await),
        ApiKey::DeleteGroups => reply!(delete_groups::handle(node, origin, request.decode()?).await),
        ApiKey::IncrementalAlterConfigs => {
            reply!(alter_configs::handle_incremental(node, request.decode()?).await)
        }
        ApiKey::ListPartitionReassignments => {
            reply!(list_partition_reassignments::handle(node, request.decode()?))
        }
        ApiKey::OffsetDelete => reply!(offset_delete::handle(node, origin, request.decode()?).await),
        ApiKey::DescribeClientQuotas => reply!(client_quotas::describe(node, request.decode()?)),
        ApiKey::AlterClientQuotas => reply!(client_quotas::alter(node, request.decode()?).await),
        ApiKey::DescribeCluster => reply!(describe_cluster::handle(caller, &request.decode()?, version)),
        ApiKey::DescribeProducers => reply!(describe_producers::handle(node, request.decode()?)),
        ApiKey::ConsumerGroupHeartbeat => {
            reply!(consumer_group_heartbeat::handle(caller, &client_id, request.decode()?, version).await)
        }
        ApiKey::ConsumerGroupDescribe => {
            reply!(consumer_group_describe::handle(node, request.decode()?).await)
        }
        ApiKey::ListConfigResources => {
            reply!(list_config_resources::handle(node, request.decode()?, version))
        }
        ApiKey::DescribeTopicPartitions => {
            reply!(describe_topic_partitions::handle(caller, request.decode()?))
        }
        ApiKey::ElectLeaders => reply!(elect_leaders::handle(node, request.decode()?).await),
        ApiKey::AlterPartitionReassignments => {
            reply!(alter_partition_reassignments::handle(node, request.decode()?).await)
        }
        ApiKey::DescribeQuorum => reply!(describe_quorum::handle(node, request.decode()?, version).await),
        ApiKey::UnregisterBroker => reply!(unregister_broker::handle(node, request.decode()?).await),
        ApiKey::AddRaftVoter => reply!(raft_voters::add(node, request.decode()?).await),
        ApiKey::RemoveRaftVoter => reply!(raft_voters::remove(node, request.decode()?).await),
        other => unreachable!("{other:?} is in the table of served APIs, but has no handler"),
    }
}
