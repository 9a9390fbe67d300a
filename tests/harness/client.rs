//! A lapin connection with one channel, and the calls that most tests make.

use std::ops::Range;

use futures::StreamExt;
use lapin::message::Delivery;
use lapin::options::{BasicConsumeOptions, ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::publisher_confirm::PublisherConfirm;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection, Consumer, ExchangeKind};

use super::Wait;

pub struct Client {
    /// In confirm mode.
    pub channel: Channel,
    pub connection: Connection,
}

pub fn persistent() -> BasicProperties {
    BasicProperties::default().with_delivery_mode(2)
}

pub fn table(entries: &[(&str, AMQPValue)]) -> FieldTable {
    let mut table = FieldTable::default();
    entries.iter().for_each(|(key, value)| table.insert((*key).into(), value.clone()));
    table
}

/// The code with which the broker closed a channel or a connection.
pub fn reply_code(error: &lapin::Error) -> Option<u16> {
    match error {
        lapin::Error::ProtocolError(error) => Some(error.get_id()),
        _ => None,
    }
}

/// The number of a message from [`Client::send_number`], whose every byte is checked.
#[track_caller]
pub fn number(delivery: &Delivery) -> u64 {
    let number = u64::from_be_bytes(delivery.data[..8].try_into().unwrap());
    assert!(delivery.data == body(number, delivery.data.len()), "message {number} is damaged");
    number
}

fn body(number: u64, size: usize) -> Vec<u8> {
    number.to_be_bytes().repeat(size / 8)
}

impl Client {
    #[track_caller]
    pub fn connect(url: &str) -> lapin::Result<Self> {
        let connection = Connection::connect(url, Default::default()).wait()?;
        let channel = connection.create_channel().wait()?;
        channel.confirm_select(Default::default()).wait()?;
        Ok(Self { channel, connection })
    }

    /// A durable queue.
    #[track_caller]
    pub fn declare(&self, queue: &str, arguments: &[(&str, AMQPValue)]) {
        let options = QueueDeclareOptions { durable: true, ..Default::default() };
        self.channel.queue_declare(queue, options, table(arguments)).wait().unwrap();
    }

    /// The durable delayed exchange `later`.
    #[track_caller]
    pub fn declare_delayed(&self, arguments: &[(&str, AMQPValue)]) -> lapin::Result<()> {
        let kind = ExchangeKind::Custom("x-delayed-message".into());
        let options = ExchangeDeclareOptions { durable: true, ..Default::default() };
        self.channel.exchange_declare("later", kind, options, table(arguments)).wait()
    }

    #[track_caller]
    pub fn bind(&self, queue: &str, exchange: &str, key: &str) {
        self.channel.queue_bind(queue, exchange, key, Default::default(), table(&[])).wait().unwrap();
    }

    /// How many messages are ready, by a passive declare.
    #[track_caller]
    pub fn count(&self, queue: &str) -> lapin::Result<u32> {
        let options = QueueDeclareOptions { passive: true, ..Default::default() };
        self.channel.queue_declare(queue, options, table(&[])).wait().map(|queue| queue.message_count())
    }

    #[track_caller]
    pub fn send(
        &self,
        exchange: &str,
        key: &str,
        body: &[u8],
        properties: BasicProperties,
    ) -> lapin::Result<PublisherConfirm> {
        self.channel.basic_publish(exchange, key, Default::default(), body, properties).wait()
    }

    /// A persistent message of `size` bytes, which [`number`] reads.
    #[track_caller]
    pub fn send_number(
        &self,
        exchange: &str,
        key: &str,
        number: u64,
        size: usize,
    ) -> lapin::Result<PublisherConfirm> {
        self.send(exchange, key, &body(number, size), persistent())
    }

    /// Numbered messages, which must all be confirmed.
    #[track_caller]
    pub fn publish(&self, exchange: &str, key: &str, numbers: Range<u64>, size: usize) {
        let sent: Vec<_> = numbers.map(|number| self.send_number(exchange, key, number, size)).collect();
        for confirm in sent {
            assert!(confirm.unwrap().wait().unwrap().is_ack(), "a publish to '{key}' was nacked");
        }
    }

    #[track_caller]
    pub fn fill(&self, queue: &str, numbers: Range<u64>) {
        self.publish("", queue, numbers, 64);
    }

    /// With manual acks.
    #[track_caller]
    pub fn consume(&self, queue: &str) -> Consumer {
        self.channel.basic_consume(queue, "", BasicConsumeOptions::default(), table(&[])).wait().unwrap()
    }

    /// Takes and acks all that is ready.
    #[track_caller]
    pub fn drain(&self, queue: &str) -> Vec<Delivery> {
        let count = self.count(queue).unwrap();
        let mut consumer = self.consume(queue);
        let deliveries: Vec<_> = (0..count).map(|_| consumer.next().wait().unwrap().unwrap()).collect();
        if let Some(last) = deliveries.last() {
            last.ack(lapin::options::BasicAckOptions { multiple: true }).wait().unwrap();
        }
        self.channel.basic_cancel(consumer.tag().as_str(), Default::default()).wait().unwrap();
        deliveries
    }

    /// Drains a queue that must hold just these numbers, in order.
    #[track_caller]
    pub fn expect(&self, queue: &str, numbers: impl IntoIterator<Item = u64>) {
        let found: Vec<_> = self.drain(queue).iter().map(number).collect();
        let wanted: Vec<_> = numbers.into_iter().collect();
        let same = found.iter().zip(&wanted).take_while(|(found, wanted)| found == wanted).count();
        let [found, wanted] = [&found, &wanted].map(|numbers| (numbers.len(), numbers.get(same)));
        assert_eq!(found, wanted, "the length of {queue}, and the first message that differs");
    }
}
