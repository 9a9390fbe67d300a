//! The `x-consistent-hash` exchange. Each binding draws a lot for each key, and the best lot wins, so a
//! binding that comes or goes moves only the keys that it wins.

use leveret_cluster::metadata::state::{Destination, Exchange, Route};
use leveret_proto::amqp::{Fingerprint, Properties, Value};
use smallvec::SmallVec;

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
    let draw = |route: &Route| {
        let destination = match &route.destination {
            Destination::Queue(queue) => queue.0,
            Destination::Exchange(name) => Fingerprint::of(name.as_bytes()).short(),
        };
        Fingerprint::of([subject, destination].map(u64::to_le_bytes).as_flattened()).short()
    };
    // Routes of one weight are neighbours, and only the highest draw among them needs weighing.
    let mut finalists = SmallVec::<[(u64, &Route); 4]>::new();
    for entrant in exchange.routes.iter().map(|route| (draw(route), route)) {
        match finalists.last_mut().filter(|best| best.1.key == entrant.1.key) {
            Some(best) if best.0 < entrant.0 => *best = entrant,
            Some(_) => {}
            None => finalists.push(entrant),
        }
    }
    let lots = finalists.into_iter().map(|(drawn, route)| {
        let uniform = ((drawn >> 11) + 1) as f64 / (1_u64 << 53) as f64;
        (-uniform.ln() / f64::from(route.weight().unwrap_or(1)), route)
    });
    lots.min_by(|(left, _), (right, _)| left.total_cmp(right)).map(|(_, route)| route)
}
