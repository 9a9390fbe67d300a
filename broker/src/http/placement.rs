//! An operator's orders about where queues live: sync, move, rebalance and forced promotion.

use axum::Json;
use axum::extract::{Path, Query};
use bytes::Bytes;
use leveret_cluster::metadata::state::{Command, Name, Pattern, Queue, State};
use leveret_cluster::placement::{Step, balance};
use leveret_proto::{NodeId, QueueId};
use serde::Deserialize;
use serde_json::json;
use tracing::warn;

use super::{Caller, Error, View, caller::Role, decode, members, parse};
use crate::auth::Right;

/// Keeps an entry of the Raft log small.
const STEPS_PER_ENTRY: usize = 512;

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
enum Action {
    Sync,
    CancelSync,
    Move {
        node: String,
    },
    /// Without `force` it only says what would be missing.
    Promote {
        #[serde(default)]
        force: bool,
    },
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    #[default]
    All,
    Classic,
    Quorum,
}

#[derive(Deserialize)]
pub struct Scope {
    vhost_pattern: Option<String>,
    queue_pattern: Option<String>,
    #[serde(default, rename = "type")]
    kind: Kind,
    #[serde(default)]
    dry_run: bool,
}

/// A step counts only for the placement that it names, so one that was overtaken is given again.
async fn order(caller: &Caller, mut orders: Vec<(QueueId, Step)>) -> Result<(), Error> {
    let metadata = &caller.node.cluster.metadata;
    for _ in 0..3 {
        let before = metadata.state();
        let version = |state: &State, queue| state.queues.get(queue).map(|queue| queue.placement.version);
        for part in orders.chunks(STEPS_PER_ENTRY) {
            let steps = part.iter().filter_map(|(id, step)| Some((*id, version(&before, id)?, step.clone())));
            caller.change(Command::Place { steps: steps.collect() }).await?;
        }
        let after = metadata.state();
        orders.retain(|(id, step)| after.queues.get(id).is_some_and(|queue| !queue.placement.follows(step)));
        if orders.is_empty() {
            return Ok(());
        }
    }
    Err(Error::Unavailable(format!("{} queues are failing over or cannot go there: try again", orders.len())))
}

fn names(state: &State, nodes: &[NodeId]) -> Vec<Name> {
    nodes.iter().map(|node| state.node_name(*node)).collect()
}

pub async fn act(caller: Caller, Path((vhost, name)): Path<(Name, Name)>, body: Bytes) -> View {
    caller.vhost(&vhost)?;
    let (state, action) = (&caller.state, decode(&parse(&body)?)?);
    let of_exchange = || {
        state
            .delay_queues
            .keys()
            .map(|id| &state.queues[id])
            .find(|queue| (&queue.vhost, &queue.name) == (&vhost, &name))
    };
    let queue = state.queue(&vhost, &name).or_else(of_exchange).ok_or(Error::NotFound)?;
    match action {
        Action::Sync | Action::CancelSync => caller.require_right(Right::Configure, &vhost, &name)?,
        Action::Move { .. } | Action::Promote { .. } => caller.require(Role::Administrator)?,
    }
    let step = match action {
        Action::Promote { force } => return promote(&caller, queue, force).await,
        _ if !state.is_up(queue.placement.leader) => {
            return Err(Error::Unavailable("the queue is down".into()));
        }
        Action::Sync => Step::OrderSync(true),
        Action::CancelSync => Step::OrderSync(false),
        Action::Move { node } => Step::MoveTo(destination(state, queue, members::find(&caller, &node)?)?),
    };
    order(&caller, vec![(queue.id, step)]).await.map(|()| Json(json!({})))
}

