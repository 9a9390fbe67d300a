//! Which messages a job is about, and where each goes. Pure.

use std::sync::Arc;

use leveret_cluster::metadata::state::{Queue, State};
use leveret_proto::{
    MessageId,
    amqp::{Fingerprint, Properties},
    message::Message,
};

/// All of its conditions have to hold.
#[derive(Default)]
pub struct Filter {
    pub routing_key: Option<String>,
    /// A number or a boolean matches the way in which it is written.
    pub headers: Vec<(String, String)>,
}

pub enum Destination {
    /// In turn, except that a group stays together.
    Queues(Vec<Arc<Queue>>),
    /// The queue in which the message last died, with the exchange and the key that it had there.
    Origin,
}

pub struct Route<'a> {
    pub queue: &'a Queue,
    pub exchange: &'a [u8],
    pub key: &'a [u8],
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        self.routing_key.is_none() && self.headers.is_empty()
    }

    pub fn matches(&self, message: &Message<'_>) -> bool {
        let has = |(name, wanted): &(String, String)| {
            let value =
                Properties::parse(message.properties).ok().and_then(|properties| properties.header(name));
            value.is_some_and(|value| match value.as_bytes() {
                Some(text) => text == wanted.as_bytes(),
                None => serde_json::from_str::<serde_json::Value>(wanted)
                    .is_ok_and(|wanted| value.to_value().to_json() == wanted),
            })
        };
        self.routing_key.as_ref().is_none_or(|key| key.as_bytes() == message.routing_key)
            && self.headers.iter().all(has)
    }
}

impl Destination {
    pub fn choose<'a>(
        &'a self,
        state: &'a State,
        source: &Queue,
        id: MessageId,
        message: &Message<'a>,
    ) -> Option<Route<'a>> {
        let header = |name: &str| Properties::parse(message.properties).ok()?.header(name);
        let (exchange, key) = (message.exchange, message.routing_key);
        match self {
            Self::Queues(queues) => {
                let group =
                    source.settings.group_header.as_ref().and_then(|name| header(name)?.fingerprint());
                let turn = group.map_or(id.index, Fingerprint::short).checked_rem(queues.len() as u64)?;
                Some(Route { queue: &queues[turn as usize], exchange, key })
            }
            Self::Origin => {
                let death = header("x-death")?.as_array()?.next()?.as_table()?;
                let queue =
                    state.queue(&source.vhost, str::from_utf8(death.get("queue")?.as_bytes()?).ok()?)?;
                let short = |value: Option<&'a [u8]>| value.filter(|bytes| bytes.len() <= 255);
                let first_key =
                    death.get("routing-keys").and_then(|keys| keys.as_array()?.next()?.as_bytes());
                let exchange =
                    short(death.get("exchange").and_then(|name| name.as_bytes())).unwrap_or(exchange);
                (queue.id != source.id).then_some(Route {
                    queue,
                    exchange,
                    key: short(first_key).unwrap_or(key),
                })
            }
        }
    }
}
