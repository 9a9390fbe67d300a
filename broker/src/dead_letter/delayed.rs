//! Routes a message whose delay is over. Pure.

use std::sync::Arc;

use leveret_cluster::metadata::state::State;
use leveret_proto::{
    QueueId,
    amqp::{Properties, RawTable, Value},
    message::{DELAY_HEADER, Message, Messages, delay_of},
    queue::Publish,
};

use crate::{
    batcher::Batcher,
    routing::{self, Target, Targets},
};

/// A hidden key: the one queue that the message is still owed to.
const OWED_TO: &str = "owed-to";

/// The messages again, for the exchange's own queue, so that their target holds up no other.
pub fn for_later(target: QueueId, publish: &Publish) -> Publish {
    let mut data = Vec::new();
    for message in Messages(&publish.data) {
        let hidden = RawTable::parse(message.hidden_keys)
            .unwrap_or_default()
            .to_table()
            .with(OWED_TO, target.0 as i64);
        Message { hidden_keys: &hidden.to_bytes(), ..message }.pack(&mut data);
    }
    Publish { data: data.into(), count: publish.count, ..Publish::default() }
}

/// Consumers see the delay negated, which also keeps it from being served twice.
pub fn send(state: &State, (vhost, exchange): (&str, &str), message: &Message<'_>, batcher: &mut Batcher) {
    let (Some(vhost), Ok(properties)) = (state.vhosts.get(vhost), Properties::parse(message.properties))
    else {
        return;
    };
    let mut headers = properties.headers.unwrap_or_default().to_table();
    if let Some(negated) = delay_of(&properties).map(|ms| -(ms as i64)) {
        // pika reads 64 bits as unsigned, so they are used only if the publisher did, or if 32 are too few.
        let was_long = matches!(headers.get(DELAY_HEADER), Some(Value::I64(_)));
        let short = i32::try_from(negated).ok().filter(|_| !was_long);
        headers.set(DELAY_HEADER, short.map_or(Value::I64(negated), Value::I32));
    }
    let headers = headers.to_bytes();
    let properties = Properties { headers: RawTable::parse(&headers).ok(), ..properties };
    let hidden = RawTable::parse(message.hidden_keys).unwrap_or_default();
    let copies = routing::extra_keys(hidden.get("CC").or_else(|| properties.header("CC")));
    let keys = Vec::from_iter(
        [message.routing_key].into_iter().chain(copies).chain(routing::extra_keys(hidden.get("BCC"))),
    );
    let mut hidden = hidden.to_table();
    let targets = Arc::new(match hidden.remove(OWED_TO).and_then(|id| id.as_i64()) {
        Some(id) => {
            let queue = state.queues.get(&QueueId(id as u64));
            let target =
                queue.map(|queue| Target { queue: queue.id, max_priority: queue.settings.max_priority });
            Targets { queues: Vec::from_iter(target), by_headers: false }
        }
        None => routing::route(state, vhost, exchange, &keys, &properties),
    });
    let ttl_ms = properties.expiration.and_then(|text| str::from_utf8(text).ok()?.parse().ok());
    let message =
        Message { properties: &properties.to_bytes(), hidden_keys: &hidden.to_bytes(), ttl_ms, ..*message };
    batcher.push((0, None), &targets, (&properties).into(), &message);
}