fn destination(state: &State, queue: &Queue, node: NodeId) -> Result<Vec<NodeId>, Error> {
    let fault = match state.members.get(&node).filter(|member| member.up) {
        _ if queue.spec.owner.is_some() => "it is exclusive",
        None => "that node is down",
        Some(member) if member.draining => "that node is being drained",
        Some(member) if member.traits.witness => "that node is a witness",
        _ if !state.with_rules(queue, |rules| rules.allows(node)) => "its policy does not name that node",
        Some(_) => return Ok(balance::led_by(node, &queue.placement, &state.candidates())),
    };
    Err(Error::BadRequest(format!(
        "queue '{}' cannot move to {}: {fault}",
        queue.name,
        state.node_name(node)
    )))
}

async fn promote(caller: &Caller, queue: &Queue, force: bool) -> View {
    let (state, before) = (&caller.state, &queue.placement);
    let after = state.with_rules(queue, |rules| before.stepped(&Step::ForcePromotion, rules));
    if after.epoch == before.epoch {
        let reason =
            if state.is_up(before.leader) { "the queue has a leader" } else { "no node can take the queue" };
        return Err(Error::BadRequest(reason.into()));
    }
    let (old, new) = (state.node_name(before.leader), state.node_name(after.leader));
    let missing = if before.mirror(after.leader).is_some() {
        format!(
            "{new} is not known to be in sync, so it may lack any message from before it last became a mirror"
        )
    } else if before.keeps_data(after.leader) {
        format!(
            "{new} has an old copy: it lacks all that came after it stopped mirroring, and may repeat acked messages"
        )
    } else {
        format!("no copy is in reach, so the queue starts empty on {new}")
    };
    let outlook = match state.members.contains_key(&before.leader) {
        true => {
            format!("If {old} returns before the queue fails over again, its persistent messages come back")
        }
        false => "Its last leader is no member any more, so what is missing is lost".into(),
    };
    if force {
        warn!(
            vhost = &*queue.vhost,
            queue = &*queue.name,
            by = caller.name(),
            "forcing a promotion: {missing}"
        );
        caller
            .change(Command::Place { steps: vec![(queue.id, before.version, Step::ForcePromotion)] })
            .await?;
        let now = caller.node.cluster.metadata.state();
        if now.queues.get(&queue.id).is_none_or(|queue| queue.placement.epoch == before.epoch) {
            return Err(Error::Unavailable("the queue's copies have changed meanwhile: look again".into()));
        }
    }
    Ok(Json(json!({"node": new, "missing": format!("{missing}. {outlook}."), "promoted": force})))
}

pub async fn rebalance(caller: Caller, Query(scope): Query<Scope>) -> View {
    caller.require(Role::Administrator)?;
    let pattern = |text: Option<String>| {
        Pattern::new(&text.unwrap_or_default()).map_err(|fault| Error::BadRequest(fault.to_string()))
    };
    let (vhosts, queues, state) =
        (pattern(scope.vhost_pattern)?, pattern(scope.queue_pattern)?, &caller.state);
    let movable = state.queues.values().filter(|queue| {
        let placement = &queue.placement;
        let at_rest =
            state.is_up(placement.leader) && placement.destination.is_empty() && !placement.salvaging;
        let excluded = if queue.settings.quorum { Kind::Classic } else { Kind::Quorum };
        at_rest
            && scope.kind != excluded
            && queue.spec.owner.is_none()
            && vhosts.matches(&queue.vhost)
            && queues.matches(&queue.name)
    });
    let members = state.candidates();
    let plan =
        balance::plan(&members, movable.map(|queue| (queue.id, &queue.settings.mirroring, &queue.placement)));
    let moves = plan.iter().map(|(id, to)| {
        let queue = &state.queues[id];
        let from = names(state, &Vec::from_iter(queue.placement.copies()));
        json!({"vhost": queue.vhost, "name": queue.name, "from": from, "to": names(state, to)})
    });
    let moves: Vec<_> = moves.collect();
    if !scope.dry_run {
        warn!(moves = moves.len(), by = caller.name(), "rebalancing");
        order(&caller, plan.into_iter().map(|(id, to)| (id, Step::MoveTo(to))).collect()).await?;
    }
    Ok(Json(json!({"moves": moves})))
}
