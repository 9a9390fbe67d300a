//! `basic.qos`, and the limit that a channel's consumers share.

use std::collections::VecDeque;

use leveret_proto::{ConsumerId, queue::steer};

use super::Channel;
use crate::amqp::session::Session;

/// The prefetch limit that all of a channel's consumers share. They may be on different nodes, so their
/// queues ask before they deliver.
#[derive(Default)]
pub struct Gate {
    pub limit: u64,
    /// Held by consumers, or granted to them.
    pub used: u64,
    pub wanting: VecDeque<(ConsumerId, u32)>,
    /// How many at the front of `wanting` have been told to wait.
    put_off: usize,
}

impl Channel {
    /// As in RabbitMQ, a limit per consumer is for later consumers, and lifts the shared one.
    pub(super) fn set_prefetch(&mut self, count: u16, global: bool, session: &mut Session) {
        let limit = if global { count.into() } else { 0 };
        if !global {
            self.consumer_prefetch = count;
        }
        if (std::mem::replace(&mut self.gate.limit, limit) > 0) != (limit > 0) {
            (self.gate.wanting, self.gate.put_off) = Default::default();
            for (consumer, holder) in self.holders.iter().filter(|(_, holder)| holder.tag.is_some()) {
                session.client.steer(holder.queue.id, *consumer, steer::Kind::Gated(limit > 0));
            }
        }
    }

    pub(super) fn grant(&mut self, session: &mut Session) {
        let gate = &mut self.gate;
        while let Some((consumer, wanted)) = gate.wanting.pop_front_if(|_| gate.used < gate.limit) {
            gate.put_off = gate.put_off.saturating_sub(1);
            if let Some(holder) = self.holders.get_mut(&consumer).filter(|holder| holder.active) {
                let mut count = u64::from(wanted);
                if holder.is_counted() {
                    count = count.min((gate.limit - gate.used).div_ceil(gate.wanting.len() as u64 + 1));
                    holder.reserved += count;
                    gate.used += count;
                }
                session.client.steer(holder.queue.id, consumer, steer::Kind::Grant(count as u32));
            }
        }
        // A queue keeps a consumer's turn until it has an answer.
        for (consumer, _) in gate.wanting.range(std::mem::replace(&mut gate.put_off, gate.wanting.len())..) {
            if let Some(holder) = self.holders.get(consumer) {
                session.client.steer(holder.queue.id, *consumer, steer::Kind::Grant(0));
            }
        }
    }
}
