//! `/api/exchanges`.

use axum::extract::{Path, Query};
use axum::{Json, http::StatusCode};
use bytes::Bytes;
use leveret_cluster::metadata::state::{Exchange, ExchangeSpec, Name, Vhost};
use leveret_proto::amqp::{Method, Properties, RawTable, Table};
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::info;

use super::{
    Caller, Error, List, Listing, Outcome, View, caller::Role, decode, parse, put_status, with_defaults,
};
use crate::definitions::{self, check_name, topology};
use crate::routing;

#[derive(Deserialize)]
pub struct Condition {
    #[serde(default, rename = "if-unused")]
    if_unused: bool,
}

/// A path cannot hold the default exchange's empty name.
pub fn real_name(name: &str) -> &str {
    if name == "amq.default" { "" } else { name }
}

pub fn find<'a>(caller: &'a Caller, vhost: &str, name: &str) -> Result<&'a Exchange, Error> {
    caller.vhost(vhost)?.exchanges.get(real_name(name)).ok_or(Error::NotFound)
}

fn describe(home: &str, vhost: &Vhost, name: &str, exchange: &Exchange) -> Value {
    let mut described = topology::describe_exchange(home, name, &exchange.spec);
    if let Some((policy, _)) = vhost.exchange_policy(name) {
        described["policy"] = json!(policy);
    }
    described
}

fn describe_all<'a>(home: &'a str, vhost: &'a Vhost) -> impl Iterator<Item = Value> + 'a {
    vhost.exchanges.iter().map(move |(name, exchange)| describe(home, vhost, name, exchange))
}

pub async fn list(caller: Caller, listing: Listing) -> List {
    listing.of(caller.vhosts(Role::Monitoring).flat_map(|(name, vhost)| describe_all(name, vhost)))
}

pub async fn list_in_vhost(caller: Caller, listing: Listing, Path(vhost): Path<Name>) -> List {
    listing.of(describe_all(&vhost, caller.vhost(&vhost)?))
}

pub async fn show(caller: Caller, listing: Listing, Path((vhost, name)): Path<(Name, Name)>) -> View {
    let exchange = find(&caller, &vhost, &name)?;
    let mut described = describe(&vhost, caller.vhost(&vhost)?, real_name(&name), exchange);
    if let Some(queue) = exchange.delay_queue.and_then(|id| caller.state.queues.get(&id)) {
        let figures = super::queues::measure(&caller, &[queue.id]).await;
        described["messages_delayed"] = json!(figures.get(&queue.id).map(|rated| rated.0.ready));
        described["delay_nodes"] =
            queue.placement.copies().map(|node| json!(caller.state.node_name(node))).collect();
    }
    Ok(Json(listing.project(described)))
}

pub async fn put(caller: Caller, Path((vhost, name)): Path<(Name, Name)>, body: Bytes) -> Outcome {
    let existed = caller.vhost(&vhost)?.exchanges.contains_key(&name);
    check_name(&name)?;
    let ExchangeSpec { kind, durable, auto_delete, internal, arguments } = decode::<topology::ExchangeBody>(
        &with_defaults(json!({"type": "direct", "durable": false}), &body)?,
    )?
    .into_spec()?;
    let (exchange, kind) = (real_name(&name).as_bytes(), kind.name().as_bytes());
    let declare = Method::ExchangeDeclare {
        exchange,
        kind,
        passive: false,
        durable,
        auto_delete,
        internal,
        no_wait: false,
        arguments,
    };
    caller.channel(&vhost).await?.call(&declare).await?;
    Ok(put_status(existed))
}

pub async fn delete(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
    Query(Condition { if_unused }): Query<Condition>,
) -> Outcome {
    find(&caller, &vhost, &name)?;
    let delete = Method::ExchangeDelete { exchange: real_name(&name).as_bytes(), if_unused, no_wait: false };
    caller.channel(&vhost).await?.call(&delete).await?;
    info!(vhost = &*vhost, exchange = &*name, by = caller.name(), "exchange deleted");
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
struct Probe {
    #[serde(default)]
    routing_key: String,
    #[serde(default, deserialize_with = "definitions::table")]
    headers: Table,
}

/// The queues that such a message would reach. It shows no more than the lists of bindings do.
pub async fn route(caller: Caller, Path((vhost, name)): Path<(Name, Name)>, body: Bytes) -> View {
    find(&caller, &vhost, &name)?;
    let Probe { routing_key, headers } = decode(&parse(&body)?)?;
    super::messages::short("routing_key", &routing_key)?;
    let headers = headers.to_bytes();
    let headers =
        RawTable::parse(&headers).map_err(|cause| Error::BadRequest(format!("headers: {cause}")))?;
    let extra = ["CC", "BCC"].into_iter().flat_map(|name| routing::extra_keys(headers.get(name)));
    let keys: Vec<_> = [routing_key.as_bytes()].into_iter().chain(extra).collect();
    let targets = routing::route(
        &caller.state,
        caller.vhost(&vhost)?,
        real_name(&name),
        &keys,
        &Properties { headers: Some(headers), ..Properties::default() },
    );
    let queues = targets.queues.iter().filter_map(|target| caller.state.queues.get(&target.queue));
    let mut names: Vec<_> = queues.map(|queue| &queue.name).collect();
    names.sort_unstable();
    Ok(Json(json!({"queues": names})))
}
