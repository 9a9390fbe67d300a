//! Starts nodes, talks to them and waits for them. Tests are synchronous: `.wait()` ends any future.

mod client;
mod cluster;
mod load;
mod node;
mod process;
mod proxy;
mod resources;
mod waiting;

pub use client::{Client, number, persistent, reply_code, table};
pub use cluster::{Cluster, TWO_COPIES};
pub use load::{Load, Tally};
pub use node::{Node, Queue, SECRET, files_under};
pub use process::{Outcome, Process, leveret, run};
pub use proxy::Proxy;
pub use resources::{Ports, Turn};
pub use waiting::{PATIENCE, Wait, eventually, eventually_within, throughout};
