//! The entries of the Raft log. They are stored, so a variant's name and fields are part of the data format.

use std::collections::BTreeSet;

use leveret_proto::{NodeId, QueueId};
use serde::{Deserialize, Serialize};

use super::{
    Binding, Destination, ExchangeSpec, Limit, Name, Permissions, Policy, QueueSpec, State, TopicPermissions,
    Traits, User, VhostDetails,
};
use crate::placement::Step;

const FEW: usize = 16;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    /// Makes the first user and vhost. Has no effect the second time.
    Found {
        user: Name,
        password_hash: String,
        vhost: Name,
    },
    /// A name that another id has means that the node's data was wiped: it replaces that member.
    NodeUp {
        node: NodeId,
        name: Name,
        boot: u64,
        /// Absent in entries from before nodes had traits.
        traits: Option<Traits>,
    },
    NodeDown {
        node: NodeId,
        boot: u64,
    },
    /// The node is about to stop, and hands over the queues that it leads.
    Drain {
        node: NodeId,
        boot: u64,
    },
    /// Ends a `Drain`.
    Revive {
        node: NodeId,
        boot: u64,
    },
    /// The node is no member from now on, and its data folder is refused.
    Forget {
        node: NodeId,
    },
    /// Deletes the transient and exclusive queues that are down with this node.
    DropOrphans {
        node: NodeId,
    },
    AddVhost {
        name: Name,
    },
    DeleteVhost {
        name: Name,
    },
    DescribeVhost {
        name: Name,
        details: VhostDetails,
    },
    SetTracing {
        vhost: Name,
        tracing: bool,
    },
    SetVhostLimit {
        vhost: Name,
        limit: Limit,
        value: Option<i64>,
    },
    SetUserLimit {
        user: Name,
        limit: Limit,
        value: Option<i64>,
    },
    SetTopicPermissions {
        vhost: Name,
        user: Name,
        exchange: Name,
        permissions: Option<TopicPermissions>,
    },
    SetOperatorPolicy {
        vhost: Name,
        name: Name,
        policy: Option<Policy>,
    },
    SetGlobalParameter {
        name: Name,
        /// As JSON text.
        value: Option<Name>,
    },
    /// All of them, or none if one is refused.
    Batch {
        commands: Vec<Command>,
    },
    /// Sets the password and the tags. An existing user keeps their permissions and limits.
    PutUser {
        name: Name,
        user: User,
        replace: bool,
    },
    DeleteUser {
        name: Name,
    },
    SetPermissions {
        vhost: Name,
        user: Name,
        permissions: Option<Permissions>,
    },
    SetPolicy {
        vhost: Name,
        name: Name,
        policy: Option<Policy>,
    },
    /// Has no effect if the name is taken. The caller then compares what is there with what it wanted.
    DeclareExchange {
        vhost: Name,
        name: Name,
        spec: ExchangeSpec,
    },
    DeleteExchange {
        vhost: Name,
        name: Name,
        if_unused: bool,
    },
    /// Like `DeclareExchange`, except that it replaces a transient or exclusive queue whose node is down.
    DeclareQueue {
        vhost: Name,
        name: Name,
        spec: QueueSpec,
        declared_on: NodeId,
    },
    DeleteQueues {
        queues: Vec<QueueId>,
    },
    Bind {
        vhost: Name,
        binding: Binding,
    },
    Unbind {
        vhost: Name,
        binding: Binding,
    },
    /// Each step counts only if its queue's placement still has that version.
    Place {
        steps: Vec<(QueueId, u64, Step)>,
    },
}

impl Command {
    /// Whether it is small, and leaves most definitions unread.
    pub fn is_narrow(&self) -> bool {
        match self {
            Self::DeclareQueue { .. }
            | Self::DeclareExchange { .. }
            | Self::Bind { .. }
            | Self::Unbind { .. } => true,
            Self::AddVhost { .. }
            | Self::PutUser { .. }
            | Self::DeleteUser { .. }
            | Self::SetPermissions { .. } => true,
            Self::DeleteQueues { queues } => queues.len() <= FEW,
            Self::Place { steps } => steps.len() <= FEW,
            _ => false,
        }
    }

    pub fn is_quick_to_apply(&self, state: &State) -> bool {
        let has_many_bindings = |id: &QueueId| {
            let vhost = state.queues.get(id).and_then(|queue| state.vhosts.get(&queue.vhost));
            vhost.is_some_and(|vhost| vhost.bindings_to(&Destination::Queue(*id)).nth(FEW).is_some())
        };
        self.is_narrow()
            && !matches!(self, Self::DeleteQueues { queues } if queues.iter().any(has_many_bindings))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("the change was based on an outdated state")]
    Stale,
    #[error("virtual host '{0}' does not exist")]
    NoVhost(Name),
    #[error("user '{0}' does not exist")]
    NoUser(Name),
    #[error("user '{0}' already exists")]
    UserExists(Name),
    #[error("policy '{0}' does not exist")]
    NoPolicy(Name),
    #[error("exchange '{0}' does not exist")]
    NoExchange(Name),
    #[error("exchange '{0}' has bindings")]
    ExchangeInUse(Name),
    #[error("the queue does not exist")]
    NoQueue,
    #[error("cannot declare queue '{queue}': queue limit in vhost '{vhost}' ({limit}) is reached")]
    QueueLimit { vhost: Name, queue: Name, limit: u64 },
}

/// What a series of commands touched.
#[derive(Clone, Debug, Default)]
pub struct Changes {
    pub everything: bool,
    pub members: bool,
    /// One has come or gone.
    pub vhosts: bool,
    pub queues: BTreeSet<QueueId>,
}

impl Changes {
    pub fn everything() -> Self {
        Self { everything: true, members: true, vhosts: true, queues: BTreeSet::new() }
    }
}
