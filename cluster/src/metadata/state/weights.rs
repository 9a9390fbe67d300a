//! A consistent-hash exchange's bindings, laid out for a quick pass over all of them.

use std::sync::{Arc, OnceLock};

use imbl::OrdSet;
use leveret_proto::amqp::Fingerprint;

use super::{Destination, ExchangeKind, Route};

/// Built by the first message after a change, so that binding stays cheap.
#[derive(Clone, Debug)]
pub(super) struct WeightIndex(Option<Arc<OnceLock<Vec<WeightClass>>>>);

/// The bindings that have one key.
#[derive(Debug)]
pub struct WeightClass {
    pub routes: Vec<Route>,
    /// A number for each route's destination.
    pub seeds: Vec<u64>,
}

impl WeightIndex {
    /// Stays empty for every other kind of exchange.
    pub fn for_kind(kind: ExchangeKind) -> Self {
        Self((kind == ExchangeKind::ConsistentHash).then(Arc::default))
    }

    pub fn clear(&mut self) {
        self.0 = self.0.as_ref().map(|_| Arc::default());
    }

    pub fn classes(&self, routes: &OrdSet<Route>) -> &[WeightClass] {
        let seed = |route: &Route| match &route.destination {
            Destination::Queue(queue) => queue.0,
            Destination::Exchange(name) => Fingerprint::of(name.as_bytes()).short(),
        };
        let class = |routes: &[Route]| WeightClass {
            routes: routes.to_vec(),
            seeds: routes.iter().map(seed).collect(),
        };
        let Some(classes) = &self.0 else { return &[] };
        classes.get_or_init(|| {
            let routes = Vec::from_iter(routes.iter().cloned());
            routes.chunk_by(|left, right| left.key == right.key).map(class).collect()
        })
    }
}
