//! Acks, rejects and requeues, gathered so that a queue hears of many at once.

use leveret_proto::{
    ConsumerId, IdRange,
    queue::{Disposition, Settle, Weight, request},
};
use rustc_hash::FxHashMap;

use super::{Channel, Mode};
use crate::amqp::{
    errors::{Result, refusal},
    session::Session,
    unacked::Taken,
};

/// So many separate ranges are work for a queue, so they take their share of the connection's window.
const SCATTERED_RANGES: usize = 256;
const RANGE_COST_BYTES: usize = 1024;

#[derive(Default)]
pub struct Settlements {
    list: Vec<Settlement>,
    positions: FxHashMap<(ConsumerId, Disposition), usize>,
}

struct Settlement {
    key: (ConsumerId, Disposition),
    ids: Vec<IdRange>,
    weight: Weight,
}

impl Settlements {
    pub fn add(&mut self, Taken { holder, id, weight, .. }: Taken, disposition: Disposition) {
        let key = (holder, disposition);
        let at = match self.list.last() {
            Some(last) if last.key == key => self.list.len() - 1,
            _ => *self.positions.entry(key).or_insert_with(|| {
                self.list.push(Settlement { key, ids: Vec::new(), weight: Weight::default() });
                self.list.len() - 1
            }),
        };
        let settlement = &mut self.list[at];
        settlement.weight += weight;
        match settlement.ids.last_mut() {
            Some(last) if last.end() == id.first() => last.count += id.count,
            _ => settlement.ids.push(id),
        }
    }
}

impl Channel {
    pub(super) fn settle(&mut self, tag: u64, multiple: bool, disposition: Disposition) -> Result {
        let before = self.unacked.count();
        let known = self.unacked.take(tag, multiple, |taken| match &mut self.mode {
            Mode::Transaction(transaction) => transaction.settled.push((taken, disposition)),
            _ => self.settlements.add(taken, disposition),
        });
        if disposition == Disposition::Ack {
            self.counts.ack += before - self.unacked.count();
        }
        if known { Ok(()) } else { Err(refusal!(PreconditionFailed, "unknown delivery tag {tag}")) }
    }

    pub(super) fn recover(&mut self, session: &mut Session) {
        self.unacked.take(0, true, |taken| self.settlements.add(taken, Disposition::Requeue));
        self.send_settlements(false, session);
    }

    /// If `durable`, the channel will wait until they are on disk.
    pub(super) fn send_settlements(&mut self, durable: bool, session: &mut Session) {
        if self.settlements.list.is_empty() {
            return;
        }
        self.settlements.positions.clear();
        for Settlement { key: (consumer, disposition), ids, weight } in
            std::mem::take(&mut self.settlements.list)
        {
            let ranges = ids.len();
            let settle = Settle {
                consumer,
                ids: ids.into_iter().collect(),
                weight,
                disposition: disposition.into(),
                durable,
            };
            let Some(queue) = self.let_go(consumer, settle.ids.len(), session) else { continue };
            if durable || ranges >= SCATTERED_RANGES {
                self.ask_quietly(queue, request::Kind::Settle(settle), ranges * RANGE_COST_BYTES, session);
            } else {
                session.client.request(queue, request::Kind::Settle(settle), None);
            }
        }
    }

    pub fn has_unacked(&self) -> bool {
        self.unacked.count() > 0
    }

    pub fn check_consumer_timeout(&mut self, session: &mut Session) -> Result {
        let timeout_of = |holder: &super::Holder| holder.timeout(session);
        let shortest = self.holders.values().map(timeout_of).min().unwrap_or(u64::MAX);
        let ages = self.unacked.ages().map(|(holder, since)| (holder, since.elapsed().as_millis() as u64));
        for (holder, age_ms) in ages.take_while(|(_, age_ms)| *age_ms > shortest) {
            if let Some(timeout) =
                self.holders.get(&holder).map(timeout_of).filter(|timeout| age_ms > *timeout)
            {
                self.method = (0, 0);
                return Err(refusal!(
                    PreconditionFailed,
                    "delivery acknowledgement on channel {} timed out. Timeout value used: {timeout} ms. \
                     This timeout value can be configured, see consumers doc guide to learn more",
                    self.id.number
                ));
            }
        }
        Ok(())
    }
}
