//! The usual calls, in few words. Queues are durable, messages persistent, and deliveries need an ack.

use leveret_proto::amqp::{Method, Properties, RawTable, Table};

use super::wire::{Client, Received, Refusal};
use crate::harness::eventually;

pub const CLOSE: Method<'_> =
    Method::ChannelClose { reply_code: 200, reply_text: b"", class_id: 0, method_id: 0 };

macro_rules! table {
    ($($key:literal: $value:expr),* $(,)?) => { leveret_proto::amqp::Table::new()$(.with($key, $value))* };
}
pub(crate) use table;

pub fn persistent<'a>() -> Properties<'a> {
    Properties { delivery_mode: Some(2), ..Properties::default() }
}

pub fn with_headers(encoded: &[u8]) -> Properties<'_> {
    Properties { headers: Some(RawTable::parse(encoded).unwrap()), ..persistent() }
}

pub fn dying_into(queue: &str) -> Table {
    table! { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue }
}

pub fn declare(queue: &str, arguments: Table) -> Method<'_> {
    declare_as(queue, (false, false), arguments)
}

pub fn declare_as(queue: &str, (passive, exclusive): (bool, bool), arguments: Table) -> Method<'_> {
    let queue = queue.as_bytes();
    Method::QueueDeclare {
        queue,
        passive,
        durable: true,
        exclusive,
        auto_delete: false,
        no_wait: false,
        arguments,
    }
}

pub fn bind<'a>(queue: &'a str, (exchange, key): (&'a str, &'a str), arguments: Table) -> Method<'a> {
    let (queue, exchange, routing_key) = (queue.as_bytes(), exchange.as_bytes(), key.as_bytes());
    Method::QueueBind { queue, exchange, routing_key, no_wait: false, arguments }
}

pub fn consume<'a>(queue: &'a str, tag: &'a str, no_ack: bool, arguments: Table) -> Method<'a> {
    let (queue, consumer_tag) = (queue.as_bytes(), tag.as_bytes());
    Method::BasicConsume {
        queue,
        consumer_tag,
        no_local: false,
        no_ack,
        exclusive: false,
        no_wait: false,
        arguments,
    }
}

pub fn cancel(tag: &str) -> Method<'_> {
    Method::BasicCancel { consumer_tag: tag.as_bytes(), no_wait: false }
}

pub fn delete(queue: &str) -> Method<'_> {
    Method::QueueDelete { queue: queue.as_bytes(), if_unused: false, if_empty: false, no_wait: false }
}

impl Client {
    pub fn declare(&mut self, queue: &str, arguments: Table) {
        self.call(&declare(queue, arguments));
    }

    pub fn declare_exchange(&mut self, name: &str, kind: &str, arguments: Table) {
        self.call(&Method::ExchangeDeclare {
            exchange: name.as_bytes(),
            kind: kind.as_bytes(),
            passive: false,
            durable: true,
            auto_delete: false,
            internal: false,
            no_wait: false,
            arguments,
        });
    }

    /// The consumer's tag is the queue's name.
    pub fn consume(&mut self, queue: &str, arguments: Table) {
        self.call(&consume(queue, queue, false, arguments));
    }

    pub fn share_prefetch(&mut self, prefetch_count: u16) {
        self.call(&Method::BasicQos { prefetch_size: 0, prefetch_count, global: true });
    }

    /// Returns whether the message is acked.
    pub fn try_publish(
        &mut self,
        to: (&str, &str),
        properties: &Properties<'_>,
        body: &[u8],
    ) -> Result<bool, Refusal> {
        if self.published.is_none() {
            self.call(&Method::ConfirmSelect { no_wait: false });
        }
        let number = *self.published.insert(self.published.unwrap_or(0) + 1);
        self.send_bytes(&self.publish_frames(to, properties, body));
        match self.wait_for(|method| ["basic.ack", "basic.nack"].contains(&method.name()))?.method() {
            Method::BasicAck { delivery_tag, .. } if delivery_tag == number => Ok(true),
            Method::BasicNack { delivery_tag, .. } if delivery_tag == number => Ok(false),
            other => panic!("{other:?} does not answer publish {number}"),
        }
    }

    #[track_caller]
    pub fn publish(&mut self, to: (&str, &str), properties: &Properties<'_>, body: &str) {
        assert_eq!(self.try_publish(to, properties, body.as_bytes()), Ok(true));
    }

    #[track_caller]
    pub fn put(&mut self, queue: &str, bodies: &[&str]) {
        for body in bodies {
            self.publish(("", queue), &persistent(), body);
        }
    }

    /// Sends the numbers below `count` in one write, and waits for nothing.
    pub fn flood(&mut self, queue: &str, count: u32) {
        assert!(self.published.is_none());
        let frames =
            |number: u32| self.publish_frames(("", queue), &persistent(), number.to_string().as_bytes());
        self.send_bytes(&(0..count).flat_map(frames).collect::<Vec<_>>());
    }

    pub fn get(&mut self, queue: &str) -> Option<Received> {
        let reply = self.call(&Method::BasicGet { queue: queue.as_bytes(), no_ack: false });
        Some(reply).filter(|reply| reply.method() != Method::BasicGetEmpty)
    }

    /// Gets and acks all that is ready.
    pub fn drain(&mut self, queue: &str) -> Vec<String> {
        let all: Vec<_> = std::iter::from_fn(|| self.get(queue)).collect();
        all.iter().for_each(|message| self.ack(message));
        all.iter().map(|message| message.text().to_owned()).collect()
    }

    #[track_caller]
    pub fn delivery(&mut self) -> Received {
        self.wait_for(|method| method.name() == "basic.deliver").unwrap()
    }

    pub fn ack(&mut self, message: &Received) {
        self.send(&Method::BasicAck { delivery_tag: message.tag(), multiple: false });
    }

    pub fn reject(&mut self, message: &Received, requeue: bool) {
        self.send(&Method::BasicReject { delivery_tag: message.tag(), requeue });
    }

    /// The number of ready messages. Deliveries that the queue has made so far are then in the backlog.
    #[track_caller]
    pub fn ready(&mut self, queue: &str) -> u32 {
        match self.call(&declare_as(queue, (true, false), Table::new())).method() {
            Method::QueueDeclareOk { message_count, .. } => message_count,
            other => panic!("{other:?}"),
        }
    }

    pub fn await_ready(&mut self, queue: &str, count: u32) {
        eventually(&format!("{queue} has {count} ready"), || self.ready(queue) == count);
    }

    pub fn await_message(&mut self, queue: &str) -> Received {
        self.await_ready(queue, 1);
        self.get(queue).unwrap()
    }

    pub fn renew_channel(&mut self) {
        self.call(&CLOSE);
        self.reopen();
    }
}
