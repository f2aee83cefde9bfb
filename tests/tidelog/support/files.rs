//! A broker's files, and ways to harm them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::Broker;
use super::requests::Topic;

/// The data files of the topic's first partition, oldest first.
pub fn segments(broker: &Broker, topic: &Topic) -> Vec<PathBuf> {
    let name = format!("{}-0.{}", topic.name.as_str(), tidelog_wire::TopicId(topic.id));
    let entries = fs::read_dir(broker.data_dir().join("logs").join(name)).unwrap();
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "log"));
    files.sort();
    files
}

/// Changes one bit in place.
pub fn flip(path: &Path, position: usize) {
    let (file, mut byte) = (File::options().read(true).write(true).open(path).unwrap(), [0]);
    file.read_exact_at(&mut byte, position as u64).unwrap();
    file.write_all_at(&[byte[0] ^ 4], position as u64).unwrap();
}

/// Every file under `dir`.
pub fn contents(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| {
        if path.is_dir() { contents(&path) } else { [(path.clone(), fs::read(path).unwrap())].into() }
    };
    paths.flat_map(read).collect()
}

pub fn copy(from: &Path, to: &Path) {
    for (path, bytes) in contents(from) {
        let path = to.join(path.strip_prefix(from).unwrap());
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, bytes)).unwrap();
    }
}
