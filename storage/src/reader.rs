//! Reads messages by id, on any thread, while the journal is written.

use std::{
    io,
    sync::{Arc, Mutex, MutexGuard},
};

use bytes::Bytes;
use leveret_proto::{IdRange, IdSet, QueueId, journal::Segment, queue::Run};
use tracing::error;

use crate::{
    catalog::{Catalog, SegmentUse},
    disk::{Disk, File},
    record::checksum,
    segment::{self, StoredRun},
};

/// Runs with less than this between them are read in one call.
const READ_ACROSS_BYTES: u64 = 4096;
const SEQUENTIAL_BYTES: u64 = 512 << 10;
const READS_AHEAD: u64 = 4;
/// Bounds the time for which a read holds the catalog.
const RUNS_PER_PLAN: usize = 1024;

#[derive(Clone)]
pub struct Reader {
    pub(crate) disk: Arc<dyn Disk>,
    catalog: Arc<Mutex<Catalog>>,
}

#[derive(Debug, Default)]
pub struct Loaded {
    pub runs: Vec<Run>,
    /// Asked for, but settled since, or damaged.
    pub absent: IdSet,
}

#[derive(Default)]
struct Reading {
    loaded: Loaded,
    budget: usize,
    /// The rest of the run last read. Scattered ids often share a run, which is then read only once.
    leftover: Run,
}

impl Reading {
    fn take_from_leftover(&mut self, ids: IdRange) {
        self.leftover.split_to(ids.start - self.leftover.ids.start);
        self.loaded.runs.push(self.leftover.split_to(ids.count));
    }
}

enum Plan {
    Recent(SegmentUse, Vec<(IdRange, StoredRun)>),
    Sealed(SegmentUse, IdRange),
    Absent(IdRange),
}

fn is_damage(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof | io::ErrorKind::NotFound
    )
}

impl Reader {
    pub(crate) fn new(disk: Arc<dyn Disk>, catalog: Catalog) -> Self {
        Self { disk, catalog: Arc::new(Mutex::new(catalog)) }
    }

    pub(crate) fn catalog(&self) -> MutexGuard<'_, Catalog> {
        self.catalog.lock().expect("a panic stops the node")
    }

    /// Accounts for the lowest of `ids`, at least one, until about `max_bytes` are read.
    /// An error says nothing about the messages: try again.
    pub fn read(&self, queue: QueueId, ids: &IdSet, max_bytes: usize) -> io::Result<Loaded> {
        let mut reading = Reading { budget: max_bytes.max(1), ..Reading::default() };
        for mut rest in ids.ranges() {
            while !rest.is_empty() {
                if reading.budget == 0 && reading.leftover.ids.overlap(rest.take(1)).is_none() {
                    return Ok(reading.loaded);
                }
                rest = rest.skip(self.read_start(queue, rest, &mut reading)?);
            }
        }
        Ok(reading.loaded)
    }

    /// Returns how many of the ids it has accounted for.
    fn read_start(&self, queue: QueueId, ids: IdRange, reading: &mut Reading) -> io::Result<u64> {
        let (usage, planned, runs) = match self.plan(queue, ids) {
            Plan::Absent(absent) => {
                reading.loaded.absent.insert(absent);
                return Ok(absent.count);
            }
            Plan::Recent(usage, runs) => (usage, runs[0].0, Some(runs)),
            Plan::Sealed(usage, ids) => (usage, ids, None),
        };
        if let Some(ids) = reading.leftover.ids.overlap(planned).filter(|ids| ids.start == planned.start) {
            reading.take_from_leftover(ids);
            return Ok(ids.count);
        }
        let name = segment::file_name(usage.segment.number);
        let located = self.disk.open(&name).and_then(|file| {
            let runs = runs.map_or_else(|| locate(&*file, &usage.segment, queue, planned), Ok)?;
            Ok((file, runs))
        });
        let (file, mut runs) = match located {
            Ok(located) => located,
            Err(cause) if is_damage(&cause) => {
                error!(file = name, messages = planned.count, %cause, "a journal file or its index is damaged");
                reading.loaded.absent.insert(planned);
                return Ok(planned.count);
            }
            Err(cause) => return Err(cause),
        };
        let budget = &mut reading.budget;
        runs.retain(|(_, run)| std::mem::replace(budget, budget.saturating_sub(run.length as usize)) > 0);
        let near = |(_, first): &(IdRange, StoredRun), (_, next): &(IdRange, StoredRun)| {
            next.offset
                .checked_sub(first.offset + u64::from(first.length))
                .is_some_and(|gap| gap < READ_ACROSS_BYTES)
        };
        for neighbours in runs.chunk_by(near) {
            load(&*file, &usage.segment, neighbours, reading)?;
            // The kernel does not see that a backlog is read in order, since each read opens the file anew.
            let (start, (_, last)) = (neighbours[0].1.offset, neighbours[neighbours.len() - 1]);
            let end = last.offset + u64::from(last.length);
            if end - start >= SEQUENTIAL_BYTES {
                (0..READS_AHEAD).for_each(|step| file.expect_read(end + step * (end - start), end - start));
            }
        }
        Ok(runs.iter().map(|(ids, _)| ids.count).sum())
    }

    fn plan(&self, queue: QueueId, ids: IdRange) -> Plan {
        let catalog = self.catalog();
        let Some(copy) = catalog.copies.get(&queue) else { return Plan::Absent(ids) };
        let (ids, share) = copy.sealed.uniform_start(ids);
        if let Some(usage) = share.and_then(|share| catalog.segments.get(&share.segment)) {
            return Plan::Sealed(usage.clone(), ids);
        }
        match copy.recent.uniform_start(ids) {
            (absent, None) => Plan::Absent(absent),
            _ => {
                let runs = copy.recent.within(ids).take(RUNS_PER_PLAN).map(|(part, run)| (part, *run));
                Plan::Recent(catalog.active.clone(), without_gaps(ids, runs))
            }
        }
    }
}

