//! Groups that are played against the clock, and what is then said of them.

mod alerts;
mod history;
mod play;
mod stories;
