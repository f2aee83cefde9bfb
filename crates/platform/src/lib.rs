//! The calls that only Linux has. Each has a fallback that any Unix can run, which is slower and as safe.
//!
//! No other crate may name an operating system. This one knows nothing of logs or requests.

#[cfg(target_os = "linux")]
mod linux;
mod portable;

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

#[cfg(target_os = "linux")]
use self::linux as native;
#[cfg(not(target_os = "linux"))]
use self::portable as native;

/// macOS reports no hard limit, and may refuse a soft one above this.
const MODEST_FILE_LIMIT: u64 = 10_240;

static IS_PORTABLE: AtomicBool = AtomicBool::new(false);

/// Has the whole process use the fallbacks from now on.
pub fn use_fallbacks() {
    IS_PORTABLE.store(true, Relaxed);
}

macro_rules! calls {
    ($($(#[$doc:meta])* fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        $(#[$doc])*
        pub fn $name($($argument: $type),*) $(-> $result)? {
            let call = if IS_PORTABLE.load(Relaxed) { portable::$name } else { native::$name };
            call($($argument),*)
        }
    )*};
}

calls! {
    /// The machine's memory, or its container's where that is less, if it is known.
    fn memory_bytes() -> Option<usize>;

    /// Whether reading the range seems not to need the device. In doubt, it does.
    fn is_cached(file: &File, range: Range<u64>) -> bool;

    /// Drops what is synced of the range from the page cache, where that can be asked for.
    fn uncache(file: &File, range: Range<u64>);

    /// Syncs the whole file system that holds `file`. `None` where no call does so and reports failures.
    fn sync_file_system(file: &File) -> Option<io::Result<()>>;

    /// Writes to a socket. With `more`, the bytes may wait for the next ones.
    fn send(socket: BorrowedFd<'_>, bytes: &[u8], more: bool) -> io::Result<usize>;

    /// Writes the start of a range of a file to a socket, and gives how much that was.
    fn send_file(socket: BorrowedFd<'_>, file: &File, range: Range<u64>) -> io::Result<usize>;
}

/// Gives how many files this process may then have open.
pub fn raise_file_limit() -> usize {
    let limit = getrlimit(Resource::Nofile);
    if setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).is_err()
        && limit.current.is_some_and(|files| files < MODEST_FILE_LIMIT)
    {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(MODEST_FILE_LIMIT), ..limit });
    }
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |files| files as usize)
}

#[cfg(test)]
mod tests {
    use std::io::{ErrorKind, Read, Write};
    use std::os::fd::AsFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn a_range_arrives_whole_through_a_socket_that_keeps_filling_up() {
        let (mut file, bytes) =
            (tempfile::tempfile().unwrap(), Vec::from_iter((0..3_000_000).map(|it| (it % 251) as u8)));
        file.write_all(&bytes).unwrap();
        for send_file in [native::send_file, portable::send_file] {
            let (near, mut far) = UnixStream::pair().unwrap();
            near.set_nonblocking(true).unwrap();
            let (mut left, mut arrived, mut buffer) = (7..2_999_000, Vec::new(), [0; 50_000]);
            while !left.is_empty() {
                match send_file(near.as_fd(), &file, left.clone()) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {
                        let count = far.read(&mut buffer).unwrap();
                        arrived.extend(&buffer[..count]);
                    }
                    sent => left.start += sent.unwrap() as u64,
                }
            }
            assert_eq!(send_file(near.as_fd(), &file, 3_000_000..3_000_001).unwrap(), 0);
            drop(near);
            far.read_to_end(&mut arrived).unwrap();
            assert!(arrived == bytes[7..2_999_000]);
        }
    }
}
