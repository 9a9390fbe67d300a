//! What a policy asks for, and which members can give it.

use leveret_proto::NodeId;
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
    /// It votes, and holds no copies.
    pub witness: bool,
    pub zone: Option<Name>,
    pub leads: u64,
    pub copies: u64,
}

#[derive(Clone, Copy)]
pub struct Rules<'a> {
    pub mirroring: &'a Mirroring,
    pub members: &'a [Candidate],
    /// Stands in for a random number, and is the same for one queue at all times.
    pub chance: u64,
}

impl<'a> Rules<'a> {
    pub(super) fn member(&self, node: NodeId) -> Option<&Candidate> {
        self.members.iter().find(|member| member.node == node)
    }

    pub(super) fn is_up(&self, node: NodeId) -> bool {
        self.member(node).is_some_and(|member| member.up)
    }

    pub(super) fn is_staying(&self, node: NodeId) -> bool {
        self.member(node).is_some_and(|member| member.up && !member.draining)
    }

    /// How many copies the queue should have with every member up.
    pub fn full_count(&self) -> usize {
        self.allowed().1
    }

    pub fn allows(&self, node: NodeId) -> bool {
        self.allowed().0.iter().any(|member| member.node == node)
    }

    /// Orders nodes that are otherwise equal, differently for each queue. If one node's queues all had
    /// their mirrors on the same other node, that one would lead them all after a failover.
    pub(super) fn lot(&self, node: NodeId) -> u64 {
        let mixed = node.0.wrapping_mul(self.chance);
        (mixed ^ (mixed >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9)
    }

    /// The members that may hold copies, and how many of them should.
    pub(super) fn allowed(&self) -> (Vec<&'a Candidate>, usize) {
        let all = || self.members.iter().filter(|member| !member.witness).collect::<Vec<_>>();
        match &self.mirroring.copies {
            Copies::Exactly(count) => (all(), (*count).min(all().len())),
            Copies::All => (all(), all().len()),
            Copies::Nodes(names) => {
                let named = |member: &&Candidate| names.iter().any(|name| names_node(name, &member.name));
                match all().into_iter().filter(named).collect::<Vec<_>>() {
                    named if named.is_empty() => (all(), names.len().min(all().len())),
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
