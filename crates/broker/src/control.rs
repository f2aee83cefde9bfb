//! Drives the controller: commands in, one metadata entry for all that waited, answers out.

use std::sync::Arc;

use tidelog_cluster::settings::Values;
use tidelog_cluster::{Answer, Command, Controller};
use tidelog_quorum::Quorum;
use tidelog_wire::{BrokerId, ErrorCode, Refusal};
use tokio::sync::{mpsc, oneshot};

use crate::catalog::SharedCatalog;
use crate::clock;
use crate::host::Halt;

const QUEUE_LENGTH: usize = 256;

pub type Verdict = Result<Answer, Refusal>;
type Call = (Vec<Command>, oneshot::Sender<Vec<Verdict>>);

#[derive(Clone, Debug)]
pub struct Control(mpsc::Sender<Call>);

impl Control {
    /// Also gives the task that must run for commands to be answered.
    pub fn new(
        node: BrokerId,
        fixed: Values,
        catalog: &SharedCatalog,
        quorum: Arc<Quorum>,
        halt: Halt,
    ) -> (Self, impl Future<Output = ()> + use<>) {
        let (sender, mut calls) = mpsc::channel::<Call>(QUEUE_LENGTH);
        let mut controller = Controller::new(catalog.read().image.clone(), node, fixed, 1);
        let task = async move {
            let mut batch = Vec::new();
            while calls.recv_many(&mut batch, QUEUE_LENGTH).await > 0 {
                let mut decide = |command| controller.decide(clock::wall_ms(), command);
                let answers: Vec<(Vec<_>, _)> = batch
                    .drain(..)
                    .map(|(commands, reply)| (commands.into_iter().map(&mut decide).collect(), reply))
                    .collect();
                if let Some(entry) = controller.take_entry()
                    && let Err(error) = quorum.propose(entry.encode()).await
                {
                    return halt.pull(error);
                }
                answers.into_iter().for_each(|(verdicts, reply)| drop(reply.send(verdicts)));
            }
        };
        (Self(sender), task)
    }

    /// One verdict for each command. What they changed is in this node's catalog by then.
    pub async fn run_all(&self, commands: Vec<Command>) -> Vec<Verdict> {
        let count = commands.len();
        if count == 0 {
            return Vec::new();
        }
        let (reply, verdicts) = oneshot::channel();
        let _ = self.0.send((commands, reply)).await;
        verdicts.await.unwrap_or_else(|_| vec![Err(ErrorCode::NotController.into()); count])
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
}
