//! The data directory: its lock, its format and whose it is.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use tidelog_wire::BrokerId;
use uuid::Uuid;

use crate::Error;

const FORMAT: u32 = 1;
const IDENTITY: &str = "identity";
const LOCK: &str = "lock";
const METADATA: &str = "metadata.redb";
/// Present from a clean stop until the next start.
const STOPPED: &str = "stopped";

#[derive(Debug)]
pub struct DataDir {
    pub path: PathBuf,
    pub node: BrokerId,
    /// Tells this directory from an earlier one of the same node.
    pub id: Uuid,
    /// Known once the node has registered.
    pub cluster: Option<Uuid>,
    _lock: File,
}

fn unusable(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| {
        let cause = format!("cannot use {} as the data directory: {error}", path.display());
        Error::new(
            cause,
            "make it a directory that this user can write to, or choose another with --data-dir",
        )
    }
}

fn incomplete(path: &Path, what: &str) -> Error {
    let cause = format!("{} holds a broker's data, but {what}", path.display());
    Error::new(cause, "restore the whole directory from a backup, or move it away to start empty")
}

impl DataDir {
    /// Locks the directory, and sets it up if it is new.
    pub fn open(path: &Path, wanted_node: Option<BrokerId>) -> Result<Self, Error> {
        if path.join("meta.properties").exists() {
            let cause =
                format!("{} belongs to Apache Kafka, whose files Tidelog does not read", path.display());
            return Err(Error::new(cause, "give Tidelog a directory of its own with --data-dir"));
        }
        fs::create_dir_all(path).map_err(unusable(path))?;
        let lock = lock(path)?;
        let (node, id, cluster) = match fs::read(path.join(IDENTITY)) {
            Ok(bytes) => parse_identity(path, &String::from_utf8_lossy(&bytes))?,
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(unusable(path)(error)),
            Err(_) if has_logs(path) => return Err(incomplete(path, "no identity file")),
            Err(_) => found(path, wanted_node.unwrap_or(BrokerId(1))).map_err(unusable(path))?,
        };
        if let Some(wanted) = wanted_node.filter(|wanted| *wanted != node) {
            let cause = format!("{} belongs to node {node}, not to node {wanted}", path.display());
            return Err(Error::new(
                cause,
                format!("start it with --node-id {node}, or choose another --data-dir"),
            ));
        }
        if !path.join(METADATA).exists() {
            return Err(incomplete(path, &format!("no {METADATA}")));
        }
        Ok(Self { path: path.to_owned(), node, id, cluster, _lock: lock })
    }

    pub fn note_cluster(&self, cluster: Uuid) -> Result<(), Error> {
        write_identity(&self.path, (self.node, self.id, Some(cluster))).map_err(unusable(&self.path))
    }

    pub fn metadata(&self) -> PathBuf {
        self.path.join(METADATA)
    }

    /// Logs that the metadata does not name are deleted, and a voter must remember its votes, so
    /// only a directory that was never used may have blank metadata.
    pub fn check_blank(&self) -> Result<(), Error> {
        if has_logs(&self.path) || self.cluster.is_some() {
            Err(incomplete(&self.path, "its metadata is blank"))
        } else {
            Ok(())
        }
    }

    /// Says whether the last run stopped cleanly. Until [`Self::note_clean_stop`], this one has not.
    pub fn take_clean_stop(&self) -> Result<bool, Error> {
        match fs::remove_file(self.path.join(STOPPED)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            removed => {
                removed.and_then(|()| sync_dir(&self.path)).map(|()| true).map_err(unusable(&self.path))
            }
        }
    }

    pub fn note_clean_stop(&self) -> Result<(), Error> {
        File::create(self.path.join(STOPPED)).and_then(|_| sync_dir(&self.path)).map_err(unusable(&self.path))
    }
}

fn lock(path: &Path) -> Result<File, Error> {
    let mut options = File::options();
    let mut file =
        options.create(true).write(true).truncate(false).open(path.join(LOCK)).map_err(unusable(path))?;
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::Error(error)) => return Err(unusable(path)(error)),
        Err(TryLockError::WouldBlock) => {
            let holder =
                fs::read_to_string(path.join(LOCK)).ok().and_then(|pid| pid.trim().parse::<u32>().ok());
            let holder = holder.map(|pid| format!(" (process {pid})")).unwrap_or_default();
            let cause = format!("{} is in use by another broker{holder}", path.display());
            return Err(Error::new(cause, "stop that broker, or give this one its own --data-dir"));
        }
    }
    writeln!(file, "{:<10}", std::process::id()).map_err(unusable(path))?;
    Ok(file)
}

fn has_logs(path: &Path) -> bool {
    let mut entries = fs::read_dir(path.join("logs")).into_iter().flatten().flatten();
    entries.any(|entry| entry.path().is_dir())
}

fn sync_dir(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// The node's id, the directory's and the cluster's.
type Identity = (BrokerId, Uuid, Option<Uuid>);

/// The identity comes last, so that a directory which has one is whole.
fn found(path: &Path, node: BrokerId) -> io::Result<Identity> {
    let identity = (node, Uuid::new_v4(), None);
    File::options().create(true).append(true).open(path.join(METADATA))?;
    sync_dir(path)?;
    write_identity(path, identity)?;
    // The directory's own name may be new too. A parent that cannot be opened was not made here.
    path.canonicalize()?.ancestors().skip(1).for_each(|parent| drop(sync_dir(parent)));
    Ok(identity)
}

fn write_identity(path: &Path, (node, id, cluster): Identity) -> io::Result<()> {
    let draft = path.join(IDENTITY).with_extension("new");
    let cluster = cluster.map(|cluster| format!("cluster.id={cluster}\n")).unwrap_or_default();
    let mut file = File::create(&draft)?;
    file.write_all(format!("format={FORMAT}\nnode.id={node}\ndirectory.id={id}\n{cluster}").as_bytes())?;
    file.sync_all()?;
    fs::rename(draft, path.join(IDENTITY))?;
    sync_dir(path)
}

fn parse_identity(path: &Path, text: &str) -> Result<Identity, Error> {
    let field = |name: &str| text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
    let format = field("format").and_then(|format| format.parse::<u32>().ok());
    if let Some(newer) = format.filter(|format| *format > FORMAT) {
        let cause = format!("{} is in format {newer}, and this Tidelog reads up to {FORMAT}", path.display());
        return Err(Error::new(cause, "run the newer Tidelog that wrote it"));
    }
    let identity = || {
        let cluster = field("cluster.id").map(str::parse).transpose().ok()?;
        Some((BrokerId(field("node.id")?.parse().ok()?), field("directory.id")?.parse().ok()?, cluster))
    };
    format.and(identity()).ok_or_else(|| incomplete(path, "its identity file is damaged"))
}
