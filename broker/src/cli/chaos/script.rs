//! What a chaos run does to the cluster, as data.

use std::time::Duration;

/// A node, named by what it is to the queue when the step runs.
#[derive(Clone, Copy)]
pub enum Role {
    Leader,
}

#[derive(Clone, Copy)]
pub enum Step {
    /// Let the clients run.
    Wait(Duration),
    /// Send SIGKILL.
    Kill(Role),
    /// Wait until a leader and a synchronised mirror are on running nodes.
    AwaitCopies,
    /// Start the killed nodes, and publish through them again.
    Restart,
}

pub const KILL_LEADER: &[Step] = &[
    Step::Wait(Duration::from_secs(2)),
    Step::Kill(Role::Leader),
    Step::AwaitCopies,
    Step::Wait(Duration::from_secs(1)),
    Step::Restart,
    Step::Wait(Duration::from_secs(1)),
    Step::AwaitCopies,
];
