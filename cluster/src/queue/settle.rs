//! Takes messages out of the queue, or back into it.

use leveret_proto::{
    IdSet,
    queue::{DeathReason, Disposition, Doom, Run, Settle, Weight, change, reply::Answer},
};

use super::{Caller, Leader, Phase};
use crate::context::Context;

/// Spent once on a target that is full or down, and not again until all letters have left.
const BURIAL_PATIENCE_MS: u64 = 200;

impl Leader {
    pub(super) fn settle(&mut self, caller: Caller, settle: &Settle, context: &mut Context) {
        let Settle { ids, weight, durable, .. } = settle;
        let mut taken = self.consumers.take((caller.node, settle.consumer), ids, *weight);
        if settle.disposition().requeues() {
            self.requeue(&taken, weight.share(taken.len(), ids.len()), settle.disposition(), context);
            return self.reply(caller, Answer::Done(0), context);
        }
        if taken.len() < ids.len() {
            // The consumer got them before a failover, and they have been requeued since.
            let ledger = &self.copies.contents.ledger;
            let elsewhere = ledger.live.among(&ids.without(&taken)).without(&ledger.doomed);
            self.ready.remove_all(&elsewhere);
            self.consumers.take_from_all(&elsewhere, weight.share(elsewhere.len(), ids.len()));
            taken.insert_all(&elsewhere);
        }
        let (weight, rejected) =
            (weight.share(taken.len(), ids.len()), settle.disposition() == Disposition::Reject);
        self.traffic.acked += if rejected { 0 } else { taken.len() };
        let durable = *durable && self.queue.outlives_restart();
        self.discard(taken, weight, rejected.then_some(DeathReason::Rejected), durable, context);
        self.reply_when_committed(caller, Answer::Done(0));
    }

    /// The messages get their old places back.
    pub(super) fn requeue(&mut self, ids: &IdSet, weight: Weight, how: Disposition, context: &mut Context) {
        let (all, ids) = (ids.len(), &self.unclaim(ids, context));
        let mut returning = ids.without(&self.copies.contents.missing);
        let settings = &self.queue.settings;
        let (counted, limit) = (
            settings.quorum || settings.delivery_limit.is_some() || settings.retry.is_some(),
            settings.delivery_limit,
        );
        if counted && !ids.is_empty() && self.phase == Phase::Serving {
            self.record(Some(change::Kind::Returned(ids.clone())), false, context);
            let counts = ids.ranges().flat_map(|range| self.copies.contents.ledger.returns.within(range));
            let over_limit =
                counts.filter(|(_, count)| limit.is_some_and(|limit| u64::from(**count) > limit));
            let spent: IdSet = over_limit.map(|(range, _)| range).collect();
            returning.remove_all(&spent);
            let weight = weight.share(spent.len(), all);
            self.discard(spent, weight, Some(DeathReason::DeliveryLimit), false, context);
            if self.put_off(&returning, how, context) {
                return;
            }
        }
        self.ready.insert_all(&returning);
    }

    pub(super) fn purge(&mut self, caller: Caller, context: &mut Context) {
        let (count, weight) = (self.ready_count() + self.retries.waiting.len(), self.ready_weight());
        let mut purged = std::mem::take(&mut self.ready);
        purged.extend(std::mem::take(&mut self.retries).waiting.ranges());
        self.groups.iter().for_each(|groups| purged.insert_all(&groups.parked.without(&self.claimed)));
        purged.extend(self.staged.drain(..).map(|staged| staged.ids));
        let contents = &self.copies.contents;
        purged.insert_all(&contents.missing.without(&contents.ledger.doomed));
        self.discard(purged, weight, None, self.queue.outlives_restart(), context);
        self.reply_when_committed(caller, Answer::Done(count));
    }

    /// Removes messages that are neither ready nor held. With a reason they are dead-lettered first.
    pub(super) fn discard(
        &mut self,
        ids: IdSet,
        weight: Weight,
        reason: Option<DeathReason>,
        durable: bool,
        context: &mut Context,
    ) {
        if ids.is_empty() && !durable {
            return;
        }
        self.delivered.remove_all(&ids);
        self.retries.waiting.remove_all(&ids);
        self.claimed.remove_all(&ids);
        let contents = &mut self.copies.contents;
        if let Some(groups) = &mut self.groups {
            self.ready.insert_all(&groups.release(&ids).without(&contents.missing).without(&self.claimed));
        }
        let ledger = &mut contents.ledger;
        ledger.summary.weight -= weight;
        // Weights are estimated in rare cases around a failover. The error ends here.
        if ledger.live.len() <= ids.len() + ledger.doomed.len() {
            ledger.summary.weight = Weight::default();
        }
        let kind = match reason.filter(|_| self.queue.settings.dead_letter_exchange.is_some()) {
            Some(reason) => {
                self.traffic.dead_lettered += ids.len();
                self.unburied.extend(ids.ranges());
                self.burial_due_ms.get_or_insert(context.now.ms + BURIAL_PATIENCE_MS);
                change::Kind::Doom(Doom { ids, reason: reason.into() })
            }
            None => change::Kind::Settle(ids),
        };
        self.record(Some(kind), durable, context);
    }

    /// The dead letters of these messages are confirmed.
    pub fn buried(&mut self, run: &Run, context: &mut Context) {
        self.burying_bytes = self.burying_bytes.saturating_sub(run.data.len());
        if let Some(wheel) = &mut self.wheel {
            return wheel.finished(run);
        }
        self.burial_due_ms.take_if(|_| self.burying_bytes == 0 && self.unburied.is_empty());
        let ids = self.copies.contents.ledger.doomed.among(&run.ids.into());
        if self.phase == Phase::Serving && !ids.is_empty() {
            self.record(Some(change::Kind::Settle(ids)), false, context);
        }
    }
}
