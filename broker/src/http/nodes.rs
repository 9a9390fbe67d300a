//! `/api/nodes`.

use std::collections::BTreeMap;

use axum::{Json, extract::Path};
use leveret_proto::NodeId;
use serde_json::{Value, json};

use super::{Caller, Error, List, Listing, View, caller::Role};
use crate::definitions::{RABBITMQ_VERSION, merged};
use crate::metrics::{NodeSummary, Question, VhostSummary, counters};

/// RabbitMQ's plugins whose work is built in.
pub const PLUGINS: [&str; 8] = [
    "rabbitmq_auth_mechanism_ssl",
    "rabbitmq_consistent_hash_exchange",
    "rabbitmq_delayed_message_exchange",
    "rabbitmq_management",
    "rabbitmq_management_agent",
    // For queues. Its exchange type is missing.
    "rabbitmq_message_deduplication",
    "rabbitmq_prometheus",
    "rabbitmq_web_dispatch",
];

/// Clients of the memory report need all of the Erlang machine's categories. None of them exists here.
const ERLANG_MEMORY: &str = "connection_readers connection_writers connection_channels connection_other queue_procs \
    queue_slave_procs quorum_queue_procs quorum_queue_dlx_procs stream_queue_procs stream_queue_replica_reader_procs \
    stream_queue_coordinator_procs plugins metadata_store other_proc metrics mgmt_db mnesia quorum_ets \
    metadata_store_ets other_ets binary msg_index code atom allocated_unused reserved_unallocated";

/// Of the nodes that answer.
pub async fn summaries(caller: &Caller) -> BTreeMap<NodeId, NodeSummary> {
    caller.node.surveyor.ask_all(&Question::Summary).await
}

pub fn listeners<'a>(name: &'a str, summary: &'a NodeSummary) -> impl Iterator<Item = Value> + 'a {
    summary.listeners.iter().map(move |(protocol, address)| {
        json!({"node": name, "protocol": protocol, "ip_address": address.ip(), "port": address.port()})
    })
}

pub fn memory(used: u64) -> Value {
    let absent = ERLANG_MEMORY.split_whitespace().map(|category| (category, 0)).collect();
    let total = json!({"rss": used, "allocated": used, "erlang": used});
    merged(absent, json!({"other_system": used, "strategy": "rss", "total": total}))
}

pub fn describe_summary(name: &str, summary: &NodeSummary) -> Value {
    let VhostSummary { clients, queues, rates, .. } = VhostSummary::sum(summary.vhosts.values());
    let own = json!({
        "os_pid": summary.pid.to_string(),
        "uptime": summary.uptime_ms,
        "processors": summary.processors,
        "fd_used": summary.descriptors,
        "fd_total": summary.descriptor_limit,
        "sockets_used": clients.connections,
        "sockets_total": summary.descriptor_limit,
        "rates_mode": "basic",
        "enabled_plugins": PLUGINS,
        "applications": [{"name": "rabbit", "description": "Leveret, compatible with RabbitMQ", "version": RABBITMQ_VERSION}],
        "leveret_version": summary.version,
        "listeners": Value::from_iter(listeners(name, summary)),
        "connections": clients.connections,
        "queues_led": queues,
    });
    let churn = [
        rates.describe(counters::client_churn(&clients)),
        summary.churn.1.describe(counters::queue_churn(summary.churn.0)),
    ];
    [json!(summary.resources), json!(summary.vitals)].into_iter().chain(churn).fold(own, merged)
}

async fn describe_all(caller: &Caller) -> Result<Vec<Value>, Error> {
    caller.require(Role::Monitoring)?;
    let (summaries, metadata) = (summaries(caller).await, &caller.node.cluster.metadata);
    let (status, state) = (metadata.status(), metadata.state());
    let nodes = status.members.iter().map(|member| {
        let known = state.members.get(&member.node);
        let agreed = json!({
            "name": member.name,
            "type": "disc",
            "running": known.is_some_and(|known| known.up),
            "being_drained": known.is_some_and(|known| known.up && known.draining),
            "witness": known.is_some_and(|known| known.traits.witness),
            "zone": known.and_then(|known| known.traits.zone.clone()),
            "partitions": [],
            "cluster_address": member.address,
            "voter": member.voter,
            "metadata_leader": status.leader == Some(member.node),
        });
        merged(
            agreed,
            summaries.get(&member.node).map(|summary| describe_summary(&member.name, summary)).into(),
        )
    });
    Ok(nodes.collect())
}

async fn find(caller: &Caller, name: &str) -> Result<Value, Error> {
    let mut nodes = describe_all(caller).await?.into_iter();
    let is_named = |node: &Value| {
        node["name"].as_str().is_some_and(|own| leveret_cluster::placement::names_node(name, own))
    };
    nodes.find(is_named).ok_or(Error::NotFound)
}

pub async fn list(caller: Caller, listing: Listing) -> List {
    listing.of(describe_all(&caller).await?)
}

pub async fn show(caller: Caller, listing: Listing, Path(name): Path<String>) -> View {
    Ok(Json(listing.project(find(&caller, &name).await?)))
}

pub async fn show_memory(caller: Caller, Path(name): Path<String>) -> View {
    let used = find(&caller, &name).await?["mem_used"].as_u64();
    Ok(Json(json!({"memory": used.map_or("not_available".into(), memory)})))
}
