//! The Raft log: read from memory, and written by one thread that syncs whatever has queued up.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::sync::{Arc, Mutex, mpsc};

use leveret_storage::meta::{DataFolder, LogWrite, MetaLog};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};
use serde::de::DeserializeOwned;
use tokio::sync::{oneshot, watch};

use super::{Entry, LogId, Types, Vote, command_of};
use crate::tasks::lock;

#[derive(Default)]
struct Contents {
    vote: Option<Vote>,
    purged: Option<LogId>,
    entries: BTreeMap<u64, Entry>,
}

type Done = Box<dyn FnOnce(io::Result<()>) + Send>;
type Job = (Vec<LogWrite>, Done);

#[derive(Clone)]
pub(in crate::metadata) struct LogReader(Arc<Mutex<Contents>>);

pub(in crate::metadata) struct LogStore {
    reader: LogReader,
    jobs: mpsc::Sender<Job>,
}

/// The writing thread, which ends when Raft drops the store.
pub(in crate::metadata) struct LogWriter(watch::Receiver<()>);

impl LogWriter {
    pub async fn ended(&self) {
        let _ = self.0.clone().changed().await;
    }
}

impl LogStore {
    pub fn open(folder: &DataFolder) -> io::Result<(Self, LogWriter)> {
        let (log, stored) = MetaLog::open(folder)?;
        let vote = stored.vote.as_deref().map(decode).transpose()?;
        let purged: Option<LogId> = stored.purge_mark.as_deref().map(decode).transpose()?;
        let mut entries = BTreeMap::new();
        let mut next = purged.map_or(0, |purged| purged.index + 1);
        for bytes in &stored.entries {
            let entry: Entry = decode(bytes)?;
            if entry.log_id.index > next {
                return Err(io::Error::other(format!("the Raft log is damaged: entry {next} is missing")));
            }
            if entry.log_id.index == next {
                entries.insert(next, entry);
                next += 1;
            }
        }

        let (jobs, queue) = mpsc::channel();
        let (running, ended) = watch::channel(());
        std::thread::Builder::new().name("raft-log".to_owned()).spawn(move || {
            write_jobs(log, &queue);
            drop(running);
        })?;
        let reader = LogReader(Arc::new(Mutex::new(Contents { vote, purged, entries })));
        Ok((Self { reader, jobs }, LogWriter(ended)))
    }

    fn submit(&self, writes: Vec<LogWrite>, done: Done) -> io::Result<()> {
        self.jobs.send((writes, done)).map_err(|_| writer_gone())
    }

    async fn write(&self, write: LogWrite) -> io::Result<()> {
        let (done, outcome) = oneshot::channel();
        self.submit(vec![write], Box::new(|result| drop(done.send(result))))?;
        outcome.await.map_err(|_| writer_gone())?
    }
}

/// After a failure nothing more is written, and every later job gets the same error.
fn write_jobs(mut log: MetaLog, queue: &mpsc::Receiver<Job>) {
    let mut outcome = Ok(());
    while let Ok(first) = queue.recv() {
        let (writes, waiting): (Vec<_>, Vec<_>) = std::iter::once(first).chain(queue.try_iter()).unzip();
        outcome =
            outcome.and_then(|()| log.write(writes.into_iter().flatten()).map_err(|error| error.to_string()));
        for done in waiting {
            done(outcome.clone().map_err(io::Error::other));
        }
    }
}

fn writer_gone() -> io::Error {
    io::Error::other("the Raft log is closed")
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    serde_json::from_slice(bytes)
        .map_err(|error| io::Error::other(format!("the Raft log is unreadable: {error}")))
}

impl RaftLogReader<Types> for LogReader {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        let contents = lock(&self.0);
        // A map panics on a range that ends before it starts.
        let from_start = contents.entries.range((range.start_bound().cloned(), Bound::Unbounded));
        Ok(from_start
            .take_while(|(index, _)| range.contains(index))
            .map(|(_, entry)| entry.clone())
            .collect())
    }

    /// Ends with the first entry that may be large, since the metadata's one thread has to encode them all.
    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let mut batch = Vec::new();
        for (_, entry) in lock(&self.0).entries.range(start..end.max(start)) {
            batch.push(entry.clone());
            if command_of(entry).is_some_and(|command| !command.is_narrow()) {
                break;
            }
        }
        Ok(batch)
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(lock(&self.0).vote)
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = LogReader;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let contents = lock(&self.reader.0);
        let last = contents.entries.last_key_value().map(|(_, entry)| entry.log_id);
        Ok(LogState { last_purged_log_id: contents.purged, last_log_id: last.or(contents.purged) })
    }

    async fn get_log_reader(&mut self) -> LogReader {
        self.reader.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.write(LogWrite::Vote(serde_json::to_vec(vote)?)).await?;
        lock(&self.reader.0).vote = Some(*vote);
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let mut writes = Vec::new();
        for entry in entries {
            let index = entry.log_id.index;
            writes.push(LogWrite::Entry { index, bytes: serde_json::to_vec(&entry)? });
            lock(&self.reader.0).entries.insert(index, entry);
        }
        self.submit(writes, Box::new(|result| flushed.io_completed(result)))
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let from = last.map_or(0, |last| last.index + 1);
        lock(&self.reader.0).entries.split_off(&from);
        self.write(LogWrite::Truncate { from }).await
    }

    /// Does not wait: later writes queue behind this one, and report its failure.
    async fn purge(&mut self, through: LogId) -> io::Result<()> {
        let mut contents = lock(&self.reader.0);
        contents.purged = Some(through);
        contents.entries = contents.entries.split_off(&(through.index + 1));
        let purge = LogWrite::Purge { through: through.index, mark: serde_json::to_vec(&through)? };
        self.submit(vec![purge], Box::new(drop))
    }
}
