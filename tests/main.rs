//! Tests of real `leveret` processes, through a client that we did not write. They need no root.

mod cluster;
mod commands;
mod features;
#[path = "fuzz/seeded.rs"]
pub mod fuzz;
pub mod harness;
mod protocol;
#[cfg(target_os = "linux")]
mod soak;
mod upgrade;
