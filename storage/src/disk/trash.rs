//! Deletes files on a thread of its own. One segment can take 30 ms, and a purge leaves hundreds.
//!
//! Some disks serve no read or sync while they discard blocks, so deleting gives way to the journal's other work.

use std::{
    collections::VecDeque,
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, mpsc},
    time::{Duration, Instant},
};

use tracing::warn;

use super::activity::Activity;

const PREFIX: &str = "trash-";
const FILES_FOR_A_START: usize = 4;
/// Recovery reads the newest file whole, so a larger one is not used again.
const MOST_REUSED_BYTES: u64 = 64 << 20;
/// Each deletion is followed by a pause of so many times its length, while the journal is busy.
const PAUSE_FACTOR: u32 = 15;
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub struct Trash {
    bin: Arc<Bin>,
    /// Rings once for each file. The thread ends when this is dropped and the files are gone.
    bell: mpsc::Sender<()>,
}

struct Bin {
    folder: PathBuf,
    files: Mutex<VecDeque<PathBuf>>,
    activity: Activity,
}

/// Files may wait only if the journal can write over them meanwhile, and the disk has room.
fn pause_after(deletion: Duration, may_wait: bool) -> Duration {
    (deletion * if may_wait { PAUSE_FACTOR } else { 1 }).min(LONGEST_PAUSE)
}

fn is_reusable(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|file| file.is_file() && file.len() <= MOST_REUSED_BYTES)
        && fs::File::options().read(true).write(true).open(path).is_ok()
}

impl Bin {
    fn files(&self) -> MutexGuard<'_, VecDeque<PathBuf>> {
        self.files.lock().expect("a panic stops the node")
    }

    fn has_room(&self) -> bool {
        rustix::fs::statvfs(&self.folder).is_ok_and(|disk| disk.f_bavail > disk.f_blocks / 10)
    }

    fn delete_oldest(&self) {
        let Some(path) = self.files().pop_front() else { return };
        let (may_wait, began) = (is_reusable(&path) && self.has_room(), Instant::now());
        if let Err(error) = fs::remove_file(&path)
            && error.kind() != io::ErrorKind::NotFound
        {
            warn!(file = %path.display(), %error, "cannot delete a file that is no longer needed");
        }
        self.activity.give_way(pause_after(began.elapsed(), may_wait));
    }
}

impl Trash {
    /// Starts with what an earlier run has left in the folder.
    pub fn open(folder: &Path, activity: Activity) -> io::Result<Self> {
        let (trash, rings) = Self::unattended(folder, activity);
        let bin = trash.bin.clone();
        let work = move || rings.iter().for_each(|()| bin.delete_oldest());
        std::thread::Builder::new().name("trash".into()).spawn(work)?;
        Ok(trash)
    }

    fn unattended(folder: &Path, activity: Activity) -> (Self, mpsc::Receiver<()>) {
        let (bell, rings) = mpsc::channel();
        let bin = Bin { folder: folder.to_owned(), files: Mutex::default(), activity };
        let trash = Self { bin: bin.into(), bell };
        left_in(folder).for_each(|path| trash.add(path));
        (trash, rings)
    }

    fn add(&self, path: PathBuf) {
        self.bin.files().push_back(path);
        _ = self.bell.send(());
    }

    /// The name is gone at once.
    pub fn take(&self, name: &str) -> io::Result<()> {
        let (from, to) = (self.bin.folder.join(name), self.bin.folder.join(format!("{PREFIX}{name}")));
        // A full disk may have no room for the new name.
        fs::rename(&from, &to).map(|()| self.add(to)).or_else(|_| fs::remove_file(from))
    }

