//! Writes deliveries, and gives their queues credit for more.

use std::time::Instant;

use leveret_cluster::DELIVERY_WINDOW_BYTES;
use leveret_proto::{
    amqp::{
        Method, Properties, RawTable,
        frame::{write_content, write_method},
    },
    message::Message,
    queue::{Delivery, Disposition, steer},
};

use super::Channel;
use crate::amqp::{session::Session, unacked::Taken};

impl Channel {
    pub(super) fn deliver(&mut self, delivery: &Delivery, remaining: u64, session: &mut Session) {
        let &Delivery { consumer, ref run, redelivered, returns } = delivery;
        let Some(holder) = self.holders.get_mut(&consumer) else { return };
        let (number, frame_max, out) = (self.id.number, session.terms.frame_max, session.output.buffer());
        out.reserve(run.data.len() + run.data.len() / 256);
        let (first_tag, length_before) = (self.last_tag + 1, out.len());
        for message in run.messages() {
            self.last_tag += 1;
            let (delivery_tag, Message { exchange, routing_key, .. }) = (self.last_tag, message);
            if let Some(consumer_tag) = holder.tag.as_deref().map(str::as_bytes) {
                write_method(
                    out,
                    number,
                    &Method::BasicDeliver { consumer_tag, delivery_tag, redelivered, exchange, routing_key },
                );
            } else {
                let message_count = remaining.try_into().unwrap_or(u32::MAX);
                write_method(
                    out,
                    number,
                    &Method::BasicGetOk { delivery_tag, redelivered, exchange, routing_key, message_count },
                );
            }
            let counted = (returns > 0).then(|| with_delivery_count(message.properties, returns)).flatten();
            write_content(
                out,
                number,
                counted.as_deref().unwrap_or(message.properties),
                message.body,
                frame_max,
            );
        }
        *match (holder.tag.is_some(), holder.no_ack) {
            (true, false) => &mut self.counts.deliver,
            (true, true) => &mut self.counts.deliver_no_ack,
            (false, false) => &mut self.counts.get,
            (false, true) => &mut self.counts.get_no_ack,
        } += run.ids.count;
        self.counts.redeliver += if redelivered { run.ids.count } else { 0 };
        if session.tracing {
            run.messages().for_each(|message| {
                session.trace_delivery(number, &message, &holder.queue.name, redelivered)
            });
        }
        holder.held += run.ids.count;
        if holder.is_counted() {
            self.gate.used += run.ids.count;
        }
        if holder.no_ack {
            self.settlements.add(
                Taken { tag: first_tag, holder: consumer, id: run.ids, weight: run.weight() },
                Disposition::Ack,
            );
        } else {
            self.unacked.add(first_tag, consumer, run, Instant::now());
        }
        if holder.tag.is_some() {
            session.output.delivery_bytes += session.output.buffer().len() - length_before;
            let worth_a_message = |bytes: u64| bytes >= DELIVERY_WINDOW_BYTES / 8;
            if !worth_a_message(holder.owed_bytes)
                && worth_a_message(holder.owed_bytes + run.data.len() as u64)
            {
                self.creditors.push(consumer);
            }
            holder.owed_bytes += run.data.len() as u64;
        }
    }

    pub fn give_credit(&mut self, session: &mut Session) {
        for consumer in self.creditors.drain(..) {
            if let Some(holder) = self.holders.get_mut(&consumer) {
                session.client.steer(
                    holder.queue.id,
                    consumer,
                    steer::Kind::Credit(std::mem::take(&mut holder.owed_bytes)),
                );
            }
        }
    }
}

fn with_delivery_count(properties: &[u8], count: u32) -> Option<Vec<u8>> {
    let properties = Properties::parse(properties).ok()?;
    let headers = properties
        .headers
        .unwrap_or_default()
        .to_table()
        .with("x-delivery-count", i64::from(count))
        .to_bytes();
    Some(Properties { headers: Some(RawTable::parse(&headers).ok()?), ..properties }.to_bytes())
}