/// The runs that cover the start of `ids`, up to the first gap.
fn without_gaps(ids: IdRange, runs: impl Iterator<Item = (IdRange, StoredRun)>) -> Vec<(IdRange, StoredRun)> {
    let mut next = ids.first();
    runs.take_while(|(part, _)| std::mem::replace(&mut next, part.end()) == part.first()).collect()
}

fn locate(
    file: &dyn File,
    segment: &Segment,
    queue: QueueId,
    ids: IdRange,
) -> io::Result<Vec<(IdRange, StoredRun)>> {
    let entries = segment::entries_from(file, segment, (queue, ids.first()))?;
    let own = entries.iter().take_while(|entry| entry.queue == queue);
    let runs = without_gaps(ids, own.map_while(|entry| Some((entry.ids.overlap(ids)?, entry.run))));
    if runs.is_empty() { Err(io::ErrorKind::InvalidData.into()) } else { Ok(runs) }
}

fn load(
    file: &dyn File,
    segment: &Segment,
    runs: &[(IdRange, StoredRun)],
    reading: &mut Reading,
) -> io::Result<()> {
    let (start, last) = (runs[0].1.offset, runs[runs.len() - 1].1);
    let bytes = match file.read(start, (last.offset - start) as usize + last.length as usize) {
        Ok(bytes) => Bytes::from(bytes),
        Err(cause) if is_damage(&cause) => Bytes::new(),
        Err(cause) => return Err(cause),
    };
    for &(
        ids,
        StoredRun { ids: whole, queued_at_ms, ttl_ms, persistent, offset, length, checksum: expected },
    ) in runs
    {
        let at = (offset - start) as usize;
        match bytes.get(at..at + length as usize).filter(|data| checksum(segment.salt, data) == expected) {
            Some(data) => {
                reading.leftover =
                    Run { ids: whole, queued_at_ms, ttl_ms, persistent, data: bytes.slice_ref(data) };
                reading.take_from_leftover(ids);
            }
            None => {
                let file = segment::file_name(segment.number);
                error!(file, offset, messages = ids.count, "a journal record is damaged");
                reading.loaded.absent.insert(ids);
            }
        }
    }
    Ok(())
}
