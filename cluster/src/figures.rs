//! What a node can tell an operator of its queues and of itself.

use leveret_proto::{NodeId, QueueId};
use serde::{Deserialize, Serialize};

/// A queue as its leader sees it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct QueueReport {
    pub queue: QueueId,
    pub ready: u64,
    pub unacked: u64,
    pub consumers: u64,
    /// Of bodies, ready and unacknowledged.
    pub bytes: u64,
    pub ready_bytes: u64,
    pub persistent_bytes: u64,
    pub persistent: u64,
    /// Messages that wait for a retry, and so are neither ready nor unacknowledged.
    pub retrying: u64,
    /// Messages that wait for their dead letters to be confirmed.
    pub dying: u64,
    /// Messages for which the leader has no good bytes.
    pub damaged: u64,
    /// When the message at the head was queued, in Unix milliseconds.
    pub head_queued_at_ms: Option<u64>,
    /// The one that gets messages, where only one may.
    pub active_consumer: Option<(NodeId, u64)>,
    pub traffic: Traffic,
    pub mirrors: Vec<MirrorReport>,
}

/// Messages since this leader took over, so each count starts again at a failover.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Traffic {
    pub published: u64,
    /// To consumers and to `basic.get`.
    pub delivered: u64,
    pub redelivered: u64,
    /// Automatic acknowledgements included.
    pub acked: u64,
    pub dead_lettered: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct MirrorReport {
    pub node: NodeId,
    /// New messages that it has not acknowledged yet.
    pub lag: u64,
    /// Older messages that it has yet to fetch. `None` until it has answered.
    pub lacking: Option<u64>,
}

/// Counts since the node's start, and where its Raft log stands.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Vitals {
    /// Queues that this node took over from a leader that had failed.
    pub failovers: u64,
    pub disk_syncs: u64,
    pub disk_sync_microseconds: u64,
    pub raft_term: u64,
    pub raft_applied: u64,
    pub raft_leader: bool,
}
