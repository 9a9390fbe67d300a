//! The messages of one copy that are in memory.

use std::{collections::BTreeMap, ops::Bound};

use bytes::Bytes;
use leveret_proto::{IdRange, MessageId, queue::Run};

use crate::context::Memory;

/// A small run is copied, since its bytes may be part of a large buffer that they would keep alive.
const COPY_BELOW_BYTES: usize = 32 << 10;
/// What an entry costs beyond its messages.
const ENTRY_BYTES: usize = 128;

/// Keyed by the id after each run, which stays the same as the run's start is split off.
#[derive(Default)]
pub struct Cache(BTreeMap<MessageId, Entry>);

struct Entry {
    run: Run,
    /// Not on disk, so it stays until it is settled.
    pinned: bool,
}

fn account(memory: &mut Memory, pinned: bool) -> &mut usize {
    if pinned { &mut memory.pinned } else { &mut memory.cached }
}

impl Cache {
    /// None of the run's ids may be here already.
    pub fn insert(&mut self, mut run: Run, pinned: bool, memory: &mut Memory) {
        if run.data.len() < COPY_BELOW_BYTES {
            run.data = Bytes::copy_from_slice(&run.data);
        }
        *account(memory, pinned) += run.data.len() + ENTRY_BYTES;
        self.0.insert(run.ids.end(), Entry { run, pinned });
    }

    /// The runs that overlap `ids`, whole.
    pub fn overlapping(&self, ids: IdRange) -> impl Iterator<Item = &Run> {
        let later = self.0.range((Bound::Excluded(ids.first()), Bound::Unbounded));
        later.map(|(_, entry)| &entry.run).take_while(move |run| run.ids.first() < ids.end())
    }

    /// The run that starts at `id`, split there if need be.
    pub fn starting_at(&mut self, id: MessageId, memory: &mut Memory) -> Option<&Run> {
        self.split(id, memory);
        self.overlapping(IdRange::one(id)).next()
    }

    /// The messages `ids`, which must be the start of one run. Those that are on disk leave the cache.
    pub fn take(&mut self, ids: IdRange, memory: &mut Memory) -> Option<Run> {
        self.split(ids.end(), memory);
        let Entry { run, pinned } = self.0.get(&ids.end())?;
        if *pinned { Some(run.clone()) } else { self.remove_entry(ids.end(), memory) }
    }

    pub fn remove(&mut self, ids: IdRange, memory: &mut Memory) {
        if self.overlapping(ids).next().is_some() {
            self.split(ids.first(), memory);
            self.split(ids.end(), memory);
            while let Some(end) = { self.overlapping(ids).next().map(|run| run.ids.end()) } {
                self.remove_entry(end, memory);
            }
        }
    }

    /// Drops what can be read again from disk.
    pub fn shrink(&mut self, memory: &mut Memory) {
        for (_, entry) in self.0.extract_if(.., |_, entry| !entry.pinned) {
            memory.cached -= entry.run.data.len() + ENTRY_BYTES;
        }
    }

    pub fn clear(&mut self, memory: &mut Memory) {
        for Entry { run, pinned } in std::mem::take(&mut self.0).into_values() {
            *account(memory, pinned) -= run.data.len() + ENTRY_BYTES;
        }
    }

    fn remove_entry(&mut self, end: MessageId, memory: &mut Memory) -> Option<Run> {
        let Entry { run, pinned } = self.0.remove(&end)?;
        *account(memory, pinned) -= run.data.len() + ENTRY_BYTES;
        Some(run)
    }

    /// Makes sure that no run has `id` anywhere but at its start.
    fn split(&mut self, id: MessageId, memory: &mut Memory) {
        let Some((_, entry)) = self.0.range_mut((Bound::Excluded(id), Bound::Unbounded)).next() else {
            return;
        };
        if entry.run.ids.first() < id {
            let front =
                Entry { run: entry.run.split_to(id.index - entry.run.ids.start), pinned: entry.pinned };
            *account(memory, front.pinned) += ENTRY_BYTES;
            self.0.insert(id, front);
        }
    }
}
