//! Messages that have come back from a consumer wait before they are ready again, longer each time.

use std::collections::BTreeMap;

use leveret_proto::{
    IdMap, IdRange, IdSet,
    queue::{Defer, Disposition, change},
};

use super::Leader;
use crate::context::Context;

/// Times are in Unix milliseconds.
#[derive(Default)]
pub struct Retries {
    pub waiting: IdMap<u64>,
    /// May name messages that no longer wait, or that wait anew.
    schedule: BTreeMap<u64, IdSet>,
}

impl Retries {
    /// Takes those of `ready` that were put off before, and are not due yet.
    pub fn resume(&mut self, deferred: &IdMap<u64>, ready: &mut IdSet, now_ms: u64) {
        let waiting =
            ready.ranges().flat_map(|ids| deferred.within(ids)).filter(|(_, due_ms)| **due_ms > now_ms);
        for (ids, due_ms) in Vec::from_iter(waiting) {
            self.add(ids, *due_ms);
            ready.remove(ids);
        }
    }

    fn add(&mut self, ids: IdRange, due_ms: u64) {
        self.waiting.set(ids, due_ms);
        self.schedule.entry(due_ms).or_default().insert(ids);
    }

    pub fn next_due_ms(&self) -> Option<u64> {
        self.schedule.keys().next().copied()
    }

    pub fn take_due(&mut self, now_ms: u64) -> IdSet {
        let mut due = IdSet::default();
        while let Some(first) = self.schedule.first_entry().filter(|first| *first.key() <= now_ms) {
            for ids in first.remove().ranges() {
                due.extend(self.waiting.within(ids).filter(|(_, at)| **at <= now_ms).map(|(ids, _)| ids));
            }
        }
        self.waiting.remove_all(&due);
        due
    }
}

impl Leader {
    /// Returns whether the messages, whose return has been counted, have to wait.
    pub(super) fn put_off(&mut self, ids: &IdSet, how: Disposition, context: &mut Context) -> bool {
        let applies = |retry: &crate::metadata::state::settings::Retry| {
            if how == Disposition::Return { retry.returned } else { retry.failed }
        };
        let Some(retry) = self.queue.settings.retry.filter(applies) else { return false };
        let mut by_delay = BTreeMap::<u64, IdSet>::new();
        for (ids, count) in ids.ranges().flat_map(|ids| self.copies.contents.ledger.returns.within(ids)) {
            let delay_ms = retry.min_ms.saturating_mul((*count).into()).min(retry.max_ms);
            by_delay.entry(delay_ms).or_default().insert(ids);
        }
        for (delay_ms, ids) in by_delay {
            // The clock is rounded down.
            let due_ms = context.now.unix_ms + delay_ms + 1;
            ids.ranges().for_each(|ids| self.retries.add(ids, due_ms));
            self.record(Some(change::Kind::Defer(Defer { ids, due_ms })), false, context);
        }
        self.groups.iter_mut().for_each(|groups| groups.note_out(ids));
        true
    }
}
