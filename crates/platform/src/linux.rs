use std::fs::File;
use std::io::{self, IoSliceMut};
use std::num::NonZero;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::Path;

use nix::sys::resource::{UsageWho, getrusage};
use rustix::fs::{Advice, fadvise, sendfile, syncfs};
use rustix::io::{ReadWriteFlags, preadv2};
use rustix::net::SendFlags;

const PROBE_EVERY_BYTES: usize = 256 << 10;

pub fn memory_bytes() -> Option<usize> {
    let machine = rustix::system::sysinfo();
    let installed = (machine.totalram as usize).saturating_mul(machine.mem_unit as usize);
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    Some(installed.min(group_limit(&groups, Path::new("/sys/fs/cgroup")).unwrap_or(usize::MAX)))
}

/// A limit on any control group above the process's own counts too.
fn group_limit(groups: &str, root: &Path) -> Option<usize> {
    let limit_of = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let (tree, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                (root.join("memory"), "memory.limit_in_bytes")
            }
            _ => return None,
        };
        let read = |dir: &Path| std::fs::read_to_string(tree.join(dir).join(file)).ok()?.trim().parse().ok();
        Path::new(path.trim_start_matches('/')).ancestors().filter_map(read).min()
    };
    groups.lines().filter_map(limit_of).min()
}

pub fn is_cached(file: &File, range: Range<u64>) -> bool {
    let last = range.end.saturating_sub(1);
    // A probe that misses starts a read, and a fast device may finish that in time for it to succeed.
    let blocks_read = || getrusage(UsageWho::RUSAGE_THREAD).map(|usage| usage.block_reads());
    let before = blocks_read();
    let is_there = range.step_by(PROBE_EVERY_BYTES).chain([last]).all(|position| {
        preadv2(file, &mut [IoSliceMut::new(&mut [0])], position, ReadWriteFlags::NOWAIT) == Ok(1)
    });
    is_there && blocks_read() == before
}

pub fn uncache(file: &File, range: Range<u64>) {
    if let Some(size) = NonZero::new(range.end - range.start) {
        let _ = fadvise(file, range.start, Some(size), Advice::DontNeed);
    }
}

pub fn sync_file_system(file: &File) -> Option<io::Result<()>> {
    Some(syncfs(file).map_err(io::Error::from))
}

pub fn send(socket: BorrowedFd<'_>, bytes: &[u8], more: bool) -> io::Result<usize> {
    let more = if more { SendFlags::MORE } else { SendFlags::empty() };
    Ok(rustix::net::send(socket, bytes, more | SendFlags::NOSIGNAL)?)
}

pub fn send_file(
    socket: BorrowedFd<'_>,
    file: &File,
    Range { mut start, end }: Range<u64>,
) -> io::Result<usize> {
    let size = (end - start) as usize;
    Ok(sendfile(socket, file, Some(&mut start), size)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_control_group_counts() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(root.path().join("pod/broker")).unwrap();
        for (dir, limit) in [("pod", "536870912\n"), ("pod/broker", "max\n")] {
            std::fs::write(root.path().join(dir).join("memory.max"), limit).unwrap();
        }
        assert_eq!(group_limit("1:cpu:/\n0::/pod/broker\n", root.path()), Some(512 << 20));
        assert_eq!(group_limit("4:memory:/elsewhere\n", root.path()), None);
    }
}
