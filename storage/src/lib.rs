//! Bytes on disk: the journal that all of a node's queues share, and the Raft log. Calls only `proto`.

mod catalog;
mod compaction;
pub mod disk;
mod intake;
mod journal;
mod ledger;
pub mod meta;
mod reader;
mod record;
mod recovery;
mod segment;

pub use intake::Intake;
pub use journal::{Journal, JournalError};
pub use ledger::Ledger;
pub use reader::{Loaded, Reader};
pub use recovery::Recovered;
