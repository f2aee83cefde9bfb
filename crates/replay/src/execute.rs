//! Carries out a preview, and reads the result back.

use tidelog_client::{Client, PerPartition, TopicPartition};
use tidelog_wire::Offset;
use tidelog_wire::extension::history::{self, EventKind};
use tidelog_wire::extension::steering::{self, Stage, StartReplay, Status};
use uuid::Uuid;

use crate::aim::Basis;
use crate::error::{Result, refused};
use crate::names::{ask_about, quoted};
use crate::preview::Preview;
use crate::steer::follow;

impl Preview {
    /// The plan as a history holds it.
    pub fn moves(&self) -> Vec<history::Move> {
        let moves = self.plan.iter().map(|(key, step)| history::Move {
            topic: key.topic.clone(),
            partition: key.index,
            from: step.from,
            to: step.to,
        });
        moves.collect()
    }

    /// Moves the group and waits until its members have their partitions back. The plan then holds what was
    /// done, which differs from the preview if the group read on meanwhile. Gives the replay's id in the
    /// group's history, where the broker keeps one.
    ///
    /// `watch` is shown each status. Dropping the future does not stop the replay.
    pub async fn execute(
        &mut self,
        client: &Client,
        user: &str,
        mut watch: impl FnMut(&Status),
    ) -> Result<Option<u64>> {
        self.check()?;
        if !self.is_tidelog {
            self.commit(client).await?;
            return self.read_back(client, false).await.map(|()| None);
        }

        let token = Uuid::new_v4();
        let started = ask_about(client, &self.group, &self.call(user, token)).await?;
        let mut is_running = started.members > 0;
        let is_over = |status: &Status| {
            status.outcome.is_some() || status.replay.as_ref().is_none_or(|it| it.token != token)
        };
        let status = follow(client, &self.group, Some(token), started, &mut watch, is_over).await?;
        is_running |= status.members > 0;
        let Some(event) = status.outcome.clone().filter(|event| event.kind == EventKind::Replay) else {
            let cause =
                format!("the replay of group {} was cancelled, and nothing moved", quoted(&self.group));
            let obstacle = status.outcome.filter(|event| event.by.is_none()).map(|event| event.detail);
            return Err(refused(
                cause,
                obstacle.as_deref().unwrap_or("`tidelog history GROUP` shows by whom"),
            ));
        };

        for done in &event.moves {
            if let Some(step) = self.plan.get_mut(&TopicPartition::new(&done.topic, done.partition)) {
                step.time_ms = step.time_ms.filter(|_| step.to == done.to);
                (step.from, step.to) = (done.from, done.to);
            }
        }
        self.read_back(client, is_running).await?;
        // Another replay may follow at once, and this one need not wait for it.
        let is_back = |status: &Status| status.stage == Stage::Settled || status.replay.is_some();
        follow(client, &self.group, Some(token), status, &mut watch, is_back).await?;
        Ok(Some(event.id))
    }

    fn call(&self, user: &str, token: Uuid) -> StartReplay {
        let targets = self.plan.iter().map(|(key, step)| steering::Target {
            topic: key.topic.clone(),
            partition: key.index,
            to: step.to,
            until: step.until,
        });
        StartReplay {
            group: self.group.clone(),
            user: user.to_owned(),
            token,
            how: self.how.clone(),
            targets: targets.collect(),
            create: self.create,
            force: self.force,
            steps_over: matches!(self.basis, Basis::Record { .. }),
        }
    }

    async fn commit(&self, client: &Client) -> Result<()> {
        let offsets: PerPartition<Offset> =
            self.plan.iter().filter_map(|(key, step)| Some((key.clone(), step.to?))).collect();
        client.set_commits(&self.group, &offsets).await?;
        let doomed = self.plan.iter().filter(|(_, step)| step.from.is_some() && step.to.is_none());
        let doomed: Vec<_> = doomed.map(|(key, _)| key.clone()).collect();
        if !doomed.is_empty() {
            client.delete_commits(&self.group, &doomed).await?.into_values().collect::<Result<(), _>>()?;
        }
        Ok(())
    }

    /// Members may have committed further by now, but not less.
    async fn read_back(&self, client: &Client, is_running: bool) -> Result<()> {
        let commits = client.commits(&self.group).await?;
        for (partition, step) in &self.plan {
            let found = commits.get(partition).map(|commit| commit.offset);
            if found < step.to || (found > step.to && !is_running) {
                let spell = |offset: Option<Offset>| {
                    offset.map_or("no commit".to_owned(), |it| format!("offset {it}"))
                };
                return Err(refused(
                    format!(
                        "{partition} was moved to {}, but reads back as {}",
                        spell(step.to),
                        spell(found)
                    ),
                    "something else commits for this group; stop it, and try again",
                ));
            }
        }
        Ok(())
    }
}
