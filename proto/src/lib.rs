//! Bytes on the wire: AMQP 0-9-1, packed messages and the peer protocol. Calls no other Leveret crate.

pub mod amqp;
mod id_set;
mod id_tree;
mod ids;
pub mod message;

pub use id_set::{IdMap, IdRange, IdSet, MessageId};
pub use ids::{ConsumerId, Epoch, NodeId, Position, QueueId};

/// openraft's storage suite numbers its own nodes.
impl From<u64> for NodeId {
    fn from(id: u64) -> Self {
        Self(id)
    }
}

/// Raft, liveness and cluster formation.
pub mod control {
    tonic::include_proto!("leveret.control");
}

/// Replication, and calls to a queue's leader.
#[allow(clippy::large_enum_variant, reason = "the large variants are the frequent ones")]
pub mod queue {
    tonic::include_proto!("leveret.queue");
}

/// The headers of journal records.
#[allow(clippy::large_enum_variant, reason = "the large variants are the frequent ones")]
pub mod journal {
    tonic::include_proto!("leveret.journal");
}
