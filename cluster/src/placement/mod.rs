//! Which nodes hold a queue's copies, and the rules by which that changes. Runs inside the Raft state
//! machine, so every node reaches the same placement.

use leveret_proto::{Epoch, NodeId};
use serde::{Deserialize, Serialize};

use crate::metadata::state::Name;

/// How many copies a queue should have, and where.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Copies {
    Exactly(usize),
    All,
    Nodes(Vec<Name>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mirroring {
    pub copies: Copies,
    pub locator: Locator,
    /// A new mirror fetches the backlog, instead of waiting for it to be consumed.
    pub sync_automatically: bool,
    /// Promote a mirror that is not in sync, losing what it lacks, when the leader fails.
    pub force_on_failure: bool,
    /// The same, when the leader's node is stopped.
    pub force_on_shutdown: bool,
}

/// Chooses a new queue's leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Locator {
    ClientLocal,
    Balanced,
    Random,
}

/// What placement knows of a member.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub node: NodeId,
    pub name: Name,
    pub up: bool,
    /// It is about to stop, and takes nothing new.
    pub draining: bool,
    pub leads: u64,
    pub copies: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    /// Raised by every change.
    pub version: u64,
    /// Raised whenever a leader starts, even the same one again.
    pub epoch: Epoch,
    pub leader: NodeId,
    /// The leader confirms only what all of these hold, in sync or not.
    pub mirrors: Vec<Mirror>,
    /// Former copies, which keep their data until the queue has all its copies again.
    pub retained: Vec<NodeId>,
    /// Nodes that are up, but that the leader cannot replicate to.
    pub shunned: Vec<NodeId>,
    /// The leader is to finish what it has begun and then hand over to this mirror.
    pub successor: Option<NodeId>,
    /// This epoch's leader was not in sync when it was promoted.
    pub forced: bool,
    /// The leader lacks messages, so no copy is given up, and former ones rejoin to supply what they have.
    pub salvaging: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mirror {
    pub node: NodeId,
    /// The version at which it was added or last restarted. What the leader knew of it before is void.
    pub since: u64,
    /// It holds every confirmed message, so it may lead.
    pub synced: bool,
}

/// A change that a queue's leader asks for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    Synced(NodeId),
    Shun(NodeId),
    Readmit(NodeId),
    Salvaging(bool),
    /// The leader has stopped, and every mirror holds all that it did.
    HandOver,
    /// The leader's disk hangs, or lacks writes that this mirror has.
    YieldTo {
        node: NodeId,
        hung: bool,
    },
}

#[derive(Clone, Copy)]
pub struct Rules<'a> {
    pub mirroring: &'a Mirroring,
    pub members: &'a [Candidate],
}

impl Rules<'_> {
    fn member(&self, node: NodeId) -> Option<&Candidate> {
        self.members.iter().find(|member| member.node == node)
    }

    fn is_up(&self, node: NodeId) -> bool {
        self.member(node).is_some_and(|member| member.up)
    }

    fn is_staying(&self, node: NodeId) -> bool {
        self.member(node).is_some_and(|member| member.up && !member.draining)
    }

    /// The members that may hold copies, and how many of them should.
    fn allowed(&self) -> (Vec<&Candidate>, usize) {
        let all = || self.members.iter().collect::<Vec<_>>();
        match &self.mirroring.copies {
            Copies::Exactly(count) => (all(), (*count).min(self.members.len())),
            Copies::All => (all(), self.members.len()),
            Copies::Nodes(names) => {
                let named = |member: &&Candidate| names.iter().any(|name| names_node(name, &member.name));
                match self.members.iter().filter(named).collect::<Vec<_>>() {
                    named if named.is_empty() => (all(), names.len().min(self.members.len())),
                    named => (named.clone(), named.len()),
                }
            }
        }
    }
}

/// Policies written for RabbitMQ say `rabbit@host` for the node on `host`.
pub fn names_node(written: &str, node_name: &str) -> bool {
    written == node_name || written.strip_prefix("rabbit@") == Some(node_name)
}

