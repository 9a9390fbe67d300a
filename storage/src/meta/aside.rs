//! A stopped node's data, moved out of the way while it tries to start afresh.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::checked_file::sync_path;
use super::folder::{DataFolder, FolderError, PARTS};

/// After a crash the data stays in its subfolder, for an operator to look at.
pub struct SetAside {
    folder: PathBuf,
    aside: PathBuf,
}

fn move_parts(from: &Path, to: &Path) -> Result<(), FolderError> {
    let moves = || {
        fs::create_dir_all(to)?;
        for part in PARTS.into_iter().filter(|part| from.join(part).exists()) {
            fs::rename(from.join(part), to.join(part))?;
        }
        sync_path(to).and_then(|()| sync_path(from))
    };
    moves().map_err(|cause| FolderError::Io { path: from.to_owned(), cause })
}

impl SetAside {
    pub fn new(folder: &Path) -> Result<Self, FolderError> {
        let aside = folder.join(format!("former-{:08x}", rand::random::<u32>()));
        move_parts(folder, &aside).map(|()| Self { folder: folder.to_owned(), aside })
    }

    /// Deletes what the node has stored since.
    pub fn restore(self) -> Result<(), FolderError> {
        DataFolder::erase(&self.folder)?;
        move_parts(&self.aside, &self.folder)?;
        self.discard()
    }

    pub fn discard(self) -> Result<(), FolderError> {
        fs::remove_dir_all(&self.aside)
            .map_err(|cause: io::Error| FolderError::Io { path: self.aside, cause })
    }
}
