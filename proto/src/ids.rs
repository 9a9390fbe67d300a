//! Numbers that must not be mistaken for each other.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, prost::Message)]
        pub struct $name(#[prost(uint64, required, tag = "1")] pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }
    };
}

id! {
    /// The identity of a data folder, and its owner's Raft id.
    NodeId
}
id! {
    /// Never reused: a queue declared again under the same name is another queue.
    QueueId
}
id! {
    /// Whatever holds deliveries: a consumer, or a channel that uses `basic.get`. Unique on its node.
    ConsumerId
}
id! {
    /// Counts a queue's leaders.
    Epoch
}

/// A place in a queue's history of changes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, prost::Message)]
pub struct Position {
    #[prost(message, required, tag = "1")]
    pub epoch: Epoch,
    #[prost(uint64, required, tag = "2")]
    pub index: u64,
}