impl Placement {
    /// `chance` stands in for a random number.
    pub fn new(declared_on: NodeId, chance: u64, rules: Rules<'_>) -> Self {
        let (mut allowed, _) = rules.allowed();
        allowed.retain(|member| rules.is_staying(member.node));
        let least_busy = allowed.iter().min_by_key(|member| (member.leads, member.node != declared_on));
        let leader = match rules.mirroring.locator {
            Locator::ClientLocal => allowed.iter().find(|member| member.node == declared_on).or(least_busy),
            Locator::Balanced => least_busy,
            Locator::Random => allowed.get(chance as usize % allowed.len().max(1)),
        };
        let mut placement = Self {
            version: 0,
            epoch: Epoch(1),
            leader: leader.map_or(declared_on, |member| member.node),
            mirrors: Vec::new(),
            retained: Vec::new(),
            shunned: Vec::new(),
            successor: None,
            forced: false,
            salvaging: false,
        };
        placement.adjust_mirrors(rules, None);
        // The queue is empty, and its leader will wait for them from the first message on.
        placement.mirrors.iter_mut().for_each(|mirror| mirror.synced = true);
        Self { version: 1, ..placement }
    }

    pub fn mirror(&self, node: NodeId) -> Option<&Mirror> {
        self.mirrors.iter().find(|mirror| mirror.node == node)
    }

    pub fn copies(&self) -> impl Iterator<Item = NodeId> {
        std::iter::once(self.leader).chain(self.mirrors.iter().map(|mirror| mirror.node))
    }

    /// Whether the node has to keep what it holds of the queue.
    pub fn keeps_data(&self, node: NodeId) -> bool {
        self.copies().any(|copy| copy == node) || self.retained.contains(&node)
    }

    /// The placement after a change of policy or liveness. `returned` is a node that has just come back.
    #[must_use]
    pub fn reconciled(&self, rules: Rules<'_>, returned: Option<NodeId>) -> Self {
        self.edited(rules, returned, |_| {})
    }

    /// The placement after a node's restart, or `None` if the queue is gone with it.
    pub fn restarted(&self, node: NodeId, durable: bool, rules: Rules<'_>) -> Option<Self> {
        // A copy that stayed up still has the transient messages.
        let heir = self.heir(rules, |mirror| mirror.synced).filter(|_| self.leader == node);
        if self.leader == node && heir.is_none() && !durable {
            return None;
        }
        Some(self.edited(rules, Some(node), |next| {
            next.shunned.retain(|shunned| *shunned != node);
            if next.leader == node {
                next.promote(heir.unwrap_or(node));
            }
            let since = next.version + 1;
            if let Some(mirror) = next.mirrors.iter_mut().find(|mirror| mirror.node == node) {
                *mirror = Mirror { node, since, synced: mirror.synced && durable };
            }
        }))
    }

    #[must_use]
    pub fn stepped(&self, step: &Step, rules: Rules<'_>) -> Self {
        self.edited(rules, None, |next| match *step {
            Step::Synced(node) => {
                next.mirrors
                    .iter_mut()
                    .filter(|mirror| mirror.node == node)
                    .for_each(|mirror| mirror.synced = true);
            }
            Step::Shun(node) if !next.shunned.contains(&node) => next.shunned.push(node),
            Step::Shun(_) => {}
            Step::Salvaging(salvaging) => next.salvaging = salvaging,
            Step::Readmit(node) => next.shunned.retain(|shunned| *shunned != node),
            Step::HandOver => next.promote(next.successor.unwrap_or(next.leader)),
            Step::YieldTo { node, hung } if next.mirror(node).is_some_and(|mirror| mirror.synced) => {
                let behind = next.leader;
                next.promote(node);
                next.shunned.extend(hung.then_some(behind));
                next.mirrors
                    .iter_mut()
                    .filter(|mirror| mirror.node == behind)
                    .for_each(|mirror| mirror.synced = false);
            }
            Step::YieldTo { .. } => {}
        })
    }

    fn edited(&self, rules: Rules<'_>, returned: Option<NodeId>, edit: impl FnOnce(&mut Self)) -> Self {
        let mut next = self.clone();
        edit(&mut next);
        if !rules.is_up(next.leader)
            && rules.mirroring.force_on_failure
            && next.heir(rules, |_| true).is_none()
        {
            next.recall_retained(rules);
        }
        if !rules.is_up(next.leader)
            && let Some(heir) = next.heir(rules, |mirror| mirror.synced || rules.mirroring.force_on_failure)
        {
            next.promote(heir);
        }
        // While the leader is down, the set in sync stays as it is: the first of it to return will lead.
        if rules.is_up(next.leader) {
            next.adjust_mirrors(rules, returned);
        }
        next.version += u64::from(next != *self);
        next
    }

    fn heir(&self, rules: Rules<'_>, eligible: impl Fn(&Mirror) -> bool) -> Option<NodeId> {
        let mirrors = self.mirrors.iter().filter(|mirror| eligible(mirror));
        let live = mirrors
            .filter_map(|mirror| Some((mirror, rules.member(mirror.node).filter(|member| member.up)?)));
        live.min_by_key(|(mirror, member)| (!mirror.synced, member.draining, member.leads))
            .map(|(mirror, _)| mirror.node)
    }

