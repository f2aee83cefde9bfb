//! Raft's durable state, in a redb file: the log, the vote and the latest snapshot.

use std::fmt::Debug;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::ops::RangeBounds;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use openraft::storage::{LogFlushed, RaftLogStorage};
use openraft::{AnyError, Entry, LogId, LogState, RaftLogReader, StorageError, StorageIOError, Vote};
use redb::{Database, DatabaseError, ReadableDatabase, ReadableTable, Table, TableDefinition};

use crate::format::Written;
use crate::{Error, Types, VoterId};

const ENTRIES: TableDefinition<u64, &[u8]> = TableDefinition::new("entries");
const VALUES: TableDefinition<&str, &[u8]> = TableDefinition::new("values");
const VOTE: &str = "vote";
const COMMITS: &str = "commits";
const PURGED: &str = "purged";
pub(crate) const SNAPSHOT: &str = "snapshot";

/// The log is read once, at start, so a cache would only hold memory.
const CACHE_BYTES: usize = 256 << 10;

pub(crate) type Stored<T> = Result<T, StorageError<VoterId>>;
type Fallible<T> = Result<T, Box<dyn std::error::Error>>;
type Entries<'a> = Table<'a, u64, &'static [u8]>;
type Values<'a> = Table<'a, &'static str, &'static [u8]>;

#[derive(Clone)]
pub(crate) struct Store {
    database: Arc<Database>,
    /// Repeats how many commits the database has had. One bit, which no checksum covers, tells redb which of its
    /// last two commits counts. This is written after the commit and never synced, so it can only lag.
    tally: Arc<File>,
}

/// The store's files. Copy both or neither.
pub fn files(path: &Path) -> [PathBuf; 2] {
    [path.to_owned(), path.with_extension(COMMITS)]
}

#[derive(Clone, Copy, Default)]
struct Commits(u64);

impl Written for Commits {
    /// Of a fixed size, so that each overwrites the last.
    type Form = [u8; 8];

    fn to_form(self) -> Self::Form {
        self.0.to_be_bytes()
    }

    fn from_form(bytes: Self::Form) -> Self {
        Self(u64::from_be_bytes(bytes))
    }
}

/// redb cannot open a file whose creation was cut short, so the file gets its name only when it is whole.
fn create(path: &Path) -> Fallible<()> {
    let draft = path.with_extension("new");
    let file = File::create(&draft)?;
    drop(Database::create(&draft)?);
    file.sync_all()?;
    File::create(path.with_extension(COMMITS))?.sync_all()?;
    fs::rename(draft, path)?;
    Ok(File::open(path.with_file_name("."))?.sync_all()?)
}

fn unopenable(error: DatabaseError) -> Error {
    use ErrorKind::{InvalidData, UnexpectedEof};
    match &error {
        DatabaseError::Storage(redb::StorageError::Corrupted(_)) | DatabaseError::UpgradeRequired(_) => {
            Error::damage(error)
        }
        DatabaseError::Storage(redb::StorageError::Io(cause))
            if matches!(cause.kind(), InvalidData | UnexpectedEof) =>
        {
            Error::damage(error)
        }
        _ => Error::new(error),
    }
}

impl Store {
    /// A file that is missing or empty becomes a blank store.
    pub fn open(path: &Path) -> Result<Self, Error> {
        if !path.try_exists().map_err(Error::new)? || fs::metadata(path).map_err(Error::new)?.len() == 0 {
            create(path).map_err(Error::new)?;
        }
        let database =
            Database::builder().set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true).create(path);
        let database = Arc::new(database.map_err(unopenable)?);
        let tally = path.with_extension(COMMITS);
        let noted = fs::read(&tally).ok().and_then(|bytes| Commits::decode(&bytes).ok()).unwrap_or_default();
        let tally = File::options().write(true).create(true).truncate(false).open(tally);
        let store = Self { database, tally: tally.map_err(Error::new)?.into() };
        // A blank store has no table to read.
        let Commits(held) = store.get(COMMITS).ok().flatten().unwrap_or_default();
        if held < noted.0 {
            return Err(Error::damage(format!("it holds {held} commits, and once had {}", noted.0)));
        }
        store.write(|_, _| Ok(())).map_err(Error::new)?;
        Ok(store)
    }

    /// One transaction, synced before this returns.
    fn write(&self, change: impl FnOnce(&mut Entries<'_>, &mut Values<'_>) -> Fallible<()>) -> Stored<()> {
        let attempt = || -> Fallible<()> {
            let mut transaction = self.database.begin_write()?;
            // Otherwise damage to the last commit passes for a torn write, and a vote or an entry is forgotten.
            transaction.set_two_phase_commit(true);
            let mut values = transaction.open_table(VALUES)?;
            change(&mut transaction.open_table(ENTRIES)?, &mut values)?;
            let before = values.get(COMMITS)?.map(|bytes| Commits::decode(bytes.value())).transpose()?;
            let commits = Commits(before.unwrap_or_default().0 + 1);
            put(&mut values, COMMITS, commits)?;
            drop(values);
            transaction.commit()?;
            _ = self.tally.write_all_at(&commits.encode(), 0);
            Ok(())
        };
        attempt().map_err(|error| StorageIOError::write(AnyError::error(error)).into())
    }

    fn read<T>(&self, look: impl FnOnce(redb::ReadTransaction) -> Fallible<T>) -> Stored<T> {
        let attempt = || look(self.database.begin_read()?);
        attempt().map_err(|error| StorageIOError::read(AnyError::error(error)).into())
    }

    pub fn get<T: Written>(&self, key: &str) -> Stored<Option<T>> {
        self.read(|transaction| {
            let table = transaction.open_table(VALUES)?;
            Ok(table.get(key)?.map(|bytes| Written::decode(bytes.value())).transpose()?)
        })
    }

    pub fn entries(&self, range: impl RangeBounds<u64>) -> Stored<Vec<Entry<Types>>> {
        self.read(|transaction| {
            let table = transaction.open_table(ENTRIES)?;
            let rows = table.range((range.start_bound().cloned(), range.end_bound().cloned()))?;
            rows.map(|row| Ok(Written::decode(row?.1.value())?)).collect()
        })
    }

    pub fn set(&self, key: &str, value: impl Written) -> Stored<()> {
        self.write(|_, values| put(values, key, value))
    }
}

