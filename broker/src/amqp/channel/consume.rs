//! Consumers, `basic.get`, and the writing of deliveries.

use std::{sync::Arc, time::Instant};

use leveret_cluster::{
    DELIVERY_WINDOW_BYTES,
    context::{Event, Failure},
    metadata::state::Queue,
};
use leveret_proto::{
    ConsumerId, QueueId,
    amqp::{
        Method, Properties, RawTable, Table, Value,
        frame::{write_content, write_method},
    },
    message::Message,
    queue::{Delivery, Disposition, Got, Subscribe, Subscription, reply::Answer, request, steer},
};

use super::{Channel, Phase};
use crate::{
    amqp::{
        copying, direct_reply,
        errors::{Result, refusal, text},
        generated_name,
        session::{Errand, Session},
        topology::queue_name,
        unacked::Taken,
    },
    auth::Right,
};

type Answered = std::result::Result<Answer, Failure>;

/// A consumer, present or past, or the channel itself as a user of `basic.get`.
pub struct Holder {
    pub queue: Arc<Queue>,
    pub timeout_ms: Option<u64>,
    /// `None` for `basic.get`.
    pub tag: Option<String>,
    /// More may be delivered to it.
    pub active: bool,
    no_ack: bool,
    cancel_on_failover: bool,
    held: u64,
    owed_bytes: u64,
    /// The size of its present grant.
    pub reserved: u64,
}

pub struct Options {
    pub no_ack: bool,
    pub exclusive: bool,
    pub no_wait: bool,
    pub arguments: Table,
}

impl Holder {
    fn new(queue: Arc<Queue>, tag: Option<String>, no_ack: bool) -> Self {
        let timeout_ms = queue.settings.consumer_timeout_ms;
        Self {
            queue,
            timeout_ms,
            tag,
            active: true,
            no_ack,
            cancel_on_failover: false,
            held: 0,
            owed_bytes: 0,
            reserved: 0,
        }
    }

    /// Whether what it holds counts toward the channel's limit. One that does not still has to wait for room.
    pub fn is_counted(&self) -> bool {
        self.tag.is_some() && !self.no_ack
    }
}

impl Channel {
    pub(super) fn consume(
        &mut self,
        queue: &[u8],
        tag: &[u8],
        options: Options,
        session: &mut Session,
    ) -> Result {
        let tag = if tag.is_empty() { generated_name("amq.ctag-") } else { text(tag)?.to_owned() };
        if self.consumers.contains_key(&tag)
            || self.reply_consumer.as_ref().is_some_and(|(taken, _)| *taken == tag)
        {
            return Err(refusal!(NotAllowed, "attempt to reuse consumer tag '{tag}'"));
        }
        if queue_name(queue, &self.last_queue)? == direct_reply::PSEUDO_QUEUE {
            return self.consume_replies(tag, &options, session);
        }
        let queue = self.readable_queue(queue, session)?;
        let number = |name: &str| match options.arguments.get(name) {
            Some(value) if value.as_i64().is_none() => {
                let (resource, kind) = (session.visitor.queue(&queue.name), value.type_name());
                Err(refusal!(
                    PreconditionFailed,
                    "invalid arg '{name}' for {resource}: \"expected integer, got {kind}\""
                ))
            }
            value => Ok(value.and_then(Value::as_i64)),
        };
        let (priority, timeout_ms) = (number("x-priority")?.unwrap_or(0), number("x-consumer-timeout")?);
        let (id, consumer) = (queue.id, session.client.new_consumer_id());
        let mut holder = Holder::new(queue, Some(tag.clone()), options.no_ack);
        holder.timeout_ms = timeout_ms.and_then(|ms| ms.try_into().ok()).or(holder.timeout_ms);
        holder.cancel_on_failover =
            options.arguments.get("x-cancel-on-ha-failover").and_then(Value::as_bool) == Some(true);
        let subscription = Subscription {
            prefetch: if options.no_ack { 0 } else { self.consumer_prefetch.into() },
            priority,
            exclusive: options.exclusive,
            gated: self.gate.limit > 0,
        };
        self.consumers.insert(tag, consumer);
        self.add_holder(consumer, holder, session);
        let errand = Errand::Subscribe { consumer, no_wait: options.no_wait };
        self.wait_for(id, request::Kind::Subscribe(Subscribe { consumer, subscription }), errand, session);
        Ok(())
    }

    fn readable_queue(&self, name: &[u8], session: &Session) -> Result<Arc<Queue>> {
        let name = queue_name(name, &self.last_queue)?;
        session.visitor.check(Right::Read, session.visitor.queue(&name))?;
        session.visitor.existing_queue(&name)
    }

    fn add_holder(&mut self, consumer: ConsumerId, holder: Holder, session: &mut Session) {
        self.holders.insert(consumer, holder);
        session.holders.insert(consumer, self.id.number);
    }

    fn wait_for(&mut self, queue: QueueId, kind: request::Kind, errand: Errand, session: &mut Session) {
        session.ask(self.id, queue, kind, errand);
        self.phase = Phase::Waiting;
    }

    pub(super) fn subscribed(
        &mut self,
        consumer: ConsumerId,
        no_wait: bool,
        result: Answered,
        session: &mut Session,
    ) -> Result {
        self.phase = Phase::Ready;
        let Some(Holder { queue, tag: Some(tag), .. }) = self.holders.get(&consumer) else { return Ok(()) };
        match result {
            Ok(Answer::Done(_)) if no_wait => {}
            Ok(Answer::Done(_)) => {
                self.send(&Method::BasicConsumeOk { consumer_tag: tag.as_bytes() }, session)
            }
            Ok(_) => {
                return Err(refusal!(
                    AccessRefused,
                    "{} in exclusive use",
                    session.visitor.queue(&queue.name)
                ));
            }
            Err(_) => return Err(session.visitor.absent(queue)),
        }
        Ok(())
    }

