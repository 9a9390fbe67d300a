//! Members, their committed liveness, and what a change of it does to queues.

use leveret_proto::NodeId;
use serde::{Deserialize, Serialize};

use super::{Changes, Name, Queue, Refusal, State};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub name: Name,
    pub boot: u64,
    pub up: bool,
    pub draining: bool,
    #[serde(default)]
    pub traits: Traits,
}

/// What a node says of itself at each start.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traits {
    /// It votes, and holds no copies.
    pub witness: bool,
    /// A queue's copies go to different zones where they can.
    pub zone: Option<Name>,
}

impl State {
    pub fn is_up(&self, node: NodeId) -> bool {
        self.members.get(&node).is_some_and(|member| member.up)
    }

    pub fn node_name(&self, node: NodeId) -> Name {
        self.members.get(&node).map_or_else(|| "(a removed node)".into(), |member| member.name.clone())
    }

    /// It cannot outlive its node's process, and that node is down.
    pub fn is_orphan(&self, queue: &Queue) -> bool {
        !queue.outlives_restart() && queue.lifelines().any(|node| !self.is_up(node))
    }

    pub(super) fn node_up(
        &mut self,
        node: NodeId,
        name: &Name,
        boot: u64,
        traits: Option<&Traits>,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        let before = self.members.get(&node).cloned();
        if before.as_ref().is_some_and(|member| member.boot > boot) || self.forgotten.contains(&node) {
            return Err(Refusal::Stale);
        }
        let replaced =
            self.members.iter().find(|(id, member)| **id != node && member.name == *name).map(|(id, _)| *id);
        if let Some(replaced) = replaced {
            self.members.remove(&replaced);
        }
        let restarted = before.as_ref().is_some_and(|member| member.boot < boot);
        let draining = before.is_some_and(|member| member.draining) && !restarted;
        self.draws_lots |= traits.is_some();
        let traits = traits.cloned().unwrap_or_default();
        self.members.insert(node, Member { name: name.clone(), boot, up: true, draining, traits });
        changes.members = true;
        if restarted && self.members.values().filter(|member| member.up).count() == 1 {
            for name in self.vhosts.clone().keys() {
                self.vhost_mut(name)?.drop_transient_exchanges();
            }
        }
        for queue in self.queues.clone().values() {
            self.replace(queue, changes, |rules| match restarted {
                true if queue.spec.owner.is_some_and(|owner| owner.node == node) => None,
                true => queue.placement.restarted(node, queue.outlives_restart(), rules),
                false => Some(queue.placement.reconciled(rules, Some(node))),
            });
        }
        if let Some(replaced) = replaced {
            self.drop_orphans(replaced, changes);
        }
        Ok(())
    }

    pub(super) fn edit_member(
        &mut self,
        node: NodeId,
        boot: u64,
        changes: &mut Changes,
        edit: impl FnOnce(&mut Member),
    ) -> Result<(), Refusal> {
        edit(self.members.get_mut(&node).filter(|member| member.boot == boot).ok_or(Refusal::Stale)?);
        self.reconcile_all(changes);
        Ok(())
    }

    pub(super) fn forget(&mut self, node: NodeId, changes: &mut Changes) {
        self.forgotten.insert(node);
        self.members.remove(&node);
        self.reconcile_all(changes);
        self.drop_orphans(node, changes);
    }

    fn reconcile_all(&mut self, changes: &mut Changes) {
        changes.members = true;
        for queue in self.queues.clone().values() {
            self.replace(queue, changes, |rules| Some(queue.placement.reconciled(rules, None)));
        }
    }

    /// The durable queues of which no other node has a whole copy, or none that is up.
    pub fn held_only_by(&self, node: NodeId, only_up: bool) -> impl Iterator<Item = &Queue> {
        self.queues.values().map(|queue| &**queue).filter(move |queue| {
            let synced = queue.placement.mirrors.iter().filter(|mirror| mirror.synced);
            let whole = || synced.clone().map(|mirror| mirror.node).chain([queue.placement.leader]);
            let counts = |other| if only_up { self.is_up(other) } else { self.members.contains_key(&other) };
            let is_alone =
                whole().any(|copy| copy == node) && !whole().any(|copy| copy != node && counts(copy));
            // The leader lacks messages that any former copy may have.
            let may_supply = !only_up && queue.placement.salvaging && queue.placement.keeps_data(node);
            queue.outlives_restart() && (is_alone || may_supply)
        })
    }

    pub(super) fn drop_orphans(&mut self, node: NodeId, changes: &mut Changes) {
        for queue in self.queues.clone().values() {
            if queue.lifelines().any(|lifeline| lifeline == node) && self.is_orphan(queue) {
                self.delete_queue(queue.id, changes);
            }
        }
    }
}
