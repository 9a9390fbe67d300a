//! All that one node has of one queue: perhaps a copy, in some role, and perhaps a client.

use std::sync::Arc;

use leveret_proto::{
    NodeId,
    queue::{Frame, FromClient, Run, ToClient, ToMirror, frame::Body},
};
use leveret_storage::Loaded;

use super::Command;
use crate::{
    context::{Context, Failure, Port, Read},
    figures::QueueReport,
    metadata::state::{Queue, State},
    queue::Leader,
    queue_client::QueueClient,
    replication::{Contents, Mirror},
};

pub struct Slot {
    pub queue: Arc<Queue>,
    pub timer_ms: Option<u64>,
    role: Role,
    client: Option<Box<QueueClient>>,
}

#[derive(Default)]
enum Role {
    #[default]
    None,
    /// Data that is kept but takes no part.
    Retained(Box<Contents>),
    Mirror(Box<Mirror>),
    Leader(Box<Leader>),
}

impl Role {
    fn into_contents(self) -> Option<Contents> {
        match self {
            Self::None => None,
            Self::Retained(contents) => Some(*contents),
            Self::Mirror(mirror) => Some(mirror.contents),
            Self::Leader(leader) => Some(leader.into_contents()),
        }
    }
}

impl Slot {
    pub fn new(queue: Arc<Queue>, contents: Option<Contents>) -> Self {
        let role = contents.map_or(Role::None, |contents| Role::Retained(contents.into()));
        Self { queue, timer_ms: None, role, client: None }
    }

    pub fn has_client(&self) -> bool {
        self.client.is_some()
    }

    pub fn report(&self) -> Option<QueueReport> {
        if let Role::Leader(leader) = &self.role { Some(leader.report()) } else { None }
    }

    /// Takes the role that the placement gives this node.
    pub fn place(&mut self, queue: Arc<Queue>, state: &State, context: &mut Context) {
        let before = std::mem::replace(&mut self.queue, queue.clone());
        let (placement, node) = (&queue.placement, context.node);
        let same_epoch = before.placement.epoch == placement.epoch;
        if let Some(client) = self.client.as_mut().filter(|_| !same_epoch) {
            client.leader_changed(context);
        }
        let since = |queue: &Queue| queue.placement.mirror(node).map(|mirror| mirror.since);
        match &mut self.role {
            Role::Leader(leader) if same_epoch => return leader.update(queue, context),
            Role::Mirror(_) if same_epoch && since(&before) == since(&queue) => return,
            _ => {}
        }
        context.end_fetch(queue.id);
        let mut contents =
            std::mem::take(&mut self.role).into_contents().unwrap_or_else(|| Contents::new(queue.id));
        contents.shrink(context);
        if placement.leader == node {
            self.role = Role::Leader(Leader::new(contents, queue, state, context).into());
        } else if placement.mirror(node).is_some() {
            self.role = Role::Mirror(Mirror::new(contents).into());
        } else if placement.keeps_data(node) {
            self.role = Role::Retained(contents.into());
        } else {
            contents.delete(context);
        }
    }

    pub fn delete(self, context: &mut Context) {
        context.end_fetch(self.queue.id);
        if let Some(mut client) = self.client {
            client.fail(Failure::Deleted, context);
        }
        if let Some(contents) = self.role.into_contents() {
            contents.delete(context);
        }
    }

    pub fn command(&mut self, port: Port, command: Command, context: &mut Context) {
        let client = self.client.get_or_insert_default();
        match command {
            Command::Request(kind, token) => client.request(&self.queue, kind, (port, token), context),
            Command::Steer(steer) => client.steer(&self.queue, steer, context),
        }
    }

    pub fn frame(&mut self, from: NodeId, Frame { epoch, stream, body, .. }: Frame, context: &mut Context) {
        // This is what keeps a deposed leader from confirming: its mirrors no longer hear it.
        if epoch != self.queue.placement.epoch {
            return;
        }
        match (body, &mut self.role, &mut self.client) {
            (Some(Body::ToMirror(ToMirror { kind: Some(kind) })), Role::Mirror(mirror), _) => {
                mirror.handle(&self.queue, stream, kind, context);
            }
            (Some(Body::FromMirror(message)), Role::Leader(leader), _) => {
                leader.handle_mirror((from, stream), message, context);
            }
            (Some(Body::FromClient(FromClient { kind: Some(kind) })), Role::Leader(leader), _) => {
                leader.handle_client((from, stream), kind, context);
            }
            (Some(Body::ToClient(ToClient { kind: Some(kind) })), _, Some(client)) => {
                client.handle(stream, kind, context)
            }
            _ => {}
        }
    }

    pub fn link_changed(&mut self, node: NodeId, context: &mut Context) {
        let to_leader = self.queue.placement.leader == node;
        match &mut self.role {
            Role::Leader(leader) => leader.link_changed(node, context),
            Role::Mirror(mirror) if to_leader => mirror.link_lost(&self.queue, context),
            _ => {}
        }
        if let Some(client) = self.client.as_mut().filter(|_| to_leader) {
            client.detach();
        }
    }

    pub fn members_changed(&mut self, state: &State, context: &mut Context) {
        if let Role::Leader(leader) = &mut self.role {
            leader.members_changed(state, context);
        }
    }

    pub fn loaded(&mut self, read: &Read, loaded: Loaded, context: &mut Context) {
        match &mut self.role {
            _ if read.epoch != self.queue.placement.epoch => {}
            Role::Leader(leader) => leader.loaded(read, loaded, context),
            Role::Mirror(mirror) => mirror.loaded(&self.queue, read, loaded, context),
            Role::None | Role::Retained(_) => {}
        }
    }

    pub fn buried(&mut self, run: &Run, context: &mut Context) {
        if let Role::Leader(leader) = &mut self.role {
            leader.buried(run, context);
        }
    }

    pub fn seal(&mut self, context: &mut Context) {
        if let Role::Leader(leader) = &mut self.role {
            leader.seal(context);
        }
    }

    /// Returns when to call again.
    pub fn advance(&mut self, context: &mut Context) -> Option<u64> {
        let for_client = self.client.as_mut().and_then(|client| client.advance(&self.queue, context));
        let for_role = match &mut self.role {
            Role::Leader(leader) => leader.advance(context),
            Role::Mirror(mirror) => {
                mirror.advance(&self.queue, context);
                None
            }
            Role::None | Role::Retained(_) => None,
        };
        for_client.into_iter().chain(for_role).min()
    }
}
