//! Replies: JSON, errors, and bodies that are too large to build in memory.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tidelog_wire::{ErrorCode, Refusal};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout, timeout_at};

use crate::Site;

const JSON: &str = "application/json";
const CHUNK_BYTES: usize = 256 << 10;
const CHUNKS_AHEAD: usize = 4;
/// How long a client may take over a reply, and how long one waits for its turn.
const PATIENCE: Duration = Duration::from_secs(30);

pub type Reply = Result<Response, Problem>;

#[derive(Debug, Serialize, JsonSchema)]
pub struct Problem {
    #[serde(skip)]
    pub status: StatusCode,
    pub error: String,
}

impl Problem {
    pub fn new(status: StatusCode, error: impl ToString) -> Self {
        Self { status, error: error.to_string() }
    }
}

pub fn is_denial(code: ErrorCode) -> bool {
    use ErrorCode::*;
    matches!(code, ClusterAuthorizationFailed | GroupAuthorizationFailed | TopicAuthorizationFailed)
}

impl From<Refusal> for Problem {
    fn from(Refusal { code, message }: Refusal) -> Self {
        let status = match code {
            ErrorCode::ResourceNotFound | ErrorCode::GroupIdNotFound => StatusCode::NOT_FOUND,
            ErrorCode::SaslAuthenticationFailed => StatusCode::UNAUTHORIZED,
            _ if is_denial(code) => StatusCode::FORBIDDEN,
            _ if code.is_retriable() => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        };
        Self::new(status, message)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        json(self.status, &self)
    }
}

pub fn json(status: StatusCode, value: &impl Serialize) -> Response {
    (status, [(CONTENT_TYPE, JSON)], serde_json::to_vec(value).expect("plain data serialises"))
        .into_response()
}

pub fn query<T: DeserializeOwned>(uri: &Uri) -> Result<T, Problem> {
    serde_urlencoded::from_str(uri.query().unwrap_or_default())
        .map_err(|error| Problem::new(StatusCode::BAD_REQUEST, format!("the query is wrong: {error}")))
}

/// Hands chunks to the connection, from a thread that may block.
pub struct Pipe {
    chunks: mpsc::Sender<Bytes>,
    deadline: Instant,
    runtime: Handle,
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sending = self.chunks.send(Bytes::copy_from_slice(bytes));
        let sent = self.runtime.block_on(async { timeout_at(self.deadline, sending).await })?;
        sent.map(|()| bytes.len()).or(Err(io::ErrorKind::BrokenPipe.into()))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub type Out = BufWriter<Pipe>;

impl Site {
    /// Waits for a turn, gets the data, and writes it as fast as the client reads.
    pub(crate) async fn stream<T: Send + 'static>(
        &self,
        content_type: &'static str,
        data: impl Future<Output = Result<T, Refusal>>,
        write: impl FnOnce(&T, &mut Out) -> io::Result<()> + Send + 'static,
    ) -> Reply {
        let Ok(Ok(turn)) = timeout(PATIENCE, self.writers.clone().acquire_owned()).await else {
            return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, "too many replies are being written"));
        };
        let data = data.await?;
        let ((chunks, waiting), (finish, finished)) = (mpsc::channel(CHUNKS_AHEAD), oneshot::channel());
        let pipe = Pipe { chunks, deadline: Instant::now() + PATIENCE, runtime: Handle::current() };
        tokio::task::spawn_blocking(move || {
            let mut out = BufWriter::with_capacity(CHUNK_BYTES, pipe);
            let _ = finish.send(write(&data, &mut out).and_then(|()| out.flush()));
            drop(turn);
        });
        // A reply that was cut short must not end like a whole one.
        let body = futures_util::stream::try_unfold((waiting, finished), async |(mut waiting, finished)| {
            match waiting.recv().await {
                Some(chunk) => Ok(Some((chunk, (waiting, finished)))),
                None => finished.await.map_err(io::Error::other)?.map(|()| None),
            }
        });
        Ok(([(CONTENT_TYPE, content_type)], Body::from_stream(body)).into_response())
    }

    pub(crate) async fn stream_json<T: Serialize + Send + 'static>(
        &self,
        data: impl Future<Output = Result<T, Refusal>>,
    ) -> Reply {
        self.stream(JSON, data, |data, out| Ok(serde_json::to_writer(out, data)?)).await
    }
}
