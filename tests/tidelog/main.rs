//! Tests of the real binary, in one program so that it is linked once.

mod broker;
mod cli;
mod cluster;
mod lag;
mod support;
