//! Keeps the head of the queue in memory, and drops what has expired or is over the limit there.

use leveret_proto::{
    IdRange, IdSet, MessageId,
    message::Message,
    queue::{DeathReason, Run},
};
use leveret_storage::Loaded;

use super::{COLD_AFTER_MS, Leader};
use crate::{
    context::{Context, DeadLetters, Purpose},
    metadata::state::Overflow,
};

const READ_BYTES: usize = 1 << 20;
const RANGES_PER_READ: usize = 1024;
/// The next read starts when this few messages are left in memory.
const READ_AHEAD_MESSAGES: u64 = 512;
const DEAD_LETTER_BYTES_UNDER_WAY: usize = 1 << 20;

/// The message last seen at the head, which may have left memory since.
#[derive(Clone, Copy)]
pub(super) struct SeenHead {
    id: MessageId,
    pub queued_at_ms: u64,
    pub expires_at_ms: Option<u64>,
}

pub(super) enum Head {
    Empty,
    OnDisk,
    /// The first ready messages, which are in memory and have not expired.
    At(IdRange),
}

pub(super) fn expires_at(run: &Run, message: &Message<'_>) -> Option<u64> {
    message.ttl_ms.into_iter().chain(run.ttl_ms).min().map(|ttl| run.queued_at_ms.saturating_add(ttl))
}

impl Leader {
    /// Drops what has expired at the head, and starts a read if the head is on disk.
    pub(super) fn head(&mut self, expired_by_ms: u64, context: &mut Context) -> Head {
        loop {
            // Later messages wait for one that is being fetched from a mirror.
            if let Some(lacking) = self.copies.next_repair(&self.queue)
                && self.ready.first_range().is_none_or(|first| lacking < first.first())
            {
                self.seen_head = None;
                return Head::OnDisk;
            }
            let Some(first) = self.ready.first_range() else {
                self.seen_head = None;
                return Head::Empty;
            };
            let Some(run) = self.copies.contents.peek(first.first(), context) else {
                let known = self.seen_head.filter(|head| head.id == first.first());
                let idle = self.consumers.count() == 0 && self.questions.is_empty() && !self.is_over_limit();
                // An idle queue needs its head only to learn when that expires.
                if !idle || known.is_none_or(|head| head.expires_at_ms.is_some_and(|at| at <= expired_by_ms))
                {
                    self.seen_head = None;
                    self.read_ready(if idle { 1 } else { READ_BYTES }, context);
                }
                return Head::OnDisk;
            };
            let ids = first.take(run.ids.count);
            let expiry = run.messages().next().and_then(|message| expires_at(run, &message));
            if expiry.is_none_or(|at| at > expired_by_ms) {
                self.seen_head = Some(SeenHead {
                    id: first.first(),
                    queued_at_ms: run.queued_at_ms,
                    expires_at_ms: expiry,
                });
                return Head::At(ids);
            }
            let expired = self.count_at(ids, context, |run, message| {
                expires_at(run, message).is_some_and(|at| at <= expired_by_ms)
            });
            self.drop_ready(ids.take(expired), DeathReason::Expired, context);
        }
    }

