//! One copy of a partition: its log, its role, and what it exchanges with the other copies.
//!
//! This joins the rules of `tidelog-cluster` to the logs of `tidelog-storage`, so that the broker and the
//! simulator run the same code. It knows no socket, thread or clock. A [`Replica`] sits behind a lock; after
//! every call the driver takes its [`Effect`]s and carries them out.

mod following;
mod leading;
mod message;
mod policy;
mod replica;

pub use leading::Shipment;
pub use message::{Message, Outgoing};
pub use policy::Policy;
pub use replica::{Effect, Received, Replica};
