//! A connection's outgoing bytes, with holes that the kernel fills straight from segment files.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use tidelog_storage::Slice;
use tidelog_transport::Writer;
use tidelog_wire::frame::SIZE_BYTES;
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::Close;

/// Replies are sent when this much has gathered, and a larger buffer is not kept for an idle client.
const GATHER_BYTES: usize = 64 << 10;

#[derive(Debug, Default)]
pub struct Outbox {
    pub bytes: Vec<u8>,
    /// Each slice goes before the byte at its position. In order.
    pub holes: Vec<(usize, Slice)>,
}

impl Outbox {
    pub(super) fn is_full(&self) -> bool {
        self.bytes.len() >= GATHER_BYTES
    }

    /// Where the last reply starts and how large it is, if it answers this request.
    pub(super) fn last_reply(&self, correlation_id: i32) -> Option<(usize, usize)> {
        let field = |at: usize| Some(i32::from_be_bytes(*self.bytes.get(at..)?.first_chunk()?));
        let mut start = 0;
        loop {
            // A reply with holes is longer than its bytes here, and none follows it.
            let size = SIZE_BYTES + field(start)? as u32 as usize;
            if start + size >= self.bytes.len() {
                return (field(start + SIZE_BYTES)? == correlation_id).then_some((start, size));
            }
            start += size;
        }
    }

    pub(super) fn shrink(&mut self) {
        self.bytes.shrink_to(0);
    }

    /// A client that takes nothing for `patience` is gone. After an error the outbox is empty.
    pub(super) async fn flush(&mut self, writer: &mut Writer<'_>, patience: Duration) -> Result<(), Close> {
        if self.bytes.is_empty() {
            return Ok(());
        }
        let mut bytes = std::mem::take(&mut self.bytes);
        let holes = std::mem::take(&mut self.holes);
        match writer.plain() {
            Some(stream) => {
                let mut sent = 0;
                for (position, slice) in holes {
                    send(stream, &bytes[sent..position], true, patience).await?;
                    send_slice(stream, slice, patience).await?;
                    sent = position;
                }
                send(stream, &bytes[sent..], false, patience).await?;
            }
            None => Box::pin(copy(writer, &bytes, holes, patience)).await?,
        }
        bytes.clear();
        bytes.shrink_to(GATHER_BYTES);
        self.bytes = bytes;
        Ok(())
    }
}

async fn write(
    stream: &TcpStream,
    patience: Duration,
    mut call: impl FnMut() -> io::Result<usize>,
) -> Result<usize, Close> {
    loop {
        match stream.try_io(Interest::WRITABLE, &mut call) {
            Ok(0) => return Err(Close::Gone),
            Ok(count) => return Ok(count),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                timeout(patience, stream.writable()).await.or(Err(Close::Gone))??;
            }
            Err(error) => return Err(error.into()),
        }
    }
}

async fn send(stream: &TcpStream, mut bytes: &[u8], more: bool, patience: Duration) -> Result<(), Close> {
    while !bytes.is_empty() {
        let count = write(stream, patience, || tidelog_platform::send(stream.as_fd(), bytes, more)).await?;
        bytes = &bytes[count..];
    }
    Ok(())
}

async fn send_slice(stream: &TcpStream, slice: Slice, patience: Duration) -> Result<(), Close> {
    let file = slice.file.os_handle()?.expect("the broker's files are the operating system's");
    let mut left = slice.range;
    while !left.is_empty() {
        let send = || tidelog_platform::send_file(stream.as_fd(), &file, left.clone());
        left.start += write(stream, patience, send).await? as u64;
    }
    Ok(())
}

/// For a connection that the kernel cannot send files to. They pass through a small buffer.
async fn copy(
    writer: &mut Writer<'_>,
    bytes: &[u8],
    holes: Vec<(usize, Slice)>,
    patience: Duration,
) -> Result<(), Close> {
    let (mut sent, mut chunk) = (0, Vec::new());
    for (position, Slice { file, range, .. }) in holes {
        put(writer, &bytes[sent..position], patience).await?;
        for start in range.clone().step_by(GATHER_BYTES) {
            chunk.clear();
            file.read_into(start..range.end.min(start + GATHER_BYTES as u64), &mut chunk)?;
            put(writer, &chunk, patience).await?;
        }
        sent = position;
    }
    put(writer, &bytes[sent..], patience).await?;
    Ok(timeout(patience, writer.flush()).await.or(Err(Close::Gone))??)
}

async fn put(writer: &mut Writer<'_>, bytes: &[u8], patience: Duration) -> Result<(), Close> {
    for part in bytes.chunks(GATHER_BYTES) {
        timeout(patience, writer.write_all(part)).await.or(Err(Close::Gone))??;
    }
    Ok(())
}
