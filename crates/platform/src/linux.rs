use std::fs::File;
use std::io::{self, IoSliceMut};
use std::num::NonZero;
use std::ops::Range;
use std::os::fd::BorrowedFd;

use nix::sys::resource::{UsageWho, getrusage};
use rustix::fs::{Advice, fadvise, sendfile, syncfs};
use rustix::io::{ReadWriteFlags, preadv2};
use rustix::net::SendFlags;

const PROBE_EVERY_BYTES: usize = 256 << 10;

pub fn memory_bytes() -> Option<usize> {
    let machine = rustix::system::sysinfo();
    Some((machine.totalram as usize).saturating_mul(machine.mem_unit as usize))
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
