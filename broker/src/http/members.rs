//! The cluster's life: draining, restarting, joining, leaving and rebuilding.

use std::time::Duration;

use axum::extract::{Path, Query};
use axum::{Json, http::StatusCode};
use bytes::Bytes;
use leveret_cluster::metadata::state::{Command, Queue};
use leveret_cluster::placement::names_node;
use leveret_proto::NodeId;
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::warn;

use super::caller::{Operator, Role, STOPPED};
use super::health::{Verdict, verdict};
use super::{Caller, Error, Outcome, View, decode, parse};
use crate::membership::name_some;
use crate::queries;

const RESTART_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
pub struct Consent {
    #[serde(default)]
    force: bool,
}

/// By its name, or by RabbitMQ's for it.
pub fn find(caller: &Caller, name: &str) -> Result<NodeId, Error> {
    let members = caller.node.cluster.metadata.status().members;
    let member = members.iter().find(|member| names_node(name, &member.name));
    member.map(|member| member.node).ok_or_else(|| {
        let names: Vec<_> = members.iter().map(|member| &*member.name).collect();
        Error::BadRequest(format!("no node is named '{name}'; there are {}", names.join(", ")))
    })
}

/// For an administrator: a node that is up, and its boot.
fn running(caller: &Caller, name: &str) -> Result<(NodeId, u64), Error> {
    caller.require(Role::Administrator)?;
    let node = find(caller, name)?;
    let member = caller.state.members.get(&node).filter(|member| member.up);
    member.map(|member| (node, member.boot)).ok_or_else(|| Error::BadRequest(format!("node {name} is down")))
}

/// Where the queues are, and how far the cluster is from rest. From the metadata alone.
pub async fn show(caller: Caller) -> View {
    caller.require(Role::Monitoring)?;
    let state = &caller.state;
    let count = |test: &dyn Fn(&Queue) -> bool| state.queues.values().filter(|queue| test(queue)).count();
    let nodes = state.candidates().into_iter().map(|member| {
        let handing_over = |queue: &Queue| {
            queue.placement.leader == member.node && member.up && !queue.placement.mirrors.is_empty()
        };
        json!({
            "name": member.name, "running": member.up, "being_drained": member.up && member.draining,
            "witness": member.witness, "zone": member.zone, "leads": member.leads, "copies": member.copies,
            "leads_mirrored": count(&handing_over), "boot": state.members[&member.node].boot,
        })
    });
    let mut nodes: Vec<_> = nodes.collect();
    nodes.sort_by_key(|node| node["name"].to_string());
    let is_served = |queue: &Queue| state.is_up(queue.placement.leader);
    Ok(Json(json!({
        "nodes": nodes,
        "queues": state.queues.len(),
        "down": count(&|queue| !is_served(queue)),
        "short_of_copies": count(&|queue| state.copies_missing(queue) > 0),
        "syncing": count(&|queue| is_served(queue) && queue.is_syncing()),
        "moving": count(&|queue| is_served(queue) && !queue.placement.destination.is_empty()),
    })))
}

pub async fn list_events(caller: Caller) -> View {
    caller.require(Role::Monitoring)?;
    Ok(Json(json!(caller.node.cluster.history())))
}

pub async fn drain(caller: Caller, Path(name): Path<String>) -> Outcome {
    let (node, boot) = running(&caller, &name)?;
    warn!(node = name, by = caller.name(), "draining the node");
    caller.change(Command::Drain { node, boot }).await.map(|()| StatusCode::NO_CONTENT)
}

pub async fn revive(caller: Caller, Path(name): Path<String>) -> Outcome {
    let (node, boot) = running(&caller, &name)?;
    warn!(node = name, by = caller.name(), "reviving the node");
    caller.change(Command::Revive { node, boot }).await.map(|()| StatusCode::NO_CONTENT)
}

/// Answers before the node stops.
pub async fn restart(caller: Caller, Path(name): Path<String>) -> Outcome {
    let (node, boot) = running(&caller, &name)?;
    warn!(node = name, by = caller.name(), "restarting the node");
    let asked =
        queries::ask(&caller.node.cluster, node, &queries::Query::Restart(boot), RESTART_PATIENCE).await;
    asked
        .map(|()| StatusCode::ACCEPTED)
        .ok_or_else(|| Error::Unavailable(format!("node {name} does not answer")))
}

pub async fn forget(
    caller: Caller,
    Path(name): Path<String>,
    Query(Consent { force }): Query<Consent>,
) -> Outcome {
    caller.require(Role::Administrator)?;
    let node = find(&caller, &name)?;
    if caller.state.is_up(node) {
        return Err(Error::BadRequest(format!("node {name} is running: stop it first, or use stop_app")));
    }
    if let Some(queues) = name_some(caller.state.held_only_by(node, false)).filter(|_| !force) {
        return Err(Error::BadRequest(format!(
            "only {name} has every message of {queues}. Start it, and use drain and rebalance. If its data is \
             lost, use --force: these queues then stay down until force_promote or delete_queue"
        )));
    }
    warn!(node = name, by = caller.name(), "forgetting the node");
    caller.node.cluster.metadata.forget(node).await.map_err(Error::Unavailable)?;
    caller.node.cluster.metadata.barrier().await;
    Ok(StatusCode::NO_CONTENT)
}

