//! This node's part in running the cluster: reaching the controller, and being it when elected.

mod deciding;
mod joining;
mod members;
mod pulses;
mod steward;

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidelog_cluster::{Answer, Command};
use tidelog_quorum::{Quorum, Status, VoterId};
use tidelog_wire::{BrokerId, ErrorCode, Refusal};
use tokio::sync::{Mutex, mpsc, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use uuid::Uuid;

pub use pulses::Pulse;
use pulses::Pulses;
pub use steward::Steward;

use crate::Config;
use crate::catalog::SharedCatalog;
use crate::host::Halt;
use crate::peers::{Call, Identity, Line, Purpose, Reply};

const QUEUE_LENGTH: usize = 256;
/// Enough for an election, and short of the 30 s after which clients give up on a request.
const PATIENCE: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_millis(25);

pub type Verdict = Result<Answer, Refusal>;

/// What only the controller can do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Business {
    Decide(Vec<Command>),
    Join(members::Application),
    /// With the directory that the node is thought to have, if that matters.
    SetVote {
        node: BrokerId,
        directory: Option<Uuid>,
        votes: bool,
    },
    Remove(BrokerId),
    DescribeQuorum,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Outcome {
    /// With the version of the metadata that shows what was done.
    Done(Vec<Verdict>, u64),
    Quorum(Status),
}

/// Where the controller is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    node: BrokerId,
    address: String,
}

#[derive(Clone, Debug)]
pub struct Control(Arc<Shared>);

#[derive(Debug)]
pub struct Shared {
    pub me: Arc<Identity>,
    pub quorum: Quorum,
    pub pulses: Pulses,
    /// Where other nodes reach this one. Empty for a node on its own.
    address: String,
    config: Arc<Config>,
    catalog: SharedCatalog,
    halt: Halt,
    seat: watch::Sender<Option<Seat>>,
    queue: mpsc::Sender<deciding::Batch>,
    /// Raft takes one change of members at a time.
    changing_members: Mutex<()>,
    /// How much Raft had applied when it was given an entry that it has not answered.
    awaited: parking_lot::Mutex<Option<u64>>,
}

impl Deref for Control {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

fn unsure() -> Refusal {
    Refusal::new(ErrorCode::RequestTimedOut, "The controller did not answer. The change may yet take effect.")
}

impl Control {
    /// Also gives the task that must run for commands to be decided here.
    pub fn new(
        me: Arc<Identity>,
        address: String,
        quorum: Quorum,
        (config, catalog, halt): (Arc<Config>, SharedCatalog, Halt),
    ) -> (Self, impl Future<Output = ()>) {
        let (queue, batches) = mpsc::channel(QUEUE_LENGTH);
        // With nobody to hear from, no steward runs to find the controller.
        let seat =
            watch::Sender::new(address.is_empty().then(|| Seat { node: me.node(), address: String::new() }));
        let (pulses, changing_members) = (Pulses::new(config.session_timeout), Mutex::new(()));
        let shared = Shared {
            me,
            quorum,
            pulses,
            address,
            config,
            catalog,
            halt,
            seat,
            queue,
            changing_members,
            awaited: None.into(),
        };
        let control = Self(Arc::new(shared));
        (control.clone(), deciding::run(control, batches))
    }

    pub fn controller(&self) -> Option<BrokerId> {
        self.seat.borrow().as_ref().map(|seat| seat.node)
    }

    /// One verdict for each command. What they changed is in this node's catalog by then.
    pub async fn run_all(&self, commands: Vec<Command>) -> Vec<Verdict> {
        let count = commands.len();
        if count == 0 {
            return Vec::new();
        }
        match self.ask(Business::Decide(commands)).await {
            Ok(Outcome::Done(verdicts, _)) if verdicts.len() == count => verdicts,
            Ok(_) => vec![Err(unsure()); count],
            Err(refusal) => vec![Err(refusal); count],
        }
    }

    pub async fn run(&self, command: Command) -> Verdict {
        self.run_all(vec![command]).await.remove(0)
    }

    /// Runs the commands that there are, and keeps the refusals in their places.
    pub async fn run_accepted(&self, items: Vec<Result<Command, Refusal>>) -> Vec<Verdict> {
        let mut commands = Vec::new();
        let places: Vec<_> =
            items.into_iter().map(|item| item.map(|command| commands.push(command))).collect();
        let mut verdicts = self.run_all(commands).await.into_iter();
        places.into_iter().map(|place| place.and_then(|()| verdicts.next().expect("one each"))).collect()
    }

    /// Takes business to the controller, wherever that is. It is tried again only if it surely was not done.
    pub async fn ask(&self, business: Business) -> Result<Outcome, Refusal> {
        let deadline = Instant::now() + PATIENCE;
        let outcome = loop {
            match timeout_at(deadline, self.ask_once(&business)).await.unwrap_or_else(|_| Err(unsure())) {
                Err(Refusal { code: ErrorCode::NotController, .. })
                    if Instant::now() + RETRY_DELAY < deadline =>
                {
                    sleep(RETRY_DELAY).await;
                }
                Err(Refusal { code: ErrorCode::NotController, .. }) => {
                    let message = "There is no controller: a majority of the voters cannot be reached.";
                    return Err(Refusal::new(ErrorCode::RequestTimedOut, message));
                }
                outcome => break outcome?,
            }
        };
        if let Outcome::Done(_, version) = outcome {
            timeout(PATIENCE, self.catalog.until(|catalog| catalog.image.version() >= version))
                .await
                .or(Err(unsure()))?;
        }
        Ok(outcome)
    }

    async fn ask_once(&self, business: &Business) -> Result<Outcome, Refusal> {
        let mut seats = self.seat.subscribe();
        let seat = seats.borrow().clone().ok_or(ErrorCode::NotController)?;
        if seat.node == self.me.node() && self.quorum.status().elected {
            return self.attend(self.me.voter, self.me.run, business.clone()).await;
        }
        let mut line = Line::new(self.me.clone(), seat.node, &seat.address, Purpose::Calls);
        line.connect().await.or(Err(ErrorCode::NotController))?;
        let call = Call::Controller(business.clone());
        tokio::select! {
            Ok(Reply::Controller(outcome)) = line.call(&call) => outcome,
            _ = seats.wait_for(|now| now.as_ref() != Some(&seat)) => Err(unsure()),
        }
    }

    /// Does business as the controller. `NOT_CONTROLLER` means that nothing was done.
    pub async fn attend(&self, caller: VoterId, run: Uuid, business: Business) -> Result<Outcome, Refusal> {
        let status = self.quorum.status();
        if !status.elected {
            return Err(ErrorCode::NotController.into());
        }
        let attending = async {
            let mut verdicts = Vec::new();
            match business {
                Business::Decide(commands) => verdicts = self.decide(commands).await?,
                Business::Join(application) => self.admit(caller, run, application).await?,
                Business::SetVote { node, directory, votes } => self.set_vote(node, directory, votes).await?,
                Business::Remove(node) => self.remove(node).await?,
                Business::DescribeQuorum => return Ok(Outcome::Quorum(status)),
            }
            Ok(Outcome::Done(verdicts, self.catalog.read().image.version()))
        };
        timeout(PATIENCE, attending).await.unwrap_or_else(|_| Err(unsure()))
    }
}
