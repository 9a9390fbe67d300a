//! Hands messages out, and answers the questions that depend on what is ready.

use leveret_proto::{
    IdRange,
    queue::{Delivery, Demand, Got, reply::Answer, to_client},
};

use super::{
    COLD_AFTER_MS, Leader, Phase, Question,
    consumers::{Key, Room},
    head::{Head, expires_at},
};
use crate::context::Context;

/// Up to this many ready messages go round the consumers one at a time. More are dealt out in shares.
const ONE_BY_ONE: u64 = 32;
/// How long deliveries wait for a channel to say whether it has room.
const GRANT_PATIENCE_MS: u64 = 100;

/// Deliveries wait for a grant. Until it comes, nothing expires or is dropped that it might have taken.
#[derive(Clone, Copy)]
pub(super) struct Asking {
    expired_by_ms: u64,
    pub until_ms: u64,
}

impl Leader {
    pub(super) fn serve(&mut self, context: &mut Context) {
        // A message that finds a consumer waiting is delivered, even if its time to live is 0.
        let mut arrival_ms = context.now.unix_ms;
        let was_empty = self.ready.is_empty();
        while let Some(staged) = self.staged.pop_front_if(|staged| staged.is_deliverable(&self.copies)) {
            let contents = &self.copies.contents;
            let live = contents.ledger.live.among(&staged.ids.into());
            self.ready.insert_all(&live.without(&contents.missing).without(&contents.ledger.doomed));
            arrival_ms = if was_empty { arrival_ms.min(staged.queued_at_ms) } else { arrival_ms };
        }
        let due = self.retries.take_due(context.now.unix_ms);
        self.ready.insert_all(&due.without(&self.copies.contents.missing));
        if self.wheel.is_some() {
            self.turn_wheel(context);
        } else if self.sessions.are_complete() {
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
                Question::Browse(browse) => self.browse(caller, browse, context),
                Question::Claim(claim) => self.claim(caller, &claim, context),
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
                    let delivery = match self.next_out(context.now.unix_ms, 1, context) {
                        Head::At(ids) => self.hand_out((caller.node, consumer), ids.take(1), context),
                        Head::Empty | Head::OnDisk => None,
                    };
                    // What has expired behind it does not count as remaining.
                    self.head(context.now.unix_ms, context);
                    self.reply(
                        caller,
                        Answer::Got(Got { delivery, remaining: self.queued_count() }),
                        context,
                    );
                    context.woken.push(self.queue.id);
                }
            }
        }
        self.send_dead_letters(context);
    }

    fn next_question(&mut self, context: &mut Context) -> Option<(u64, super::Caller, Question)> {
        let (after, _, question) = self.questions.front()?;
        let due = self.phase == Phase::Serving && *after <= self.copies.committed;
        let answerable = match question {
            Question::Inspect | Question::Cancel(_) | Question::Browse(_) => true,
            Question::Purge | Question::Close(_) | Question::Claim(_) => self.sessions.are_complete(),
            Question::Get(_) => {
                self.sessions.are_complete()
                    && !matches!(self.next_out(context.now.unix_ms, 1, context), Head::OnDisk)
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
            let ids = match self.next_out(expired_by_ms, messages.min(share).max(1), context) {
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

    /// Like `head`, but passes over messages that wait for their groups.
    fn next_out(&mut self, expired_by_ms: u64, most: u64, context: &mut Context) -> Head {
        if !self.learn_groups(context) {
            return Head::OnDisk;
        }
        loop {
            let head = self.head(expired_by_ms, context);
            let Head::At(ids) = head else { return head };
            if let Some(ids) = self.clear_for_delivery(ids, most, context) {
                return Head::At(ids);
            }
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
}
