//! Fetch sessions, which spare both sides from naming the partitions where nothing has changed.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use indexmap::IndexMap;
use kafka_protocol::messages::{FetchRequest, TopicName};
use parking_lot::Mutex;
use tidelog_wire::batch::Sequenced;
use tidelog_wire::fetch_reply::PartitionStatus;
use tidelog_wire::{ErrorCode, LeaderEpoch, Offset, TopicId};
use uuid::Uuid;

use super::look::Seen;
use crate::api::fields::READ_COMMITTED;
use crate::clock;

const NO_SESSION: i32 = 0;
const FIRST_EPOCH: i32 = 0;
const LAST_EPOCH: i32 = -1;
const FIRST_VERSION_BY_ID: i16 = 13;
/// A session that has not been used for this long gives way to a new one.
const STALE_AFTER_MS: u64 = 120_000;
/// Of all sessions together. A client that gets no session sends full requests instead.
const MAX_BYTES: usize = 128 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum TopicRef {
    Name(Arc<str>),
    Id(TopicId),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub topic: TopicRef,
    pub partition: i32,
}

#[derive(Debug)]
pub(super) struct Want {
    pub offset: Offset,
    pub max_bytes: usize,
    pub leader_epoch: LeaderEpoch,
    pub last_fetched_epoch: LeaderEpoch,
    /// How far the evidence of deliveries says that it was served.
    pub noted: Cell<Option<Offset>>,
    /// What the client was last told.
    sent: Option<PartitionStatus>,
    was_served: bool,
}

/// A fetch without a session has one that is not kept.
#[derive(Debug, Default)]
pub(super) struct Session {
    pub id: i32,
    pub wants: IndexMap<Key, Want>,
    /// The client's, if it gave one.
    pub rack: Option<String>,
    pub read_committed: bool,
    next_epoch: i32,
    by_id: bool,
    wants_keeping: bool,
    used_ms: u64,
    bytes: usize,
}

/// A session is taken out while a fetch uses it. If that fetch is cancelled, the client starts a new one.
#[derive(Debug)]
pub struct Sessions {
    slots: usize,
    kept: Mutex<Kept>,
}

#[derive(Debug, Default)]
struct Kept {
    sessions: HashMap<i32, Session>,
    bytes: usize,
}

impl TopicRef {
    fn new(name: &TopicName, id: Uuid, by_id: bool) -> Self {
        if by_id { Self::Id(TopicId(id)) } else { Self::Name(name.as_str().into()) }
    }

    /// The one that is not known is blank.
    pub fn name_and_id(&self) -> (&str, TopicId) {
        match self {
            Self::Name(name) => (name, TopicId(Uuid::nil())),
            Self::Id(id) => ("", *id),
        }
    }
}

impl Want {
    pub fn is_news(&self, seen: &Seen) -> bool {
        let status = seen.status;
        seen.size() > 0 || status.error.is_some() || status.advice.is_some() || self.sent != Some(status)
    }
}

impl Session {
    fn update(&mut self, request: &FetchRequest) {
        self.read_committed = request.isolation_level == READ_COMMITTED;
        self.rack = (!request.rack_id.is_empty()).then(|| request.rack_id.to_string());
        for topic in &request.topics {
            let topic_ref = TopicRef::new(&topic.topic, topic.topic_id, self.by_id);
            for partition in &topic.partitions {
                let key = Key { topic: topic_ref.clone(), partition: partition.partition };
                let want = Want {
                    offset: Offset(partition.fetch_offset),
                    max_bytes: partition.partition_max_bytes.try_into().unwrap_or(0),
                    leader_epoch: LeaderEpoch(partition.current_leader_epoch).max(LeaderEpoch::NONE),
                    last_fetched_epoch: LeaderEpoch(partition.last_fetched_epoch),
                    noted: Cell::new(None),
                    sent: self.wants.get(&key).and_then(|known| known.sent),
                    was_served: false,
                };
                self.wants.insert(key, want);
            }
        }
    }