/// What stopping one node would do.
struct Risk {
    loses_majority: bool,
    /// Mirrored, but with no other copy in sync that is up.
    exposed: Option<String>,
    unmirrored: Option<String>,
}

fn risk(caller: &Caller, node: NodeId) -> Risk {
    let (state, members) = (&caller.state, caller.node.cluster.metadata.status().members);
    let voters = || members.iter().filter(|member| member.voter);
    let staying = voters().filter(|member| member.node != node && state.is_up(member.node)).count();
    let (exposed, unmirrored): (Vec<_>, Vec<_>) =
        state.held_only_by(node, true).partition(|queue| state.copies_wanted(queue) > 1);
    // Names are only for those who may see every vhost.
    let describe = |queues: Vec<&Queue>| match caller.require(Role::Monitoring) {
        Ok(()) => name_some(queues.into_iter()),
        Err(_) => (!queues.is_empty()).then(|| "some queues".into()),
    };
    Risk {
        loses_majority: members.len() > 1 && staying * 2 <= voters().count(),
        exposed: describe(exposed),
        unmirrored: describe(unmirrored),
    }
}

impl Risk {
    fn verdict(&self, counts_majority: bool) -> Verdict {
        let majority = (self.loses_majority && counts_majority)
            .then(|| "the other nodes would have no majority".to_owned());
        let queues =
            self.exposed.as_ref().map(|queues| format!("no other node has a copy in sync of {queues}"));
        let reasons: Vec<_> = majority.into_iter().chain(queues).collect();
        let (status, Json(mut body)) = verdict(reasons.is_empty(), &reasons.join("; "), Value::Null);
        if let Some(queues) = &self.unmirrored {
            body["note"] = format!("without mirrors, and so down while the node is: {queues}").into();
        }
        (status, Json(body))
    }
}

pub async fn safe_to_stop(caller: Caller, Path(name): Path<String>) -> Result<Verdict, Error> {
    caller.require(Role::Monitoring)?;
    Ok(risk(&caller, find(&caller, &name)?).verdict(true))
}

pub async fn quorum_critical(caller: Caller) -> Verdict {
    risk(&caller, caller.node.cluster.node).verdict(true)
}

pub async fn mirror_sync_critical(caller: Caller) -> Verdict {
    risk(&caller, caller.node.cluster.node).verdict(false)
}

fn refused(cause: anyhow::Error) -> Error {
    Error::BadRequest(format!("{cause:#}"))
}

pub async fn reset(operator: Operator, Query(Consent { force }): Query<Consent>) -> Outcome {
    let host = operator.host(Role::Administrator)?;
    warn!(by = operator.name, force, "resetting the node");
    host.reset(force).await.map(|()| StatusCode::NO_CONTENT).map_err(refused)
}

pub async fn join(operator: Operator, body: Bytes) -> Outcome {
    #[derive(Deserialize)]
    struct Body {
        address: String,
    }
    let (host, Body { address }) = (operator.host(Role::Administrator)?, decode(&parse(&body)?)?);
    warn!(by = operator.name, address, "joining a cluster");
    host.join(address).await.map(|()| StatusCode::NO_CONTENT).map_err(refused)
}

/// Unless the lost nodes are named, it only says who would stay and who would go.
pub async fn rebuild(operator: Operator, body: Bytes) -> View {
    #[derive(Deserialize)]
    struct Body {
        #[serde(default)]
        lost: Vec<String>,
    }
    let node = operator.host(Role::Administrator)?.node().ok_or(Error::Unavailable(STOPPED.into()))?;
    let metadata = &node.cluster.metadata;
    if metadata.has_lease() {
        return Err(Error::BadRequest("the cluster has a majority, and needs no rebuild".into()));
    }
    let members = metadata.status().members;
    let names = |connected| -> Vec<_> {
        members.iter().filter(|member| member.connected == connected).map(|member| &member.name).collect()
    };
    let Body { lost } = decode(&parse(&body)?)?;
    if !lost.is_empty() {
        warn!(by = operator.name, ?lost, "rebuilding the cluster");
        let named = members.iter().filter(|member| lost.iter().any(|name| names_node(name, &member.name)));
        metadata.rebuild(named.map(|member| member.node)).await.map_err(Error::Unavailable)?;
    }
    Ok(Json(json!({"survivors": names(true), "lost": names(false)})))
}
