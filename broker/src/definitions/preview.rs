//! What a change of policies does to queues and exchanges, from the states before and after it.

use leveret_cluster::metadata::state::{Name, Policy, PolicyKind, Queue, State};
use leveret_proto::NodeId;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Effect {
    /// Those whose policy or settings change.
    pub queues: Vec<QueueEffect>,
    pub exchanges: Vec<ExchangeEffect>,
    /// Queues that the policy matches, but that keep another.
    pub outranked: Vec<Outranked>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct QueueEffect {
    pub name: Name,
    pub before: Standing,
    pub after: Standing,
    /// Nodes whose copy is given up at once. Others go when their replacements are in sync.
    pub loses: Vec<Name>,
    pub gains: Vec<Name>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    pub policy: Option<Name>,
    /// How many it should have, the leader included.
    pub copies: usize,
    pub definition: Value,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ExchangeEffect {
    pub name: Name,
    pub before: Option<Name>,
    pub after: Option<Name>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Outranked {
    pub name: Name,
    pub by: Name,
}

impl QueueEffect {
    pub fn takes_mirrors(&self) -> bool {
        self.after.copies < self.before.copies
    }
}

fn standing(state: &State, queue: &Queue) -> Standing {
    let definition = state.effective_definition(queue).to_json();
    Standing { policy: queue.policy.clone(), copies: state.copies_wanted(queue), definition }
}

/// `policy` is the one that was set, if one was.
pub fn effect(
    before: &State,
    after: &State,
    home: &str,
    policy: Option<(PolicyKind, &Name, &Policy)>,
) -> Effect {
    let mut effect = Effect::default();
    let (Some(old_vhost), Some(vhost)) = (before.vhosts.get(home), after.vhosts.get(home)) else {
        return effect;
    };
    for (name, id) in &vhost.queues {
        let (Some(old), Some(new)) = (before.queues.get(id), after.queues.get(id)) else { continue };
        let only_in = |one: &Queue, other: &Queue| {
            let is_only = |node: &NodeId| other.placement.copies().all(|copy| copy != *node);
            one.placement.copies().filter(is_only).map(|node| after.node_name(node)).collect()
        };
        let (was, is) = (standing(before, old), standing(after, new));
        if was != is {
            let (name, loses, gains) = (name.clone(), only_in(old, new), only_in(new, old));
            effect.queues.push(QueueEffect { name, before: was, after: is, loses, gains });
        }
        if let Some((kind, own, _)) = policy.filter(|(.., policy)| policy.matches_queue(name, &new.spec))
            && let Some((by, _)) = vhost.queue_policy(kind, name, &new.spec).filter(|(by, _)| *by != own)
        {
            effect.outranked.push(Outranked { name: name.clone(), by: by.clone() });
        }
    }
    for (name, exchange) in &vhost.exchanges {
        let [was, is] =
            [old_vhost, vhost].map(|vhost| vhost.exchange_policy(name).map(|(name, _)| name.clone()));
        if was != is || old_vhost.exchanges.get(name).is_some_and(|old| old.alternate != exchange.alternate) {
            effect.exchanges.push(ExchangeEffect { name: name.clone(), before: was, after: is });
        }
    }
    effect
}

/// A line for each queue that will have fewer copies.
pub fn losses(before: &State, after: &State) -> Vec<String> {
    let losses = before.queues.values().filter_map(|old| {
        let new = after.queues.get(&old.id).filter(|new| new.settings.mirroring != old.settings.mirroring)?;
        let (was, is) = (before.copies_wanted(old), after.copies_wanted(new));
        (is < was)
            .then(|| format!("queue {:?} in vhost {:?} goes from {was} copies to {is}", old.name, old.vhost))
    });
    losses.collect()
}
