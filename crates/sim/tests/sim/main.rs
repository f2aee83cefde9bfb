//! A quick share of the seeds, and the stories that must stay true whatever the seeds come to do.

mod backlog;
mod logs;
mod seeds;
mod stories;
