//! What nodes send each other. Every kind of message is decoded. Commands go on to a controller, and replication's
//! messages to a leader and a follower, between their own.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidelog_broker::decoders;
use tidelog_cluster::quotas::{Entity, Measure, Who};
use tidelog_cluster::settings::{Layers, Values};
use tidelog_cluster::{
    Command, ConfigEdit, Controller, Election, Entry, Image, NewTopic, Registration, Resource, Standing,
};
use tidelog_replica::{Effect, Message, Outgoing, Policy, Received, Replica};
use tidelog_sim::SimDisk;
use tidelog_storage::{Log, Result, SharedLog, Store};
use tidelog_wire::BrokerId;
use tidelog_wire::batch::Sequenced;
use tidelog_wire::compression::Codec;
use uuid::Uuid;

use crate::logs::{self, ID};
use crate::{NOW_MS, batch_of, encode, resealed};

const NODES: [BrokerId; 2] = [BrokerId(1), BrokerId(2)];
/// More would only make each input slow.
const MAX_STEPS: usize = 8;

#[derive(Serialize, Deserialize)]
enum Input {
    Message(Vec<u8>),
    Commands(Vec<Command>),
    Replication(Vec<Step>),
}

#[derive(Serialize, Deserialize)]
enum Step {
    /// The leader takes a batch.
    Write,
    /// The replicas send what they have to say.
    Exchange,
    Deliver {
        to_follower: bool,
        message: Message,
        records: Vec<u8>,
    },
}

fn founding() -> Vec<Command> {
    let register = |id: BrokerId| {
        let (own, (replaces, former_directory, endpoints, rack, damaged)) =
            (Uuid::from_u128(id.0 as u128), Default::default());
        let (cluster_id, run, directory, crashed) = (Uuid::max(), own, own, false);
        Command::Register(Registration {
            cluster_id,
            id,
            replaces,
            run,
            directory,
            former_directory,
            endpoints,
            rack,
            crashed,
            damaged,
        })
    };
    let topic = NewTopic { replicas: vec![(0, NODES.into())], ..NewTopic::with_defaults(ID.topic, "orders") };
    NODES.map(register).into_iter().chain([Command::CreateTopic { topic, validate_only: false }]).collect()
}

/// Of two brokers and one partition, which the first leads.
pub(crate) fn controller() -> Controller {
    let fixed = Values::from([("max.partitions".into(), "100".into())]);
    let mut controller = Controller::new(Image::default(), NODES[0], fixed, NODES.len());
    founding().into_iter().for_each(|command| _ = controller.decide(NOW_MS, command).expect("it is valid"));
    controller
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (validate_only, epoch) = (false, controller().image().brokers()[&NODES[0]].epoch);
    let commands = [
        Command::SetStanding(NODES[0], epoch, Standing::Fenced),
        Command::AddPartitions { topic: "orders".into(), count: 3, replicas: None, validate_only },
        Command::Configure {
            resource: Resource::Topic("orders".into()),
            edits: vec![("cleanup.policy".into(), ConfigEdit::Append("compact".into()))],
            from_scratch: false,
            validate_only,
        },
        Command::Elect(ID, Election::Preferred),
        Command::Reassign(ID, Some(vec![NODES[1]])),
        Command::SetQuotas {
            entity: Entity { user: Who::Default, client: Who::Unnamed },
            edits: vec![(Measure::FetchedBytes, Some(1.0))],
            validate_only,
        },
        Command::DeleteTopic(ID.topic),
    ];
    let mut seeds = vec![Input::Message(vec![0; 64]), Input::Commands(founding())];
    seeds.extend(commands.map(|command| Input::Commands(vec![command])));

    let mut pair = Pair::new().expect("the disks are sound");
    [Step::Exchange, Step::Write, Step::Exchange].into_iter().for_each(|step| _ = pair.take(step));
    // Nothing here makes a leader say Diverged or Restart, so they are spelled out, for a follower with no records.
    let head = |variant: u8| (pair.nodes[0].replica.lock().epoch(), variant, (0_i64, -1_i32));
    let rare = [encode(&(head(2), 0_i32, 0_i64)), encode(&(head(3), 9_i64, 0_i32, 0_u8))];
    let rare = rare.map(|bytes| (true, postcard::from_bytes(&bytes).expect("it is a message")));
    for (to_follower, message) in pair.said.into_iter().chain(rare) {
        let deliver = Step::Deliver { to_follower, records: message.records.to_vec(), message };
        seeds.push(Input::Replication(vec![Step::Exchange, deliver, Step::Write, Step::Exchange]));
    }
    seeds.iter().map(encode).collect()
}

