//! Lists, describes and deletes consumer groups, classic ones and those of KIP-848.

use std::collections::BTreeMap;

use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DeleteGroupsRequest, DescribeGroupsRequest, ListGroupsRequest,
    consumer_group_describe_response as modern, describe_groups_response as classic,
};
use kafka_protocol::protocol::StrBytes;
use tidelog_wire::ErrorCode;
use tidelog_wire::consumer::PROTOCOL_TYPE;

use crate::error::{check, check_explained, only};
use crate::partition::text;
use crate::{Broker, Client, Error, Result, TopicPartition, assignment};

const GROUPS_PER_REQUEST: usize = 200;

#[derive(Clone, Debug)]
pub struct GroupListing {
    pub name: String,
    /// Brokers before Kafka 2.6 do not say.
    pub state: Option<String>,
    /// `Classic` or `Consumer`, after the protocol that the group speaks.
    pub kind: &'static str,
}

/// Epochs and targets exist only in groups of the newer protocol.
#[derive(Clone, Debug)]
pub struct Group {
    pub name: String,
    pub coordinator: Broker,
    pub state: String,
    /// Whether it has ever had members, and is not only a place for commits.
    pub was_joined: bool,
    pub assignor: Option<String>,
    pub epoch: Option<i32>,
    pub target_epoch: Option<i32>,
    pub members: Vec<GroupMember>,
}

#[derive(Clone, Debug)]
pub struct GroupMember {
    pub id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub host: String,
    pub assignment: Vec<TopicPartition>,
    pub epoch: Option<i32>,
    pub target: Option<Vec<TopicPartition>>,
    /// Whether the member itself speaks the newer protocol.
    pub upgraded: Option<bool>,
}

impl Client {
    /// The consumer groups of all brokers, by name. Connect's and other kinds of group are left out.
    pub async fn groups(&self) -> Result<Vec<GroupListing>> {
        self.retry(|| async {
            // A group that is moving between coordinators may be listed by both.
            let mut groups = BTreeMap::new();
            for broker in self.live_brokers().await? {
                groups.extend(self.groups_of(&broker).await?.into_iter().map(|it| (it.name.clone(), it)));
            }
            Ok(groups.into_values().collect())
        })
        .await
    }

    async fn groups_of(&self, broker: &Broker) -> Result<Vec<GroupListing>> {
        let reply = self.call(&broker.address, &ListGroupsRequest::default()).await?;
        check(reply.error_code)?;
        let of_consumers =
            reply.groups.into_iter().filter(|it| ["", PROTOCOL_TYPE].contains(&&*it.protocol_type));
        let listings = of_consumers.map(|group| GroupListing {
            name: group.group_id.to_string(),
            state: non_empty(&group.group_state),
            kind: if group.group_type.eq_ignore_ascii_case("consumer") { "Consumer" } else { "Classic" },
        });
        Ok(listings.collect())
    }

    /// Describes all of [`Self::groups`], the classic ones many to a request.
    pub async fn described_groups(&self) -> Result<Vec<Group>> {
        let (mut groups, others) = self
            .retry(|| async {
                let (mut groups, mut others) = (BTreeMap::new(), Vec::new());
                for broker in self.live_brokers().await? {
                    for listings in self.groups_of(&broker).await?.chunks(GROUPS_PER_REQUEST) {
                        let names = listings.iter().map(|listing| text(&listing.name));
                        let request = DescribeGroupsRequest::default().with_groups(names.collect());
                        for answer in self.call(&broker.address, &request).await?.groups {
                            let name = answer.group_id.to_string();
                            if answer.error_code != 0 || answer.group_state == *"Dead" {
                                others.push(name);
                            } else {
                                groups.insert(name, read_classic(answer, broker.clone()));
                            }
                        }
                    }
                }
                Ok((groups, others))
            })
            .await?;
        self.routes().learn_coordinators(groups.values());
        for name in others {
            match self.group(&name).await {
                Err(Error::UnknownGroup(_)) => {}
                group => drop(groups.insert(name, group?)),
            }
        }
        Ok(groups.into_values().collect())
    }

