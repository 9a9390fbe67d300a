//! What happens at the head of the queue: deliveries, expiry, the length limit and dead letters.

use leveret_proto::{
    IdRange, IdSet, MessageId,
    message::Message,
    queue::{DeathReason, Delivery, Demand, Got, Run, reply::Answer, to_client},
};
use leveret_storage::Loaded;

use super::{
    COLD_AFTER_MS, Leader, Phase, Question,
    consumers::{Key, Room},
};
use crate::{
    context::{Context, DeadLetters},
    metadata::state::Overflow,
};

/// Up to this many ready messages go round the consumers one at a time. More are dealt out in shares.
const ONE_BY_ONE: u64 = 32;
const READ_BYTES: usize = 1 << 20;
const RANGES_PER_READ: usize = 1024;
/// The next read starts when this few messages are left in memory.
const READ_AHEAD_MESSAGES: u64 = 512;
const DEAD_LETTER_BYTES_UNDER_WAY: usize = 1 << 20;
/// How long deliveries wait for a channel to say whether it has room.
const GRANT_PATIENCE_MS: u64 = 100;

/// Deliveries wait for a grant. Until it comes, nothing expires or is dropped that it might have taken.
#[derive(Clone, Copy)]
pub(super) struct Asking {
    expired_by_ms: u64,
    pub until_ms: u64,
}

/// The message last seen at the head, which may have left memory since.
#[derive(Clone, Copy)]
pub(super) struct SeenHead {
    id: MessageId,
    pub queued_at_ms: u64,
    pub expires_at_ms: Option<u64>,
}

enum Head {
    Empty,
    OnDisk,
    /// The first ready messages, which are in memory and have not expired.
    At(IdRange),
}

fn expires_at(run: &Run, message: &Message<'_>) -> Option<u64> {
    message.ttl_ms.into_iter().chain(run.ttl_ms).min().map(|ttl| run.queued_at_ms.saturating_add(ttl))
}

impl Leader {
    pub(super) fn serve(&mut self, context: &mut Context) {
        // A message that finds a consumer waiting is delivered, even if its time to live is 0.
        let mut arrival_ms = context.now.unix_ms;
        let was_empty = self.ready.is_empty();
        while let Some(staged) = self.staged.pop_front_if(|staged| staged.index <= self.copies.committed) {
            let contents = &self.copies.contents;
            let live = contents.ledger.live.among(&staged.ids.into());
            self.ready.insert_all(&live.without(&contents.missing).without(&contents.ledger.doomed));
            arrival_ms = if was_empty { arrival_ms.min(staged.queued_at_ms) } else { arrival_ms };
        }
        if self.sessions.are_complete() {
            self.deliver(arrival_ms.saturating_sub(1), context);
            if self.asking.is_some() {
                return self.send_dead_letters(context);
            }
            self.drop_head(context);
            // This also sets the timer for the head's expiry.
            self.head(context.now.unix_ms, context);
        }
        while let Some((_, caller, question)) = self.next_question(context) {
            match question {
                Question::Inspect => self.reply(caller, Answer::Counts(self.counts()), context),
                Question::Purge => self.purge(caller, context),
                Question::Cancel(consumer) => {
                    self.cancel(caller, consumer, false, context);
                    context.woken.push(self.queue.id);
                }
                Question::Close(close) => {
                    let answer = self.close(close, context);
                    self.reply(caller, answer, context);
                }
                Question::Get(consumer) => {
                    let delivery = match self.head(context.now.unix_ms, context) {
                        Head::At(ids) => self.hand_out((caller.node, consumer), ids.take(1), context),
                        Head::Empty | Head::OnDisk => None,
                    };
                    // What has expired behind it does not count as remaining.
                    self.head(context.now.unix_ms, context);
                    self.reply(caller, Answer::Got(Got { delivery, remaining: self.ready.len() }), context);
                    context.woken.push(self.queue.id);
                }
            }
        }
        self.send_dead_letters(context);
    }

    fn next_question(&mut self, context: &mut Context) -> Option<(u64, super::Caller, Question)> {
        let (after, _, question) = *self.questions.front()?;
        let due = self.phase == Phase::Serving && after <= self.copies.committed;
        let answerable = match question {
            Question::Inspect | Question::Cancel(_) => true,
            Question::Purge | Question::Close(_) => self.sessions.are_complete(),
            Question::Get(_) => {
                self.sessions.are_complete()
                    && !matches!(self.head(context.now.unix_ms, context), Head::OnDisk)
            }
        };
        let burying = self.burial_due_ms.is_some_and(|at| at > context.now.ms);
        self.questions.pop_front_if(|_| due && answerable && !burying)
    }