    fn promote(&mut self, node: NodeId) {
        self.forced = self.mirror(node).is_some_and(|mirror| !mirror.synced);
        if node != self.leader {
            self.mirrors.retain(|mirror| mirror.node != node);
            self.mirrors.push(Mirror { node: self.leader, since: self.version + 1, synced: true });
        }
        if self.forced {
            self.salvaging = true;
            self.mirrors.iter_mut().for_each(|mirror| mirror.synced = false);
        }
        self.leader = node;
        self.epoch.0 += 1;
        self.successor = None;
        self.shunned.clear();
    }

    fn recall_retained(&mut self, rules: Rules<'_>) {
        let since = self.version + 1;
        let reachable =
            self.retained.extract_if(.., |node| rules.is_up(*node) && !self.shunned.contains(node));
        self.mirrors.extend(reachable.map(|node| Mirror { node, since, synced: false }));
    }

    fn adjust_mirrors(&mut self, rules: Rules<'_>, returned: Option<NodeId>) {
        if self.salvaging {
            self.recall_retained(rules);
        }
        let (wanted, full_count) = self.wanted_copies(rules, returned);
        for &node in wanted.iter().filter(|node| **node != self.leader) {
            if self.mirror(node).is_none() {
                self.mirrors.push(Mirror { node, since: self.version + 1, synced: false });
            }
        }
        let is_synced =
            |node: &NodeId| *node == self.leader || self.mirror(*node).is_some_and(|mirror| mirror.synced);
        let whole = wanted.iter().all(is_synced);
        self.successor = if wanted.contains(&self.leader) {
            None
        } else if rules.is_staying(self.leader) {
            wanted.first().copied().filter(|_| whole)
        } else {
            self.heir(rules, |mirror| {
                wanted.contains(&mirror.node) && (mirror.synced || rules.mirroring.force_on_shutdown)
            })
        };
        // A working copy that is no longer wanted goes only when those that replace it are in sync.
        let useful = |mirror: &Mirror| {
            wanted.contains(&mirror.node)
                || ((self.salvaging || (mirror.synced && !whole))
                    && rules.is_up(mirror.node)
                    && !self.shunned.contains(&mirror.node))
        };
        let (kept, dropped): (Vec<_>, Vec<_>) = self.mirrors.iter().copied().partition(useful);
        self.mirrors = kept;
        self.retained.extend(dropped.iter().map(|mirror| mirror.node));
        let complete = whole && wanted.len() >= full_count && !self.salvaging;
        self.retained.retain(|node| !complete && !wanted.contains(node) && rules.member(*node).is_some());
        self.shunned.retain(|node| rules.is_up(*node));
    }

    /// The nodes that should hold copies now, best first, and how many would with every node up.
    fn wanted_copies(&self, rules: Rules<'_>, returned: Option<NodeId>) -> (Vec<NodeId>, usize) {
        let (mut allowed, full_count) = rules.allowed();
        allowed.retain(|member| member.up);
        let reluctant = |member: &Candidate| member.draining || self.shunned.contains(&member.node);
        allowed.sort_by_key(|member| {
            let (node, retained) = (member.node, self.retained.contains(&member.node));
            let claim = match self.mirror(node) {
                _ if node == self.leader => 0,
                Some(mirror) if mirror.synced => 1,
                // It has most of the messages already, so it beats a replacement that is still filling.
                None if retained && returned == Some(node) => 2,
                Some(_) => 3,
                None if retained => 4,
                None => 5,
            };
            (reluctant(member), claim, member.copies, node)
        });
        // A second copy is worth waiting for even on a node that is leaving or hard to reach.
        let willing = allowed.iter().filter(|member| !reluctant(member)).count();
        let mut wanted: Vec<_> =
            allowed.iter().take(full_count.min(willing.max(2))).map(|member| member.node).collect();
        let leaving = |node: &NodeId| *node == self.leader && !rules.is_staying(*node);
        if full_count == 1 && allowed.iter().any(|member| leaving(&member.node)) && self.mirrors.is_empty() {
            // Stopping a node does not move its unmirrored queues.
            wanted = vec![self.leader];
        } else if wanted.iter().any(|node| rules.is_staying(*node)) {
            wanted.retain(|node| !leaving(node));
        }
        if wanted.is_empty() {
            wanted.push(self.leader);
        }
        (wanted, full_count)
    }
}

#[cfg(test)]
mod tests;
