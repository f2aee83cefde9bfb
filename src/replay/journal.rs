//! Replays on a broker that keeps no history, noted in a local file so that `--undo` can find them.
//!
//! There is one file for each cluster. Each line is a JSON array of a group's name and an event.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::{env, fmt};

use anyhow::Result;
use jiff::Timestamp;
use tidelog_client::Client;
use tidelog_replay::Preview;
use tidelog_wire::extension::history::{Event, EventKind};

use crate::failure::failure;
use crate::output::notice;

pub struct Journal {
    path: PathBuf,
}

impl Journal {
    pub async fn of(client: &Client) -> Result<Journal> {
        let state = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let state = state.or_else(|| Some(env::home_dir()?.join(".local/state")));
        let state = state
            .ok_or_else(|| failure("there is no home directory for the undo file", "set XDG_STATE_HOME"))?;
        // The id is the broker's word, and must not name another directory.
        let cluster =
            client.roster().await?.cluster_id.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        Ok(Journal { path: state.join(format!("tidelog/replays-{cluster}.jsonl")) })
    }

    pub fn events(&self, group: &str) -> Result<Vec<Event>> {
        let text = match fs::read_to_string(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            read => read.map_err(|error| self.unusable(error))?,
        };
        let mut events = Vec::new();
        for (line, number) in text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()) {
            let (name, event): (String, Event) = serde_json::from_str(line).map_err(|_| {
                failure(format!("{} line {number} is damaged", self.path.display()), "delete that line")
            })?;
            events.extend((name == group).then_some(event));
        }
        Ok(events)
    }

    /// Notes where the group stands before moving it, so that no failure loses the way back. Gives the id.
    pub async fn execute(&self, client: &Client, preview: &mut Preview) -> Result<u64> {
        let mut file = self.lock().map_err(|error| self.unusable(error))?;
        let length = file.metadata()?.len();
        let event = Event {
            id: self.events(&preview.group)?.last().map_or(1, |last| last.id + 1),
            at_ms: Timestamp::now().as_millisecond(),
            kind: EventKind::Replay,
            by: None,
            detail: preview.how.clone(),
            token: None,
            moves: preview.moves(),
        };
        let line = serde_json::to_string(&(&preview.group, &event))? + "\n";
        if let Err(error) = file.write_all(line.as_bytes()).and_then(|()| file.sync_all()) {
            file.set_len(length)?;
            return Err(self.unusable(error));
        }

        if let Err(error) = preview.execute(client, "", |_| ()).await {
            // A replay that moved nothing must not become the one that `--undo` reverses.
            if let Ok(commits) = client.commits(&preview.group).await
                && preview.plan.iter().all(|(key, step)| commits.get(key).map(|it| it.offset) == step.from)
            {
                file.set_len(length)?;
            }
            return Err(error.into());
        }
        notice(format_args!(
            "note: this broker keeps no history, so the old offsets are in {}",
            self.path.display()
        ));
        Ok(event.id)
    }

    fn lock(&self) -> io::Result<File> {
        fs::create_dir_all(self.path.with_file_name(""))?;
        let file = File::options().create(true).append(true).open(&self.path)?;
        file.lock().map(|()| file)
    }

    fn unusable(&self, error: impl fmt::Display) -> anyhow::Error {
        let cause = format!("cannot use the undo file {}: {error}", self.path.display());
        failure(cause, "set XDG_STATE_HOME to a directory that you may write to")
    }
}
