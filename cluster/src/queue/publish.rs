//! Takes messages into the queue: once each, and within its limits.

use leveret_proto::{
    IdRange, IdSet, MessageId, NodeId,
    queue::{DeathReason, Origin, Publish, Run, Screening, Store, change, reply::Answer},
};

use super::{COLD_AFTER_MS, Caller, Leader, Staged};
use crate::{context::Context, metadata::state::Overflow};

/// Messages further than this from the head are left to be read from disk.
const NEAR_HEAD_BYTES: u64 = 8 << 20;

impl Leader {
    pub(super) fn publish(&mut self, caller: Caller, publish: Publish, context: &mut Context) {
        let boot = self.sessions.boot(caller.node).unwrap_or_default();
        let origin = Origin { node: caller.node, boot, sequence: caller.sequence, floor: publish.floor };
        let (count, persistent) = (
            u64::from(publish.count),
            (publish.persistent || self.wheel.is_some()) && self.queue.outlives_restart(),
        );
        let ttl_ms = self.queue.settings.message_ttl_ms;
        let run =
            |ids| Run { ids, queued_at_ms: context.now.unix_ms, ttl_ms, persistent, data: publish.data };
        if let Some(accepted) = self.copies.contents.ledger.outcome(&origin) {
            // The mirrors may have changed since, so a repeat waits for the same copies as a new write.
            let run = run(IdRange { count, ..accepted });
            let live = self.copies.contents.ledger.live.among(&accepted.into());
            live.ranges().for_each(|ids| self.store_again(run.slice(ids), context));
            self.vouch_for_originals(&run, &IdSet::from(accepted).without(&live), context);
            if live.is_empty() {
                self.record(None, persistent, context);
            }
            return self.reply_when_committed(caller, Answer::Done(accepted.count));
        }
        let priority = publish.priority.min(self.queue.settings.max_priority.into()) as u8;
        let mut rejected = run(self.new_ids(priority, count));
        let screening = if publish.moved == Some(true) { None } else { self.screen(&rejected, context) };
        let accepted = rejected.split_to(self.room_for(&rejected, screening.as_ref()));
        let Run { ids, queued_at_ms, .. } = accepted;
        let screening = screening.zip(self.window.as_mut()).map(|(found, window)| window.settle(found, ids));
        let duplicates = screening.as_ref().map(|found| found.duplicates.clone()).unwrap_or_default();
        let (new, mut weight) = (IdSet::from(ids).without(&duplicates), accepted.weight());
        if !duplicates.is_empty() {
            weight -= accepted.weight_of(&duplicates);
            self.vouch_for_originals(&accepted, &duplicates, context);
        }
        self.traffic.published += new.len();
        self.copies.contents.ledger.summary.weight += weight;
        let near_head = self.is_near_head(&accepted);
        let index = self.store(accepted, Some(origin), screening, near_head, context);
        if publish.first_epoch < self.exact_from {
            self.delivered.insert_all(&new);
        }
        // After a failover the publisher's node would resend, and a consumer would get the messages twice.
        // Only a publisher and consumers that all share this node's fate need not wait.
        let shared_fate = caller.node == context.node && !self.delivers_remotely;
        // Nothing overtakes what waits already, even if the last mirror has gone since.
        if (!shared_fate && self.copies.is_mirrored()) || !self.staged.is_empty() {
            let due = publish.due == Some(true);
            let bytes = |ids: IdRange| weight.share(ids.count, new.len()).total();
            self.staged.extend(new.ranges().map(|ids| Staged {
                index,
                ids,
                bytes: bytes(ids),
                queued_at_ms,
                due,
            }));
            if due {
                self.copies.poll(&self.queue, context);
            }
        } else {
            self.ready.insert_all(&new);
        }
        self.reply_when_committed(caller, Answer::Done(ids.count));
        // What a move cannot place stays in its own queue.
        if !rejected.ids.is_empty()
            && self.queue.settings.overflow == Overflow::RejectPublishDlx
            && publish.moved.is_none()
        {
            let (doomed, weight) = (IdSet::from(rejected.ids), rejected.weight());
            self.copies.contents.ledger.summary.weight += weight;
            self.store(rejected, None, None, true, context);
            self.discard(doomed, weight, Some(DeathReason::Maxlen), false, context);
        }
    }

