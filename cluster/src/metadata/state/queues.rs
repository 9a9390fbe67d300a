//! Queues' definitions, and the bookkeeping around their placements.

use std::sync::Arc;

use leveret_proto::{NodeId, QueueId, amqp::Table};
use serde::{Deserialize, Serialize};

use super::{Changes, Destination, Name, QueueSettings, Refusal, State};
use crate::placement::{Candidate, Placement, Rules, Step};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Queue {
    pub id: QueueId,
    pub vhost: Name,
    pub name: Name,
    pub spec: QueueSpec,
    /// The name of the policy that applies.
    pub policy: Option<Name>,
    pub settings: QueueSettings,
    pub placement: Placement,
}

/// A queue as it was declared.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct QueueSpec {
    pub durable: bool,
    pub auto_delete: bool,
    /// The connection that an exclusive queue belongs to.
    pub owner: Option<Owner>,
    pub arguments: Table,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub node: NodeId,
    pub boot: u64,
    pub connection: u64,
}

/// How much of the cluster's work a node has, to spread new work evenly.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Share {
    leads: u64,
    copies: u64,
}

/// How many queues were created and deleted with one node as their leader.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Churn {
    pub created: u64,
    pub deleted: u64,
}

impl Queue {
    pub fn outlives_restart(&self) -> bool {
        self.spec.durable && self.spec.owner.is_none()
    }

    /// Whether a new mirror fetches the backlog, rather than waiting for it to be consumed.
    pub fn fetches_backlog(&self) -> bool {
        self.settings.mirroring.sync_automatically || self.placement.sync_ordered
    }

    pub fn is_syncing(&self) -> bool {
        self.fetches_backlog() && self.placement.mirrors.iter().any(|mirror| !mirror.synced)
    }

    /// The nodes that a queue which does not outlive a restart depends on.
    pub fn lifelines(&self) -> impl Iterator<Item = NodeId> {
        self.spec.owner.map(|owner| owner.node).into_iter().chain([self.placement.leader])
    }
}

impl State {
    pub fn queue(&self, vhost: &str, name: &str) -> Option<&Arc<Queue>> {
        self.queues.get(self.vhosts.get(vhost)?.queues.get(name)?)
    }

    pub(super) fn declare_queue(
        &mut self,
        vhost: &Name,
        name: &Name,
        spec: &QueueSpec,
        declared_on: NodeId,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        // The owner's process is gone, so nobody would ever delete the queue.
        if spec
            .owner
            .is_some_and(|owner| self.members.get(&owner.node).is_none_or(|member| member.boot != owner.boot))
        {
            return Err(Refusal::Stale);
        }
        match self.queue(vhost, name) {
            Some(existing) if self.is_orphan(existing) => self.delete_queue(existing.id, changes),
            Some(_) => return Ok(()),
            None => {}
        }
        let id = self.next_queue_id();
        let home = self.vhost_mut(vhost)?;
        home.queues.insert(name.clone(), id);
        let resolved = home.settings_for(name, spec);
        self.add_queue((vhost, name), spec.clone(), resolved, declared_on, changes);
        Ok(())
    }

    pub(super) fn next_queue_id(&self) -> QueueId {
        QueueId(self.last_queue.0 + 1)
    }

    pub(super) fn add_queue(
        &mut self,
        (vhost, name): (&Name, &Name),
        spec: QueueSpec,
        (policy, settings): (Option<Name>, QueueSettings),
        declared_on: NodeId,
        changes: &mut Changes,
    ) {
        let id = self.next_queue_id();
        let rules =
            Rules { mirroring: &settings.mirroring, members: &self.candidates(), chance: self.chance(id) };
        let chance = id.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        let mut placement = Placement::new(declared_on, chance, rules);
        if let Some(owner) = spec.owner.filter(|owner| rules.allows(owner.node)) {
            placement.leader = owner.node;
        }
        self.last_queue = id;
        self.churn.entry(placement.leader).or_default().created += 1;
        self.put(
            Queue { id, vhost: vhost.clone(), name: name.clone(), spec, policy, settings, placement },
            changes,
        );
    }

    pub(super) fn delete_queue(&mut self, id: QueueId, changes: &mut Changes) {
        let Some(queue) = self.queues.remove(&id) else { return };
        self.count_share(&queue.placement, -1);
        self.churn.entry(queue.placement.leader).or_default().deleted += 1;
        if let Some(vhost) = self.vhosts.get_mut(&queue.vhost) {
            vhost.queues.remove(&queue.name);
            vhost.unbind_all_from(&Destination::Queue(id));
        }
        changes.queues.insert(id);
    }

    pub(super) fn step(&mut self, id: QueueId, version: u64, step: &Step, changes: &mut Changes) {
        if let Some(queue) = self.queues.get(&id).filter(|queue| queue.placement.version == version).cloned()
        {
            self.replace(&queue, changes, |rules| Some(queue.placement.stepped(step, rules)));
        }
    }

    /// Stores the queue with the placement that `place` gives it, or deletes it if there is none.
    pub(super) fn replace(
        &mut self,
        queue: &Queue,
        changes: &mut Changes,
        place: impl FnOnce(Rules<'_>) -> Option<Placement>,
    ) {
        match self.with_rules(queue, place) {
            Some(placement) if placement == queue.placement && *self.queues[&queue.id] == *queue => {}
            Some(placement) => self.put(Queue { placement, ..queue.clone() }, changes),
            None => self.delete_queue(queue.id, changes),
        }
    }

    fn put(&mut self, queue: Queue, changes: &mut Changes) {
        changes.queues.insert(queue.id);
        self.count_share(&queue.placement, 1);
        if let Some(old) = self.queues.insert(queue.id, queue.into()) {
            self.count_share(&old.placement, -1);
        }
    }

    fn count_share(&mut self, placement: &Placement, sign: i64) {
        for node in placement.copies() {
            let share = self.shares.entry(node).or_default();
            share.copies = share.copies.saturating_add_signed(sign);
            share.leads = share.leads.saturating_add_signed(if node == placement.leader { sign } else { 0 });
        }
    }

    pub fn with_rules<T>(&self, queue: &Queue, judge: impl FnOnce(Rules<'_>) -> T) -> T {
        judge(Rules {
            mirroring: &queue.settings.mirroring,
            members: &self.candidates(),
            chance: self.chance(queue.id),
        })
    }

    fn chance(&self, queue: QueueId) -> u64 {
        if self.draws_lots { queue.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1 } else { 0 }
    }

    pub fn candidates(&self) -> Vec<Candidate> {
        let candidates = self.members.iter().map(|(&node, member)| {
            let Share { leads, copies } = self.shares.get(&node).copied().unwrap_or_default();
            Candidate {
                node,
                name: member.name.clone(),
                up: member.up,
                draining: member.draining,
                witness: member.traits.witness,
                zone: member.traits.zone.clone(),
                leads,
                copies,
            }
        });
        candidates.collect()
    }
}
