//! The rights that each request needs, as Kafka has them.
//!
//! A rule runs before the handler. It refuses the request, or takes out what is denied and has the reply
//! say so. An API with no rule here is served only to callers to whom no ACL applies.

mod cluster;
mod groups;
mod topics;
mod transactions;

use std::any::Any;
use std::sync::Arc;

use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::{self, StrBytes};
use tidelog_access::{On, Operation, Rights};
use tidelog_cluster::Topic;
use tidelog_wire::frame::Request;
use tidelog_wire::{ErrorCode, Refusal};

use super::Caller;
use crate::complaints::Complaints;
use crate::connection::Close;

type Edit<R> = Box<dyn FnOnce(&mut R) + Send>;

enum Ruling<R> {
    Allow,
    Refuse(R),
    /// The request may have been changed too.
    Amend(Edit<R>),
}

impl<R> Ruling<R> {
    fn amend(edit: impl FnOnce(&mut R) + Send + 'static) -> Self {
        Self::Amend(Box::new(edit))
    }

    /// For a request that needs one right as a whole.
    fn whole(demanded: Result<(), ErrorCode>, refusal: impl FnOnce(i16) -> R) -> Self {
        demanded.map_or_else(|code| Self::Refuse(refusal(code.code())), |()| Self::Allow)
    }

    /// Takes the denied items out of a request. `answer` puts one of them in the reply, with its code.
    fn each<T: Send + 'static>(
        items: &mut Vec<T>,
        demand: impl Fn(&T) -> Result<(), ErrorCode>,
        answer: impl Fn(&mut R, T, i16) + Send + 'static,
    ) -> Self {
        let denied = take_denied(items, demand);
        if denied.is_empty() {
            return Self::Allow;
        }
        Self::amend(move |reply| denied.into_iter().for_each(|(item, code)| answer(reply, item, code)))
    }

    /// Also edits the reply to a request that is not refused.
    fn and(self, edit: impl FnOnce(&mut R) + Send + 'static) -> Self
    where
        R: 'static,
    {
        match self {
            Self::Allow => Self::amend(edit),
            Self::Refuse(reply) => Self::Refuse(reply),
            Self::Amend(other) => Self::amend(|reply| {
                edit(reply);
                other(reply);
            }),
        }
    }
}

fn take_denied<T>(items: &mut Vec<T>, demand: impl Fn(&T) -> Result<(), ErrorCode>) -> Vec<(T, i16)> {
    let mut denied = Vec::new();
    for item in std::mem::take(items) {
        match demand(&item) {
            Ok(()) => items.push(item),
            Err(code) => denied.push((item, code.code())),
        }
    }
    denied
}

/// The same for every item, so that a large request cannot ask for a far larger reply.
fn denial() -> Option<StrBytes> {
    Some(StrBytes::from_static_str("Authorization failed."))
}

/// What is still to be done to the handler's reply.
#[derive(Default)]
pub struct Amendment(Option<Edit<dyn Any>>);

impl Amendment {
    pub fn applied_to<R: Any>(self, mut reply: R) -> R {
        self.0.into_iter().for_each(|edit| edit(&mut reply));
        reply
    }
}

