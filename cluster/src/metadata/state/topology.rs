//! A vhost's exchanges and bindings.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use leveret_proto::{QueueId, amqp::Table};
use serde::{Deserialize, Serialize};

use super::{
    ExchangeKind, ExchangeSpec, Limits, Name, Policy, QueueSpec, Refusal,
    headers::HeaderIndex,
    weights::{WeightClass, WeightIndex},
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Vhost {
    pub exchanges: OrdMap<Name, Exchange>,
    pub queues: OrdMap<Name, QueueId>,
    pub policies: OrdMap<Name, Policy>,
    #[serde(default)]
    pub operator_policies: OrdMap<Name, Policy>,
    #[serde(default)]
    pub details: VhostDetails,
    #[serde(default)]
    pub limits: Limits,
    /// Whether publishes and deliveries are copied to `amq.rabbitmq.trace`.
    #[serde(default)]
    pub tracing: bool,
    /// Every binding again, by destination, so that deleting a queue need not search the exchanges.
    inbound: OrdSet<(Destination, Option<Arc<Binding>>)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VhostDetails {
    pub description: Name,
    pub tags: Vec<Name>,
    /// `classic` or `quorum`.
    pub default_queue_type: Option<Name>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "StoredExchange")]
pub struct Exchange {
    pub spec: ExchangeSpec,
    /// Takes what no binding matches. From the arguments, or else from a policy.
    pub alternate: Option<Name>,
    pub routes: OrdSet<Route>,
    /// Where the messages of a delayed exchange wait.
    pub delay_queue: Option<QueueId>,
    #[serde(skip)]
    pub by_headers: HeaderIndex,
    #[serde(skip)]
    by_weight: WeightIndex,
}

#[derive(Deserialize)]
struct StoredExchange {
    spec: ExchangeSpec,
    alternate: Option<Name>,
    routes: Vec<Route>,
    delay_queue: Option<QueueId>,
}

impl From<StoredExchange> for Exchange {
    fn from(StoredExchange { spec, alternate, routes, delay_queue }: StoredExchange) -> Self {
        let mut exchange = Self { alternate, delay_queue, ..Self::new(spec) };
        routes.into_iter().for_each(|route| exchange.add_route(route));
        exchange
    }
}

/// A binding as its source sees it. Routes sort by key, so the set of them also serves as a trie.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Route {
    pub key: Name,
    pub destination: Destination,
    /// Sorted by key. Shared, since each change copies the routes around it.
    pub arguments: Arc<Table>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Destination {
    Queue(QueueId),
    Exchange(Name),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Binding {
    pub source: Name,
    pub route: Route,
}

impl Route {
    /// What its key means to a consistent-hash exchange.
    pub fn weight(&self) -> Option<u32> {
        self.key.parse().ok().filter(|weight| *weight > 0)
    }
}

impl Exchange {
    pub fn new(spec: ExchangeSpec) -> Self {
        Self {
            alternate: None,
            routes: OrdSet::new(),
            delay_queue: None,
            by_headers: HeaderIndex::default(),
            by_weight: WeightIndex::for_kind(spec.matching()),
            spec,
        }
    }

    pub fn add_route(&mut self, route: Route) {
        if self.routes.insert(route.clone()).is_none() && self.spec.matching() == ExchangeKind::Headers {
            self.by_headers.insert(&route);
        }
        self.by_weight.clear();
    }

    fn remove_route(&mut self, route: &Route) -> bool {
        self.by_headers.remove(route);
        self.by_weight.clear();
        self.routes.remove(route).is_some()
    }

    pub fn weight_classes(&self) -> &[WeightClass] {
        self.by_weight.classes(&self.routes)
    }

    /// The routes whose keys sort at or after `key`.
    pub fn routes_from(&self, key: &str) -> impl Iterator<Item = &Route> + use<'_> {
        let lowest =
            Route { key: key.into(), destination: Destination::Queue(QueueId(0)), arguments: Arc::default() };
        self.routes.range(lowest..)
    }
}

impl Vhost {
    pub(super) fn standard() -> Self {
        let mut vhost = Self::default();
        for (name, kind, internal) in [
            ("", ExchangeKind::Direct, false),
            ("amq.direct", ExchangeKind::Direct, false),
            ("amq.fanout", ExchangeKind::Fanout, false),
            ("amq.topic", ExchangeKind::Topic, false),
            ("amq.headers", ExchangeKind::Headers, false),
            ("amq.match", ExchangeKind::Headers, false),
            ("amq.rabbitmq.trace", ExchangeKind::Topic, true),
        ] {
            let spec =
                ExchangeSpec { kind, durable: true, auto_delete: false, internal, arguments: Table::new() };
            vhost.declare_exchange(&name.into(), &spec);
        }
        vhost
    }

    /// What a declare means here: a queue that names no type, and that can be a quorum queue, takes the
    /// vhost's default.
    pub fn with_default_type(&self, mut spec: QueueSpec) -> QueueSpec {
        if self.details.default_queue_type.as_deref() == Some("quorum")
            && spec.arguments.get("x-queue-type").is_none()
            && spec.durable
            && !spec.auto_delete
            && spec.owner.is_none()
        {
            spec.arguments.set("x-queue-type", "quorum");
        }
        spec
    }

    pub fn has_binding(&self, binding: &Binding) -> bool {
        self.exchanges.get(&binding.source).is_some_and(|source| source.routes.contains(&binding.route))
    }

    pub fn bindings_to(&self, destination: &Destination) -> impl Iterator<Item = &Binding> {
        let from = self.inbound.range((destination.clone(), None)..);
        from.take_while(move |(to, _)| to == destination).filter_map(|(_, binding)| binding.as_deref())
    }

    pub(super) fn declare_exchange(&mut self, name: &Name, spec: &ExchangeSpec) -> &mut Exchange {
        if !self.exchanges.contains_key(name) {
            let alternate = self.alternate_for(name, spec);
            self.exchanges.insert(name.clone(), Exchange { alternate, ..Exchange::new(spec.clone()) });
        }
        &mut self.exchanges[name]
    }

    pub(super) fn delete_exchange(&mut self, name: &Name, if_unused: bool) -> Result<(), Refusal> {
        if if_unused && self.exchanges.get(name).is_some_and(|exchange| !exchange.routes.is_empty()) {
            return Err(Refusal::ExchangeInUse(name.clone()));
        }
        let inbound = self.remove_exchange(name);
        self.unbind_each(inbound);
        Ok(())
    }

    pub(super) fn drop_transient_exchanges(&mut self) {
        for (name, _) in self.exchanges.clone().iter().filter(|(_, exchange)| !exchange.spec.durable) {
            let inbound = self.remove_exchange(name);
            self.unbind_each(inbound);
        }
    }

    pub(super) fn bind(&mut self, binding: &Binding) -> Result<(), Refusal> {
        if let Destination::Exchange(name) = &binding.route.destination
            && !self.exchanges.contains_key(name)
        {
            return Err(Refusal::NoExchange(name.clone()));
        }
        let source =
            self.exchanges.get_mut(&binding.source).ok_or(Refusal::NoExchange(binding.source.clone()))?;
        source.add_route(binding.route.clone());
        self.inbound.insert(inbound_entry(binding.clone()));
        Ok(())
    }

    pub(super) fn unbind(&mut self, binding: &Binding) {
        self.unbind_each(vec![binding.clone()]);
    }

    pub(super) fn unbind_all_from(&mut self, destination: &Destination) {
        self.unbind_each(self.bindings_to(destination).cloned().collect());
    }

    /// An auto-delete exchange goes with its last binding, which can take the last binding of another.
    fn unbind_each(&mut self, mut bindings: Vec<Binding>) {
        while let Some(binding) = bindings.pop() {
            if let Some(source) = self.exchanges.get_mut(&binding.source)
                && source.remove_route(&binding.route)
                && source.routes.is_empty()
                && source.spec.auto_delete
            {
                bindings.extend(self.remove_exchange(&binding.source));
            }
            self.inbound.remove(&inbound_entry(binding));
        }
    }

    /// Returns the bindings that lead to it, for the caller to remove.
    fn remove_exchange(&mut self, name: &Name) -> Vec<Binding> {
        for route in self.exchanges.remove(name).into_iter().flat_map(|exchange| exchange.routes) {
            self.inbound.remove(&inbound_entry(Binding { source: name.clone(), route }));
        }
        self.bindings_to(&Destination::Exchange(name.clone())).cloned().collect()
    }
}

fn inbound_entry(binding: Binding) -> (Destination, Option<Arc<Binding>>) {
    (binding.route.destination.clone(), Some(binding.into()))
}