    fn deliver(&mut self, expired_by_ms: u64, context: &mut Context) {
        let asking = self.asking.take();
        let expired_by_ms = asking.map_or(expired_by_ms, |asking| asking.expired_by_ms);
        let until_ms = asking.map_or(context.now.ms + GRANT_PATIENCE_MS, |asking| asking.until_ms);
        let (ready, available) = (self.ready.len(), self.consumers.available());
        let share = if ready <= ONE_BY_ONE && available > 1 { 1 } else { ready.div_ceil(available.max(1)) };
        while let Some(Room { key, messages, bytes, must_ask }) = self.consumers.next() {
            // Only a first delivery may come in the last moment of a message's life.
            let returned =
                self.ready.first_range().is_some_and(|ids| self.delivered.uniform_start(ids).1.is_some());
            let expired_by_ms = if returned { context.now.unix_ms } else { expired_by_ms };
            let ids = match self.head(expired_by_ms, context) {
                Head::At(ids) => ids,
                Head::Empty => break,
                // Grants are kept, since there will be messages for them in a moment.
                Head::OnDisk => return,
            };
            // A requeued message has to fit into the queue, where a new one may pass straight through.
            if self.is_over_limit()
                && let (requeued, Some(())) = self.delivered.uniform_start(ids)
            {
                self.drop_excess(requeued, context);
                continue;
            }
            if must_ask {
                self.ask_for_grants(context);
                if context.now.ms < until_ms {
                    self.asking = Some(Asking { expired_by_ms, until_ms });
                    return;
                }
                self.consumers.stop_waiting();
                continue;
            }
            let mut sent = 0;
            let count = self.count_at(ids.take(messages.min(share)), context, |run, message| {
                let fits = sent < bytes;
                sent += message.packed_len() as u64;
                fits && expires_at(run, message).is_none_or(|at| at > expired_by_ms)
            });
            if let Some(delivery) = self.hand_out(key, ids.take(count), context) {
                self.send(key.0, to_client::Kind::Delivery(delivery), context);
            }
        }
        for (node, consumer) in self.consumers.revoke_grants() {
            self.send(node, to_client::Kind::Spent(consumer), context);
            if !self.ready.is_empty() {
                context.woken.push(self.queue.id);
            }
        }
        if self.consumers.count() > 0 {
            self.read_ahead(context);
        }
    }

    fn ask_for_grants(&mut self, context: &mut Context) {
        for Room { key: (node, consumer), messages, .. } in self.consumers.ask(self.ready.len()) {
            let count = messages.min(self.ready.len()).min(u16::MAX.into()) as u32;
            self.send(node, to_client::Kind::Wants(Demand { consumer, count }), context);
        }
    }

    /// Gives a holder the first of `ids` that have the same history.
    fn hand_out(&mut self, key: Key, ids: IdRange, context: &mut Context) -> Option<Delivery> {
        let (ids, redelivered) = self.delivered.uniform_start(ids);
        let (ids, returns) = self.copies.contents.ledger.returns.uniform_start(ids);
        let (redelivered, returns) = (redelivered.is_some(), returns.copied().unwrap_or(0));
        let run = self.copies.contents.take(ids, context)?;
        self.ready.remove(ids);
        self.delivered.insert(ids);
        self.traffic.delivered += ids.count;
        self.traffic.redelivered += if redelivered { ids.count } else { 0 };
        self.consumers.delivered(key, ids, run.weight(), run.data.len() as u64);
        self.cold_at_ms = Some(context.now.ms + COLD_AFTER_MS);
        Some(Delivery { consumer: key.1, run, redelivered, returns })
    }

    /// Drops what has expired at the head, and starts a read if the head is on disk.
    fn head(&mut self, expired_by_ms: u64, context: &mut Context) -> Head {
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
    fn count_at(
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

    fn is_over_limit(&self) -> bool {
        let (length, bytes) = self.ready_size();
        self.exceeds_limit(length, bytes)
    }

    /// Staged messages are left out: consumers have not had their chance to take them.
    fn ready_size(&self) -> (u64, u64) {
        let staged =
            self.queue.settings.max_bytes.map_or(0, |_| self.staged.iter().map(|staged| staged.bytes).sum());
        (self.ready.len(), self.ready_weight().total().saturating_sub(staged))
    }

    fn drop_head(&mut self, context: &mut Context) {
        while self.is_over_limit() {
            let Head::At(ids) = self.head(context.now.unix_ms, context) else { return };
            self.drop_excess(ids, context);
        }
    }

    /// Drops as many of `ids`, which are at the head and in memory, as the limits require.
    fn drop_excess(&mut self, ids: IdRange, context: &mut Context) {
        let (mut length, mut bytes) = self.ready_size();
        let Some(run) = self.copies.contents.peek(ids.first(), context).cloned() else { return };
        let excess = run.messages().take(ids.count as usize).take_while(|message| {
            let over = self.exceeds_limit(length, bytes);
            (length, bytes) = (length - 1, bytes.saturating_sub(message.body.len() as u64));
            over
        });
        self.drop_ready(ids.take(excess.count() as u64), DeathReason::Maxlen, context);
    }

    fn send_dead_letters(&mut self, context: &mut Context) {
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

    fn read_ahead(&mut self, context: &mut Context) {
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
            self.read(&self.ready.ranges().take(RANGES_PER_READ).collect(), max_bytes, context);
        }
    }

    fn read(&mut self, ids: &IdSet, max_bytes: usize, context: &mut Context) {
        if !std::mem::replace(&mut self.reading, true) {
            let scarce = context.memory.cached > context.budget.cached;
            let max_bytes = if scarce { max_bytes / 32 } else { max_bytes };
            self.copies.contents.read(self.copies.contents.not_in_memory(ids), max_bytes, None, context);
        }
    }

    pub(super) fn head_loaded(&mut self, loaded: &Loaded, context: &mut Context) {
        self.reading = false;
        self.cold_at_ms = Some(context.now.ms + COLD_AFTER_MS);
        for run in &loaded.runs {
            let mut wanted = self.ready.among(&run.ids.into());
            wanted.insert_all(&self.copies.contents.ledger.doomed.among(&run.ids.into()));
            self.copies.contents.cache_loaded(run, &wanted, context);
        }
    }
}
