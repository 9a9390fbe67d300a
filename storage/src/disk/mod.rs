//! The folder that the journal lives in: a real one, or a simulated one whose power can be cut.

mod activity;
mod simulated;
pub(crate) mod trash;

use std::{
    fs,
    io::{self, IoSlice, Seek, SeekFrom, Write},
    os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use activity::Activity;
pub use simulated::SimulatedDisk;
use trash::Trash;

pub trait Disk: Send + Sync {
    fn list(&self) -> io::Result<Vec<String>>;
    fn open(&self, name: &str) -> io::Result<Box<dyn File>>;
    /// Creates the file, or opens it with its contents if it exists.
    fn create(&self, name: &str) -> io::Result<Box<dyn File>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    /// May bring back a removed file under this name, to be written over.
    fn reuse_removed(&self, _name: &str) {}
    /// Makes the files' names durable.
    fn sync(&self) -> io::Result<()>;
}

pub trait File: Send {
    fn size(&self) -> io::Result<u64>;
    /// Fails with `UnexpectedEof` if the file ends first.
    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>>;
    /// A hint that these bytes will be read next.
    fn expect_read(&self, _offset: u64, _length: u64) {}
    fn write(&mut self, offset: u64, parts: &[&[u8]]) -> io::Result<()>;
    /// A hint that what is written will soon be synced.
    fn expect_sync(&self) {}
    fn sync(&mut self) -> io::Result<()>;
}

pub struct Folder {
    path: PathBuf,
    trash: Trash,
    activity: Activity,
}

impl Folder {
    pub fn create(path: &Path) -> io::Result<Self> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        if let Some(parent) = path.parent() {
            fs::File::open(parent)?.sync_all()?;
        }
        let activity = Activity::default();
        Ok(Self { path: path.to_owned(), trash: Trash::open(path, activity.clone())?, activity })
    }

    fn open_file(&self, name: &str, create: bool) -> io::Result<Box<dyn File>> {
        let mut options = fs::File::options();
        let file = options.read(true).write(true).create(create).mode(0o600).open(self.path.join(name))?;
        Ok(Box::new(FolderFile { file, activity: self.activity.clone() }))
    }
}

impl Disk for Folder {
    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn File>> {
        self.open_file(name, false)
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn File>> {
        self.open_file(name, true)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.trash.take(name)
    }

    fn reuse_removed(&self, name: &str) {
        self.trash.give_back(name);
    }

    fn sync(&self) -> io::Result<()> {
        fs::File::open(&self.path)?.sync_all()
    }
}

struct FolderFile {
    file: fs::File,
    activity: Activity,
}

impl File for FolderFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.activity.during(|| self.file.read_exact_at(&mut bytes, offset))?;
        Ok(bytes)
    }

    #[cfg(target_os = "linux")]
    fn expect_read(&self, offset: u64, length: u64) {
        _ = rustix::fs::fadvise(
            &self.file,
            offset,
            std::num::NonZeroU64::new(length.max(1)),
            rustix::fs::Advice::WillNeed,
        );
    }

    fn write(&mut self, offset: u64, parts: &[&[u8]]) -> io::Result<()> {
        if let [only] = parts {
            return self.activity.during(|| self.file.write_all_at(only, offset));
        }
        self.file.seek(SeekFrom::Start(offset))?;
        let mut slices: Vec<_> =
            parts.iter().filter(|part| !part.is_empty()).map(|part| IoSlice::new(part)).collect();
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            match self.activity.during(|| self.file.write_vectored(rest)) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => IoSlice::advance_slices(&mut rest, written),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// This waits for nothing, so a write that fails is still reported by `sync`.
    #[cfg(target_os = "linux")]
    fn expect_sync(&self) {
        #[allow(unsafe_code, reason = "the call takes no pointer, and the descriptor is open")]
        unsafe {
            libc::sync_file_range(
                std::os::fd::AsRawFd::as_raw_fd(&self.file),
                0,
                0,
                libc::SYNC_FILE_RANGE_WRITE,
            );
        }
    }

    fn sync(&mut self) -> io::Result<()> {
        self.activity.during(|| self.file.sync_data())
    }
}
