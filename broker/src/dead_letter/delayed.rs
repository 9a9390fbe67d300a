//! Routes a message whose delay is over. Pure.

use std::sync::Arc;

use leveret_cluster::metadata::state::State;
use leveret_proto::{
    amqp::{Properties, RawTable},
    message::{DELAY_HEADER, Message, delay_of},
};

use crate::{batcher::Batcher, routing};

/// Consumers see the delay negated, which also keeps it from being served twice.
pub fn send(state: &State, (vhost, exchange): (&str, &str), message: &Message<'_>, batcher: &mut Batcher) {
    let (Some(vhost), Ok(properties)) = (state.vhosts.get(vhost), Properties::parse(message.properties))
    else {
        return;
    };
    let mut headers = properties.headers.unwrap_or_default().to_table();
    headers.set(DELAY_HEADER, -(delay_of(&properties).unwrap_or(0) as i64));
    let headers = headers.to_bytes();
    let properties = Properties { headers: RawTable::parse(&headers).ok(), ..properties };
    let hidden = RawTable::parse(message.hidden_keys).unwrap_or_default();
    let copies = routing::extra_keys(hidden.get("CC").or_else(|| properties.header("CC")));
    let keys = Vec::from_iter(
        [message.routing_key].into_iter().chain(copies).chain(routing::extra_keys(hidden.get("BCC"))),
    );
    let targets = Arc::new(routing::route(state, vhost, exchange, &keys, &properties));
    let ttl_ms = properties.expiration.and_then(|text| str::from_utf8(text).ok()?.parse().ok());
    let message = Message { properties: &properties.to_bytes(), ttl_ms, ..*message };
    batcher.push((0, None), &targets, (&properties).into(), &message);
}
