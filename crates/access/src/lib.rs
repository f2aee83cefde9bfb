//! Who gets in, and what they may do. It knows no socket, file or clock.

mod principal;

pub use principal::Principal;
