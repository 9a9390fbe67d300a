//! One node's copy of a queue, whatever its role: the ledger, and where each message's bytes are.

use std::collections::VecDeque;

use leveret_proto::{
    IdRange, IdSet, MessageId, NodeId, QueueId,
    journal::record,
    queue::{Change, Empty, Fill, LedgerImage, Run, change::Kind},
};
use leveret_storage::{Ledger, Loaded, Recovered};

use super::cache::Cache;
use crate::context::{Context, Purpose, Read, Ticket};

const FILL_BYTES: usize = 1 << 20;

pub struct Contents {
    queue: QueueId,
    pub ledger: Ledger,
    /// Live, but this copy has no good bytes for them.
    pub missing: IdSet,
    /// Nothing since this node's start vouches for the copy: its disk may have lost writes.
    pub unproven: bool,
    cache: Cache,
    /// Transient messages that went to disk because memory was short.
    spilled: IdSet,
    journalled: bool,
    repairs: u64,
    /// Covers all that this copy has asked to have synced.
    ticket: Ticket,
    /// The first change that each outstanding sync covers.
    unsynced: VecDeque<(Ticket, u64)>,
}

impl From<Recovered> for Contents {
    fn from(Recovered { queue, ledger, missing }: Recovered) -> Self {
        Self { ledger, missing, journalled: true, ..Self::new(queue) }
    }
}

impl Contents {
    pub fn new(queue: QueueId) -> Self {
        Self {
            queue,
            ledger: Ledger::default(),
            missing: IdSet::default(),
            unproven: true,
            cache: Cache::default(),
            spilled: IdSet::default(),
            journalled: false,
            repairs: 0,
            ticket: Ticket(0),
            unsynced: VecDeque::new(),
        }
    }

    /// The live messages that this copy can supply.
    pub fn held(&self) -> IdSet {
        self.ledger.live.without(&self.missing)
    }

    /// `wanted_soon` keeps new messages in memory although they are on disk.
    pub fn apply(&mut self, change: Change, wanted_soon: bool, context: &mut Context) {
        let in_memory = |ids: &IdSet| self.spilled.is_empty() && self.ledger.transient.covers(ids);
        let (on_disk, mut wait) = match &change.kind {
            Some(Kind::Store(store)) => {
                let on_disk = self.keep(&store.run, wanted_soon, context);
                store.screening.iter().for_each(|screening| self.discard(&screening.duplicates, context));
                (on_disk, on_disk)
            }
            Some(Kind::Settle(ids)) => {
                let on_disk = !in_memory(ids);
                self.discard(ids, context);
                (on_disk, false)
            }
            Some(Kind::Returned(ids)) => (!in_memory(ids), false),
            Some(Kind::Doom(doom)) => (!in_memory(&doom.ids), false),
            Some(Kind::Defer(defer)) => (!in_memory(&defer.ids), false),
            Some(Kind::Owe(_)) => (false, false),
            Some(Kind::ForgetKeys(_)) => (self.journalled, false),
            Some(Kind::Seal(_)) | None => (true, false),
        };
        self.ledger.apply(&change);
        wait |= change.durable;
        let index = change.summary.position.index;
        if on_disk || wait {
            self.journal(record::Kind::Change(change), context);
        }
        if wait {
            self.sync(context);
            if self.unsynced.back().is_none_or(|(ticket, _)| *ticket < self.ticket) {
                self.unsynced.push_back((self.ticket, index));
            }
        }
    }

    /// The index up to which every change is where it has to be, in memory or on disk.
    pub fn holds(&mut self, context: &Context) -> u64 {
        while self.unsynced.pop_front_if(|(ticket, _)| context.is_synced(self.queue, *ticket)).is_some() {}
        self.unsynced.front().map_or(self.ledger.summary.position.index, |(_, index)| index.saturating_sub(1))
    }

    /// Forgets the indexes of an earlier stream. Its writes may still be unsynced: see `ticket`.
    pub fn restart_indexes(&mut self) {
        self.unsynced.clear();
    }

    pub fn sync(&mut self, context: &mut Context) {
        let ticket = context.request_sync();
        if std::mem::replace(&mut self.ticket, ticket) != ticket {
            context.sync_waiters.push_back((ticket, self.queue));
        }
    }

    pub fn ticket(&self) -> Ticket {
        self.ticket
    }

    /// Takes the leader's ledger for its own, and drops the messages that are not in it.
    pub fn reset(&mut self, image: LedgerImage, context: &mut Context) {
        self.discard(&self.ledger.live.without(&image.live), context);
        self.missing.insert_all(&image.live.without(&self.ledger.live));
        // A queue that has never had a durable change has nothing for a restart to find.
        if self.journalled || image.summary.last_durable.index > 0 {
            self.journal(record::Kind::Reset(image.clone().into()), context);
            self.sync(context);
        }
        (self.ledger, self.unproven) = (image.into(), false);
        self.restart_indexes();
    }

    /// Those parts of the runs that this copy lacks. A message that was settled meanwhile stays settled.
    pub fn lacked_parts(&self, runs: &[Run]) -> Vec<Run> {
        runs.iter().flat_map(|run| self.missing.within(run.ids).map(|(ids, ())| run.slice(ids))).collect()
    }

    pub fn fill(&mut self, run: Run, context: &mut Context) {
        if self.keep(&run, false, context) {
            self.journal(record::Kind::Fill(run), context);
            self.sync(context);
        }
    }

    pub fn delete(mut self, context: &mut Context) {
        self.cache.clear(&mut context.memory);
        if self.journalled {
            self.journal(record::Kind::Delete(Empty {}), context);
        }
    }

