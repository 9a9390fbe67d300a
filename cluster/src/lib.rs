//! A queue, wherever it lives: metadata, placement, replication and the links between nodes.
//! Calls `storage` and `proto`, and knows nothing of exchanges' rules or of AMQP connections.

mod liveness;
pub mod metadata;
mod tasks;
pub mod transport;
pub mod placement;
