//! Primary-backup replication of one queue. Pure. Knows messages by id only, and nothing of consumers.

mod cache;
mod contents;
mod leader;
mod mirror;
mod sync;

pub use contents::Contents;
pub use leader::Replicator;
pub use mirror::Mirror;
