//! A queue, wherever it lives: metadata, placement, replication and the links between nodes.
//! Calls `storage` and `proto`, and knows nothing of exchanges' rules or of AMQP connections.

pub mod context;
mod driver;
pub mod figures;
mod liveness;
pub mod metadata;
pub mod placement;
mod queue;
mod queue_client;
mod replication;
pub mod shard;
mod tasks;
pub mod transport;

pub use driver::{Client, Cluster, StartError};
pub use queue::DELIVERY_WINDOW_BYTES;
