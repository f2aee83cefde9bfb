//! Tests of the real binary, in one program so that it is linked once.

mod access;
mod broker;
mod cli;
mod cluster;
mod lag;
mod promises;
mod support;
