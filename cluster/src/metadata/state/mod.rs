//! What the Raft group agrees on. Pure: the same commands give the same state on every node.
//! Cloning it costs nothing, and a command costs in proportion to what it changes.

mod access;
mod command;
mod delays;
mod exchange_type;
pub mod headers;
mod limits;
mod members;
mod pattern;
mod policy;
mod queues;
pub mod settings;
#[cfg(test)]
mod tests;
mod topology;
mod weights;

use std::sync::Arc;

pub use access::{HashAlgorithm, Permissions, TopicPattern, TopicPermissions, User};
pub use command::{Changes, Command, Refusal};
pub use exchange_type::{ExchangeKind, ExchangeSpec};
use imbl::OrdMap;
use leveret_proto::{NodeId, QueueId};
pub use limits::{Limit, Limits};
pub use members::{Member, Traits};
pub use pattern::Pattern;
pub use policy::{ApplyTo, Policy, PolicyKind};
pub use queues::{Churn, Owner, Queue, QueueSpec};
use serde::{Deserialize, Serialize};
pub use settings::{Overflow, QueueSettings};
pub use topology::{Binding, Destination, Exchange, Route, Vhost, VhostDetails};
pub use weights::WeightClass;

pub type Name = Arc<str>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct State {
    pub members: OrdMap<NodeId, Member>,
    pub users: OrdMap<Name, Arc<User>>,
    pub vhosts: OrdMap<Name, Vhost>,
    pub queues: OrdMap<QueueId, Arc<Queue>>,
    /// An id up to this one that is not in `queues` has been deleted.
    pub last_queue: QueueId,
    /// Each as JSON text.
    #[serde(default)]
    pub global_parameters: OrdMap<Name, Name>,
    #[serde(default)]
    pub forgotten: imbl::OrdSet<NodeId>,
    #[serde(default)]
    pub churn: OrdMap<NodeId, Churn>,
    /// With the vhost and the name of each one's exchange.
    #[serde(default)]
    pub delay_queues: OrdMap<QueueId, (Name, Name)>,
    founded: bool,
    /// Set by the first `NodeUp` with traits. Older entries must replay to the placements that they had.
    #[serde(default)]
    draws_lots: bool,
    shares: OrdMap<NodeId, queues::Share>,
}

impl State {
    /// A refused command changes nothing.
    pub fn apply(&mut self, command: &Command, changes: &mut Changes) -> Result<(), Refusal> {
        match command {
            Command::Found { user, password_hash, vhost } => self.found(user, password_hash, vhost, changes),
            Command::NodeUp { node, name, boot, traits } => {
                self.node_up(*node, name, *boot, traits.as_ref(), changes)?
            }
            Command::NodeDown { node, boot } => {
                self.edit_member(*node, *boot, changes, |member| member.up = false)?
            }
            Command::Drain { node, boot } => {
                self.edit_member(*node, *boot, changes, |member| member.draining = true)?
            }
            Command::Revive { node, boot } => {
                self.edit_member(*node, *boot, changes, |member| member.draining = false)?
            }
            Command::Forget { node } => self.forget(*node, changes),
            Command::DropOrphans { node } => self.drop_orphans(*node, changes),
            Command::AddVhost { name } => self.add_vhost(name, changes),
            Command::DeleteVhost { name } => self.delete_vhost(name, changes)?,
            Command::PutUser { name, user, replace } => self.put_user(name, user, *replace)?,
            Command::DeleteUser { name } => {
                drop(self.users.remove(name).ok_or(Refusal::NoUser(name.clone()))?)
            }
            Command::SetPermissions { vhost, user, permissions } => {
                self.set_permissions(vhost, user, permissions.as_ref())?;
            }
            Command::SetPolicy { vhost, name, policy } => {
                self.set_policy(PolicyKind::User, vhost, name, policy.as_ref(), changes)?
            }
            Command::SetOperatorPolicy { vhost, name, policy } => {
                self.set_policy(PolicyKind::Operator, vhost, name, policy.as_ref(), changes)?
            }
            Command::DescribeVhost { name, details } => self.vhost_mut(name)?.details = details.clone(),
            Command::SetTracing { vhost, tracing } => self.vhost_mut(vhost)?.tracing = *tracing,
            Command::SetVhostLimit { vhost, limit, value } => {
                self.vhost_mut(vhost)?.limits.set(*limit, *value)
            }
            Command::SetUserLimit { user, limit, value } => self.user_mut(user)?.limits.set(*limit, *value),
            Command::SetTopicPermissions { vhost, user, exchange, permissions } => {
                self.set_topic_permissions(vhost, user, exchange, permissions.as_ref())?
            }
            Command::SetGlobalParameter { name, value } => drop(match value {
                Some(value) => self.global_parameters.insert(name.clone(), value.clone()),
                None => self.global_parameters.remove(name),
            }),
            Command::Batch { commands } => {
                let (mut draft, mut touched) = (self.clone(), changes.clone());
                commands.iter().try_for_each(|command| draft.apply(command, &mut touched))?;
                (*self, *changes) = (draft, touched);
            }
            Command::DeclareExchange { vhost, name, spec } => {
                self.declare_exchange(vhost, name, spec, changes)?
            }
            Command::DeleteExchange { vhost, name, if_unused } => {
                self.vhost_mut(vhost)?.delete_exchange(name, *if_unused)?;
            }
            Command::DeclareQueue { vhost, name, spec, declared_on } => {
                self.check_queue_limit(vhost, name)?;
                self.declare_queue(vhost, name, spec, *declared_on, changes)?;
            }
            Command::DeleteQueues { queues } => {
                queues.iter().for_each(|queue| self.delete_queue(*queue, changes))
            }
            Command::Bind { vhost, binding } => self.bind(vhost, binding)?,
            Command::Unbind { vhost, binding } => self.vhost_mut(vhost)?.unbind(binding),
            Command::Place { steps } => {
                steps.iter().for_each(|(queue, version, step)| self.step(*queue, *version, step, changes));
            }
        }
        self.drop_stray_delay_queues(changes);
        Ok(())
    }

