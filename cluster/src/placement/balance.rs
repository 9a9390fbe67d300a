//! Plans the moves that spread leaders and mirrors evenly. Pure.

use std::collections::BTreeMap;

use leveret_proto::{NodeId, QueueId};

use super::{Candidate, Mirroring, Placement, Rules};

/// One queue's copies, the leader first.
struct Layout<'a> {
    queue: QueueId,
    before: Vec<NodeId>,
    copies: Vec<NodeId>,
    allowed: Vec<&'a Candidate>,
}

/// Leaders and copies by node, as the plan has them so far.
struct Loads<'a> {
    members: &'a [Candidate],
    of: BTreeMap<NodeId, (u64, u64)>,
}

/// The queues to move, each with its new copies, the leader first. Nothing stays on a draining node that
/// can go elsewhere, and no queue ends up in fewer zones.
pub fn plan<'a>(
    members: &'a [Candidate],
    queues: impl Iterator<Item = (QueueId, &'a Mirroring, &'a Placement)>,
) -> Vec<(QueueId, Vec<NodeId>)> {
    let mut layouts: Vec<_> = queues
        .map(|(queue, mirroring, placement)| {
            let (mut allowed, _) = Rules { mirroring, members, chance: 0 }.allowed();
            allowed.retain(|member| member.up && !member.draining);
            let before: Vec<_> = placement.copies().collect();
            Layout { queue, copies: before.clone(), before, allowed }
        })
        .collect();
    let of = members.iter().map(|member| (member.node, (member.leads, member.copies))).collect();
    let mut loads = Loads { members, of };
    // Leading from a mirror that is there already costs no copying, so that is tried first.
    for may_copy in [false, true] {
        while layouts.iter_mut().filter_map(|layout| loads.move_leader(layout, may_copy)).count() > 0 {}
    }
    while layouts.iter_mut().filter_map(|layout| loads.move_mirror(layout)).count() > 0 {}
    layouts.retain(|layout| layout.copies != layout.before);
    layouts.into_iter().map(|layout| (layout.queue, layout.copies)).collect()
}

/// The copies that a queue would have with this leader.
pub fn led_by(leader: NodeId, placement: &Placement, members: &[Candidate]) -> Vec<NodeId> {
    let of = members.iter().map(|member| (member.node, (member.leads, member.copies))).collect();
    Loads { members, of }.led_by(leader, &Vec::from_iter(placement.copies()))
}

impl Loads<'_> {
    fn get(&self, node: NodeId) -> (u64, u64) {
        self.of.get(&node).copied().unwrap_or_default()
    }

    fn zones(&self, copies: &[NodeId]) -> usize {
        let members = self.members.iter().filter(|member| copies.contains(&member.node));
        let zones = members.map(|member| member.zone.as_ref().ok_or(member.node));
        zones.collect::<std::collections::BTreeSet<_>>().len()
    }

    fn led_by(&self, leader: NodeId, copies: &[NodeId]) -> Vec<NodeId> {
        let without = |gone: NodeId| {
            let others = copies.iter().copied().filter(|node| *node != gone);
            std::iter::once(leader).chain(others).collect::<Vec<_>>()
        };
        if copies.contains(&leader) {
            return without(leader);
        }
        let is_draining = |node| self.members.iter().any(|member| member.node == node && member.draining);
        let rank = |gone: &NodeId| (is_draining(*gone), self.zones(&without(*gone)), self.get(*gone).1);
        without(copies.iter().copied().max_by_key(rank).unwrap_or(leader))
    }

    fn move_leader(&mut self, layout: &mut Layout, may_copy: bool) -> Option<()> {
        let leader = layout.copies[0];
        let must_go = !layout.allowed.iter().any(|member| member.node == leader);
        let nodes = layout.allowed.iter().map(|member| member.node);
        let options = nodes
            .filter(|node| may_copy || layout.copies.contains(node))
            .filter(|node| must_go || self.get(*node).0 + 1 < self.get(leader).0)
            .map(|node| self.led_by(node, &layout.copies))
            .filter(|copies| must_go || self.zones(copies) >= self.zones(&layout.copies));
        let best = options.min_by_key(|copies| self.get(copies[0]))?;
        self.adopt(layout, best);
        Some(())
    }

    fn move_mirror(&mut self, layout: &mut Layout) -> Option<()> {
        let free =
            layout.allowed.iter().map(|member| member.node).filter(|node| !layout.copies.contains(node));
        let swaps = free.flat_map(|node| (1..layout.copies.len()).map(move |at| (node, at)));
        let options = swaps.filter(|(node, at)| self.get(*node).1 + 1 < self.get(layout.copies[*at]).1);
        let options = options.map(|(node, at)| {
            let mut copies = layout.copies.clone();
            copies[at] = node;
            (self.get(node).1, copies)
        });
        let (_, best) =
            options.filter(|(_, copies)| self.zones(copies) >= self.zones(&layout.copies)).min()?;
        self.adopt(layout, best);
        Some(())
    }

    fn adopt(&mut self, layout: &mut Layout, copies: Vec<NodeId>) {
        for (nodes, sign) in [(&layout.copies, -1), (&copies, 1)] {
            for (at, node) in nodes.iter().enumerate() {
                let (leads, held) = self.of.entry(*node).or_default();
                *leads = leads.saturating_add_signed(if at == 0 { sign } else { 0 });
                *held = held.saturating_add_signed(sign);
            }
        }
        layout.copies = copies;
    }
}