    fn forget(&mut self, request: &FetchRequest) {
        let mut forgotten = HashSet::new();
        for topic in &request.forgotten_topics_data {
            let topic_ref = TopicRef::new(&topic.topic, topic.topic_id, self.by_id);
            forgotten.extend(
                topic.partitions.iter().map(|&partition| Key { topic: topic_ref.clone(), partition }),
            );
        }
        if !forgotten.is_empty() {
            self.wants.retain(|key, _| !forgotten.contains(key));
        }
    }

    /// The partitions that were served go to the back, so that a size limit starves none.
    pub fn note_sent(&mut self, seen: &[Seen]) {
        for (want, seen) in self.wants.values_mut().zip(seen) {
            (want.sent, want.was_served) = (Some(seen.status), seen.size() > 0);
        }
        if self.next_epoch > 1 && !self.wants.values().is_sorted_by_key(|want| want.was_served) {
            self.wants.sort_by(|_, a, _, b| a.was_served.cmp(&b.was_served));
        }
    }
}

impl Sessions {
    pub fn new(slots: usize) -> Self {
        Self { slots, kept: Mutex::default() }
    }

    pub(super) fn open(&self, request: &FetchRequest, version: i16) -> Result<Session, ErrorCode> {
        let by_id = version >= FIRST_VERSION_BY_ID;
        if let FIRST_EPOCH | LAST_EPOCH = request.session_epoch {
            if request.session_id != NO_SESSION {
                self.kept.lock().take(request.session_id);
            }
            let wants_keeping = request.session_epoch == FIRST_EPOCH;
            let mut session = Session { next_epoch: 1, by_id, wants_keeping, ..Session::default() };
            session.update(request);
            return Ok(session);
        }
        let mut kept = self.kept.lock();
        match kept.sessions.get(&request.session_id).ok_or(ErrorCode::FetchSessionIdNotFound)? {
            known if known.next_epoch != request.session_epoch => {
                return Err(ErrorCode::InvalidFetchSessionEpoch);
            }
            known if known.by_id != by_id => return Err(ErrorCode::FetchSessionTopicIdError),
            _ => {}
        }
        let mut session = kept.take(request.session_id).expect("it was just found");
        drop(kept);
        session.next_epoch = Sequenced::advance(session.next_epoch, 1).max(1);
        session.update(request);
        session.forget(request);
        Ok(session)
    }

    /// Gives the session an id if it can be kept, and takes its id away if not.
    pub(super) fn has_room_for(&self, session: &mut Session) -> bool {
        if !session.wants_keeping || session.wants.is_empty() {
            session.id = NO_SESSION;
            return false;
        }
        let size_of_want = |key: &Key| size_of::<(Key, Want)>() + key.topic.name_and_id().0.len();
        session.bytes = session.wants.keys().map(size_of_want).sum();
        session.used_ms = clock::steady_ms();
        let mut kept = self.kept.lock();
        let is_new = session.id == NO_SESSION;
        let fits = |kept: &Kept| {
            kept.bytes + session.bytes <= MAX_BYTES && (!is_new || kept.sessions.len() < self.slots)
        };
        if !fits(&kept) {
            kept.sessions.retain(|_, other| session.used_ms.saturating_sub(other.used_ms) < STALE_AFTER_MS);
            kept.bytes = kept.sessions.values().map(|other| other.bytes).sum();
        }
        session.id = match fits(&kept) {
            false => NO_SESSION,
            true if is_new => fastrand::i32(1..),
            true => session.id,
        };
        session.id != NO_SESSION
    }

    pub(super) fn keep(&self, session: Session) {
        let mut kept = self.kept.lock();
        kept.take(session.id);
        kept.bytes += session.bytes;
        kept.sessions.insert(session.id, session);
    }
}

impl Kept {
    fn take(&mut self, id: i32) -> Option<Session> {
        self.sessions.remove(&id).inspect(|session| self.bytes -= session.bytes)
    }
}
