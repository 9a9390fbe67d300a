//! `/api/queues`.

use std::collections::HashMap;
use std::time::Duration;

use axum::extract::{Path, Query};
use axum::{Json, http::StatusCode};
use leveret_cluster::context::{Event, Failure, Token};
use leveret_cluster::metadata::state::{Command, Name, Queue, State, Vhost};
use leveret_proto::QueueId;
use leveret_proto::queue::{Close, Counts, Objection, reply::Answer, request};
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::info;

use super::{Caller, Error, Outcome, View, caller::Role};
use crate::auth::Right;

const COUNT_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Conditions {
    #[serde(default)]
    if_empty: bool,
    #[serde(default)]
    if_unused: bool,
}

fn queues_of<'a>(state: &'a State, vhost: &'a Vhost) -> impl Iterator<Item = &'a Queue> {
    vhost.queues.values().filter_map(|id| state.queues.get(id).map(|queue| &**queue))
}

pub fn visible(caller: &Caller) -> Vec<&Queue> {
    caller.vhosts(Role::Monitoring).flat_map(|(_, vhost)| queues_of(&caller.state, vhost)).collect()
}

pub async fn count(caller: &Caller, queues: &[&Queue]) -> HashMap<QueueId, Counts> {
    let led = queues.iter().filter(|queue| caller.state.is_up(queue.placement.leader));
    caller.node.cluster.counts(&led.map(|queue| queue.id).collect::<Vec<_>>(), COUNT_PATIENCE).await
}

/// A queue whose leader gave no counts shows none: zeros would pass for an empty queue.
fn describe(state: &State, queue: &Queue, counts: Option<&Counts>) -> Value {
    let placement = &queue.placement;
    let mirrors = |only_synced: bool| -> Vec<_> {
        let up = placement.mirrors.iter().filter(|mirror| state.is_up(mirror.node));
        up.filter(|mirror| mirror.synced || !only_synced).map(|mirror| state.node_name(mirror.node)).collect()
    };
    let policy = queue.policy.as_ref().and_then(|name| state.vhosts.get(&queue.vhost)?.policies.get(name));
    let mut view = json!({
        "name": queue.name,
        "vhost": queue.vhost,
        "type": if queue.settings.quorum { "quorum" } else { "classic" },
        "durable": queue.spec.durable,
        "auto_delete": queue.spec.auto_delete,
        "exclusive": queue.spec.owner.is_some(),
        "arguments": queue.spec.arguments.to_json(),
        "policy": queue.policy,
        "effective_policy_definition": policy.map_or(json!({}), |policy| policy.definition.to_json()),
        "state": if counts.is_some() { "running" } else { "down" },
        "node": state.node_name(placement.leader),
        "slave_nodes": mirrors(false),
        "synchronised_slave_nodes": mirrors(true),
    });
    if let Some(counts) = counts {
        view["messages"] = (counts.ready + counts.unacked).into();
        view["messages_ready"] = counts.ready.into();
        view["messages_unacknowledged"] = counts.unacked.into();
        view["message_bytes"] = counts.bytes.into();
        view["consumers"] = counts.consumers.into();
    }
    view
}

async fn describe_all(caller: &Caller, queues: Vec<&Queue>) -> Vec<Value> {
    let counts = count(caller, &queues).await;
    // A queue may have moved or gone while its leader was asked.
    let state = caller.node.cluster.metadata.state();
    let present = queues.iter().filter_map(|queue| state.queues.get(&queue.id));
    present.map(|queue| describe(&state, queue, counts.get(&queue.id))).collect()
}

fn find<'a>(caller: &'a Caller, vhost: &str, name: &str) -> Result<&'a Queue, Error> {
    caller.vhost(vhost)?;
    Ok(caller.state.queue(vhost, name).ok_or(Error::NotFound)?)
}

pub async fn list(caller: Caller) -> View {
    Ok(Json(describe_all(&caller, visible(&caller)).await.into()))
}

pub async fn list_in_vhost(caller: Caller, Path(vhost): Path<Name>) -> View {
    let queues = queues_of(&caller.state, caller.vhost(&vhost)?).collect();
    Ok(Json(describe_all(&caller, queues).await.into()))
}

pub async fn show(caller: Caller, Path((vhost, name)): Path<(Name, Name)>) -> View {
    describe_all(&caller, vec![find(&caller, &vhost, &name)?]).await.pop().map(Json).ok_or(Error::NotFound)
}

pub async fn delete(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
    Query(Conditions { if_empty, if_unused }): Query<Conditions>,
) -> Outcome {
    let queue = find(&caller, &vhost, &name)?;
    caller.require_right(Right::Configure, &vhost, &name)?;
    if if_empty || if_unused {
        close(&caller, queue, Close { if_empty, if_unused }).await?;
    }
    caller.change(Command::DeleteQueues { queues: vec![queue.id] }).await?;
    info!(vhost = &*vhost, queue = &*name, by = caller.name(), "queue deleted");
    Ok(StatusCode::NO_CONTENT)
}

/// Only the leader can check the conditions and refuse further messages in one step.
async fn close(caller: &Caller, queue: &Queue, conditions: Close) -> Result<(), Error> {
    let subject = format!("queue '{}' in vhost '{}'", queue.name, queue.vhost);
    let down = || Error::Unavailable(format!("{subject} is down, so the conditions cannot be checked"));
    if !caller.state.is_up(queue.placement.leader) {
        return Err(down());
    }
    let mut client = caller.node.cluster.client();
    client.request(queue.id, request::Kind::Close(conditions), Some(Token(0)));
    client.flush();
    match client.events().await.pop() {
        Some(Event::Replied(_, Ok(Answer::Done(_)) | Err(Failure::Deleted))) => Ok(()),
        Some(Event::Replied(_, Ok(Answer::Objection(objection)))) => {
            let fault = if objection == Objection::NotEmpty as i32 { "not empty" } else { "in use" };
            Err(Error::BadRequest(format!("{subject} {fault}")))
        }
        _ => Err(down()),
    }
}
