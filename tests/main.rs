//! Tests of real `leveret` processes, through a client that we did not write. They need no root.

mod cluster;
mod commands;
pub mod harness;
mod protocol;
