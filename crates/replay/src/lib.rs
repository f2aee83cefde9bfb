//! Moves a consumer group: plans where its offsets are to go, previews that, and carries it out.
//!
//! It works through a [`tidelog_client::Client`], so it serves a command and a web page alike, and stopped
//! groups of Apache Kafka too. It prints nothing and opens no file.
//!
//! [`Preview::new`] only reads. [`Preview::execute`] writes, all or nothing, and reads the result back.
//! Names in sentences have their control characters escaped; they are not escaped for HTML.

pub mod advice;
mod aim;
mod error;
mod execute;
pub mod names;
pub mod offsets_file;
mod plan;
mod preview;
pub mod records;
pub mod scope;
pub mod steer;
pub mod time;

pub use aim::{Aim, Basis};
pub use error::{Error, Result};
pub use plan::{Caveat, Move, Plan, Target, plan};
pub use preview::{Preview, Request};

/// A server runs these on any of its threads.
const _: fn(&tidelog_client::Client, Request) = |client, request| {
    fn crosses_threads(_: impl Send) {}
    crosses_threads(async move {
        let mut preview = Preview::new(client, request).await?;
        preview.execute(client, "", |_| ()).await?;
        steer::pause(client, "", &[], "", |_| ()).await?;
        steer::resume(client, "", &[], "", |_| ()).await
    });
};
