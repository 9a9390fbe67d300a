//! The Raft log and vote in sled, with the syncs that sled leaves out. New writes are made safe in the
//! tail, and reach sled's files later.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use leveret_proto::journal::{LogBatch, LogChange, log_change::Kind};
use prost::Message;

use super::DataFolder;
use super::checked_file::{naming, sync_path};
use super::tail::Tail;

const ENTRY: u8 = b'e';
const PURGED: &[u8] = b"p";
const VOTE: &[u8] = b"v";
const TAIL_GENERATION: &[u8] = b"t";
const CACHE_BYTES: u64 = 16 << 20;

#[derive(Debug)]
pub enum LogWrite {
    Entry {
        index: u64,
        bytes: Vec<u8>,
    },
    Vote(Vec<u8>),
    /// Removes the entries from this index on.
    Truncate {
        from: u64,
    },
    /// Removes the entries up to and including an index, and leaves a mark in their place.
    Purge {
        through: u64,
        mark: Vec<u8>,
    },
}

impl From<LogWrite> for LogChange {
    fn from(write: LogWrite) -> Self {
        let (kind, index, data) = match write {
            LogWrite::Entry { index, bytes } => (Kind::Entry, index, bytes),
            LogWrite::Vote(bytes) => (Kind::Vote, 0, bytes),
            LogWrite::Truncate { from } => (Kind::Truncate, from, Vec::new()),
            LogWrite::Purge { through, mark } => (Kind::Purge, through, mark),
        };
        Self { kind: kind.into(), index, data: data.into() }
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct LogContents {
    pub vote: Option<Vec<u8>>,
    pub purge_mark: Option<Vec<u8>>,
    /// In order. A crash during a purge leaves some entries that the mark covers.
    pub entries: Vec<Vec<u8>>,
}

/// Every call blocks, so give it a thread.
pub struct MetaLog {
    db: sled::Db,
    file: File,
    tail: Tail,
    /// What the tail holds and sled does not yet. It takes them far faster together than one by one.
    unstaged: Vec<LogBatch>,
    path: PathBuf,
    synced_blobs: HashSet<OsString>,
    _folder: DataFolder,
}

impl MetaLog {
    pub fn open(folder: &DataFolder) -> io::Result<(Self, LogContents)> {
        let path = folder.log_path();
        let open = || {
            fs::create_dir_all(&path)?;
            remove_unfinished_snapshots(&path)?;
            let db = open_sled(&path)?;
            let file = File::open(path.join("db"))?;
            let synced_blobs = HashSet::new();
            let generation = db.get(TAIL_GENERATION)?.and_then(|bytes| bytes.first_chunk().copied());
            let (tail, batches) =
                Tail::open(&path.with_extension("tail"), generation.map_or(0, u64::from_le_bytes))?;
            // sled may have some of these already. Doing all again in order ends in the same state.
            let unstaged =
                batches.iter().map(|batch| LogBatch::decode(&batch[..])).collect::<Result<_, _>>()?;
            let mut log =
                Self { db, file, tail, unstaged, path: path.clone(), synced_blobs, _folder: folder.clone() };
            // What a killed process wrote may be in the page cache alone.
            log.empty_tail()?;
            for part in ["conf", ".", ".."] {
                sync_path(&path.join(part))?;
            }
            let contents = log.contents()?;
            Ok((log, contents))
        };
        open().map_err(|error| naming(&path, error))
    }

    /// Returns once all the writes are on disk. A crash keeps a prefix of them.
    pub fn write(&mut self, writes: impl IntoIterator<Item = LogWrite>) -> io::Result<()> {
        let batch = LogBatch { changes: writes.into_iter().map(LogChange::from).collect() };
        let written = self.keep(batch);
        written.map_err(|error| naming(&self.path, error))
    }

    fn keep(&mut self, batch: LogBatch) -> io::Result<()> {
        let bytes = batch.encode_to_vec();
        if bytes.is_empty() {
            return Ok(());
        }
        if !self.tail.add(&bytes)? {
            // First, or a crash could leave the tail to be replayed over writes that are newer.
            self.empty_tail()?;
            if !self.tail.add(&bytes)? {
                self.stage(batch)?;
                return self.sync();
            }
        }
        self.unstaged.push(batch);
        Ok(())
    }

    /// Two syncs, since sled may keep a later write and lose an earlier one's blob.
    fn empty_tail(&mut self) -> io::Result<()> {
        std::mem::take(&mut self.unstaged).into_iter().try_for_each(|batch| self.stage(batch))?;
        self.sync()?;
        let generation = self.tail.generation() + 1;
        self.db.insert(TAIL_GENERATION, &generation.to_le_bytes())?;
        self.sync()?;
        self.tail.restart(generation);
        Ok(())
    }

    fn contents(&self) -> io::Result<LogContents> {
        let entries = self.db.scan_prefix([ENTRY]).values().map(|value| value.map(|bytes| bytes.to_vec()));
        Ok(LogContents {
            vote: self.db.get(VOTE)?.map(|bytes| bytes.to_vec()),
            purge_mark: self.db.get(PURGED)?.map(|bytes| bytes.to_vec()),
            entries: entries.collect::<Result<_, _>>()?,
        })
    }

    /// Removals work inward from an end of the log, so that a crash leaves no hole.
    fn stage(&self, batch: LogBatch) -> io::Result<()> {
        for change in batch.changes {
            let (index, data) = (change.index, &change.data[..]);
            match change.kind() {
                Kind::Entry => drop(self.db.insert(key(index), data)?),
                Kind::Vote => drop(self.db.insert(VOTE, data)?),
                Kind::Truncate => {
                    for key in self.keys(index, u64::MAX)?.into_iter().rev() {
                        self.db.remove(key)?;
                    }
                }
                Kind::Purge => {
                    self.db.insert(PURGED, data)?;
                    for key in self.keys(0, index)? {
                        self.db.remove(key)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn keys(&self, first: u64, last: u64) -> sled::Result<Vec<sled::IVec>> {
        self.db.range(key(first)..=key(last)).keys().collect()
    }

    /// sled's `flush` stops short of the disk's cache, and skips the files that hold large items.
    fn sync(&mut self) -> io::Result<()> {
        self.db.flush()?;
        let folder = self.path.join("blobs");
        let blobs = fs::read_dir(&folder)?.map(|blob| Ok(blob?.file_name()));
        let blobs = blobs.collect::<io::Result<HashSet<_>>>()?;
        if !blobs.is_subset(&self.synced_blobs) {
            for blob in blobs.difference(&self.synced_blobs) {
                match sync_path(&folder.join(blob)) {
                    Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                    _ => {}
                }
            }
            sync_path(&folder)?;
        }
        self.synced_blobs = blobs;
        self.file.sync_data()
    }
}

fn key(index: u64) -> [u8; 9] {
    let mut key = [ENTRY; 9];
    key[1..].copy_from_slice(&index.to_be_bytes());
    key
}

/// A kill while sled starts can leave one of these, and sled then never opens again.
fn remove_unfinished_snapshots(path: &Path) -> io::Result<()> {
    for file in fs::read_dir(path)? {
        let file = file?.path();
        if file.extension().is_some_and(|extension| extension == "generating") {
            fs::remove_file(file)?;
        }
    }
    Ok(())
}

/// After a restart within one process, sled's own threads may hold its lock a moment longer.
fn open_sled(path: &Path) -> io::Result<sled::Db> {
    let deadline = Instant::now() + Duration::from_secs(5);
    loop {
        match sled::Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(Some(2000)).open() {
            Err(error) if error.to_string().contains("acquire lock") && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(5));
            }
            result => return Ok(result?),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_that_sled_lacks_come_back_from_the_tail() {
        let root = tempfile::tempdir().unwrap();
        let folder = DataFolder::open(root.path()).unwrap();
        let entry = |index: u64| vec![index as u8; 10_000];
        let (mut log, _) = MetaLog::open(&folder).unwrap();
        // Enough to fill the tail once, so that it also holds batches of an older generation.
        (0..30).for_each(|index| log.write([LogWrite::Entry { index, bytes: entry(index) }]).unwrap());
        log.write([LogWrite::Truncate { from: 29 }, LogWrite::Vote(vec![7])]).unwrap();
        assert!([&key(27)[..], &key(28), VOTE].iter().all(|key| !log.db.contains_key(key).unwrap()));
        drop(log);

        let (_, contents) = MetaLog::open(&folder).unwrap();
        let entries = (0..29).map(entry).collect();
        assert!(contents == LogContents { vote: Some(vec![7]), purge_mark: None, entries });
    }

    #[test]
    fn reopened_log_holds_what_was_left() {
        let root = tempfile::tempdir().unwrap();
        let folder = DataFolder::open(root.path()).unwrap();
        let large = |index: u64| vec![index as u8; 300_000];
        let (mut log, contents) = MetaLog::open(&folder).unwrap();
        assert_eq!(contents, LogContents::default());
        log.write((0..6).map(|index| LogWrite::Entry { index, bytes: large(index) })).unwrap();
        log.write([
            LogWrite::Vote(vec![7]),
            LogWrite::Truncate { from: 4 },
            LogWrite::Purge { through: 1, mark: vec![8] },
        ])
        .unwrap();
        drop(log);
        fs::write(folder.log_path().join("snap.0000000000000060.generating"), b"torn").unwrap();

        let (_, contents) = MetaLog::open(&folder).unwrap();
        let entries = vec![large(2), large(3)];
        assert!(contents == LogContents { vote: Some(vec![7]), purge_mark: Some(vec![8]), entries });
    }
}
