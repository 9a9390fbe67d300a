//! The firehose: copies of publishes and deliveries, sent to `amq.rabbitmq.trace` while a vhost traces.

use std::sync::Arc;

use leveret_proto::{
    amqp::{Properties, RawTable, Table, Value},
    message::Message,
};

use super::session::{ChannelId, Session};
use crate::routing::{self, Targets};

const EXCHANGE: &str = "amq.rabbitmq.trace";
/// No channel has this number, so nobody waits for a copy's confirm.
const SENDER: ChannelId = ChannelId { number: 0, serial: 0 };
/// Nothing slows deliveries for their copies, so past this those are dropped.
const MOST_UNCONFIRMED_BYTES: usize = 32 << 20;

impl Session {
    #[cold]
    pub fn trace_publish(&mut self, channel: u16, message: &Message<'_>, targets: &Targets) {
        let queues = targets.queues.iter().filter_map(|target| self.visitor.state.queues.get(&target.queue));
        let names: Vec<Value> = queues.map(|queue| (&*queue.name).into()).collect();
        self.trace(
            channel,
            message,
            [b"publish.", message.exchange].concat(),
            ("routed_queues", names.into()),
        );
    }

    #[cold]
    pub fn trace_delivery(&mut self, channel: u16, message: &Message<'_>, queue: &str, redelivered: bool) {
        if self.unconfirmed_bytes < MOST_UNCONFIRMED_BYTES {
            self.trace(
                channel,
                message,
                format!("deliver.{queue}").into(),
                ("redelivered", i32::from(redelivered).into()),
            );
        }
    }

    fn trace(&mut self, channel: u16, message: &Message<'_>, mut key: Vec<u8>, (name, value): (&str, Value)) {
        let (Ok(vhost), Ok(original)) = (self.visitor.vhost(), Properties::parse(message.properties)) else {
            return;
        };
        key.truncate(255);
        let targets =
            Arc::new(routing::route(&self.visitor.state, vhost, EXCHANGE, &[&key], &Properties::default()));
        if message.exchange == EXCHANGE.as_bytes() || targets.queues.is_empty() {
            return;
        }
        let keys = [message.routing_key].into_iter().chain(routing::extra_keys(original.header("CC")));
        let about = Table::new()
            .with("exchange_name", message.exchange)
            .with("routing_keys", keys.map(Value::from).collect::<Vec<_>>())
            .with("node", &*self.shared.node_name)
            .with("vhost", &*self.terms.vhost)
            .with("connection", self.registration.name())
            .with("channel", i32::from(channel))
            .with("user", &*self.terms.user)
            .with(name, value);
        // Headers that are nested to the limit do not fit two levels further down.
        let choices = [original, Properties { headers: None, ..original }];
        let mut encoded =
            choices.iter().map(|original| about.clone().with("properties", as_table(original)).to_bytes());
        let headers = encoded.find(|headers| RawTable::parse(headers).is_ok()).unwrap_or_default();
        let properties = Properties { headers: RawTable::parse(&headers).ok(), ..Properties::default() };
        let copy = Message {
            exchange: EXCHANGE.as_bytes(),
            routing_key: &key,
            properties: &properties.to_bytes(),
            body: message.body,
            ..Message::default()
        };
        self.batcher.push((SENDER.into(), None), &targets, (&properties).into(), &copy);
    }
}

fn as_table(properties: &Properties<'_>) -> Table {
    let (text, octet) = (
        |bytes: Option<&[u8]>| bytes.map(Value::from),
        |octet: Option<u8>| octet.map(|octet| Value::I32(octet.into())),
    );
    let fields = [
        ("content_type", text(properties.content_type)),
        ("content_encoding", text(properties.content_encoding)),
        ("headers", properties.headers.map(|headers| headers.to_table().into())),
        ("delivery_mode", octet(properties.delivery_mode)),
        ("priority", octet(properties.priority)),
        ("correlation_id", text(properties.correlation_id)),
        ("reply_to", text(properties.reply_to)),
        ("expiration", text(properties.expiration)),
        ("message_id", text(properties.message_id)),
        ("timestamp", properties.timestamp.map(Value::Timestamp)),
        ("type", text(properties.kind)),
        ("user_id", text(properties.user_id)),
        ("app_id", text(properties.app_id)),
        ("cluster_id", text(properties.cluster_id)),
    ];
    fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}
