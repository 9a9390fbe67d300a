//! The named workloads, and the flags that change their shape.

use clap::{Args, ValueEnum};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// Publish and consume together, for some rounds
    Sustained,
    /// Publish --messages with no consumer, and then consume them
    Backlog,
    /// Declare and bind the queues, one call at a time
    Declare,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Routing {
    /// To each queue in turn, by its name
    Direct,
    /// To all queues
    Fanout,
    /// To each queue in turn, by its own wildcard binding
    Topic,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Placement {
    /// Queues and clients on the first node
    Leader,
    /// Queues on the first node, publishers on the second, consumers on the third
    Remote,
    /// Queues and clients over all nodes
    Spread,
}

/// Each line gives a field, its value in the `durable` workload, and the flag that overrides it.
macro_rules! shape {
    ($($(#[$attribute:meta])* $field:ident: $type:ty = $default:expr,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Serialize)]
        pub struct Shape { $(pub $field: $type,)* }

        const DURABLE: Shape = Shape { $($field: $default,)* };

        #[derive(Args)]
        #[command(next_help_heading = "Changes to the workload")]
        pub struct Overrides { $(#[arg(long)] $(#[$attribute])* $field: Option<$type>,)* }

        impl Overrides {
            pub fn apply(&self, shape: Shape) -> Shape {
                Shape { $($field: self.$field.unwrap_or(shape.$field),)* }
            }
        }
    };
}

shape! {
    /// What is measured
    mode: Mode = Mode::Sustained,
    /// Bytes in a body, 16 or more
    size: usize = 1024,
    /// Publishing connections
    publishers: usize = 1,
    /// Consuming connections, which share out the queues
    consumers: usize = 1,
    /// Durable queues, which are deleted afterwards
    queues: usize = 1,
    /// How messages reach the queues
    routing: Routing = Routing::Direct,
    /// Which --url each queue and client uses
    placement: Placement = Placement::Leader,
    /// Unconfirmed messages per publisher; 0 turns confirms off
    window: usize = 1000,
    /// Unacknowledged messages per consumer and queue; 0 is no limit
    prefetch: u16 = 1000,
    /// Messages a second from all publishers together; 0 is no limit
    rate: u64 = 0,
    /// Messages in a backlog
    messages: u64 = 1_000_000,
    /// Set x-max-priority to this, and publish at each priority in turn
    priorities: u8 = 0,
    /// Add this many string headers to each message
    headers: u16 = 0,
    /// Set x-group-header, and publish to this many groups in turn
    groups: u32 = 0,
    /// Set x-message-deduplication, and give each message an id of its own
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    deduplicate: bool = false,
    /// The most messages in one write; 0 is as many as fit in 64 KiB
    messages_per_write: usize = 0,
    /// Publish with delivery mode 1
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    transient: bool = false,
    /// Consume without acknowledgements
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    auto_ack: bool = false,
    /// Name the queues perf-mirrored.*, for a policy to match
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    mirrored: bool = false,
}

const MIRRORED: Shape = Shape { mirrored: true, ..DURABLE };
const FLEETING: Shape = Shape { transient: true, window: 0, auto_ack: true, ..DURABLE };

#[rustfmt::skip]
pub const WORKLOADS: &[(&str, &str, Shape)] = &[
    ("durable", "1 KiB, persistent, 1,000 unconfirmed, prefetch 1,000, each message acked", DURABLE),
    ("tiny", "16 B, transient, no confirms, auto-ack", Shape { size: 16, ..FLEETING }),
    ("lockstep", "Wait for each confirm", Shape { window: 1, ..DURABLE }),
    ("large", "256 KiB, windows of 32", Shape { size: 256 * 1024, window: 32, prefetch: 32, ..DURABLE }),
    ("fanout", "To 100 queues, 100 unconfirmed, 4 consumers; counts deliveries",
        Shape { routing: Routing::Fanout, queues: 100, window: 100, consumers: 4, ..DURABLE }),
    ("topic", "1,000 wildcard bindings and queues, 256 B, transient, no confirms, auto-ack, 4 consumers",
        Shape { routing: Routing::Topic, queues: 1000, size: 256, consumers: 4, ..FLEETING }),
    ("mirrored", "As durable, on a replicated queue", MIRRORED),
    ("mirrored-remote", "Publisher and consumer each on another node",
        Shape { placement: Placement::Remote, ..MIRRORED }),
    ("mirrored-wide", "100 queues, 10 publishers and 10 consumers over all nodes, windows of 100",
        Shape { placement: Placement::Spread, queues: 100, publishers: 10, consumers: 10, window: 100,
            prefetch: 100, ..MIRRORED }),
    ("mirrored-lockstep", "Wait for each confirm", Shape { window: 1, ..MIRRORED }),
    ("mirrored-paced", "5,000 a second, for latency", Shape { rate: 5000, ..MIRRORED }),
    ("mirrored-backlog", "Fill with a million, then drain them", Shape { mode: Mode::Backlog, ..MIRRORED }),
    ("mirrored-declare", "1,000 queues and bindings, one call at a time",
        Shape { mode: Mode::Declare, queues: 1000, ..MIRRORED }),
];

impl Shape {
    /// How many deliveries one publish leads to.
    pub fn copies(&self) -> u64 {
        if self.routing == Routing::Fanout { self.queues as u64 } else { 1 }
    }

    /// The queues of one consumer. Every queue gets a consumer, and every consumer a queue.
    pub fn queues_of(&self, consumer: usize) -> impl Iterator<Item = usize> + use<> {
        (consumer % self.queues..self.queues).step_by(self.consumers)
    }
}

/// What is being put on a node.
#[derive(Clone, Copy)]
pub enum Part {
    Queue,
    Publisher,
    Consumer,
}

impl Placement {
    /// The node, out of `nodes`, for the `index`th of its kind.
    pub fn node(self, part: Part, index: usize, nodes: usize) -> usize {
        match self {
            Self::Leader => 0,
            Self::Remote => part as usize,
            Self::Spread => index % nodes,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn consumers_share_out_the_queues() {
        let shares = |queues, consumers| {
            let shape = Shape { queues, consumers, ..DURABLE };
            (0..consumers).map(|consumer| shape.queues_of(consumer).collect()).collect::<Vec<Vec<_>>>()
        };
        assert_eq!(shares(5, 2), [vec![0, 2, 4], vec![1, 3]]);
        assert_eq!(shares(2, 3), [[0], [1], [0]]);
    }
}
