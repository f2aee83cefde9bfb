//! The data directory: its lock, its format and whose it is.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use tidelog_wire::BrokerId;
use uuid::Uuid;

use crate::{Error, space};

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
    /// Its id before its metadata was damaged, until it has registered under the new one.
    pub former_id: Option<Uuid>,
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
        if path.join("format").exists() && !path.join(IDENTITY).exists() {
            let cause = format!("{} belongs to `tidelog monitor`", path.display());
            return Err(Error::new(cause, "give the broker a directory of its own with --data-dir"));
        }
        if let Ok(bytes) = fs::read(path.join(IDENTITY)) {
            // A newer format is refused before anything is written.
            parse_identity(path, &String::from_utf8_lossy(&bytes))?;
        }
        space::draw_on_reserve(path);
        fs::create_dir_all(path).map_err(unusable(path))?;
        let lock = lock(path)?;
        let Identity { node, id, former_id, cluster } = match fs::read(path.join(IDENTITY)) {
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
        Ok(Self { path: path.to_owned(), node, id, former_id, cluster, _lock: lock })
    }

    /// Locks a directory that a broker has used, and changes nothing in it.
    pub fn open_stopped(path: &Path) -> Result<Self, Error> {
        let text = fs::read(path.join(IDENTITY)).map_err(|error| {
            let cause = format!("{} is not a broker's data directory: {IDENTITY}: {error}", path.display());
            Error::new(cause, "name the directory that `tidelog serve` was given, with --data-dir")
        })?;
        let Identity { node, id, former_id, cluster } =
            parse_identity(path, &String::from_utf8_lossy(&text))?;
        let lock =
            File::open(path.join(LOCK)).or_else(|_| File::create(path.join(LOCK))).map_err(unusable(path))?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(Error::new(
                format!("{} is in use by a broker", path.display()),
                "stop that broker first",
            ));
        }
        Ok(Self { path: path.to_owned(), node, id, former_id, cluster, _lock: lock })
    }

    /// Sets the metadata aside and gives where it is. A voter that has forgotten its votes must be somebody else,
    /// so the id changes first.
    pub fn replace_metadata(&mut self) -> Result<PathBuf, Error> {
        (self.former_id, self.id) = (self.former_id.or(Some(self.id)), Uuid::new_v4());
        let Self { path, node, id, former_id, cluster, .. } = &*self;
        let (kept, blank) =
            (path.join(METADATA).with_extension("damaged"), path.join(METADATA).with_extension("new"));
        let replace = || {
            write_identity(
                path,
                &Identity { node: *node, id: *id, former_id: *former_id, cluster: *cluster },
            )?;
            let _ = fs::remove_file(&kept);
            fs::hard_link(path.join(METADATA), &kept)
                .or_else(|_| fs::copy(path.join(METADATA), &kept).map(drop))?;
            File::create(&blank)?;
            fs::rename(&blank, path.join(METADATA))?;
            sync_dir(path)
        };
        replace().map(|()| kept.clone()).map_err(unusable(path))
    }

    pub fn note_cluster(&self, cluster: Uuid) -> Result<(), Error> {
        let identity = Identity { node: self.node, id: self.id, former_id: None, cluster: Some(cluster) };
        write_identity(&self.path, &identity).map_err(unusable(&self.path))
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

pub struct Identity {
    node: BrokerId,
    id: Uuid,
    former_id: Option<Uuid>,
    cluster: Option<Uuid>,
}

/// The identity comes last, so that a directory which has one is whole.
fn found(path: &Path, node: BrokerId) -> io::Result<Identity> {
    let identity = Identity { node, id: Uuid::new_v4(), former_id: None, cluster: None };
    File::options().create(true).append(true).open(path.join(METADATA))?;
    sync_dir(path)?;
    write_identity(path, &identity)?;
    // The directory's own name may be new too. A parent that cannot be opened was not made here.
    path.canonicalize()?.ancestors().skip(1).for_each(|parent| drop(sync_dir(parent)));
    Ok(identity)
}

fn write_identity(path: &Path, Identity { node, id, former_id, cluster }: &Identity) -> io::Result<()> {
    let draft = path.join(IDENTITY).with_extension("new");
    let line = |name, id: &Option<Uuid>| id.map(|id| format!("{name}={id}\n")).unwrap_or_default();
    let rest = line("former.directory.id", former_id) + &line("cluster.id", cluster);
    let mut file = File::create(&draft)?;
    file.write_all(format!("format={FORMAT}\nnode.id={node}\ndirectory.id={id}\n{rest}").as_bytes())?;
    file.sync_all()?;
    fs::rename(draft, path.join(IDENTITY))?;
    sync_dir(path)
}

pub fn parse_identity(path: &Path, text: &str) -> Result<Identity, Error> {
    let field = |name: &str| text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
    let format = field("format").and_then(|format| format.parse::<u32>().ok());
    if let Some(newer) = format.filter(|format| *format > FORMAT) {
        let cause = format!("{} is in format {newer}, and this Tidelog reads up to {FORMAT}", path.display());
        return Err(Error::new(cause, "run the newer Tidelog that wrote it"));
    }
    let identity = || {
        let optional = |name| field(name).map(str::parse).transpose().ok();
        Some(Identity {
            node: BrokerId(field("node.id")?.parse().ok()?),
            id: field("directory.id")?.parse().ok()?,
            former_id: optional("former.directory.id")?,
            cluster: optional("cluster.id")?,
        })
    };
    format.and(identity()).ok_or_else(|| incomplete(path, "its identity file is damaged"))
}