    /// From the first consumer on another node on, no message is ready before it is committed.
    pub(super) fn expect_deliveries_to(&mut self, node: NodeId, context: &Context) {
        if node == context.node
            || std::mem::replace(&mut self.delivers_remotely, true)
            || !self.copies.is_mirrored()
        {
            return;
        }
        for (index, stored) in self.copies.uncommitted() {
            for ids in self.ready.among(&stored.into()).ranges() {
                self.ready.remove(ids);
                self.staged.push_back(Staged {
                    index,
                    ids,
                    bytes: 0,
                    queued_at_ms: context.now.unix_ms,
                    due: false,
                });
            }
        }
        self.staged.make_contiguous().sort_by_key(|staged| staged.index);
    }

    /// Stores live messages once more, for the copies that lack them, this one included.
    pub(super) fn store_again(&mut self, run: Run, context: &mut Context) {
        let contents = &self.copies.contents;
        let found = contents.missing.among(&run.ids.into());
        self.unburied.extend(contents.ledger.doomed.among(&found).ranges());
        let mut found = found.without(&contents.ledger.doomed).without(&self.consumers.held_among(run.ids));
        self.staged.iter().for_each(|staged| _ = found.remove(staged.ids));
        found = found.without(&self.retries.waiting);
        self.groups.iter().for_each(|groups| found = found.without(&groups.parked));
        self.ready.insert_all(&found);
        self.delivered.insert_all(&found);
        let near_head = self.is_near_head(&run);
        self.store(run, None, None, near_head, context);
    }

    /// A wheel looks at every new message at once.
    fn is_near_head(&self, run: &Run) -> bool {
        self.wheel.is_some() || self.ready_weight().total() <= NEAR_HEAD_BYTES + run.data.len() as u64
    }

    pub(super) fn store(
        &mut self,
        run: Run,
        origin: Option<Origin>,
        screening: Option<Screening>,
        near_head: bool,
        context: &mut Context,
    ) -> u64 {
        self.cold_at_ms.get_or_insert(context.now.ms + COLD_AFTER_MS);
        let durable = run.persistent;
        self.copies.record(
            &self.queue,
            Some(change::Kind::Store(Store { run, origin, screening: screening.map(Box::new) })),
            durable,
            near_head,
            context,
        )
    }

    pub(super) fn new_ids(&mut self, priority: u8, count: u64) -> IdRange {
        let at = self.next_ids.binary_search_by_key(&priority, |(known, _)| *known).unwrap_or_else(|at| {
            self.next_ids.insert(at, (priority, 0));
            at
        });
        let next = &mut self.next_ids[at].1;
        let start = std::mem::replace(next, *next + count);
        IdRange { series: MessageId::series(priority, self.queue.placement.epoch), start, count }
    }

    /// How many of the messages the queue accepts. Those that consumers take at once need room only one at a time.
    fn room_for(&mut self, run: &Run, screening: Option<&Screening>) -> u64 {
        let settings = &self.queue.settings;
        let (max_length, max_bytes) = match (settings.overflow, settings.max_length, settings.max_bytes) {
            (Overflow::DropHead, ..) | (_, None, None) => return run.ids.count,
            (_, length, bytes) => (length.unwrap_or(u64::MAX), bytes.unwrap_or(u64::MAX)),
        };
        let (mut length, mut bytes) = (self.ready_count(), self.ready_weight().total());
        let passing = self.consumers.total_room();
        if passing >= length {
            (length, bytes) = (0, 0);
        }
        let passing = passing.saturating_sub(self.ready_count());
        let fitting = run.messages().zip(0..).take_while(|(message, at)| {
            if screening.is_some_and(|found| found.duplicates.contains(run.ids.skip(*at).first())) {
                return true;
            }
            (length, bytes) = if *at <= passing && passing > 0 { (0, 0) } else { (length, bytes) };
            (length, bytes) = (length + 1, bytes + message.body.len() as u64);
            length <= max_length && bytes <= max_bytes
        });
        fitting.count() as u64
    }
}
