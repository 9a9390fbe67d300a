//! A consistent-hash exchange's bindings, laid out for a quick pass over all of them.

use std::sync::{Arc, OnceLock};

use imbl::OrdSet;
use leveret_proto::amqp::Fingerprint;

use super::{Destination, Route};

/// Built by the first message after a change, so that binding stays cheap.
#[derive(Clone, Debug, Default)]
pub(super) struct WeightIndex(Arc<OnceLock<Vec<WeightClass>>>);

/// The bindings that have one key.
#[derive(Debug)]
pub struct WeightClass {
    pub routes: Vec<Route>,
    /// A number for each route's destination.
    pub seeds: Vec<u64>,
}

impl WeightIndex {
    pub fn classes(&self, routes: &OrdSet<Route>) -> &[WeightClass] {
        let seed = |route: &Route| match &route.destination {
            Destination::Queue(queue) => queue.0,
            Destination::Exchange(name) => Fingerprint::of(name.as_bytes()).short(),
        };
        let class = |routes: &[Route]| WeightClass {
            routes: routes.to_vec(),
            seeds: routes.iter().map(seed).collect(),
        };
        self.0.get_or_init(|| {
            let routes = Vec::from_iter(routes.iter().cloned());
            routes.chunk_by(|left, right| left.key == right.key).map(class).collect()
        })
    }
}
