//! Queues, exchanges and bindings.

use leveret_cluster::metadata::state::{
    Destination, ExchangeKind, ExchangeSpec, Name, QueueSpec, Route, State,
};
use leveret_proto::amqp::Table;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Fault;

fn yes() -> bool {
    true
}

#[derive(Deserialize)]
pub struct QueueBody {
    #[serde(default = "yes", deserialize_with = "super::flag")]
    durable: bool,
    #[serde(default, deserialize_with = "super::flag")]
    auto_delete: bool,
    #[serde(default, deserialize_with = "super::table")]
    arguments: Table,
    #[serde(rename = "type")]
    kind: Option<String>,
}

impl QueueBody {
    /// `type` counts where the arguments name none, and it is not what they would give anyway.
    pub fn into_spec(self, default_kind: Option<&str>) -> QueueSpec {
        let Self { durable, auto_delete, mut arguments, kind } = self;
        if let Some(kind) = kind.filter(|kind| kind != "classic" || default_kind == Some("quorum"))
            && arguments.get("x-queue-type").is_none()
        {
            arguments.set("x-queue-type", kind.as_str());
        }
        QueueSpec { durable, auto_delete, owner: None, arguments }
    }
}

pub fn describe_queue(vhost: &str, name: &str, spec: &QueueSpec) -> Value {
    let QueueSpec { durable, auto_delete, arguments, .. } = spec;
    json!({"vhost": vhost, "name": name, "durable": durable, "auto_delete": auto_delete, "arguments": arguments.to_json()})
}

#[derive(Deserialize)]
pub struct ExchangeBody {
    #[serde(rename = "type")]
    kind: String,
    #[serde(default = "yes", deserialize_with = "super::flag")]
    durable: bool,
    #[serde(default, deserialize_with = "super::flag")]
    auto_delete: bool,
    #[serde(default, deserialize_with = "super::flag")]
    internal: bool,
    #[serde(default, deserialize_with = "super::table")]
    arguments: Table,
}

impl ExchangeBody {
    pub fn into_spec(self) -> Result<ExchangeSpec, Fault> {
        let Self { kind, durable, auto_delete, internal, arguments } = self;
        match ExchangeKind::ALL.into_iter().find(|known| known.name() == kind) {
            Some(kind) => {
                let spec = ExchangeSpec { kind, durable, auto_delete, internal, arguments };
                spec.check().map_err(String::from)?;
                Ok(spec)
            }
            None if kind.starts_with("x-") => Err(Fault::Unsupported(format!("the exchange type {kind}"))),
            None => Err(format!("unknown exchange type '{kind}'").into()),
        }
    }
}

pub fn describe_exchange(vhost: &str, name: &str, spec: &ExchangeSpec) -> Value {
    json!({
        "vhost": vhost,
        "name": name,
        "type": spec.kind.name(),
        "durable": spec.durable,
        "auto_delete": spec.auto_delete,
        "internal": spec.internal,
        "arguments": spec.arguments.to_json(),
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DestinationKind {
    #[serde(alias = "q")]
    Queue,
    #[serde(alias = "e")]
    Exchange,
}

impl DestinationKind {
    pub fn find(self, state: &State, vhost: &str, name: &str) -> Option<Destination> {
        match self {
            Self::Queue => state.queue(vhost, name).map(|queue| Destination::Queue(queue.id)),
            Self::Exchange => state
                .vhosts
                .get(vhost)?
                .exchanges
                .contains_key(name)
                .then(|| Destination::Exchange(name.into())),
        }
    }
}

#[derive(Clone, Default, Deserialize)]
pub struct BindingBody {
    #[serde(default)]
    pub routing_key: Name,
    #[serde(default, deserialize_with = "super::table")]
    pub arguments: Table,
}

impl BindingBody {
    pub fn check(&self) -> Result<(), Fault> {
        if self.routing_key.len() > 255 {
            return Err(Fault::Invalid("a routing key has at most 255 bytes".into()));
        }
        Ok(())
    }

    pub fn into_route(self, destination: Destination) -> Route {
        Route { key: self.routing_key, destination, arguments: self.arguments.sorted().into() }
    }
}

pub fn describe_binding(state: &State, vhost: &str, source: &str, route: &Route) -> Value {
    let (kind, destination) = match &route.destination {
        Destination::Queue(id) => (DestinationKind::Queue, state.queues.get(id).map(|queue| &queue.name)),
        Destination::Exchange(name) => (DestinationKind::Exchange, Some(name)),
    };
    json!({
        "vhost": vhost,
        "source": source,
        "destination": destination,
        "destination_type": kind,
        "routing_key": route.key,
        "arguments": route.arguments.to_json(),
    })
}
