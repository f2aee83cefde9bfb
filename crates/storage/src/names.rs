//! What directories and files are called.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tidelog_wire::{Offset, PartitionId, TopicId};

pub(crate) const STATE: &str = "state";
pub(crate) const NEW_STATE: &str = "state.new";
/// Remembers how far a damaged log had been synced, once the journal that knew is gone.
pub(crate) const DAMAGED: &str = "damaged";

pub(crate) const DATA: &str = "log";
pub(crate) const INDEX: &str = "idx";
pub(crate) const ARRIVALS: &str = "arrivals";
pub(crate) const ABORTED: &str = "aborted";

/// The id identifies the log. The topic's name is for people, and is cut to fit a file name.
pub(crate) fn of_dir(topic_name: &str, id: PartitionId) -> String {
    format!("{topic_name:.200}-{}.{}", id.partition, id.topic)
}

pub(crate) fn parse_dir(name: &str) -> Option<PartitionId> {
    let (rest, topic) = name.rsplit_once('.')?;
    let (_, partition) = rest.rsplit_once('-')?;
    Some(PartitionId { topic: TopicId::parse(topic)?, partition: partition.parse().ok()? })
}

/// A name is never reused for other contents: compaction writes the next generation beside the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct SegmentId {
    pub base: Offset,
    pub generation: u32,
}

impl SegmentId {
    pub fn first_generation(base: Offset) -> Self {
        Self { base, generation: 0 }
    }

    /// For a segment that is written to take this one's place.
    pub fn next_generation(self) -> Self {
        Self { generation: self.generation + 1, ..self }
    }

    pub fn is_compacted(self) -> bool {
        self.generation > 0
    }

    pub fn path(self, dir: &Path, extension: &str) -> PathBuf {
        dir.join(match self.generation {
            0 => format!("{:020}.{extension}", self.base.0),
            generation => format!("{:020}.{generation}.{extension}", self.base.0),
        })
    }

    /// Gives the extension too.
    pub fn parse(file_name: &str) -> Option<(Self, &str)> {
        let (stem, extension) = file_name.rsplit_once('.')?;
        let (base, generation) = stem.split_once('.').unwrap_or((stem, "0"));
        let id = Self { base: Offset(base.parse().ok()?), generation: generation.parse().ok()? };
        [DATA, INDEX, ARRIVALS, ABORTED].contains(&extension).then_some((id, extension))
    }
}
