//! What the Raft group agrees on. Pure: the same commands give the same state on every node.

use std::sync::Arc;

use imbl::OrdMap;
use leveret_proto::NodeId;
use serde::{Deserialize, Serialize};

pub type Name = Arc<str>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct State {
    pub members: OrdMap<NodeId, Member>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub name: Name,
    pub boot: u64,
    pub up: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    Found { user: Name, password_hash: String, vhost: Name },
    NodeUp { node: NodeId, name: Name, boot: u64 },
    NodeDown { node: NodeId, boot: u64 },
    AddVhost { name: Name },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("the change was based on an outdated state")]
    Stale,
}

/// What a series of commands touched.
#[derive(Clone, Debug, Default)]
pub struct Changes {
    pub everything: bool,
    pub members: bool,
}

impl Changes {
    pub fn everything() -> Self {
        Self { everything: true, members: true }
    }
}

impl State {
    pub fn apply(&mut self, command: &Command, changes: &mut Changes) -> Result<(), Refusal> {
        match command {
            Command::Found { .. } | Command::AddVhost { .. } => {}
            Command::NodeUp { node, name, boot } => {
                let others = self.members.iter().filter(|(_, member)| member.name != *name);
                self.members = others.map(|(id, member)| (*id, member.clone())).collect();
                self.members.insert(*node, Member { name: name.clone(), boot: *boot, up: true });
            }
            Command::NodeDown { node, boot } => {
                self.members.get_mut(node).filter(|member| member.boot == *boot).ok_or(Refusal::Stale)?.up =
                    false;
            }
        }
        changes.members = true;
        Ok(())
    }
}
