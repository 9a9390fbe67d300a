//! Deletes files on a thread of its own. One segment can take 30 ms, and a purge leaves hundreds.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::mpsc,
    time::Instant,
};

use tracing::warn;

const PREFIX: &str = "trash-";
const FILES_FOR_A_START: usize = 4;

pub struct Trash {
    folder: PathBuf,
    files: mpsc::Sender<PathBuf>,
}

impl Trash {
    /// Starts with what an earlier run has left in the folder.
    pub fn open(folder: &Path) -> io::Result<Self> {
        let (files, waiting) = mpsc::channel::<PathBuf>();
        left_in(folder).for_each(|path| _ = files.send(path));
        std::thread::Builder::new().name("trash".into()).spawn(move || {
            for path in waiting {
                let began = Instant::now();
                if let Err(error) = fs::remove_file(&path)
                    && error.kind() != io::ErrorKind::NotFound
                {
                    warn!(file = %path.display(), %error, "cannot delete a file that is no longer needed");
                }
                // Some disks serve no sync while they discard blocks.
                std::thread::sleep(began.elapsed());
            }
        })?;
        Ok(Self { folder: folder.to_owned(), files })
    }

    /// The name is gone at once.
    pub fn take(&self, name: &str) -> io::Result<()> {
        let (from, to) = (self.folder.join(name), self.folder.join(format!("{PREFIX}{name}")));
        // A full disk may have no room for the new name.
        fs::rename(&from, &to).map(|()| _ = self.files.send(to)).or_else(|_| fs::remove_file(from))
    }
}

/// The disk may be full of what the last run had no time to delete. This deletes enough for a start.
pub fn make_room(folder: &Path) {
    left_in(folder).take(FILES_FOR_A_START).for_each(|path| _ = fs::remove_file(path));
}

fn left_in(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX)).map(|entry| entry.path())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn deletes_what_it_takes_and_what_was_left_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["kept", "taken", "trash-left"] {
            fs::write(folder.path().join(name), "bytes").unwrap();
        }
        Trash::open(folder.path()).unwrap().take("taken").unwrap();
        assert!(!folder.path().join("taken").exists());
        let deadline = Instant::now() + Duration::from_secs(20);
        while fs::read_dir(folder.path()).unwrap().count() > 1 {
            assert!(Instant::now() < deadline, "the trash is not emptied");
            std::thread::sleep(Duration::from_millis(1));
        }
        assert_eq!(fs::read(folder.path().join("kept")).unwrap(), b"bytes");
    }
}
