//! Several nodes: forming a cluster, mirroring, and faults that need no root.

mod damage;
mod formation;
mod life;
mod policies;
mod pressure;
mod promotion;
mod restarts;
mod story;

use crate::harness::{Node, PATIENCE, eventually_within};

/// `LEVERET_TEST_FULL_SIZE=1` chooses the full sizes, which want a release build.
fn sized(quick: u64, full: u64) -> u64 {
    if std::env::var_os("LEVERET_TEST_FULL_SIZE").is_some() { full } else { quick }
}

#[track_caller]
fn await_all_copies(node: &Node, count: usize) {
    eventually_within(PATIENCE * sized(1, 10) as u32, "every queue has two copies in sync", || {
        node.queues().is_some_and(|all| all.len() == count && all.iter().all(|queue| queue.has_copies(2)))
    });
}
