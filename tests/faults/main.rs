//! Faults that only root can cause. `tests/faults/run` runs them, in namespaces that end with it.

mod disks;
#[path = "../harness/mod.rs"]
pub mod harness;
mod partitions;

use std::process::Command;

/// Runs a line of shell, which must succeed.
#[track_caller]
fn shell(line: &str) {
    assert!(std::env::var_os("LEVERET_TEST_ISOLATED").is_some(), "run these through tests/faults/run");
    harness::run(Command::new("sh").args(["-ec", line])).success();
}
