//! `/api/overview`.

use axum::Json;
use leveret_proto::queue::Counts;
use serde_json::json;

use super::{Caller, View, caller::Role, queues};

/// The level of compatibility, by which clients and tools choose their behaviour.
const RABBITMQ_VERSION: &str = "3.13.7";

pub async fn show(caller: Caller) -> View {
    let queues = queues::visible(&caller);
    let counts = queues::count(&caller, &queues).await;
    let total = |part: fn(&Counts) -> u64| counts.values().map(part).sum::<u64>();
    let exchanges: usize = caller.vhosts(Role::Monitoring).map(|(_, vhost)| vhost.exchanges.len()).sum();
    let node = &caller.api.pass.node;
    let mut overview = json!({
        "product_name": "RabbitMQ",
        "product_version": RABBITMQ_VERSION,
        "rabbitmq_version": RABBITMQ_VERSION,
        "management_version": RABBITMQ_VERSION,
        "leveret_version": env!("CARGO_PKG_VERSION"),
        "cluster_name": format!("leveret-{:x}", caller.node.cluster.metadata.status().cluster.unwrap_or(0)),
        "node": node,
        "object_totals": {
            "queues": queues.len(),
            "exchanges": exchanges,
            "consumers": total(|counts| counts.consumers),
        },
        "queue_totals": {
            "messages": total(|counts| counts.ready + counts.unacked),
            "messages_ready": total(|counts| counts.ready),
            "messages_unacknowledged": total(|counts| counts.unacked),
        },
    });
    if caller.require(Role::Monitoring).is_ok() {
        let listeners = caller.node.listeners.iter().map(|(protocol, address)| {
            json!({"node": node, "protocol": protocol, "ip_address": address.ip(), "port": address.port()})
        });
        overview["listeners"] = listeners.collect();
    }
    Ok(Json(overview))
}