    fn found(&mut self, name: &Name, password_hash: &str, vhost: &Name, changes: &mut Changes) {
        if !std::mem::replace(&mut self.founded, true) {
            self.add_vhost(vhost, changes);
            self.vhosts[vhost].details.description = "Default virtual host".into();
            let user = User {
                password_hash: password_hash.to_owned(),
                algorithm: HashAlgorithm::Sha256,
                tags: vec!["administrator".into()],
                permissions: OrdMap::unit(vhost.clone(), Permissions::all()),
                ..User::default()
            };
            self.users.insert(name.clone(), user.into());
        }
    }

    fn add_vhost(&mut self, name: &Name, changes: &mut Changes) {
        changes.vhosts = true;
        self.vhosts.entry(name.clone()).or_insert_with(Vhost::standard);
    }

    fn delete_vhost(&mut self, name: &Name, changes: &mut Changes) -> Result<(), Refusal> {
        let vhost = self.vhosts.remove(name).ok_or(Refusal::NoVhost(name.clone()))?;
        changes.vhosts = true;
        vhost.queues.values().for_each(|queue| self.delete_queue(*queue, changes));
        for (user_name, user) in self.users.clone() {
            if user.permissions.contains_key(name) || user.topic_permissions.contains_key(name) {
                let user = self.user_mut(&user_name)?;
                user.permissions.remove(name);
                user.topic_permissions.remove(name);
            }
        }
        Ok(())
    }

    fn check_queue_limit(&self, vhost: &Name, queue: &Name) -> Result<(), Refusal> {
        let Some(home) = self.vhosts.get(vhost) else { return Ok(()) };
        match home.limits.get(Limit::Queues) {
            Some(limit) if home.queues.len() as u64 >= limit && !home.queues.contains_key(queue) => {
                Err(Refusal::QueueLimit { vhost: vhost.clone(), queue: queue.clone(), limit })
            }
            _ => Ok(()),
        }
    }

    fn vhost_mut(&mut self, name: &Name) -> Result<&mut Vhost, Refusal> {
        self.vhosts.get_mut(name).ok_or_else(|| Refusal::NoVhost(name.clone()))
    }

    fn bind(&mut self, vhost: &Name, binding: &Binding) -> Result<(), Refusal> {
        if let Destination::Queue(queue) = &binding.route.destination
            && !self.queues.contains_key(queue)
        {
            return Err(Refusal::NoQueue);
        }
        self.vhost_mut(vhost)?.bind(binding)
    }
}