    pub async fn group(&self, name: &str) -> Result<Group> {
        let mut group = self
            .retry(|| async {
                let coordinator = self.coordinator(name).await?;
                let request = DescribeGroupsRequest::default().with_groups(vec![text(name)]);
                let answer = only(self.call(&coordinator.address, &request).await?.groups, "the group")?;
                check(answer.error_code)?;
                // To the classic request, a group of the newer protocol looks like no group at all.
                if answer.group_state != *"Dead" {
                    return Ok(read_classic(answer, coordinator));
                }
                let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![text(name)]);
                let answer = match self.call(&coordinator.address, &request).await {
                    Err(Error::Unsupported { .. }) => return Err(Error::UnknownGroup(name.to_owned())),
                    reply => only(reply?.groups, "the group")?,
                };
                if answer.error_code == ErrorCode::UnsupportedVersion.code() {
                    return Err(Error::UnknownGroup(name.to_owned()));
                }
                check_explained(answer.error_code, answer.error_message.as_ref())
                    .map_err(unknown_group(name))?;
                Ok(read_modern(answer, coordinator))
            })
            .await?;
        group.members.sort_by(|one, other| one.id.cmp(&other.id));
        Ok(group)
    }

    pub async fn delete_group(&self, name: &str) -> Result<()> {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![text(name)]);
        self.retry(|| async {
            let answer = only(self.call_coordinator(name, &request).await?.results, "the group")?;
            check(answer.error_code).map_err(unknown_group(name))
        })
        .await
    }
}

pub(crate) fn unknown_group(name: &str) -> impl Fn(Error) -> Error {
    move |error| match error.code() {
        Some(ErrorCode::GroupIdNotFound) => Error::UnknownGroup(name.to_owned()),
        _ => error,
    }
}

fn non_empty(text: &StrBytes) -> Option<String> {
    (!text.is_empty()).then(|| text.to_string())
}

fn read_classic(group: classic::DescribedGroup, coordinator: Broker) -> Group {
    let is_consumer = group.protocol_type == *PROTOCOL_TYPE;
    let members = group.members.into_iter().map(|member| GroupMember {
        id: member.member_id.to_string(),
        instance_id: member.group_instance_id.as_ref().and_then(non_empty),
        client_id: member.client_id.to_string(),
        host: member.client_host.to_string(),
        // These bytes are another client's. One that garbles them must not hide the rest of the group.
        assignment: assignment::decode(member.member_assignment)
            .ok()
            .filter(|_| is_consumer)
            .unwrap_or_default(),
        epoch: None,
        target: None,
        upgraded: None,
    });
    Group {
        name: group.group_id.to_string(),
        coordinator,
        state: group.group_state.to_string(),
        was_joined: !group.protocol_type.is_empty(),
        assignor: non_empty(&group.protocol_data),
        epoch: None,
        target_epoch: None,
        members: members.collect(),
    }
}

fn read_modern(group: modern::DescribedGroup, coordinator: Broker) -> Group {
    let partitions = |assignment: &modern::Assignment| {
        assignment::flatten(
            assignment.topic_partitions.iter().map(|topic| (&topic.topic_name, &topic.partitions)),
        )
    };
    let members = group.members.iter().map(|member| GroupMember {
        id: member.member_id.to_string(),
        instance_id: member.instance_id.as_ref().and_then(non_empty),
        client_id: member.client_id.to_string(),
        host: member.client_host.to_string(),
        assignment: partitions(&member.assignment),
        epoch: Some(member.member_epoch),
        target: Some(partitions(&member.target_assignment)),
        upgraded: (member.member_type >= 0).then_some(member.member_type == 1),
    });
    Group {
        name: group.group_id.to_string(),
        coordinator,
        state: group.group_state.to_string(),
        was_joined: true,
        assignor: non_empty(&group.assignor_name),
        epoch: Some(group.group_epoch),
        target_epoch: Some(group.assignment_epoch),
        members: members.collect(),
    }
}
