//! The nodes whose clients use a queue.

use leveret_proto::{
    IdSet, NodeId,
    queue::{Attach, Disposition, Empty, Holding, to_client},
};

use super::{Leader, Phase, consumers::Held};
use crate::{
    context::Context,
    metadata::state::{Queue, State},
    queue_client::UNREACHABLE_AFTER_MS,
};

/// How long a new leader waits to hear what the other nodes' consumers hold, before it delivers anything.
const ROLL_CALL_MS: u64 = 500;

pub struct Sessions {
    open: Vec<Session>,
    unheard: Vec<NodeId>,
    roll_call_ends_ms: u64,
}

struct Session {
    node: NodeId,
    boot: u64,
    /// `None` once its link has broken: the next link may lead to another boot, with the same numbers.
    stream: Option<u64>,
    /// Set when the link breaks. Only a new attach clears it.
    ends_ms: Option<u64>,
}

impl Sessions {
    pub fn new(queue: &Queue, state: &State, context: &Context) -> Self {
        let live = state.members.iter().filter(|(_, member)| member.up && queue.placement.epoch.0 > 1);
        let unheard = live.map(|(node, _)| *node).collect();
        Self { open: Vec::new(), unheard, roll_call_ends_ms: context.now.ms + ROLL_CALL_MS }
    }

    pub fn stream(&self, node: NodeId) -> Option<u64> {
        self.get(node).and_then(|session| session.stream)
    }

    pub fn boot(&self, node: NodeId) -> Option<u64> {
        self.get(node).map(|session| session.boot)
    }

    fn get(&self, node: NodeId) -> Option<&Session> {
        self.open.iter().find(|session| session.node == node)
    }

    /// Whether every node has had its chance to claim what its consumers hold.
    pub fn are_complete(&self) -> bool {
        self.unheard.is_empty()
    }

    pub fn link_changed(&mut self, node: NodeId, context: &Context) {
        if let Some(since) = context.link_down_since(node) {
            for session in self.open.iter_mut().filter(|session| session.node == node) {
                session.stream = None;
                session.ends_ms.get_or_insert(since + UNREACHABLE_AFTER_MS);
            }
        }
    }

    pub fn of_dead_nodes(&mut self, state: &State) -> Vec<NodeId> {
        self.unheard.retain(|node| state.is_up(*node));
        let dead = |session: &&Session| {
            state.members.get(&session.node).is_none_or(|member| {
                member.boot > session.boot || (member.boot == session.boot && !member.up)
            })
        };
        self.open.iter().filter(dead).map(|session| session.node).collect()
    }

    /// The nodes whose sessions are to be ended now.
    pub fn expire(&mut self, context: &Context) -> Vec<NodeId> {
        if self.roll_call_ends_ms <= context.now.ms {
            self.unheard.clear();
        }
        let due = self.open.iter().filter(|session| session.ends_ms.is_some_and(|at| at <= context.now.ms));
        due.map(|session| session.node).collect()
    }

    pub fn next_deadline(&self) -> Option<u64> {
        let roll_call = (!self.are_complete()).then_some(self.roll_call_ends_ms);
        self.open.iter().filter_map(|session| session.ends_ms).chain(roll_call).min()
    }
}

impl Leader {
    pub(super) fn attach(&mut self, node: NodeId, stream: u64, attach: Attach, context: &mut Context) {
        self.sessions.unheard.retain(|unheard| *unheard != node);
        if stream == 0 {
            return;
        }
        let before = self.remove_consumers_of(node, context);
        self.sessions.open.retain(|session| session.node != node);
        self.sessions.open.push(Session { node, boot: attach.boot, stream: Some(stream), ends_ms: None });
        let mut unclaimed = before.ids.clone();
        for Holding { consumer, ids, weight, subscription, claimed: is_claim } in attach.holdings {
            let mut claimed: IdSet = self.ready.among(&ids);
            claimed.insert_all(&unclaimed.among(&ids));
            self.ready.remove_all(&claimed);
            unclaimed.remove_all(&claimed);
            if is_claim.is_some() {
                self.claimed.insert_all(&claimed);
            } else {
                self.delivered.insert_all(&claimed);
                self.groups.iter_mut().for_each(|groups| groups.note_out(&claimed));
            }
            let weight = weight.share(claimed.len(), ids.len());
            self.consumers.hold((node, consumer), claimed.ranges(), weight);
            if let Some(subscription) = subscription {
                self.expect_deliveries_to(node, context);
                self.consumers.subscribe((node, consumer), subscription);
            }
        }
        self.requeue(
            &unclaimed,
            before.weight.share(unclaimed.len(), before.ids.len()),
            Disposition::Requeue,
            context,
        );
    }

    /// Has the client attach again.
    pub(super) fn detach(&self, node: NodeId, stream: u64, context: &mut Context) {
        self.send_on(node, stream, to_client::Kind::Detached(Empty {}), context);
    }

    pub(super) fn end_session(&mut self, node: NodeId, context: &mut Context) {
        if let Some(stream) = self.sessions.stream(node) {
            // The node may have been suspected wrongly.
            self.detach(node, stream, context);
        }
        self.sessions.open.retain(|session| session.node != node);
        let held = self.remove_consumers_of(node, context);
        self.requeue(&held.ids, held.weight, Disposition::Requeue, context);
    }

    fn remove_consumers_of(&mut self, node: NodeId, context: &Context) -> Held {
        self.questions.retain(|(_, caller, _)| caller.node != node);
        let consumers = self.consumers.count();
        let held = self.consumers.remove_node(node);
        if self.consumers.count() < consumers || self.phase == Phase::Proving {
            self.used_ms = context.now.ms;
        }
        held
    }
}
