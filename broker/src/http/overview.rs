//! `/api/overview`, and the lists of features.

use axum::{Json, extract::Path, http::StatusCode};
use leveret_cluster::metadata::state::{Churn, ExchangeKind};
use serde_json::{Value, json};

use super::{Caller, Error, List, Listing, Outcome, View, caller::Role, nodes};
use crate::definitions::{RABBITMQ_VERSION, merged};
use crate::metrics::{Rates, VhostSummary, counters};

/// Those of RabbitMQ's feature flags that stand for something that a client or a tool can use here.
const FEATURES: [(&str, &str); 8] = [
    ("detailed_queues_endpoint", "/api/queues/detailed"),
    ("drop_unroutable_metric", "Counts of dropped unroutable messages"),
    ("empty_basic_get_metric", "Counts of gets from empty queues"),
    ("implicit_default_bindings", "The default exchange's bindings are implied"),
    ("maintenance_mode_status", "Nodes can be drained and revived"),
    ("quorum_queue", "Queues of type quorum"),
    ("user_limits", "Limits on a user's connections and channels"),
    ("virtual_host_metadata", "Descriptions and tags of virtual hosts"),
];

pub async fn show(caller: Caller, listing: Listing) -> View {
    let summaries = nodes::summaries(&caller).await;
    let vhosts = summaries.values().flat_map(|node| &node.vhosts);
    let visible = vhosts.filter(|(name, _)| caller.reaches(name, Role::Monitoring)).map(|(_, vhost)| vhost);
    let sum = VhostSummary::sum(visible);
    let VhostSummary { clients, rates, .. } = &sum;
    let vhosts = || caller.vhosts(Role::Monitoring).map(|(_, vhost)| vhost);
    let mut churn_rates = rates.describe(counters::client_churn(clients));
    let (mut churn, mut queue_rates, mut listeners) = (Churn::default(), Rates::default(), Vec::new());
    // These are not kept by vhost.
    for (node, summary) in summaries.iter().filter(|_| caller.require(Role::Monitoring).is_ok()) {
        churn.created += summary.churn.0.created;
        churn.deleted += summary.churn.0.deleted;
        queue_rates.add(&summary.churn.1);
        listeners.extend(nodes::listeners(&caller.state.node_name(*node), summary));
    }
    churn_rates = merged(churn_rates, queue_rates.describe(counters::queue_churn(churn)));
    let exchange_type = |kind: ExchangeKind| json!({"name": kind.name(), "description": "", "enabled": true});
    Ok(Json(listing.project(json!({
        "product_name": "RabbitMQ",
        "product_version": RABBITMQ_VERSION,
        "rabbitmq_version": RABBITMQ_VERSION,
        "management_version": RABBITMQ_VERSION,
        "leveret_version": env!("CARGO_PKG_VERSION"),
        "erlang_version": "",
        "erlang_full_version": "",
        "cluster_name": caller.node.cluster_name(),
        "node": caller.api.host.name,
        "rates_mode": "basic",
        "statistics_db_event_queue": 0,
        "exchange_types": ExchangeKind::ALL.map(exchange_type),
        "object_totals": {
            "queues": vhosts().map(|vhost| vhost.queues.len()).sum::<usize>(),
            "exchanges": vhosts().map(|vhost| vhost.exchanges.len()).sum::<usize>(),
            "connections": clients.connections,
            "channels": clients.channels,
            "consumers": clients.consumers,
        },
        "queue_totals": rates.describe(sum.lengths()),
        "message_stats": rates.describe(counters::messages(&clients.messages)),
        "churn_rates": churn_rates,
        "listeners": listeners,
    }))))
}

pub async fn list_features(caller: Caller, listing: Listing) -> List {
    caller.require(Role::Administrator)?;
    listing.of(FEATURES.map(|(name, meaning)| {
        json!({"name": name, "desc": meaning, "doc_url": "", "state": "enabled", "stability": "required", "provided_by": "rabbit"})
    }))
}

pub async fn enable_feature(caller: Caller, Path(name): Path<String>) -> Outcome {
    caller.require(Role::Administrator)?;
    match FEATURES.iter().any(|(known, _)| *known == name) {
        true => Ok(StatusCode::NO_CONTENT),
        false => Err(Error::BadRequest(format!("Leveret does not have the feature flag {name}"))),
    }
}

/// Leveret deprecates nothing.
pub async fn list_deprecated_features(caller: Caller, listing: Listing) -> List {
    caller.require(Role::Administrator)?;
    listing.of(Vec::<Value>::new())
}