/// `None` if the request has been answered.
pub fn screen(
    caller: &Caller<'_>,
    request: &mut Request,
    out: &mut Vec<u8>,
) -> Result<Option<Amendment>, Close> {
    let rights = caller.rights();
    if rights.are_all() {
        return Ok(Some(Amendment::default()));
    }
    macro_rules! rules {
        ($($key:ident => $rule:expr,)*) => {
            match request.key {
                // These are open to all.
                ApiKey::ApiVersions | ApiKey::SaslHandshake | ApiKey::SaslAuthenticate
                // Their handlers check each topic as they look it up. So do
                // those of Produce and OffsetCommit, which do not come this way.
                | ApiKey::Fetch | ApiKey::Metadata | ApiKey::DescribeTopicPartitions | ApiKey::DeleteTopics
                | ApiKey::AddPartitionsToTxn | ApiKey::TxnOffsetCommit => {
                    Ok(Some(Amendment::default()))
                }
                $(ApiKey::$key => apply($rule, rights, request, out),)*
                other => Err(Close::Refused(format!("no rule says who may send {other:?}"))),
            }
        };
    }
    rules! {
        AddOffsetsToTxn => transactions::add_offsets_to_txn,
        AddRaftVoter => cluster::add_raft_voter,
        AlterClientQuotas => cluster::alter_client_quotas,
        AlterConfigs => cluster::alter_configs,
        AlterPartitionReassignments => cluster::alter_partition_reassignments,
        AlterUserScramCredentials => cluster::alter_user_scram_credentials,
        ConsumerGroupDescribe => groups::consumer_group_describe,
        ConsumerGroupHeartbeat => groups::consumer_group_heartbeat,
        CreateAcls => cluster::create_acls,
        CreatePartitions => topics::create_partitions,
        CreateTopics => topics::create_topics,
        DeleteAcls => cluster::delete_acls,
        DeleteGroups => groups::delete_groups,
        DeleteRecords => topics::delete_records,
        DescribeAcls => cluster::describe_acls,
        DescribeClientQuotas => cluster::describe_client_quotas,
        DescribeCluster => cluster::describe_cluster,
        DescribeConfigs => cluster::describe_configs,
        DescribeGroups => groups::describe_groups,
        DescribeLogDirs => cluster::describe_log_dirs,
        DescribeProducers => topics::describe_producers,
        DescribeQuorum => cluster::describe_quorum,
        DescribeTransactions => transactions::describe_transactions,
        DescribeUserScramCredentials => cluster::describe_user_scram_credentials,
        ElectLeaders => cluster::elect_leaders,
        EndTxn => transactions::end_txn,
        FindCoordinator => groups::find_coordinator,
        Heartbeat => groups::heartbeat,
        IncrementalAlterConfigs => cluster::incremental_alter_configs,
        InitProducerId => transactions::init_producer_id,
        JoinGroup => groups::join_group,
        LeaveGroup => groups::leave_group,
        ListConfigResources => cluster::list_config_resources,
        ListGroups => groups::list_groups,
        ListOffsets => topics::list_offsets,
        ListPartitionReassignments => cluster::list_partition_reassignments,
        ListTransactions => transactions::list_transactions,
        OffsetDelete => groups::offset_delete,
        OffsetFetch => groups::offset_fetch,
        OffsetForLeaderEpoch => topics::offset_for_leader_epoch,
        RemoveRaftVoter => cluster::remove_raft_voter,
        SyncGroup => groups::sync_group,
        UnregisterBroker => cluster::unregister_broker,
        WriteTxnMarkers => transactions::write_txn_markers,
    }
}

fn apply<R: protocol::Request<Response: 'static>>(
    rule: fn(Rights, &mut R, i16) -> Ruling<R::Response>,
    rights: Rights,
    request: &mut Request,
    out: &mut Vec<u8>,
) -> Result<Option<Amendment>, Close> {
    let mut body: R = request.decode()?;
    match rule(rights, &mut body, request.reply_to.version) {
        Ruling::Allow => Ok(Some(Amendment::default())),
        Ruling::Refuse(reply) => Ok(request.reply_to.encode(&reply, out).map(|()| None)?),
        Ruling::Amend(edit) => {
            request.replace(&body)?;
            let edit = |reply: &mut dyn Any| edit(reply.downcast_mut().expect("it is this request's reply"));
            Ok(Some(Amendment(Some(Box::new(edit)))))
        }
    }
}

/// Checks of what a caller has asked for by name. A failure is logged, since the operator will be asked why.
pub trait Demand {
    fn demand(&self, operation: Operation, on: On<'_>) -> Result<(), ErrorCode>;

    /// With a message that names the right.
    fn require(&self, operation: Operation, on: On<'_>) -> Result<(), Refusal>;

    /// Takes the outcome of a look-up by id, or by the name `asked`. Whoever lacks the right does not learn
    /// whether the name exists.
    fn topic<'a>(
        &self,
        operation: Operation,
        found: Result<&'a Arc<Topic>, ErrorCode>,
        asked: &str,
    ) -> Result<&'a Arc<Topic>, ErrorCode> {
        match found {
            Ok(topic) => self.demand(operation, On::Topic(&topic.name)).and(found),
            Err(ErrorCode::UnknownTopicId) => found,
            Err(_) => self.demand(operation, On::Topic(asked)).and(found),
        }
    }
}

impl Demand for Rights {
    #[inline]
    fn demand(&self, operation: Operation, on: On<'_>) -> Result<(), ErrorCode> {
        static COMPLAINTS: Complaints = Complaints::new();
        if self.may(operation, on) {
            return Ok(());
        }
        if COMPLAINTS.is_due()
            && let Err(refusal) = self.check(operation, on)
        {
            tracing::info!("refused a request: {}", refusal.message.replace(char::is_control, " "));
        }
        Err(on.denied())
    }

    fn require(&self, operation: Operation, on: On<'_>) -> Result<(), Refusal> {
        self.demand(operation, on).or_else(|_| self.check(operation, on))
    }
}
