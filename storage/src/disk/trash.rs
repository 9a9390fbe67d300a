//! Deletes files on a thread of its own. One segment can take 30 ms, and a purge leaves hundreds.
//!
//! Some disks serve no read or sync while they discard blocks, so deleting gives way to the journal's other work.

use std::{
    collections::VecDeque,
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, mpsc},
    thread::sleep,
    time::{Duration, Instant},
};

use tracing::warn;

const PREFIX: &str = "trash-";
const FILES_FOR_A_START: usize = 4;
/// The disk counts as busy for this long after a read or a write.
const BUSY_FOR: Duration = Duration::from_millis(250);
/// While it is, each deletion is followed by a pause of so many times its length.
const PAUSE_FACTOR: u32 = 15;
const PAUSE_STEP: Duration = Duration::from_millis(20);

pub struct Trash {
    folder: PathBuf,
    bin: Bin,
    /// Rings once for each file. The thread ends when this is dropped and the files are gone.
    bell: mpsc::Sender<()>,
}

#[derive(Clone, Default)]
struct Bin {
    files: Arc<Mutex<VecDeque<PathBuf>>>,
    activity: Activity,
}

/// When the journal last read or wrote.
#[derive(Clone, Default)]
pub struct Activity(Arc<Mutex<Option<Instant>>>);

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().expect("a panic stops the node")
}

impl Activity {
    pub fn note(&self) {
        *lock(&self.0) = Some(Instant::now());
    }

    /// Returns after `longest`, or as soon as the disk is idle.
    fn give_way(&self, longest: Duration) {
        let began = Instant::now();
        while let Some(left) = longest.checked_sub(began.elapsed())
            && lock(&self.0).is_some_and(|at| at.elapsed() < BUSY_FOR)
        {
            sleep(left.min(PAUSE_STEP));
        }
    }
}

impl Bin {
    fn delete_oldest(&self) {
        let Some(path) = lock(&self.files).pop_front() else { return };
        let began = Instant::now();
        if let Err(error) = fs::remove_file(&path)
            && error.kind() != io::ErrorKind::NotFound
        {
            warn!(file = %path.display(), %error, "cannot delete a file that is no longer needed");
        }
        self.activity.give_way(began.elapsed() * PAUSE_FACTOR);
    }
}

impl Trash {
    /// Starts with what an earlier run has left in the folder.
    pub fn open(folder: &Path) -> io::Result<Self> {
        let (trash, rings) = Self::unattended(folder);
        let bin = trash.bin.clone();
        let work = move || rings.iter().for_each(|()| bin.delete_oldest());
        std::thread::Builder::new().name("trash".into()).spawn(work)?;
        Ok(trash)
    }

    fn unattended(folder: &Path) -> (Self, mpsc::Receiver<()>) {
        let (bell, rings) = mpsc::channel();
        let trash = Self { folder: folder.to_owned(), bin: Bin::default(), bell };
        left_in(folder).for_each(|path| trash.add(path));
        (trash, rings)
    }

    pub fn activity(&self) -> Activity {
        self.bin.activity.clone()
    }

    fn add(&self, path: PathBuf) {
        lock(&self.bin.files).push_back(path);
        _ = self.bell.send(());
    }

    /// The name is gone at once.
    pub fn take(&self, name: &str) -> io::Result<()> {
        let (from, to) = (self.folder.join(name), self.folder.join(format!("{PREFIX}{name}")));
        // A full disk may have no room for the new name.
        fs::rename(&from, &to).map(|()| self.add(to)).or_else(|_| fs::remove_file(from))
    }

    /// Gives that name to the newest file, unless it is too large.
    pub fn give_back(&self, name: &str, most_bytes: u64) {
        let Some(path) = lock(&self.bin.files).pop_back() else { return };
        let fits = fs::metadata(&path).is_ok_and(|file| file.len() <= most_bytes);
        if !fits || fs::rename(&path, self.folder.join(name)).is_err() {
            lock(&self.bin.files).push_front(path);
            _ = self.bell.send(());
        }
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
    use super::*;

    #[test]
    fn gives_back_a_waiting_file_once_but_not_a_large_one() {
        let folder = tempfile::tempdir().unwrap();
        let (trash, rings) = Trash::unattended(folder.path());
        for name in ["small", "very large"] {
            fs::write(folder.path().join(name), name).unwrap();
            trash.take(name).unwrap();
        }
        ["a", "b", "c"].iter().for_each(|name| trash.give_back(name, 5));
        rings.try_iter().for_each(|()| trash.bin.delete_oldest());
        let files = fs::read_dir(folder.path()).unwrap().map(|file| file.unwrap().file_name());
        assert_eq!(files.collect::<Vec<_>>(), ["b"]);
        assert_eq!(fs::read(folder.path().join("b")).unwrap(), b"small");
    }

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
            sleep(Duration::from_millis(1));
        }
        assert_eq!(fs::read(folder.path().join("kept")).unwrap(), b"bytes");
    }
}
