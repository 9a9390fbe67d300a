//! Which queues a message goes to. Pure.

mod hashing;
mod topic;

use std::collections::BTreeSet;

use leveret_cluster::metadata::state::{
    Destination, Exchange, ExchangeKind, ExchangeSpec, Route, State, Vhost, headers,
};
use leveret_proto::{
    QueueId,
    amqp::{Properties, RawValue},
    message::delay_of,
};

/// The queues of one message, in order of id.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Targets {
    pub queues: Vec<Target>,
    /// Another message with the same exchange and keys could go elsewhere.
    pub by_headers: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub queue: QueueId,
    pub max_priority: u8,
}

/// The strings of a `CC` or `BCC` header. Longer ones than a routing key can be are left out.
pub fn extra_keys<'a>(header: Option<RawValue<'a>>) -> impl Iterator<Item = &'a [u8]> {
    let items = header.and_then(|value| value.as_array()).into_iter().flatten();
    items.filter_map(|key| key.as_bytes()).filter(|key| key.len() <= 255)
}

/// What is wrong with a binding for this exchange, in RabbitMQ's words.
pub fn check_binding(source: &ExchangeSpec, route: &Route) -> Result<(), String> {
    match (source.matching(), route.arguments.get(headers::MODE).map(|mode| (mode, mode.as_str()))) {
        (ExchangeKind::Headers, Some((_, Some(mode)))) if !headers::MODES.contains(&mode) => Err(format!(
            "Invalid x-match field value <<\"{mode}\">>; expected all, any, all-with-x, or any-with-x"
        )),
        (ExchangeKind::Headers, Some((value, None))) => Err(format!(
            "Invalid x-match field type {} (value {}); expected longstr",
            value.type_name(),
            value.to_json()
        )),
        (ExchangeKind::ConsistentHash, _) if route.weight().is_none() => {
            Err(format!("The binding key must be an integer greater than 0: '{}'", route.key))
        }
        _ => Ok(()),
    }
}

/// Follows exchange-to-exchange bindings and alternates, and visits each exchange once.
pub fn route(
    state: &State,
    vhost: &Vhost,
    exchange: &str,
    keys: &[&[u8]],
    properties: &Properties<'_>,
) -> Targets {
    let (mut queues, mut by_headers) = (Vec::new(), false);
    let (mut pending, mut seen) = (vec![exchange], BTreeSet::from([exchange]));
    while let Some(name) = pending.pop() {
        if name.is_empty() {
            queues.extend(keys.iter().filter_map(|key| vhost.queues.get(str::from_utf8(key).ok()?)));
        } else if let Some(exchange) = vhost.exchanges.get(name) {
            by_headers |= match exchange.spec.kind {
                ExchangeKind::Headers | ExchangeKind::Delayed => true,
                ExchangeKind::ConsistentHash => hashing::reads_properties(exchange),
                ExchangeKind::Direct | ExchangeKind::Fanout | ExchangeKind::Topic => false,
            };
            if let Some(queue) = exchange.delay_queue.filter(|_| delay_of(properties).is_some()) {
                queues.push(queue);
                continue;
            }
            let routes = matching(exchange, keys, properties);
            let mut next = Vec::from_iter(exchange.alternate.as_deref().filter(|_| routes.is_empty()));
            for route in routes {
                match &route.destination {
                    Destination::Queue(queue) => queues.push(*queue),
                    Destination::Exchange(name) => next.push(name),
                }
            }
            pending.extend(next.into_iter().filter(|name| seen.insert(name)));
        }
    }
    queues.sort_unstable();
    queues.dedup();
    let target =
        |queue| Some(Target { queue, max_priority: state.queues.get(&queue)?.settings.max_priority });
    Targets { queues: queues.into_iter().filter_map(target).collect(), by_headers }
}

fn matching<'a>(exchange: &'a Exchange, keys: &[&[u8]], properties: &Properties<'_>) -> Vec<&'a Route> {
    let mut routes = Vec::new();
    match exchange.spec.matching() {
        ExchangeKind::Delayed => {}
        ExchangeKind::ConsistentHash => {
            routes.extend(keys.iter().filter_map(|key| hashing::choose(exchange, key, properties)))
        }
        ExchangeKind::Fanout => routes.extend(&exchange.routes),
        ExchangeKind::Headers => {
            let headers = properties.headers.unwrap_or_default().to_table();
            routes.extend(exchange.by_headers.matching(&headers));
        }
        ExchangeKind::Direct => {
            keys.iter()
                .filter_map(|key| str::from_utf8(key).ok())
                .for_each(|key| with_key(exchange, key, &mut routes));
        }
        ExchangeKind::Topic => {
            keys.iter().for_each(|key| topic::collect(exchange, &String::from_utf8_lossy(key), &mut routes));
        }
    }
    routes
}

fn with_key<'a>(exchange: &'a Exchange, key: &str, routes: &mut Vec<&'a Route>) {
    routes.extend(exchange.routes_from(key).take_while(|route| *route.key == *key));
}
