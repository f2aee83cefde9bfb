//! A follower: it takes what its leader sends, and reports where it stands.

use tidelog_cluster::Progress;
use tidelog_storage::{Copied, Cut, Log, RollPolicy};
use tidelog_wire::{BrokerId, Offset};

use crate::message::{Body, Marks, Tip};
use crate::{Effect, Message};

/// A log that began anywhere else would overflow.
const OFFSETS: std::ops::Range<Offset> = Offset(0)..Offset(1 << 62);

#[derive(Debug)]
pub(crate) struct Following {
    pub leader: BrokerId,
    /// As the leader last told them.
    pub marks: Marks,
    /// `None` if the leader needs to be told where to resume.
    reported: Option<Progress>,
    queued: bool,
}

pub(crate) enum Step {
    Done,
    NeedsSegment,
    Cut(Cut),
}

fn tip_of(log: &Log) -> Tip {
    Tip { end: log.end(), last_epoch: log.last_epoch() }
}

impl Following {
    pub fn new(leader: BrokerId) -> Self {
        Self { leader, marks: Marks::default(), reported: None, queued: false }
    }

    pub fn receive(
        &mut self,
        log: &mut Log,
        message: &Message,
        roll: RollPolicy,
        now_ms: i64,
    ) -> tidelog_storage::Result<Step> {
        match &message.body {
            // The cut goes by epochs, never by the high watermark, which a follower learns late.
            &Body::Diverged { tip, epoch, end } if tip == tip_of(log) => {
                let own_end = log.end_of_epoch(epoch).map_or(end, |(_, own_end)| own_end);
                return Ok(Step::Cut(Cut::From(end.min(own_end))));
            }
            Body::Restart { tip, beginning }
                if *tip == tip_of(log) && OFFSETS.contains(&beginning.offset) =>
            {
                return Ok(Step::Cut(Cut::Restart(beginning.clone())));
            }
            Body::Append { from, annotations, marks } if *from <= log.end() => {
                let copied = log.copy(&message.records, annotations, roll, now_ms);
                match copied.inspect_err(|_| self.reported = None)? {
                    Copied::All => {}
                    Copied::NeedsSegment => return Ok(Step::NeedsSegment),
                    Copied::Unsound => self.reported = None,
                }
                self.marks = *marks;
            }
            _ => self.reported = None,
        }
        Ok(Step::Done)
    }

    /// Takes on the leader's marks as far as it holds the records. Says whether any moved.
    ///
    /// Beyond that, an unclean election could have it serve records that a power cut then takes back.
    pub fn apply_marks(&self, log: &mut Log, held: Offset) -> bool {
        log.commit(self.marks.committed.min(held)) | log.advance_start(self.marks.start.min(held))
    }

    pub fn request_turn(&mut self, progress: Progress, effects: &mut Vec<Effect>) {
        if self.reported != Some(progress) && !std::mem::replace(&mut self.queued, true) {
            effects.push(Effect::Send { to: self.leader, urgent: true });
        }
    }

    pub fn outgoing(&mut self, log: &Log, progress: Progress) -> Option<Body> {
        self.queued = false;
        let before = self.reported.replace(progress);
        (before != Some(progress)).then(|| Body::Position {
            tip: tip_of(log),
            progress,
            resume: before.is_none(),
        })
    }
}
