//! Waits for moves to end, and says on stderr how far they are.

use std::io::{IsTerminal, Write, stderr};
use std::time::{Duration, Instant};

use anyhow::Result;
use tidelog_client::{Client, Reassignment};

use super::size::size;
use super::survey::Survey;
use crate::output::{counted, inert, notice};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A log gets a line this often. A terminal has one line, which is kept current.
const LOG_INTERVAL: Duration = Duration::from_secs(5);
const CLEAR_LINE: &str = "\r\x1b[K";

pub async fn wait(client: &Client, is_ours: &impl Fn(&Reassignment) -> bool) -> Result<()> {
    let mut line = Line { on_terminal: stderr().is_terminal(), shown: None };
    let mut pause = FIRST_PAUSE;
    while client.reassignments().await?.values().any(is_ours) {
        if pause > FIRST_PAUSE && line.is_due() {
            line.show(&describe(&Survey::take(client).await?, is_ours));
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
    Ok(())
}

fn describe(survey: &Survey, is_ours: &impl Fn(&Reassignment) -> bool) -> String {
    let (mut count, mut bytes, mut obstacle) = (0, 0, None);
    for (key, partition) in survey.partitions.iter().filter(|(_, it)| it.moving.as_ref().is_some_and(is_ours))
    {
        count += 1;
        let lacking = |id| survey.bytes(key).saturating_sub(survey.bytes_on(id, key).unwrap_or(0));
        bytes += partition.adding().iter().copied().map(lacking).sum::<u64>();
        if partition.leader.is_none() {
            obstacle = Some(format!("; {key} has no leader"));
        } else if let Some(id) = partition.target().iter().find(|id| !survey.brokers[*id].running) {
            obstacle.get_or_insert(format!("; broker {id} is down"));
        }
    }
    format!(
        "moving {}, {} left to copy{}",
        counted(count, "partition"),
        size(bytes),
        obstacle.unwrap_or_default()
    )
}

struct Line {
    on_terminal: bool,
    shown: Option<Instant>,
}

impl Line {
    fn is_due(&self) -> bool {
        self.on_terminal || self.shown.is_none_or(|shown| shown.elapsed() >= LOG_INTERVAL)
    }

    fn show(&mut self, text: &str) {
        self.shown = Some(Instant::now());
        if self.on_terminal {
            // The moves go on whether or not anybody sees this.
            let _ = write!(stderr(), "{CLEAR_LINE}{}", inert(text));
        } else {
            notice(text);
        }
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        if self.on_terminal && self.shown.is_some() {
            self.show("");
        }
    }
}
