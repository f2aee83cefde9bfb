use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;

/// What the socket does not take is read again, so this stays below the usual size of its buffer.
const COPY_BYTES: u64 = 64 << 10;

pub fn memory_bytes() -> Option<usize> {
    None
}

pub fn is_cached(_: &File, _: Range<u64>) -> bool {
    false
}

pub fn uncache(_: &File, _: Range<u64>) {}

pub fn sync_file_system(_: &File) -> Option<io::Result<()>> {
    None
}

/// A Rust program ignores SIGPIPE, so a closed socket gives an error.
pub fn send(socket: BorrowedFd<'_>, bytes: &[u8], _more: bool) -> io::Result<usize> {
    Ok(rustix::io::write(socket, bytes)?)
}

pub fn send_file(socket: BorrowedFd<'_>, file: &File, range: Range<u64>) -> io::Result<usize> {
    let mut bytes = vec![0; COPY_BYTES.min(range.end - range.start) as usize];
    match file.read_at(&mut bytes, range.start)? {
        0 => Ok(0),
        count => send(socket, &bytes[..count], false),
    }
}