fn put(values: &mut Values<'_>, key: &str, value: impl Written) -> Fallible<()> {
    values.insert(key, &value.encode()[..])?;
    Ok(())
}

impl RaftLogReader<Types> for Store {
    async fn try_get_log_entries<R>(&mut self, range: R) -> Stored<Vec<Entry<Types>>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.entries(range)
    }
}

impl RaftLogStorage<Types> for Store {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> Stored<LogState<Types>> {
        let last_purged_log_id = self.get(PURGED)?;
        let last: Option<Entry<Types>> = self.read(|transaction| {
            let table = transaction.open_table(ENTRIES)?;
            Ok(table.last()?.map(|(_, bytes)| Written::decode(bytes.value())).transpose()?)
        })?;
        Ok(LogState {
            last_log_id: last.map(|entry| entry.log_id).or(last_purged_log_id),
            last_purged_log_id,
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote<VoterId>) -> Stored<()> {
        self.set(VOTE, *vote)
    }

    async fn read_vote(&mut self) -> Stored<Option<Vote<VoterId>>> {
        self.get(VOTE)
    }

    async fn append<I>(&mut self, new: I, callback: LogFlushed<Types>) -> Stored<()>
    where
        I: IntoIterator<Item = Entry<Types>> + Send,
    {
        self.write(|entries, _| {
            for entry in new {
                entries.insert(entry.log_id.index, &entry.encode()[..])?;
            }
            Ok(())
        })?;
        callback.log_io_completed(Ok(()));
        Ok(())
    }

    async fn truncate(&mut self, from: LogId<VoterId>) -> Stored<()> {
        self.write(|entries, _| Ok(entries.retain_in(from.index.., |_, _| false)?))
    }

    async fn purge(&mut self, through: LogId<VoterId>) -> Stored<()> {
        self.write(|entries, values| {
            entries.retain_in(..=through.index, |_, _| false)?;
            put(values, PURGED, through)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_creation_that_was_cut_short_is_begun_again_and_never_made_in_place() {
        let dir = tempfile::tempdir().unwrap();
        let (path, torn) = (dir.path().join("raft"), [0; 8192]);
        let in_place = File::create(&path).unwrap();
        fs::write(path.with_extension("new"), torn).unwrap();
        drop(Store::open(&path).unwrap());
        assert_eq!(in_place.metadata().unwrap().len(), 0);

        fs::write(&path, torn).unwrap();
        assert!(Store::open(&path).is_err(), "a damaged store must not pass for a blank one");
    }

    #[test]
    fn a_flipped_byte_is_harmless_or_called_damage_and_never_takes_a_vote_back() {
        let dir = tempfile::tempdir().unwrap();
        let (path, copy) = (dir.path().join("raft"), dir.path().join("copy"));
        let store = Store::open(&path).unwrap();
        let votes = [1, 2].map(|term| Vote::new(term, VoterId::default()));
        votes.iter().for_each(|vote| store.set(VOTE, *vote).unwrap());
        // As a crash leaves it.
        let bytes = fs::read(&path).unwrap();

        let mut found = 0;
        let used = (0..bytes.len()).step_by(4096).filter(|page| bytes[*page] != 0);
        let anywhere = used.flat_map(|page| [0, 12, 40, 100, 200].map(|place| (page + place, 0x10)));
        // The byte that chooses between the last two commits.
        for (place, mask) in anywhere.chain([1, 2, 4, 5, 8].map(|mask| (9, mask))) {
            let mut damaged = bytes.clone();
            damaged[place] ^= mask;
            fs::write(&copy, damaged).unwrap();
            fs::copy(&files(&path)[1], &files(&copy)[1]).unwrap();
            match Store::open(&copy) {
                Ok(store) => assert_eq!(store.get(VOTE).unwrap(), Some(votes[1]), "byte {place}"),
                Err(error) if error.is_damage => found += 1,
                Err(error) => panic!("byte {place}: {error}"),
            }
        }
        assert!(found > 0);
    }
}