    /// Gives that name to the newest file, or else has that one deleted next.
    pub fn give_back(&self, name: &str) {
        let Some(path) = self.bin.files().pop_back() else { return };
        if !is_reusable(&path) || fs::rename(&path, self.bin.folder.join(name)).is_err() {
            self.bin.files().push_front(path);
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
    use leveret_proto::{
        IdRange, QueueId,
        journal::record::Kind,
        message::Message,
        queue::{Empty, Run},
    };

    use super::*;
    use crate::{Journal, disk::Folder};

    #[test]
    fn gives_back_only_a_plain_file_of_the_usual_size() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        let (trash, rings) = Trash::unattended(folder.path(), Activity::default());
        fs::write(path("plain"), "bytes").unwrap();
        fs::File::create(path("large")).unwrap().set_len(MOST_REUSED_BYTES + 1).unwrap();
        fs::create_dir(path("folder")).unwrap();
        std::os::unix::fs::symlink("trash-plain", path("link")).unwrap();
        ["plain", "large", "folder", "link"].iter().for_each(|name| trash.take(name).unwrap());
        ["a", "b", "c", "d", "e"].iter().for_each(|name| trash.give_back(name));
        rings.try_iter().for_each(|()| trash.bin.delete_oldest());
        let mut names: Vec<_> =
            fs::read_dir(folder.path()).unwrap().map(|file| file.unwrap().file_name()).collect();
        names.sort();
        assert_eq!(names, ["d", "trash-folder"]);
        assert_eq!(fs::read(path("d")).unwrap(), b"bytes");
    }

    #[test]
    fn journal_writes_over_trash_and_does_not_recover_what_was_there() {
        let root = tempfile::tempdir().unwrap();
        let open = || {
            let (trash, _) = Trash::unattended(root.path(), Activity::default());
            let folder = Folder { path: root.path().to_owned(), trash, activity: Activity::default() };
            Journal::open(Arc::new(folder), 8192, rand::random()).unwrap()
        };
        let commit = |journal: &mut Journal, queue, record| {
            journal.append([(QueueId(queue), record)]).unwrap();
            journal.sync().unwrap();
            while journal.maintain().unwrap() {}
        };
        let run = |queue: u64, start| {
            let mut data = Vec::new();
            Message { body: &[queue as u8; 3000], ..Message::default() }.pack(&mut data);
            let ids = IdRange { series: 1, start, count: 1 };
            Run { ids, persistent: true, data: data.into(), ..Run::default() }
        };
        let files = || fs::read_dir(root.path()).unwrap().count();
        let (mut journal, _) = open();
        (0..60).for_each(|index| commit(&mut journal, 1, Kind::Fill(run(1, index))));
        commit(&mut journal, 1, Kind::Delete(Empty {}));
        let (peak, trash) = (files(), left_in(root.path()).count());
        (0..40).for_each(|index| commit(&mut journal, 2, Kind::Fill(run(2, index))));
        assert!(files() == peak && left_in(root.path()).count() < trash);
        drop(journal);

        let (journal, recovered) = open();
        let [copy] = &recovered[..] else { panic!("{} queues were recovered", recovered.len()) };
        let loaded = journal.reader().read(copy.queue, &copy.ledger.live, usize::MAX).unwrap();
        assert!(loaded.runs == (0..40).map(|index| run(2, index)).collect::<Vec<_>>());
    }

    #[test]
    fn pause_is_short_when_files_may_not_wait_and_after_a_stall() {
        let pause = |ms, may_wait| pause_after(Duration::from_millis(ms), may_wait).as_millis();
        assert_eq!([pause(10, true), pause(10, false), pause(5000, true)], [150, 10, 1000]);
    }

    #[test]
    fn deletes_what_it_takes_and_what_was_left_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["kept", "taken", "trash-left"] {
            fs::write(folder.path().join(name), "bytes").unwrap();
        }
        Trash::open(folder.path(), Activity::default()).unwrap().take("taken").unwrap();
        assert!(!folder.path().join("taken").exists());
        let deadline = Instant::now() + Duration::from_secs(20);
        while fs::read_dir(folder.path()).unwrap().count() > 1 {
            assert!(Instant::now() < deadline, "the trash is not emptied");
            std::thread::sleep(Duration::from_millis(1));
        }
        assert_eq!(fs::read(folder.path().join("kept")).unwrap(), b"bytes");
    }
}
