//! Tells the operator what has happened to which queue, and why. A queue's leader does the telling.

use leveret_proto::{NodeId, QueueId};
use tracing::{info, warn};

use crate::metadata::state::{Queue, State};

/// Returns how many queues have failed over to this node.
pub fn placements(node: NodeId, before: &State, state: &State, queues: &[QueueId]) -> u64 {
    let mut failovers = 0;
    for id in queues {
        let (Some(old), Some(new)) = (before.queues.get(id), state.queues.get(id)) else { continue };
        if new.placement.leader == node {
            failovers += u64::from(old.placement.leader != node && old.placement.successor != Some(node));
            leader(old, new, state);
            mirrors(old, new, state);
        }
    }
    for (&lost, _) in before.members.iter().filter(|(id, member)| member.up && !state.is_up(**id)) {
        for queue in
            state.queues.values().filter(|queue| queue.placement.leader == lost && queue.outlives_restart())
        {
            let (vhost, queue, leader) = (&*queue.vhost, &*queue.name, &*before.node_name(lost));
            warn!(vhost, queue, leader, "queue is down until its leader returns: no mirror in sync is up");
        }
    }
    failovers
}

fn leader(old: &Queue, new: &Queue, state: &State) {
    let (was, is) = (&old.placement, &new.placement);
    if was.epoch == is.epoch {
        return;
    }
    let cause = if !state.is_up(was.leader) {
        "its leader is down"
    } else if was.successor.is_some() {
        "it was handed over"
    } else if is.shunned.contains(&was.leader) {
        "its leader's disk hangs"
    } else {
        "its leader restarted"
    };
    let (vhost, queue, previous) = (&*new.vhost, &*new.name, &*state.node_name(was.leader));
    info!(vhost, queue, previous, cause, epoch = is.epoch.0, "leading the queue");
}

fn mirrors(old: &Queue, new: &Queue, state: &State) {
    let (vhost, queue, policy) = (&*new.vhost, &*new.name, new.policy.as_deref().unwrap_or("none"));
    for mirror in &new.placement.mirrors {
        let name = &*state.node_name(mirror.node);
        match (old.placement.mirror(mirror.node).map(|old| old.synced), mirror.synced) {
            (Some(false), true) => info!(vhost, queue, mirror = name, "mirror is in sync"),
            (None | Some(true), false) => {
                info!(vhost, queue, mirror = name, policy, "mirror added and syncing")
            }
            _ => {}
        }
    }
    for gone in
        old.placement.mirrors.iter().filter(|mirror| new.placement.copies().all(|copy| copy != mirror.node))
    {
        let cause = if !state.is_up(gone.node) {
            "its node is down"
        } else if new.placement.shunned.contains(&gone.node) {
            "it is out of reach or too slow"
        } else {
            "the policy no longer needs it"
        };
        info!(vhost, queue, mirror = &*state.node_name(gone.node), policy, cause, "mirror removed");
    }
}
