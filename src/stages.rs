//! Says on stderr how far a replay, a pause or a resume has got, and whom it is waiting for.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use tidelog_wire::extension::steering::{Member, Stage, Status};

use crate::connect::Options;
use crate::output::{counted, notice, quoted};

/// Members hear of a rebalance with their next heartbeat, so at first all are waited for.
const SLOW_AFTER: Duration = Duration::from_secs(1);

pub struct Stages<'a> {
    group: &'a str,
    options: &'a Options,
    stage: Stage,
    since: Instant,
    /// The members that have been named in this stage.
    named: HashSet<String>,
    is_written: bool,
}

impl<'a> Stages<'a> {
    pub fn new(group: &'a str, options: &'a Options) -> Stages<'a> {
        Stages {
            group,
            options,
            stage: Stage::Settled,
            since: Instant::now(),
            named: HashSet::new(),
            is_written: false,
        }
    }

    pub fn show(&mut self, status: &Status) {
        if !self.is_written && status.outcome.as_ref().is_some_and(|event| event.kind.can_be_undone()) {
            self.is_written = true;
            notice("the offsets are written");
        }
        if status.stage != self.stage {
            (self.stage, self.since) = (status.stage, Instant::now());
            self.named.clear();
            let members = counted(status.members, "member");
            match status.stage {
                Stage::Draining => notice(format_args!("taking the partitions from {members}")),
                Stage::HandingBack => notice(format_args!("handing the assignments to {members}")),
                Stage::Settled => {}
            }
        }
        if self.since.elapsed() >= SLOW_AFTER {
            for member in &status.waiting_for {
                if self.named.insert(member.id.clone()) {
                    notice(waiting_for(self.group, member, self.options));
                }
            }
        }
    }
}

pub fn waiting_for(group: &str, member: &Member, options: &Options) -> String {
    let instance =
        member.instance_id.as_ref().map(|id| format!("instance {}, ", quoted(id))).unwrap_or_default();
    let limit =
        member.dropped_in_ms.map(|ms| format!(", for up to {} s", ms.div_ceil(1000))).unwrap_or_default();
    format!(
        "waiting for member {} ({instance}client {} on {}){limit}\n  if it is hung: {}",
        quoted(&member.id),
        quoted(&member.client_id),
        member.host.trim_start_matches('/'),
        options.command_line("replay", group, &[&format!("--evict={}", member.id)]),
    )
}
