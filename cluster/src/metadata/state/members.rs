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
        !queue.outlives_restart() && !self.is_up(queue.placement.leader)
    }

    pub(super) fn node_up(
        &mut self,
        node: NodeId,
        name: &Name,
        boot: u64,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        let before = self.members.get(&node).cloned();
        if before.as_ref().is_some_and(|member| member.boot > boot) {
            return Err(Refusal::Stale);
        }
        let replaced =
            self.members.iter().find(|(id, member)| **id != node && member.name == *name).map(|(id, _)| *id);
        if let Some(replaced) = replaced {
            self.members.remove(&replaced);
        }
        let restarted = before.as_ref().is_some_and(|member| member.boot < boot);
        let draining = before.is_some_and(|member| member.draining) && !restarted;
        self.members.insert(node, Member { name: name.clone(), boot, up: true, draining });
        changes.members = true;
        if restarted && self.members.values().filter(|member| member.up).count() == 1 {
            for name in self.vhosts.clone().keys() {
                self.vhost_mut(name)?.drop_transient_exchanges();
            }
        }
        for queue in self.queues.clone().values() {
            self.replace(queue, changes, |rules| match restarted {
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
        changes.members = true;
        for queue in self.queues.clone().values() {
            self.replace(queue, changes, |rules| Some(queue.placement.reconciled(rules, None)));
        }
        Ok(())
    }

    pub(super) fn drop_orphans(&mut self, node: NodeId, changes: &mut Changes) {
        for queue in self.queues.clone().values() {
            if queue.placement.leader == node && self.is_orphan(queue) {
                self.delete_queue(queue.id, changes);
            }
        }
    }
}