    /// How many of the first messages of `ids`, which are in memory, pass the test.
    pub(super) fn count_at(
        &mut self,
        ids: IdRange,
        context: &mut Context,
        mut test: impl FnMut(&Run, &Message<'_>) -> bool,
    ) -> u64 {
        let Some(run) = self.copies.contents.peek(ids.first(), context) else { return 0 };
        run.messages().take(ids.count as usize).take_while(|message| test(run, message)).count() as u64
    }

    fn drop_ready(&mut self, ids: IdRange, reason: DeathReason, context: &mut Context) {
        let run = self.copies.contents.peek(ids.first(), context).map(|run| run.slice(ids));
        self.groups.iter_mut().zip(&run).for_each(|(groups, run)| groups.strike(run));
        self.ready.remove(ids);
        self.discard(
            ids.into(),
            run.map(|run| run.weight()).unwrap_or_default(),
            Some(reason),
            false,
            context,
        );
    }

    fn exceeds_limit(&self, length: u64, bytes: u64) -> bool {
        let settings = &self.queue.settings;
        settings.overflow == Overflow::DropHead
            && (settings.max_length.is_some_and(|max| length > max)
                || settings.max_bytes.is_some_and(|max| bytes > max))
    }

    pub(super) fn is_over_limit(&self) -> bool {
        let (length, bytes) = self.ready_size();
        self.exceeds_limit(length, bytes)
    }

    /// Staged messages are left out: consumers have not had their chance to take them.
    fn ready_size(&self) -> (u64, u64) {
        let staged =
            self.queue.settings.max_bytes.map_or(0, |_| self.staged.iter().map(|staged| staged.bytes).sum());
        (self.queued_count(), self.ready_weight().total().saturating_sub(staged))
    }

    pub(super) fn drop_head(&mut self, context: &mut Context) {
        while self.is_over_limit() {
            // The oldest message goes, even if it waits for its group.
            if let Some(groups) = &mut self.groups
                && let Some(oldest) = groups.parked.first_range().map(|parked| parked.take(1))
                && self.ready.first_range().is_none_or(|first| oldest.first() < first.first())
            {
                let contents = &mut self.copies.contents;
                if self.claimed.contains(oldest.first()) {
                    return;
                } else if contents.missing.contains(oldest.first()) {
                    groups.parked.remove(oldest);
                } else if contents.peek(oldest.first(), context).is_some() {
                    self.drop_ready(oldest, DeathReason::Maxlen, context);
                } else {
                    let parked: Vec<_> = groups.parked.ranges().take(RANGES_PER_READ).collect();
                    return self.read_ranges(parked.into_iter(), context);
                }
                continue;
            }
            let Head::At(ids) = self.head(context.now.unix_ms, context) else { return };
            self.drop_excess(ids, context);
        }
    }

    /// Drops as many of `ids`, which are at the head and in memory, as the limits require.
    pub(super) fn drop_excess(&mut self, ids: IdRange, context: &mut Context) {
        let (mut length, mut bytes) = self.ready_size();
        let Some(run) = self.copies.contents.peek(ids.first(), context).cloned() else { return };
        let excess = run.messages().take(ids.count as usize).take_while(|message| {
            let over = self.exceeds_limit(length, bytes);
            (length, bytes) = (length - 1, bytes.saturating_sub(message.body.len() as u64));
            over
        });
        self.drop_ready(ids.take(excess.count() as u64), DeathReason::Maxlen, context);
    }

    pub(super) fn send_dead_letters(&mut self, context: &mut Context) {
        while self.burying_bytes < DEAD_LETTER_BYTES_UNDER_WAY {
            let Some(range) = self.unburied.pop_front() else { return };
            let contents = &mut self.copies.contents;
            let (ids, reason) = contents.ledger.doomed.uniform_start(range);
            let (mut ids, missing) = contents.missing.uniform_start(ids);
            if let (Some(&reason), None) = (reason, missing) {
                let Some(cached) = contents.peek(ids.first(), context).map(|run| run.ids.count) else {
                    self.unburied.push_front(range);
                    let ids = self.unburied.iter().take(RANGES_PER_READ).copied().take_while({
                        // A read starts with the lowest id, which has to be the one that is waited for.
                        move |later| later.first() >= range.first()
                    });
                    return self.read(&ids.collect(), READ_BYTES, context);
                };
                ids = ids.take(cached);
                if let Some(run) = contents.take(ids, context) {
                    self.burying_bytes += run.data.len();
                    context.out.dead_letters.push(DeadLetters { queue: self.queue.clone(), reason, run });
                }
            }
            if ids.count < range.count {
                self.unburied.push_front(range.skip(ids.count));
            }
        }
    }

    pub(super) fn read_ahead(&mut self, context: &mut Context) {
        if !self.reading && self.ready.len() > READ_AHEAD_MESSAGES {
            let soon =
                self.ready.first_range().map(|first| first.take(READ_AHEAD_MESSAGES)).unwrap_or_default();
            if self.copies.contents.runs_out_within(soon, READ_BYTES) {
                self.read_ready(READ_BYTES, context);
            }
        }
    }

    fn read_ready(&mut self, max_bytes: usize, context: &mut Context) {
        if !self.reading {
            let mut ids: IdSet = self.ready.ranges().take(RANGES_PER_READ).collect();
            if let (Some(groups), Some(first)) = (&self.groups, ids.first_range()) {
                ids.insert_all(&groups.parked.among(&groups.following(first.first()).collect()));
            }
            self.read(&ids, max_bytes, context);
        }
    }

    pub(super) fn read_ranges(&mut self, ranges: impl Iterator<Item = IdRange>, context: &mut Context) {
        self.read(&ranges.take(RANGES_PER_READ).collect(), READ_BYTES, context);
    }

    pub(super) fn read(&mut self, ids: &IdSet, max_bytes: usize, context: &mut Context) {
        if !std::mem::replace(&mut self.reading, true) {
            let scarce = context.memory.cached > context.budget.cached;
            let max_bytes = if scarce { max_bytes / 32 } else { max_bytes };
            self.copies.contents.read(
                self.copies.contents.not_in_memory(ids),
                max_bytes,
                Purpose::Head,
                context,
            );
        }
    }

    pub(super) fn head_loaded(&mut self, loaded: &Loaded, context: &mut Context) {
        self.reading = false;
        self.cold_at_ms = Some(context.now.ms + COLD_AFTER_MS);
        for run in &loaded.runs {
            let mut wanted = self.ready.among(&run.ids.into());
            wanted.insert_all(&self.copies.contents.ledger.doomed.among(&run.ids.into()));
            if let Some(groups) = &self.groups {
                wanted.insert_all(&groups.parked.among(&run.ids.into()));
                wanted.insert_all(&groups.unsorted.among(&run.ids.into()));
            }
            self.copies.contents.cache_loaded(run, &wanted, context);
        }
    }
}
