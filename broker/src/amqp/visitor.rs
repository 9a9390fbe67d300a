//! A connection's user, and what they may see and do in its vhost.

use std::sync::Arc;

use leveret_cluster::{
    Cluster,
    metadata::state::{ExchangeKind, Name, Owner, Pattern, Queue, State, TopicPattern, Vhost},
};
use leveret_proto::NodeId;
use rustc_hash::FxHashMap;

use super::errors::{Resource, Result, refusal};
use crate::auth::Right;

/// By exchange: the user's pattern, and what it last compiled to.
pub type TopicPatterns = FxHashMap<String, (TopicPattern, Option<Pattern>)>;

/// Who is asking, and the definitions as they stood when they asked. Cheap to clone.
#[derive(Clone)]
pub struct Visitor {
    pub cluster: Cluster,
    pub state: Arc<State>,
    pub user: Name,
    pub vhost: Name,
    pub owner: Owner,
    /// Where its new queues count as declared.
    pub declares_on: NodeId,
}

impl Visitor {
    pub fn vhost(&self) -> Result<&Vhost> {
        self.state
            .vhosts
            .get(&self.vhost)
            .ok_or_else(|| refusal!(ConnectionForced, "vhost '{}' is deleted", self.vhost))
    }

    /// Whether the connection may stay open at all.
    pub fn check_admission(&self) -> Result {
        let Self { user, vhost, .. } = self;
        self.vhost()?;
        match self.state.users.get(user) {
            None => Err(refusal!(ConnectionForced, "user '{user}' is deleted")),
            Some(known) if known.permissions.contains_key(vhost) => Ok(()),
            Some(_) => {
                Err(refusal!(ConnectionForced, "access to vhost '{vhost}' is revoked for user '{user}'"))
            }
        }
    }

    pub fn queue<'a>(&'a self, name: &'a str) -> Resource<'a> {
        Resource { kind: "queue", name, vhost: &self.vhost }
    }

    pub fn exchange<'a>(&'a self, name: &'a str) -> Resource<'a> {
        Resource { kind: "exchange", name, vhost: &self.vhost }
    }

    pub fn check(&self, right: Right, resource: Resource<'_>) -> Result {
        let name = if resource.name.is_empty() && resource.kind == "exchange" {
            "amq.default"
        } else {
            resource.name
        };
        let permissions = self.state.users.get(&self.user).and_then(|user| user.permissions.get(&self.vhost));
        if permissions.is_some_and(|permissions| right.is_granted(permissions, name)) {
            return Ok(());
        }
        let resource = Resource { name, ..resource };
        Err(refusal!(AccessRefused, "{} access to {resource} refused for user '{}'", right.name(), self.user))
    }

    /// Only a topic exchange for which the user has topic permissions restricts routing keys.
    pub fn check_topics(
        &self,
        right: Right,
        exchange: &str,
        keys: &[&[u8]],
        known: &mut TopicPatterns,
    ) -> Result {
        let Self { user, vhost, .. } = self;
        let Some(granted) =
            self.state.users.get(user).and_then(|user| user.topic_permissions_for(vhost, exchange))
        else {
            return Ok(());
        };
        if self
            .vhost()?
            .exchanges
            .get(exchange)
            .is_none_or(|exchange| exchange.spec.kind != ExchangeKind::Topic)
        {
            return Ok(());
        }
        let source = if right == Right::Write { &granted.write } else { &granted.read };
        if known.get(exchange).is_none_or(|(known, _)| known != source) {
            known.insert(exchange.to_owned(), (source.clone(), source.expand(user, vhost).ok()));
        }
        let allows = |key: &str| known[exchange].1.as_ref().is_some_and(|pattern| pattern.matches(key));
        match keys.iter().map(|key| String::from_utf8_lossy(key)).find(|key| !allows(key)) {
            None => Ok(()),
            Some(key) => Err(refusal!(
                AccessRefused,
                "{} access to topic '{key}' in {} refused for user '{user}'",
                right.name(),
                self.exchange(exchange)
            )),
        }
    }

    pub fn any_queue(&self, name: &str) -> Option<&Arc<Queue>> {
        self.state.queue(&self.vhost, name).filter(|queue| !self.state.is_orphan(queue))
    }

    /// Fails if the queue is another connection's.
    pub fn find_queue(&self, name: &str) -> Result<Option<Arc<Queue>>> {
        match self.any_queue(name) {
            Some(queue) if queue.spec.owner.is_some_and(|owner| owner != self.owner) => {
                Err(self.queue(name).locked())
            }
            found => Ok(found.cloned()),
        }
    }

    pub fn existing_queue(&self, name: &str) -> Result<Arc<Queue>> {
        self.find_queue(name)?.ok_or_else(|| self.queue(name).not_found())
    }

    /// The error for a queue that has not answered.
    pub fn absent(&self, queue: &Queue) -> leveret_proto::amqp::AmqpError {
        let (state, resource) = (self.cluster.metadata.state(), self.queue(&queue.name));
        match state.queues.get(&queue.id).map(|queue| state.node_name(queue.placement.leader)) {
            Some(node) => {
                refusal!(NotFound, "home node '{node}' of durable {resource} is down or inaccessible")
            }
            None => resource.not_found(),
        }
    }
}