    pub(super) fn cancel(&mut self, consumer_tag: &[u8], no_wait: bool, session: &mut Session) -> Result {
        let tag = text(consumer_tag)?;
        self.reply_consumer.take_if(|(own, _)| own == tag);
        match self
            .consumers
            .remove(tag)
            .and_then(|consumer| Some((consumer, self.holders.get(&consumer)?.queue.id)))
        {
            Some((consumer, queue)) => {
                self.wait_for(
                    queue,
                    request::Kind::Cancel(consumer),
                    Errand::Cancel { consumer, no_wait },
                    session,
                );
            }
            None if no_wait => {}
            None => self.send(&Method::BasicCancelOk { consumer_tag }, session),
        }
        Ok(())
    }

    pub(super) fn cancelled(&mut self, consumer: ConsumerId, no_wait: bool, session: &mut Session) {
        self.phase = Phase::Ready;
        if let Some(tag) =
            self.holders.get(&consumer).and_then(|holder| holder.tag.as_ref()).filter(|_| !no_wait)
        {
            self.send(&Method::BasicCancelOk { consumer_tag: tag.as_bytes() }, session);
        }
        self.deactivate(consumer, session);
    }

    /// A consumer that the client is cancelling already is left to that.
    fn cancel_from_here(&mut self, consumer: ConsumerId, session: &mut Session) {
        let Some(Holder { tag: Some(tag), queue, .. }) = self.holders.get(&consumer) else { return };
        if self.consumers.get(tag) == Some(&consumer) {
            self.consumers.remove(tag);
            // Deliveries that are under way come before the answer, and so before the client is told.
            session.ask(self.id, queue.id, request::Kind::Cancel(consumer), Errand::Dismiss(consumer));
        }
    }

    pub(super) fn dismissed(&mut self, consumer: ConsumerId, session: &mut Session) {
        let tag = self.holders.get(&consumer).and_then(|holder| holder.tag.as_ref());
        if let Some(tag) = tag.filter(|_| session.terms.understands_cancel) {
            self.send(&Method::BasicCancel { consumer_tag: tag.as_bytes(), no_wait: true }, session);
        }
        self.deactivate(consumer, session);
    }

    fn deactivate(&mut self, consumer: ConsumerId, session: &mut Session) {
        if let Some(holder) = self.holders.get_mut(&consumer) {
            holder.active = false;
            self.gate.used -= std::mem::take(&mut holder.reserved);
            self.let_go(consumer, 0, session);
        }
    }

    /// Notes that a holder has settled this many messages, and returns its queue.
    pub(super) fn let_go(
        &mut self,
        consumer: ConsumerId,
        count: u64,
        session: &mut Session,
    ) -> Option<QueueId> {
        let holder = self.holders.get_mut(&consumer)?;
        let queue = holder.queue.id;
        holder.held -= count;
        if holder.is_counted() {
            self.gate.used -= count;
        }
        if holder.held == 0 && !holder.active {
            self.holders.remove(&consumer);
            session.holders.remove(&consumer);
        }
        Some(queue)
    }

    pub(super) fn get(&mut self, queue: &[u8], no_ack: bool, session: &mut Session) -> Result {
        let queue = self.readable_queue(queue, session)?;
        let id = queue.id;
        let last = self.last_getter.and_then(|consumer| Some((consumer, self.holders.get_mut(&consumer)?)));
        let consumer = match last.filter(|(_, holder)| holder.queue.id == id) {
            Some((consumer, holder)) => {
                (holder.active, holder.no_ack) = (true, no_ack);
                consumer
            }
            None => {
                let consumer = *self.last_getter.insert(session.client.new_consumer_id());
                self.add_holder(consumer, Holder::new(queue, None, no_ack), session);
                consumer
            }
        };
        self.wait_for(id, request::Kind::Get(consumer), Errand::Get(consumer), session);
        Ok(())
    }

    pub(super) fn got(&mut self, consumer: ConsumerId, result: Answered, session: &mut Session) -> Result {
        self.phase = Phase::Ready;
        match (result, self.holders.get(&consumer)) {
            (Ok(Answer::Got(Got { delivery: Some(delivery), remaining })), _) => {
                copying(delivery.run.data.len(), || self.deliver(&delivery, remaining, session))
            }
            (Err(_), Some(holder)) => return Err(session.visitor.absent(&holder.queue)),
            _ => self.send(&Method::BasicGetEmpty, session),
        }
        self.deactivate(consumer, session);
        Ok(())
    }

    pub fn consumer_event(&mut self, event: Event, session: &mut Session) {
        match event {
            Event::Delivered(delivery) => {
                copying(delivery.run.data.len(), || self.deliver(&delivery, 0, session))
            }
            Event::Wants(consumer, count) => self.gate.wanting.push_back((consumer, count)),
            Event::Spent(consumer) => {
                self.gate.used -=
                    self.holders.get_mut(&consumer).map_or(0, |holder| std::mem::take(&mut holder.reserved));
            }
            Event::FailedOver(consumer)
                if self.holders.get(&consumer).is_some_and(|holder| holder.cancel_on_failover) =>
            {
                self.cancel_from_here(consumer, session);
            }
            Event::Cancelled(consumer) => self.cancel_from_here(consumer, session),
            _ => {}
        }
    }

    fn deliver(&mut self, delivery: &Delivery, remaining: u64, session: &mut Session) {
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
