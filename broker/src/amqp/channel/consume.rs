//! Consumers and `basic.get`.

use std::sync::Arc;

use leveret_cluster::{
    context::{Event, Failure},
    metadata::state::Queue,
};
use leveret_proto::{
    ConsumerId, QueueId,
    amqp::{Method, Table, Value},
    queue::{Got, Subscribe, Subscription, reply::Answer, request},
};

use super::{Channel, Phase};
use crate::{
    amqp::{
        copying, direct_reply,
        errors::{Result, refusal, text},
        generated_name,
        session::{Errand, Session},
        topology::queue_name,
    },
    auth::Right,
    registry::{ConsumerTerms, QueueName},
};

type Answered = std::result::Result<Answer, Failure>;

/// A consumer, present or past, or the channel itself as a user of `basic.get`.
pub struct Holder {
    pub queue: Arc<Queue>,
    timeout_ms: Option<u64>,
    /// `None` for `basic.get`.
    pub tag: Option<String>,
    /// More may be delivered to it.
    pub active: bool,
    pub no_ack: bool,
    cancel_on_failover: bool,
    pub held: u64,
    pub owed_bytes: u64,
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

    /// In milliseconds.
    pub fn timeout(&self, session: &Session) -> u64 {
        self.timeout_ms.unwrap_or(session.shared.settings.rules.consumer_timeout_ms)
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
        let most = session.shared.settings.rules.consumers_per_channel;
        if self.consumers.len() as u64 >= most {
            return Err(refusal!(NotAllowed, "reached maximum ({most}) of consumers per channel"));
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
        let terms = ConsumerTerms {
            consumer_tag: tag.clone(),
            queue: QueueName { name: holder.queue.name.clone(), vhost: holder.queue.vhost.clone() },
            ack_required: !options.no_ack,
            exclusive: options.exclusive,
            prefetch_count: self.consumer_prefetch,
            arguments: options.arguments.to_json(),
            consumer_timeout: holder.timeout(session),
            id: consumer.0,
        };
        session.registration.add_consumer(self.id.number, consumer, terms);
        self.consumers.insert(tag, consumer);
        self.add_holder(consumer, holder, session);
        let errand = Errand::Subscribe { consumer, no_wait: options.no_wait };
        self.wait_for(id, request::Kind::Subscribe(Subscribe { consumer, subscription }), errand, session);
        Ok(())
    }

    pub fn has_consumers(&self) -> bool {
        !self.consumers.is_empty()
    }

    /// Fails if a consumer has lost the right to its queue.
    pub fn check_consumers(&mut self, session: &mut Session) -> Result {
        let mut active = self.holders.values().filter(|holder| holder.active);
        let visitor = &session.visitor;
        active
            .try_for_each(|holder| visitor.check(Right::Read, visitor.queue(&holder.queue.name)))
            .inspect_err(|_| self.method = (0, 0))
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
            if holder.tag.is_some() {
                session.registration.remove_consumer(self.id.number, consumer);
            }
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
            _ => {
                self.counts.get_empty += 1;
                self.send(&Method::BasicGetEmpty, session);
            }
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
}
