//! What a message becomes when it dies, and where it goes. Pure.

use std::sync::Arc;

use leveret_cluster::metadata::state::{Queue, State};
use leveret_proto::{
    amqp::{Properties, RawTable, Table, Value},
    message::Message,
    queue::DeathReason,
};

use crate::{batcher::Batcher, routing};

fn name_of(reason: DeathReason) -> &'static str {
    match reason {
        DeathReason::Rejected => "rejected",
        DeathReason::Expired => "expired",
        DeathReason::Maxlen => "maxlen",
        DeathReason::DeliveryLimit => "delivery_limit",
    }
}

/// A letter whose exchange does not exist or routes it nowhere is dropped, as in RabbitMQ.
pub fn send(
    state: &State,
    queue: &Queue,
    death: (DeathReason, u64),
    message: &Message<'_>,
    batcher: &mut Batcher,
) {
    let (Some(exchange), Some(vhost), Ok(properties)) = (
        &queue.settings.dead_letter_exchange,
        state.vhosts.get(&queue.vhost),
        Properties::parse(message.properties),
    ) else {
        return;
    };
    let hidden = RawTable::parse(message.hidden_keys).unwrap_or_default();
    let copies = routing::extra_keys(hidden.get("CC").or_else(|| properties.header("CC")));
    let mut keys: Vec<_> = std::iter::once(message.routing_key).chain(copies).collect();
    let mut headers = properties.headers.unwrap_or_default().to_table();
    // RabbitMQ lists all keys and then strikes out the first of each `BCC` key, which can change their order.
    let mut listed: Vec<_> = keys.iter().copied().chain(routing::extra_keys(hidden.get("BCC"))).collect();
    for secret in routing::extra_keys(hidden.get("BCC")) {
        listed.iter().position(|key| *key == secret).inspect(|at| _ = listed.remove(*at));
    }
    let deaths =
        record_death(&mut headers, &queue.name, death, (message.exchange, &listed), properties.expiration);
    let hidden_keys = match &queue.settings.dead_letter_routing_key {
        Some(key) => {
            keys = vec![key.as_bytes()];
            // Consumers still see the header, but no later death may route by it.
            let mask = properties.header("CC").map(|_| Table::new().with("CC", Value::Void).to_bytes());
            mask.unwrap_or_default()
        }
        None => {
            keys.extend(routing::extra_keys(hidden.get("BCC")));
            message.hidden_keys.to_vec()
        }
    };
    let headers = headers.to_bytes();
    let Ok(headers) = RawTable::parse(&headers) else { return };
    let properties = Properties { headers: Some(headers), expiration: None, ..properties };
    let mut targets = routing::route(state, vhost, exchange, &keys, &properties);
    targets.queues.retain(|target| {
        state.queues.get(&target.queue).is_some_and(|target| !is_cycle(&deaths, &target.name))
    });
    let letter = Message {
        exchange: exchange.as_bytes(),
        routing_key: keys[0],
        hidden_keys: &hidden_keys,
        properties: &properties.to_bytes(),
        body: message.body,
        ttl_ms: None,
    };
    batcher.push((0, None), &Arc::new(targets), (&properties).into(), &letter);
}

fn text<'a>(death: &'a Table, key: &str) -> Option<&'a str> {
    death.get(key)?.as_str()
}

/// Returns the entries of `x-death`, newest first: one for each queue and reason.
fn record_death(
    headers: &mut Table,
    queue: &str,
    (reason, unix_seconds): (DeathReason, u64),
    (exchange, keys): (&[u8], &[&[u8]]),
    expiration: Option<&[u8]>,
) -> Vec<Table> {
    let reason = name_of(reason);
    let earlier = headers.get("x-death").and_then(Value::as_array).unwrap_or_default();
    let mut deaths: Vec<_> = earlier.iter().filter_map(Value::as_table).cloned().collect();
    let same = deaths
        .iter()
        .position(|death| (text(death, "queue"), text(death, "reason")) == (Some(queue), Some(reason)));
    let death = match same.map(|at| deaths.remove(at)) {
        Some(death) => {
            let count = death.get("count").and_then(Value::as_i64).unwrap_or(1);
            death.with("count", count.saturating_add(1))
        }
        None => {
            let mut death = (Table::new().with("count", 1_i64).with("reason", reason).with("queue", queue))
                .with("time", Value::Timestamp(unix_seconds))
                .with("exchange", exchange)
                .with("routing-keys", keys.iter().map(|key| Value::from(*key)).collect::<Vec<_>>());
            expiration.inspect(|expiration| death.set("original-expiration", *expiration));
            death
        }
    };
    deaths.insert(0, death);
    headers.set("x-death", deaths.iter().cloned().map(Value::from).collect::<Vec<_>>());
    let is_first = headers.get("x-first-death-reason").is_none();
    for which in ["first", "last"].into_iter().skip(usize::from(!is_first)) {
        headers.set(format!("x-{which}-death-exchange"), exchange);
        headers.set(format!("x-{which}-death-queue"), queue);
        headers.set(format!("x-{which}-death-reason"), reason);
    }
    deaths
}

/// Whether the letter has been in that queue before, and no consumer has rejected it since.
fn is_cycle(deaths: &[Table], queue: &str) -> bool {
    let mut automatic =
        deaths.iter().take_while(|death| text(death, "reason") != Some(name_of(DeathReason::Rejected)));
    automatic.any(|death| text(death, "queue") == Some(queue))
}
