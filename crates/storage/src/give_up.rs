//! Making a log that does not open into one that does, at the cost of its damaged records.

use std::ops::Range;
use std::path::Path;

use tidelog_wire::{LeaderEpoch, Offset};

use crate::log::filler;
use crate::names::{self, SegmentId};
use crate::scan::{HOPPING, Scanner, Window};
use crate::state::State;
use crate::{Damage, Disk, Result, Syncable, Unusable};

impl Unusable {
    pub fn damage(&self) -> &Damage {
        let (Self::Tail { damage, .. } | Self::Saved { damage, .. }) = self;
        damage
    }

    pub fn dir(&self) -> &Path {
        let (Self::Tail { dir, .. } | Self::Saved { dir, .. }) = self;
        dir
    }

    /// Changes the log's files, while no store has them open, so that the next recovery gets past this damage.
    /// No offset will be given out twice. Gives the offsets that are gone by that; a segment that was short
    /// only becomes one with flaws. A damaged `state` is beyond this, and stays an error.
    pub fn give_up(&self, disk: &dyn Disk) -> Result<Option<Range<Offset>>> {
        let state = match State::read(&*disk.open(&self.dir().join(names::STATE))) {
            Err(error) if error.is_not_found() && matches!(self, Self::Tail { .. }) => State::default(),
            Err(error) if error.is_not_found() && is_whole(disk, self.dir())? => {
                // The next recovery takes the batches as it finds them, with nothing to check their epochs against.
                disk.create(&self.dir().join(names::NEW_STATE))?;
                return disk
                    .sync(&[Syncable::Dir(self.dir().to_owned())])
                    .map(|()| Some(Offset(0)..Offset(0)));
            }
            other => other?,
        };
        match self {
            Self::Tail { damage, synced, dir } => blank_tail(disk, dir, &state, damage, *synced).map(Some),
            Self::Saved { dir, .. } => lengthen(disk, dir, &state).map(|()| None),
        }
    }
}

/// Whether the log still has its very first segment.
fn is_whole(disk: &dyn Disk, dir: &Path) -> Result<bool> {
    let first = (SegmentId::first_generation(Offset(0)), names::DATA);
    Ok(disk.list(dir)?.iter().any(|name| SegmentId::parse(name) == Some(first)))
}

fn lengthen(disk: &dyn Disk, dir: &Path, state: &State) -> Result<()> {
    let mut changed = vec![Syncable::Dir(dir.to_owned())];
    for summary in &state.segments {
        let file = disk.create(&summary.id.path(dir, names::DATA))?;
        if file.size()? < summary.size {
            file.truncate(summary.size)?;
            changed.push(Syncable::File(file));
        }
    }
    disk.sync(&changed)
}

/// Nothing records where the later batches lay, so all from the damage on become one empty batch.
fn blank_tail(
    disk: &dyn Disk,
    dir: &Path,
    state: &State,
    damage: &Damage,
    synced: Offset,
) -> Result<Range<Offset>> {
    let from = damage.offset.unwrap_or(state.facts.end);
    let saved = state.segments.last();
    let mut epoch = state.facts.epochs.at(state.facts.end + -1).max(LeaderEpoch(0));
    for name in disk.list(dir)? {
        let (path, Some((id, extension))) = (dir.join(&name), SegmentId::parse(&name)) else { continue };
        let is_unsaved = !id.is_compacted() && saved.is_none_or(|saved| id >= saved.id);
        if is_unsaved && id.base >= from && path != damage.path {
            disk.remove(&path)?;
        } else if is_unsaved && extension == names::DATA {
            let file = disk.create(&path)?;
            let size = if path == damage.path { damage.position } else { file.size()? };
            let start = saved.filter(|saved| saved.id == id).map_or((0, id.base), |it| (it.size, it.end));
            let mut scanner = Scanner::new(Window::new(&*file, size, HOPPING), start.0, start.1, false);
            while let Ok(Some(header)) = scanner.peek() {
                epoch = epoch.max(header.leader_epoch);
                scanner.skip(&header);
            }
        }
    }
    let (mut blank, mut next) = (Vec::new(), from);
    while next < synced {
        let header = filler(next, synced, epoch);
        blank.extend(header.to_bytes());
        next = header.end_offset();
    }
    let file = disk.create(&damage.path)?;
    file.write(damage.position, &blank)?;
    file.truncate(damage.position + blank.len() as u64)?;
    disk.sync(&[Syncable::File(file), Syncable::Dir(dir.to_owned())])?;
    disk.remove(&dir.join(names::DAMAGED))?;
    disk.sync(&[Syncable::Dir(dir.to_owned())]).map(|()| from..synced)
}
