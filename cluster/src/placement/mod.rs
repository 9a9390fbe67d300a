//! Which nodes hold a queue's copies, and the rules by which that changes. Runs inside the Raft state
//! machine, so every node reaches the same placement.

pub mod balance;
mod rules;

use leveret_proto::{Epoch, NodeId};
use serde::{Deserialize, Serialize};

pub use self::rules::{Candidate, Copies, Locator, Mirroring, Rules, names_node};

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
    /// The copies that an operator has asked for, the leader first, until the queue has them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub destination: Vec<NodeId>,
    /// Joining mirrors fetch the backlog, whatever the policy says, until all are in sync.
    #[serde(default)]
    pub sync_ordered: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mirror {
    pub node: NodeId,
    /// The version at which it was added or last restarted. What the leader knew of it before is void.
    pub since: u64,
    /// It holds every confirmed message, so it may lead.
    pub synced: bool,
}

/// A change that a queue's leader asks for, or from `MoveTo` on, an operator.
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
    MoveTo(Vec<NodeId>),
    OrderSync(bool),
    /// Has the best copy in reach lead a queue that is down, or an empty one if there is none.
    ForcePromotion,
}

impl Placement {
    pub fn new(declared_on: NodeId, chance: u64, rules: Rules<'_>) -> Self {
        let (mut allowed, _) = rules.allowed();
        allowed.retain(|member| rules.is_staying(member.node));
        let least_busy = allowed.iter().min_by_key(|member| (member.leads, member.node != declared_on));
        let leader = match rules.mirroring.locator {
            Locator::ClientLocal => allowed.iter().find(|member| member.node == declared_on).or(least_busy),
            Locator::Balanced => least_busy,
            Locator::Random => allowed.get(chance as usize % allowed.len().max(1)),
        };
        let is_witness = rules.member(declared_on).is_some_and(|member| member.witness);
        let leader = leader
            .copied()
            .or_else(|| rules.members.iter().find(|member| is_witness && member.up && !member.witness));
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
            destination: Vec::new(),
            sync_ordered: false,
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

    /// Whether an operator's order is being carried out, or has been.
    pub fn follows(&self, order: &Step) -> bool {
        match order {
            Step::MoveTo(copies) if self.destination.is_empty() => copies.first() == Some(&self.leader),
            Step::MoveTo(copies) => *copies == self.destination,
            Step::OrderSync(ordered) => {
                self.sync_ordered == *ordered || self.mirrors.iter().all(|mirror| mirror.synced)
            }
            _ => false,
        }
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
            Step::MoveTo(ref copies) => (next.destination, next.sync_ordered) = (copies.clone(), true),
            Step::OrderSync(ordered) => next.sync_ordered = ordered,
            Step::ForcePromotion if !rules.is_up(next.leader) => next.force_promotion(rules),
            Step::ForcePromotion => {}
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

    fn force_promotion(&mut self, rules: Rules<'_>) {
        if self.heir(rules, |_| true).is_none() {
            self.shunned.clear();
            self.recall_retained(rules);
        }
        if self.heir(rules, |_| true).is_none() {
            let (wanted, _) = self.wanted_copies(rules, None);
            let empty = wanted.first().filter(|node| rules.is_up(**node));
            self.mirrors.extend(empty.map(|&node| Mirror { node, since: self.version + 1, synced: false }));
        }
        if let Some(heir) = self.heir(rules, |_| true) {
            self.promote(heir);
        }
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
        let usable =
            |node: &NodeId| rules.is_staying(*node) && rules.allows(*node) && !self.shunned.contains(node);
        if !self.destination.first().is_some_and(usable) {
            self.destination.clear();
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
        let chosen =
            self.destination.first().copied().filter(|node| *node != self.leader && wanted.contains(node));
        self.successor = if chosen.is_some() {
            chosen.filter(|_| whole)
        } else if wanted.contains(&self.leader) {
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
        self.sync_ordered &= !whole;
        if whole && chosen.is_none() {
            self.destination.clear();
        }
    }

    /// The nodes that should hold copies now, best first, and how many would with every node up.
    fn wanted_copies(&self, rules: Rules<'_>, returned: Option<NodeId>) -> (Vec<NodeId>, usize) {
        let (mut allowed, full_count) = rules.allowed();
        allowed.retain(|member| member.up);
        let reluctant = |member: &Candidate| member.draining || self.shunned.contains(&member.node);
        let rank = |member: &Candidate, taken: &[&Candidate]| {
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
            let ordered = self.destination.iter().position(|chosen| *chosen == node).unwrap_or(usize::MAX);
            let neighbours =
                taken.iter().filter(|other| other.zone.is_some() && other.zone == member.zone).count();
            (reluctant(member), ordered, neighbours, claim, member.copies, rules.lot(node), node)
        };
        // A second copy is worth waiting for even on a node that is leaving or hard to reach.
        let willing = allowed.iter().filter(|member| !reluctant(member)).count();
        let (mut taken, mut others) = (Vec::new(), allowed.clone());
        while taken.len() < full_count.min(willing.max(2))
            && let Some(best) = (0..others.len()).min_by_key(|at| rank(others[*at], &taken))
        {
            taken.push(others.swap_remove(best));
        }
        let mut wanted: Vec<_> = taken.iter().map(|member| member.node).collect();
        let leaving = |node: &NodeId| *node == self.leader && !rules.is_staying(*node);
        let stays_alone = full_count == 1 && self.mirrors.is_empty() && self.destination.is_empty();
        if stays_alone && allowed.iter().any(|member| leaving(&member.node)) {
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
