//! A headers exchange's routes, filed by the headers that they ask for, so that a message meets few of them.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use imbl::{OrdMap, OrdSet};
use leveret_proto::amqp::{Table, Value};

use super::Route;

pub const MODE: &str = "x-match";
pub const MODES: [&str; 4] = ["all", "any", "all-with-x", "any-with-x"];

/// The hash of a header's name and value.
type Slot = u64;
/// For the routes that ask for nothing.
const ALWAYS: Slot = 0;

#[derive(Clone, Debug, Default)]
pub struct HeaderIndex(OrdMap<Slot, OrdSet<Arc<Route>>>);

impl HeaderIndex {
    /// A route that needs all its headers is filed under the rarest so far, and any other under each.
    pub(super) fn insert(&mut self, route: &Route) {
        let mut slots = slots(&route.arguments);
        if !takes_any(&route.arguments) {
            slots.sort_by_key(|slot| self.0.get(slot).map_or(0, OrdSet::len));
            slots.truncate(1);
        }
        let route = Arc::new(route.clone());
        for slot in slots {
            self.0.entry(slot).or_default().insert(route.clone());
        }
    }

    pub(super) fn remove(&mut self, route: &Route) {
        for slot in slots(&route.arguments) {
            if let Some(routes) = self.0.get_mut(&slot)
                && routes.remove(route).is_some()
                && routes.is_empty()
            {
                self.0.remove(&slot);
            }
        }
    }

    pub fn matching(&self, headers: &Table) -> impl Iterator<Item = &Route> {
        let offered = headers.iter().flat_map(|(key, value)| [slot(key, value), slot(key, &Value::Void)]);
        let mut slots: Vec<_> = offered.chain([ALWAYS]).collect();
        slots.sort_unstable();
        slots.dedup();
        let mut routes: Vec<_> = slots.iter().filter_map(|slot| self.0.get(slot)).flatten().collect();
        routes.sort_unstable_by_key(|route| Arc::as_ptr(route));
        routes.dedup_by_key(|route| Arc::as_ptr(route));
        routes.retain(|route| matches(&route.arguments, headers));
        routes.into_iter().map(|route| &**route)
    }
}

fn slot(key: &[u8], value: &Value) -> Slot {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    value.hash_meaning(&mut hasher);
    hasher.finish()
}

fn slots(arguments: &Table) -> Vec<Slot> {
    let slots: Vec<_> = wanted(arguments).map(|(key, value)| slot(key, value)).collect();
    if slots.is_empty() { vec![ALWAYS] } else { slots }
}

fn mode(arguments: &Table) -> &str {
    arguments.get(MODE).and_then(Value::as_str).unwrap_or("all")
}

fn takes_any(arguments: &Table) -> bool {
    mode(arguments).starts_with("any")
}

fn wanted(arguments: &Table) -> impl Iterator<Item = (&[u8], &Value)> {
    let with_x = mode(arguments).ends_with("-with-x");
    arguments.iter().filter(move |(key, _)| *key != MODE.as_bytes() && (with_x || !key.starts_with(b"x-")))
}

fn matches(arguments: &Table, headers: &Table) -> bool {
    let mut results = wanted(arguments).map(|(key, wanted)| {
        // A binding without a value asks only that the header be there.
        headers.get(key).is_some_and(|found| *wanted == Value::Void || wanted.equivalent(found))
    });
    if takes_any(arguments) { results.any(|matched| matched) } else { results.all(|matched| matched) }
}

#[cfg(test)]
mod tests {
    use leveret_proto::QueueId;
    use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};

    use super::*;
    use crate::metadata::state::Destination;

    fn table(random: &mut StdRng) -> Table {
        let values = [
            Value::Void,
            Value::I8(1),
            Value::I64(1),
            Value::DoubleBits(1_f64.to_bits()),
            Value::FloatBits(0.5_f32.to_bits()),
            Value::Decimal { scale: 1, digits: 5 },
            Value::Bool(true),
            Value::Truthy(7),
            Value::from("1"),
            Value::Bytes(b"1"[..].into()),
            Value::Array(vec![Value::I8(1)]),
            Value::Array(vec![Value::I64(1)]),
        ];
        let field = |random: &mut StdRng| {
            (*["a", "b", "x-c"].choose(random).unwrap(), values.choose(random).unwrap().clone())
        };
        (0..random.random_range(0..4)).map(|_| field(random)).collect()
    }

    #[test]
    fn finds_what_trying_every_route_finds() {
        let (mut random, mut index, mut routes) =
            (StdRng::seed_from_u64(1), HeaderIndex::default(), Vec::new());
        for queue in 0..2000 {
            let mut arguments = table(&mut random);
            arguments.set(MODE, *MODES.choose(&mut random).unwrap());
            routes.push(Route {
                key: "".into(),
                destination: Destination::Queue(QueueId(queue)),
                arguments: arguments.into(),
            });
            index.insert(&routes[routes.len() - 1]);
            if routes.len() > 50 {
                index.remove(&routes.remove(random.random_range(0..routes.len())));
            }
            let headers = table(&mut random);
            let mut found: Vec<_> = index.matching(&headers).collect();
            found.sort();
            assert_eq!(
                found,
                Vec::from_iter(routes.iter().filter(|route| matches(&route.arguments, &headers)))
            );
        }
        routes.iter().for_each(|route| index.remove(route));
        assert!(index.0.is_empty());
    }
}
