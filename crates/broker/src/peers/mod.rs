//! The node-to-node protocol: connections that begin with a greeting, and the calls that they carry.

mod greeting;
mod line;
mod seeds;
mod server;

pub use greeting::{Greeting, Identity, Purpose};
pub use line::{Line, RaftDialer, dial};
pub use seeds::Seeds;
pub use server::{Handoffs, IncomingLink, MAX_IDLE, serve};

use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidelog_transport::Stream;
use tidelog_wire::Refusal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::control::{Business, Outcome, Pulse};

pub const MAX_CALL_BYTES: u32 = 256 << 20;

#[derive(Serialize, Deserialize)]
pub enum Call {
    Raft(Vec<u8>),
    Pulse(Pulse),
    Controller(Business),
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Raft(Vec<u8>),
    Pulse(Pulse),
    Controller(Result<Outcome, Refusal>),
}

pub async fn send(stream: &mut Stream, message: &impl Serialize) -> io::Result<()> {
    let mut frame = postcard::to_extend(message, vec![0; 4]).expect("plain data serialises");
    let size = frame.len() as u32 - 4;
    frame[..4].copy_from_slice(&size.to_be_bytes());
    stream.write_all(&frame).await?;
    stream.flush().await
}

/// Memory follows the bytes that arrive, not the size that was declared.
pub async fn receive<T: DeserializeOwned>(stream: &mut Stream, max_bytes: u32) -> io::Result<T> {
    let size = stream.read_u32().await?;
    if size > max_bytes {
        return Err(io::Error::other(format!("a message of {size} bytes is too large")));
    }
    let mut frame = Vec::with_capacity(size.min(4096) as usize);
    stream.take(size.into()).read_to_end(&mut frame).await?;
    postcard::from_bytes(&frame).map_err(io::Error::other)
}
