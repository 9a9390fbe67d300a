//! Passes batches between shards, links and ports. Its channels have no bounds of their own: publishes,
//! deliveries and fetches each have a window that bounds what is under way.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicU64, Ordering},
};

use bytes::Bytes;
use leveret_proto::{
    NodeId, QueueId,
    queue::{Batch, DirectReply, Frame, Piece},
};
use prost::Message as _;
use rustc_hash::FxHashMap;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tracing::error;

use super::{history::History, report, shard_task::Message};
use crate::{
    context::{Event, Port},
    figures::Vitals,
    metadata::{
        Observer,
        state::{Changes, State},
    },
    shard::Input,
    tasks::lock,
    transport::{LinkHandler, LinkSender},
};

pub struct Switchboard {
    node: NodeId,
    shards: Vec<UnboundedSender<Message>>,
    ports: Mutex<FxHashMap<Port, UnboundedSender<Vec<Event>>>>,
    links: Mutex<FxHashMap<NodeId, LinkSender>>,
    /// What has come of a large frame, by peer and lane.
    pieces: Mutex<FxHashMap<(NodeId, u32), Vec<u8>>>,
    state: Mutex<Arc<State>>,
    last_serial: AtomicU64,
    pub vitals: Mutex<Vitals>,
    pub history: Mutex<History>,
}

impl Switchboard {
    pub fn new(node: NodeId, shards: usize) -> (Arc<Self>, Vec<UnboundedReceiver<Message>>) {
        let (shards, inboxes) = (0..shards).map(|_| unbounded_channel()).unzip();
        let (ports, links, pieces, state, vitals, history) = Default::default();
        (
            Arc::new(Self {
                node,
                shards,
                ports,
                links,
                pieces,
                state,
                vitals,
                history,
                last_serial: AtomicU64::new(0),
            }),
            inboxes,
        )
    }

    pub fn shard_count(&self) -> usize {
        self.shards.len()
    }

    pub fn shard_of(&self, queue: QueueId) -> usize {
        queue.0 as usize % self.shards.len()
    }

    pub fn serial(&self) -> u64 {
        self.last_serial.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub fn tell(&self, shard: usize, input: Input) {
        self.send(shard, Message::Input(input));
    }

    /// A shard stops listening only when the node stops.
    pub fn send(&self, shard: usize, message: Message) {
        drop(self.shards[shard].send(message));
    }

    pub fn open_port(&self) -> (Port, UnboundedReceiver<Vec<Event>>) {
        let (port, (sender, events)) = (Port(self.serial()), unbounded_channel());
        lock(&self.ports).insert(port, sender);
        (port, events)
    }

    pub fn close_port(&self, port: Port) {
        lock(&self.ports).remove(&port);
    }

    pub fn announce(&self, port: Port, events: Vec<Event>) {
        let sender = lock(&self.ports).get(&port).cloned();
        drop(sender.map(|sender| sender.send(events)));
    }

    pub fn send_direct_reply(&self, node: NodeId, reply: DirectReply) {
        if node == self.node {
            self.announce(Port(reply.port), vec![Event::DirectReply(reply)]);
        } else if let Some(link) = lock(&self.links).get(&node) {
            link.send(Batch { direct_replies: vec![reply], ..Batch::default() });
        }
    }

    /// Returns the frame if this is its last piece.
    fn assemble(&self, peer: NodeId, Piece { lane, data, remaining }: Piece) -> Option<Frame> {
        let mut bytes = lock(&self.pieces).remove(&(peer, lane)).unwrap_or_default();
        bytes.reserve_exact(data.len() + remaining as usize);
        bytes.extend_from_slice(&data);
        if remaining > 0 {
            lock(&self.pieces).insert((peer, lane), bytes);
            return None;
        }
        Frame::decode(Bytes::from(bytes))
            .inspect_err(|error| error!(%error, "a peer has sent a bad frame"))
            .ok()
    }

    fn by_shard<T>(&self, items: Vec<T>, queue_of: impl Fn(&T) -> QueueId) -> Vec<Vec<T>> {
        if self.shards.len() == 1 {
            return vec![items];
        }
        let mut parts: Vec<_> = self.shards.iter().map(|_| Vec::new()).collect();
        items.into_iter().for_each(|item| parts[self.shard_of(queue_of(&item))].push(item));
        parts
    }
}

impl LinkHandler for Switchboard {
    fn up(&self, peer: NodeId, sender: LinkSender) {
        (0..self.shards.len()).for_each(|shard| self.send(shard, Message::LinkUp(peer, sender.clone())));
        lock(&self.links).insert(peer, sender);
    }

    fn receive(&self, peer: NodeId, mut batch: Batch) {
        batch.frames.extend(batch.piece.and_then(|piece| self.assemble(peer, piece)));
        for (shard, frames) in self.by_shard(batch.frames, |frame| frame.queue).into_iter().enumerate() {
            if !frames.is_empty() {
                self.tell(shard, Input::Frames(peer, frames));
            }
        }
        batch.direct_replies.into_iter().for_each(|reply| self.send_direct_reply(self.node, reply));
    }

    fn down(&self, peer: NodeId) {
        (0..self.shards.len()).for_each(|shard| self.tell(shard, Input::LinkDown(peer)));
        lock(&self.links).remove(&peer);
        lock(&self.pieces).retain(|(from, _), _| *from != peer);
    }
}

impl Observer for Switchboard {
    fn applied(&self, state: &Arc<State>, changes: &Changes) {
        let before = std::mem::replace(&mut *lock(&self.state), state.clone());
        let mut queues: Vec<_> = changes.queues.iter().copied().collect();
        if changes.everything {
            let deleted = before.queues.keys().filter(|queue| !state.queues.contains_key(*queue));
            queues = deleted.chain(state.queues.keys()).copied().collect();
        }
        let now_ms = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        lock(&self.history).note(now_ms, &before, state, &queues);
        let failovers = report::placements(self.node, &before, state, &queues);
        lock(&self.vitals).failovers += failovers;
        for (shard, queues) in self.by_shard(queues, |queue| *queue).into_iter().enumerate() {
            if changes.members || !queues.is_empty() {
                self.tell(
                    shard,
                    Input::Metadata { state: state.clone(), queues, members_changed: changes.members },
                );
            }
        }
    }
}
