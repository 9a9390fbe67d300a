//! `/api/vhosts`.

use std::collections::BTreeMap;

use axum::extract::{Path, Query};
use axum::{Json, http::StatusCode};
use bytes::Bytes;
use leveret_cluster::metadata::state::{Command, Name, Vhost};
use leveret_proto::NodeId;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tracing::info;

use super::{Caller, List, Listing, Outcome, View, caller::Role, decode, nodes, parse, put_status};
use crate::definitions::access::{VhostBody, describe_vhost};
use crate::definitions::{check_name, merged};
use crate::metrics::{NodeSummary, VhostSummary, counters};

#[derive(Deserialize)]
pub struct Grant {
    /// `ctl` sets this to false: a vhost that it makes grants nothing.
    grant: Option<bool>,
}

impl Grant {
    pub fn creator(&self, caller: &Caller) -> Option<Name> {
        caller.user.as_ref().filter(|_| self.grant != Some(false)).map(|(name, _)| name.clone())
    }
}

fn describe(caller: &Caller, summaries: &BTreeMap<NodeId, NodeSummary>, name: &str, vhost: &Vhost) -> Value {
    let sum = VhostSummary::sum(summaries.values().filter_map(|node| node.vhosts.get(name)));
    let VhostSummary { clients, rates, .. } = &sum;
    let members = caller.state.members.values();
    let states = members
        .map(|member| (member.name.to_string(), json!(if member.up { "running" } else { "nodedown" })));
    let live = json!({
        "tracing": vhost.tracing,
        "default_queue_type": vhost.details.default_queue_type.as_deref().unwrap_or("classic"),
        "cluster_state": Map::from_iter(states),
        "message_stats": rates.describe(counters::messages(&clients.messages)),
    });
    let figures = [sum.lengths(), counters::octets(clients.recv_oct, clients.send_oct)].concat();
    merged(merged(describe_vhost(name, vhost), live), rates.describe(figures))
}

pub async fn list(caller: Caller, listing: Listing) -> List {
    let summaries = nodes::summaries(&caller).await;
    listing
        .of(caller.vhosts(Role::Monitoring).map(|(name, vhost)| describe(&caller, &summaries, name, vhost)))
}

pub async fn show(caller: Caller, listing: Listing, Path(name): Path<Name>) -> View {
    caller.require(Role::Administrator)?;
    let vhost = caller.vhost(&name)?;
    Ok(Json(listing.project(describe(&caller, &nodes::summaries(&caller).await, &name, vhost))))
}

pub async fn put(
    caller: Caller,
    Path(name): Path<Name>,
    Query(options): Query<Grant>,
    body: Bytes,
) -> Outcome {
    caller.require(Role::Administrator)?;
    check_name(&name)?;
    let (existed, creator) = (caller.state.vhosts.contains_key(&name), options.creator(&caller));
    let commands =
        decode::<VhostBody>(&parse(&body)?)?.into_commands(&name, &caller.state, creator.as_ref())?;
    caller.change(Command::Batch { commands }).await?;
    info!(vhost = &*name, by = caller.name(), "vhost {}", if existed { "updated" } else { "added" });
    Ok(put_status(existed))
}

pub async fn delete(caller: Caller, Path(name): Path<Name>) -> Outcome {
    caller.require(Role::Administrator)?;
    caller.change(Command::DeleteVhost { name: name.clone() }).await?;
    info!(vhost = &*name, by = caller.name(), "vhost deleted, with its queues");
    Ok(StatusCode::NO_CONTENT)
}
