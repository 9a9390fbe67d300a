//! The `x-consistent-hash` exchange. Each binding draws a lot for each key, and the best lot wins, so a
//! binding that comes or goes moves only the keys that it wins.

use leveret_cluster::metadata::state::{Exchange, Route};
use leveret_proto::amqp::{Fingerprint, Properties, Value};

/// Whether the exchange looks at more than the routing key.
pub fn reads_properties(exchange: &Exchange) -> bool {
    ["hash-header", "hash-property"].iter().any(|key| exchange.spec.arguments.get(key).is_some())
}

/// Messages that lack what is hashed all go to one queue.
pub fn choose<'a>(exchange: &'a Exchange, key: &[u8], properties: &Properties<'_>) -> Option<&'a Route> {
    let argument = |key| exchange.spec.arguments.get(key).and_then(Value::as_str);
    let subject = match (argument("hash-header"), argument("hash-property")) {
        (Some(header), _) => properties.header(header).and_then(|value| value.fingerprint()),
        (_, Some("message_id")) => properties.message_id.map(Fingerprint::of),
        (_, Some("correlation_id")) => properties.correlation_id.map(Fingerprint::of),
        (_, Some(_)) => properties.timestamp.map(|time| Fingerprint::of(&time.to_le_bytes())),
        (None, None) => Some(Fingerprint::of(key)),
    };
    let subject = subject.map_or(0, Fingerprint::short);
    let draw = |seed: &u64| Fingerprint::of([subject, *seed].map(u64::to_le_bytes).as_flattened()).short();
    // Among routes of one weight, only the highest draw needs weighing.
    let finalists = exchange
        .weight_classes()
        .iter()
        .filter_map(|class| class.seeds.iter().map(draw).zip(&class.routes).max_by_key(|(drawn, _)| *drawn));
    let lots = finalists.map(|(drawn, route)| {
        let uniform = ((drawn >> 11) + 1) as f64 / (1_u64 << 53) as f64;
        (-uniform.ln() / f64::from(route.weight().unwrap_or(1)), route)
    });
    lots.min_by(|(left, _), (right, _)| left.total_cmp(right)).map(|(_, route)| route)
}
