//! What a node keeps about itself and its cluster: the data folder's identity, the Raft log and the
//! Raft snapshot. Entries, votes and snapshots are opaque bytes here.

mod aside;
mod checked_file;
mod folder;
mod log;
mod tail;

pub use aside::SetAside;
pub use checked_file::CheckedFile;
pub use folder::{DataFolder, FolderError};
pub use log::{LogContents, LogWrite, MetaLog};