pub fn run(input: &[u8]) -> bool {
    match postcard::from_bytes(input) {
        Err(_) => false,
        Ok(Input::Message(bytes)) => decoders::is_peer_message(&bytes) | tidelog_quorum::is_message(&bytes),
        Ok(Input::Commands(commands)) => decide(commands),
        Ok(Input::Replication(steps)) => {
            let mut pair = Pair::new().expect("the disks are sound");
            steps.into_iter().take(MAX_STEPS).try_for_each(|step| pair.take(step)).is_ok()
        }
    }
}

/// Whatever the controller decides, every other node must be able to follow.
fn decide(commands: Vec<Command>) -> bool {
    let mut controller = controller();
    let decide = |command| controller.decide(NOW_MS, command).is_ok();
    let accepted =
        commands.into_iter().take(MAX_STEPS).map(decide).filter(|is_accepted| *is_accepted).count();
    let (entry, mut image) = (controller.take_entry().expect("it has founded a cluster"), Image::default());
    assert!(image.apply(&Entry::decode(&entry.encode()).expect("it was just encoded")));
    assert!(image.encode() == controller.image().encode());
    accepted > 0
}

struct Hosted {
    store: Store,
    replica: Mutex<Replica>,
}

impl SharedLog for Hosted {
    fn with<T>(&self, action: impl FnOnce(&mut Log) -> T) -> Option<T> {
        Some(action(self.replica.lock().log_mut()))
    }
}

struct Pair {
    image: Image,
    policy: Arc<Policy>,
    /// The leader, and the follower.
    nodes: Vec<Hosted>,
    /// What they have sent, and whether to the follower.
    said: Vec<(bool, Message)>,
}

impl Pair {
    fn new() -> Result<Self> {
        let image = controller().image().clone();
        let policy = Arc::new(Policy::of(Layers::of(&Values::new())).with_segment_bytes(500));
        let host = |id| {
            let store = logs::open(&SimDisk::new(0).mount())?.0;
            let broker = (id, image.brokers()[&id].epoch);
            let mut replica = Replica::new(ID, broker, store.new_log("orders", ID), policy.clone());
            replica.assign(0, &image, policy.clone());
            Ok(Hosted { store, replica: replica.into() })
        };
        let nodes = NODES.into_iter().map(host).collect::<Result<_>>()?;
        Ok(Self { image, policy, nodes, said: Vec::new() })
    }

    fn take(&mut self, step: Step) -> Result<()> {
        match step {
            Step::Write => {
                let (leader, batch) =
                    (&self.nodes[0], [batch_of(b"value").finish(Codec::None, Sequenced::NONE)]);
                while leader.replica.lock().append(&batch, NOW_MS)?.is_empty() {
                    leader.store.add_segment(leader)?;
                }
                self.settle(0)
            }
            Step::Exchange => [1, 0].repeat(4).into_iter().try_for_each(|from| self.send(from)),
            Step::Deliver { to_follower, mut message, records } => {
                message.records = resealed(&records).into();
                self.deliver(to_follower.into(), &message)
            }
        }
    }

    fn send(&mut self, from: usize) -> Result<()> {
        let (mut replica, to) = (self.nodes[from].replica.lock(), 1 - from);
        let message = match replica.outgoing(NODES[to], 1000) {
            Some(Outgoing::Ready(message)) => Some(message),
            Some(Outgoing::Records(shipment)) => replica.ship(NODES[to], shipment.load()?),
            None => None,
        };
        drop(replica);
        let Some(message) = message else { return Ok(()) };
        self.said.push((to == 1, message.clone()));
        self.deliver(to, &message)
    }

    fn deliver(&self, to: usize, message: &Message) -> Result<()> {
        let node = &self.nodes[to];
        while node.replica.lock().receive((0, NOW_MS), NODES[1 - to], message)? == Received::NeedsSegment {
            node.store.add_segment(node)?;
        }
        self.settle(to)
    }

    fn settle(&self, place: usize) -> Result<()> {
        let node = &self.nodes[place];
        let effects = node.replica.lock().take_effects();
        for effect in effects {
            match effect {
                Effect::Sync(_) => {
                    node.store.sync(&[node], &[], 200)?;
                    node.replica.lock().finish_sync();
                }
                Effect::Cut(cut) => {
                    node.store.cut(node, *cut)?;
                    node.replica.lock().finish_cut();
                    node.replica.lock().assign(0, &self.image, self.policy.clone());
                }
                Effect::Tick => node.replica.lock().tick(0, |_| 1000),
                Effect::Changed | Effect::Send { .. } | Effect::Ask(_) => {}
            }
        }
        Ok(())
    }
}
