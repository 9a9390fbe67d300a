//! The data folder: its lock, its format version and its identity.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use leveret_proto::NodeId;

use super::checked_file::{CheckedFile, sync_path};
use crate::disk::trash;
use crate::record::{self, FILE_HEADER_BYTES, FORMAT_VERSION};
use crate::segment;

const FORMAT: u64 = 1;
const IDENTITY: &str = "identity";
const JOURNAL: &str = "journal";
const METADATA: &str = "metadata";
/// All that a node stores.
pub(super) const PARTS: [&str; 3] = ["identity", JOURNAL, METADATA];

#[derive(Debug, thiserror::Error)]
pub enum FolderError {
    #[error("the data folder {0} is in use by another running node; give each node its own")]
    InUse(PathBuf),
    #[error(
        "{path} has format {found}, and this version of Leveret reads up to {known}. Nothing was changed: \
         start the newer version that wrote it, or restore a backup"
    )]
    NewerFormat { path: PathBuf, found: u64, known: u64 },
    #[error("the data folder {0} has lost part of its metadata; move it away to start as a new node")]
    Incomplete(PathBuf),
    #[error("cannot use the data folder {path}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
}

/// An open data folder. It stays locked until the last clone is dropped.
#[derive(Clone, Debug)]
pub struct DataFolder {
    path: PathBuf,
    node: NodeId,
    boot: u64,
    _lock: Arc<File>,
}

impl DataFolder {
    /// Creates the folder if need be, locks it and begins a new boot.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, FolderError> {
        let path = path.as_ref().to_owned();
        let failed = |cause| FolderError::Io { path: path.clone(), cause };
        check_formats(&path)?;
        let lock = lock(&path)?;

        let identity = CheckedFile::new(path.join(IDENTITY));
        let metadata = path.join(METADATA);
        let (node, last_boot) = match identity.read().map_err(failed)?.as_deref().map(words).as_deref() {
            // A voter that forgot its log and vote must not answer under its old id.
            Some([FORMAT, _, _]) if !metadata.is_dir() => return Err(FolderError::Incomplete(path)),
            Some(&[FORMAT, node, boot]) => (node, boot),
            Some(_) => return Err(failed(identity.damaged("its layout is unknown"))),
            None if metadata.join("log").exists() => return Err(FolderError::Incomplete(path)),
            None => {
                fs::create_dir_all(&metadata).and_then(|()| sync_path(&path.join(".."))).map_err(failed)?;
                (rand::random_range(1..=u64::MAX), 0)
            }
        };
        // The clock keeps a folder that was restored from a backup from repeating a boot.
        let clock = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64);
        let boot = clock.max(last_boot + 1);
        trash::make_room(&path.join(JOURNAL));
        identity.replace([FORMAT, node, boot].map(u64::to_le_bytes).as_flattened()).map_err(failed)?;
        Ok(Self { path, node: NodeId(node), boot, _lock: Arc::new(lock) })
    }

    /// Deletes all that a node has stored. If that is cut short, the folder is refused as incomplete.
    pub fn erase(path: &Path) -> Result<(), FolderError> {
        let failed = |cause| FolderError::Io { path: path.to_owned(), cause };
        let _lock = lock(path)?;
        let unless_gone = |result: io::Result<()>| match result {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(failed(cause)),
            _ => sync_path(path).map_err(failed),
        };
        unless_gone(fs::remove_file(path.join(IDENTITY)))?;
        unless_gone(fs::remove_dir_all(path.join(JOURNAL)))?;
        unless_gone(fs::remove_dir_all(path.join(METADATA)))
    }

    pub fn journal_path(&self) -> PathBuf {
        self.path.join(JOURNAL)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Drawn at random when the folder was created; never zero.
    pub fn node(&self) -> NodeId {
        self.node
    }

    /// Higher at each start.
    pub fn boot(&self) -> u64 {
        self.boot
    }

    /// Says which cluster this folder belongs to.
    pub fn cluster_file(&self) -> CheckedFile {
        CheckedFile::new(self.path.join(METADATA).join("cluster"))
    }

    pub fn snapshot_file(&self) -> CheckedFile {
        CheckedFile::new(self.path.join(METADATA).join("snapshot"))
    }

    pub(super) fn log_path(&self) -> PathBuf {
        self.path.join(METADATA).join("log")
    }
}

/// Only reads, so that the newer version finds its folder as it left it. Damage is for later steps to report.
fn check_formats(path: &Path) -> Result<(), FolderError> {
    let check = |path: &Path, found: Option<u64>, known| match found {
        Some(found) if found > known => Err(FolderError::NewerFormat { path: path.to_owned(), found, known }),
        _ => Ok(()),
    };
    let identity = CheckedFile::new(path.join(IDENTITY)).read().ok().flatten();
    check(path, identity.and_then(|bytes| words(&bytes).first().copied()), FORMAT)?;
    // A version that writes a new format starts a file in it, so the newest file tells.
    let files = fs::read_dir(path.join(JOURNAL)).into_iter().flatten().flatten();
    let newest = files.filter_map(|file| segment::file_number(file.file_name().to_str()?)).max();
    let Some(newest) = newest.map(|number| path.join(JOURNAL).join(segment::file_name(number))) else {
        return Ok(());
    };
    let mut header = [0; FILE_HEADER_BYTES];
    let read = File::open(&newest).and_then(|mut file| file.read_exact(&mut header)).ok();
    let found = read.and_then(|()| record::read_file_header(&header)).map(|(version, _)| version.into());
    check(&newest, found, FORMAT_VERSION.into())
}

fn lock(path: &Path) -> Result<File, FolderError> {
    let failed = |cause| FolderError::Io { path: path.to_owned(), cause };
    let file = create(path).map_err(failed)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(FolderError::InUse(path.to_owned())),
        Err(TryLockError::Error(cause)) => Err(failed(cause)),
    }
}

/// Makes the folder, for its owner alone, and returns its lock file.
fn create(path: &Path) -> io::Result<File> {
    fs::create_dir_all(path)?;
    if let Err(error) = fs::set_permissions(path, Permissions::from_mode(0o700)) {
        // A mounted volume may belong to another user and still be writable.
        tracing::warn!("cannot close the data folder {} to other users: {error}", path.display());
    }
    File::options().create(true).append(true).open(path.join("lock"))
}

fn words(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn identity_stays_and_boot_rises() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("a/b");
        let (node, boot) = DataFolder::open(&path).map(|first| (first.node(), first.boot())).unwrap();
        let second = DataFolder::open(&path).unwrap();
        assert_eq!(second.node(), node);
        assert!(second.boot() > boot);
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o700);
    }

    #[test]
    fn folder_in_use_is_refused() {
        let root = tempfile::tempdir().unwrap();
        let _first = DataFolder::open(root.path()).unwrap();
        assert!(matches!(DataFolder::open(root.path()), Err(FolderError::InUse(_))));
    }

    #[test]
    fn newer_format_is_refused() {
        let root = tempfile::tempdir().unwrap();
        CheckedFile::new(root.path().join("identity")).replace(&(FORMAT + 1).to_le_bytes()).unwrap();
        assert!(matches!(DataFolder::open(root.path()), Err(FolderError::NewerFormat { .. })));
    }

    #[test]
    fn identity_without_its_metadata_is_refused() {
        let root = tempfile::tempdir().unwrap();
        drop(DataFolder::open(root.path()).unwrap());
        fs::remove_dir_all(root.path().join(METADATA)).unwrap();
        assert!(matches!(DataFolder::open(root.path()), Err(FolderError::Incomplete(_))));
    }
}
