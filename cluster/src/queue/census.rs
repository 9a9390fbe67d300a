//! How much a queue holds.

use leveret_proto::queue::{Counts, Weight};

use super::Leader;
use crate::figures::QueueReport;

impl Leader {
    /// Ready, or waiting only for their groups.
    pub(super) fn queued_count(&self) -> u64 {
        self.ready.len() + self.groups.as_ref().map_or(0, |groups| groups.parked.len())
    }

    pub(super) fn ready_count(&self) -> u64 {
        self.queued_count() + self.staged.iter().map(|staged| staged.ids.count).sum::<u64>()
    }

    pub(super) fn ready_weight(&self) -> Weight {
        let mut weight = self.copies.contents.ledger.summary.weight;
        weight -= self.consumers.held_weight();
        weight
    }

    pub(super) fn counts(&self) -> Counts {
        Counts {
            ready: if self.wheel.is_some() {
                self.copies.contents.ledger.live.len()
            } else {
                self.queued_count()
            },
            unacked: self.consumers.held_count(),
            consumers: self.consumers.count(),
            bytes: self.copies.contents.ledger.summary.weight.total(),
        }
    }

    pub fn report(&self) -> QueueReport {
        let (Counts { ready, unacked, consumers, bytes }, contents) = (self.counts(), &self.copies.contents);
        let ledger = &contents.ledger;
        QueueReport {
            queue: self.queue.id,
            ready,
            unacked,
            consumers,
            bytes,
            ready_bytes: self.ready_weight().total(),
            persistent_bytes: ledger.summary.weight.persistent,
            persistent: (ledger.live.len() - ledger.transient.len()).min(ready + unacked),
            retrying: self.retries.waiting.len(),
            dying: ledger.doomed.len(),
            damaged: contents.missing.len(),
            head_queued_at_ms: self.seen_head.filter(|_| ready > 0).map(|head| head.queued_at_ms),
            active_consumer: self.consumers.single_active().map(|(node, consumer)| (node, consumer.0)),
            traffic: self.traffic,
            mirrors: self.copies.reports(),
        }
    }
}