    /// Returns whether the run has to be journalled.
    fn keep(&mut self, run: &Run, wanted_soon: bool, context: &mut Context) -> bool {
        if run.ids.is_empty() {
            return false;
        }
        self.repairs += u64::from(self.missing.remove(run.ids) > 0);
        self.cache.remove(run.ids, &mut context.memory);
        let (memory, budget) = (context.memory, context.budget);
        let pinned = !run.persistent && memory.pinned + run.data.len() <= budget.pinned;
        if pinned || (wanted_soon && memory.cached + run.data.len() <= budget.cached) {
            self.cache.insert(run.clone(), pinned, &mut context.memory);
        }
        if !pinned && !run.persistent {
            self.spilled.insert(run.ids);
        }
        !pinned
    }

    fn discard(&mut self, ids: &IdSet, context: &mut Context) {
        self.missing.remove_all(ids);
        self.spilled.remove_all(ids);
        ids.ranges().for_each(|range| self.cache.remove(range, &mut context.memory));
    }

    fn journal(&mut self, record: record::Kind, context: &mut Context) {
        self.journalled = true;
        context.out.records.push((self.queue, record));
    }

    /// The run that starts at `id`, if it is in memory.
    pub fn peek(&mut self, id: MessageId, context: &mut Context) -> Option<&Run> {
        self.cache.starting_at(id, &mut context.memory)
    }

    /// The start of a run that `peek` has given.
    pub fn take(&mut self, ids: IdRange, context: &mut Context) -> Option<Run> {
        self.cache.take(ids, &mut context.memory)
    }

    /// For the start of a run that will not be needed soon. It stays in memory only if there is room.
    pub fn set_aside(&mut self, ids: IdRange, context: &mut Context) {
        let run = self.take(ids, context).filter(|_| self.cache.overlapping(ids).next().is_none());
        if let Some(run) = run.filter(|_| context.memory.cached < context.budget.cached / 4 * 3) {
            self.cache.insert(run, false, &mut context.memory);
        }
    }

    /// The first of `ids`, as far as they are in memory, and up to about `max_bytes`.
    pub fn start_in_memory(&self, ids: &IdSet, max_bytes: usize) -> Vec<Run> {
        let (mut runs, mut bytes) = (Vec::new(), 0);
        for mut rest in ids.ranges() {
            while !rest.is_empty() {
                let Some(run) = self.cache.overlapping(rest.take(1)).next().filter(|_| bytes < max_bytes)
                else {
                    return runs;
                };
                let run = run.slice(rest.take(run.ids.end().index - rest.start));
                (rest, bytes) = (rest.skip(run.ids.count), bytes + run.data.len());
                runs.push(run);
            }
        }
        runs
    }

    pub fn shrink(&mut self, context: &mut Context) {
        self.cache.shrink(&mut context.memory);
    }

    pub fn not_in_memory(&self, ids: &IdSet) -> IdSet {
        let mut rest = ids.clone();
        for run in ids.ranges().flat_map(|range| self.cache.overlapping(range)) {
            rest.remove(run.ids);
        }
        rest
    }

    /// Whether memory has neither the last of `ids` nor `bytes` of them.
    pub fn runs_out_within(&self, ids: IdRange, bytes: usize) -> bool {
        // Memory fills from the front, so the last id usually spares a walk over many small runs.
        let last = ids.skip(ids.count.saturating_sub(1));
        !last.is_empty()
            && self.cache.overlapping(last).next().is_none()
            && self.cache.overlapping(ids).map(|run| run.data.len()).sum::<usize>() < bytes
    }

    pub(crate) fn read(&self, ids: IdSet, max_bytes: usize, purpose: Purpose, context: &mut Context) {
        let unsure_until = Some(self.ticket).filter(|ticket| !context.is_synced(self.queue, *ticket));
        let epoch = self.ledger.summary.position.epoch;
        context.out.reads.push(Read {
            queue: self.queue,
            ids,
            max_bytes,
            epoch,
            repairs: self.repairs,
            purpose,
            unsure_until,
        });
    }

    /// Puts what was read from disk in memory, as far as it is still among `wanted`.
    pub fn cache_loaded(&mut self, run: &Run, wanted: &IdSet, context: &mut Context) {
        let new = self.not_in_memory(&wanted.among(&run.ids.into()));
        new.ranges().for_each(|ids| self.cache.insert(run.slice(ids), false, &mut context.memory));
    }

    /// Notes that the disk has no good bytes for these, and returns those of them that matter.
    pub fn mark_damaged(&mut self, read: &Read, loaded: &Loaded) -> IdSet {
        if read.repairs != self.repairs {
            return IdSet::default();
        }
        let damaged = self.not_in_memory(&self.ledger.live.among(&loaded.absent)).without(&self.missing);
        self.missing.insert_all(&damaged);
        damaged
    }

    /// Answers a peer's fetch from memory, or else starts a read whose result will be the answer.
    pub fn serve(&self, ids: &IdSet, asker: (NodeId, u64), context: &mut Context) -> Option<Fill> {
        let held = self.ledger.live.among(ids).without(&self.missing);
        let mut fill = Fill { runs: Vec::new(), absent: ids.without(&held) };
        let mut bytes = 0;
        let cached =
            held.ranges().flat_map(|range| self.cache.overlapping(range).map(move |run| (range, run)));
        for (range, run) in cached {
            fill.runs.extend(run.ids.overlap(range).map(|ids| run.slice(ids)));
            bytes += run.data.len();
            if bytes >= FILL_BYTES {
                break;
            }
        }
        if fill.runs.is_empty() && fill.absent.is_empty() && !held.is_empty() {
            self.read(held, FILL_BYTES, Purpose::Fill(asker.0, asker.1), context);
            return None;
        }
        Some(fill)
    }
}
