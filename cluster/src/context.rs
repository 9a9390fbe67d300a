//! What the pure parts of a shard share: the time, the state of links, disk and memory, and the effects
//! that they ask for.

use std::collections::VecDeque;

use leveret_proto::{
    ConsumerId, Epoch, IdSet, NodeId, QueueId,
    journal::record,
    queue::{DeathReason, Delivery, DirectReply, Frame, Run, frame::Body, reply::Answer},
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{metadata::state::Queue, placement::Step};

/// How many of a shard's queues may fetch a backlog at once.
const FETCH_SLOTS: usize = 8;

#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    /// For time-outs. Never goes back.
    pub ms: u64,
    /// For message expiry, which has to count across nodes and restarts.
    pub unix_ms: u64,
}

/// Numbers a shard's batches of journal records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

/// Where a connection's events go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Port(pub u64);

/// Chosen by the caller of a request, to recognise its reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Token(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Deleted,
    /// No leader answered in time. The request may still have taken effect.
    Unavailable,
}

#[derive(Debug)]
pub enum Event {
    Replied(Token, Result<Answer, Failure>),
    Delivered(Delivery),
    /// A gated consumer could take this many messages.
    Wants(ConsumerId, u32),
    /// The consumer's grant has been used or given up.
    Spent(ConsumerId),
    /// The queue is deleted or out of reach.
    Cancelled(ConsumerId),
    FailedOver(ConsumerId),
    DirectReply(DirectReply),
}

#[derive(Clone, Debug)]
pub struct Read {
    pub queue: QueueId,
    pub ids: IdSet,
    pub max_bytes: usize,
    pub(crate) epoch: Epoch,
    /// How many repairs the copy had had. A later one may have mended what this read finds damaged.
    pub(crate) repairs: u64,
    pub(crate) purpose: Purpose,
    /// Until this is synced, a message that is not found may merely be unwritten.
    pub(crate) unsure_until: Option<Ticket>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Purpose {
    /// The leader's own work.
    Head,
    /// A peer has asked for the messages, on this stream.
    Fill(NodeId, u64),
    Browse(Caller),
}

/// Who waits for the answer to a request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Caller {
    pub node: NodeId,
    pub stream: u64,
    pub sequence: u64,
}

/// These stay in their queue until `Input::Buried` names them.
#[derive(Debug)]
pub struct DeadLetters {
    pub queue: std::sync::Arc<Queue>,
    pub reason: DeathReason,
    pub run: Run,
}

#[derive(Default)]
pub struct Effects {
    pub frames: Vec<(NodeId, Frame)>,
    pub records: Vec<(QueueId, record::Kind)>,
    /// Sync these records and all before them, and then report this ticket.
    pub sync: Option<Ticket>,
    pub reads: Vec<Read>,
    pub events: Vec<(Port, Event)>,
    pub dead_letters: Vec<DeadLetters>,
    pub steps: Vec<(QueueId, u64, Step)>,
    pub deletions: Vec<QueueId>,
}

impl Effects {
    /// Leaves room for as many again: a busy shard's turns are alike, and growing costs copies.
    pub fn take(&mut self) -> Self {
        let next = Self {
            frames: Vec::with_capacity(self.frames.len()),
            records: Vec::with_capacity(self.records.len()),
            events: Vec::with_capacity(self.events.len()),
            ..Self::default()
        };
        std::mem::replace(self, next)
    }
}

/// Bytes of messages in a shard's memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct Memory {
    /// Also on disk.
    pub cached: usize,
    /// Transient, and only here.
    pub pinned: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum Link {
    Up,
    DownSince(u64),
}

pub struct Context {
    pub node: NodeId,
    pub boot: u64,
    pub now: Now,
    pub out: Effects,
    pub memory: Memory,
    pub budget: Memory,
    pub synced: Ticket,
    /// Queues whose records wait behind a large message, and the last ticket that counts for each.
    pub held_back: Vec<(QueueId, Ticket)>,
    /// When the disk last finished a sync or had none to do.
    pub disk_progress_ms: u64,
    /// Frames from this node to itself.
    pub local: VecDeque<Frame>,
    /// Queues to wake when a ticket is synced.
    pub sync_waiters: VecDeque<(Ticket, QueueId)>,
    /// Queues to look at again in this turn.
    pub woken: Vec<QueueId>,
    pub links: FxHashMap<NodeId, Link>,
    /// The members that are up, by the metadata.
    pub up: Vec<NodeId>,
    /// In this turn a client has asked for more than a settle.
    pub asked: bool,
    /// The node is about to exit.
    pub stopping: bool,
    started_ms: u64,
    last_ticket: Ticket,
    last_serial: u64,
    fetching: FxHashSet<QueueId>,
    fetch_waiters: VecDeque<QueueId>,
    fetch_waiting: FxHashSet<QueueId>,
}

impl Context {
    pub fn new(node: NodeId, boot: u64, budget: Memory, now: Now) -> Self {
        Self {
            node,
            boot,
            now,
            out: Effects::default(),
            memory: Memory::default(),
            budget,
            synced: Ticket(0),
            held_back: Vec::new(),
            disk_progress_ms: now.ms,
            local: VecDeque::new(),
            sync_waiters: VecDeque::new(),
            woken: Vec::new(),
            links: FxHashMap::from_iter([(node, Link::Up)]),
            up: Vec::new(),
            asked: false,
            stopping: false,
            started_ms: now.ms,
            last_ticket: Ticket(0),
            last_serial: 0,
            fetching: FxHashSet::default(),
            fetch_waiters: VecDeque::new(),
            fetch_waiting: FxHashSet::default(),
        }
    }

    /// A number above 0 and above all that this shard has given out.
    pub fn serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    pub fn link_down_since(&self, node: NodeId) -> Option<u64> {
        match self.links.get(&node) {
            Some(Link::Up) => None,
            Some(Link::DownSince(since)) => Some(*since),
            None => Some(self.started_ms),
        }
    }

    pub fn send(&mut self, to: NodeId, queue: &Queue, stream: u64, body: Body) {
        let (version, epoch) = (queue.placement.version, queue.placement.epoch);
        let frame = Frame { queue: queue.id, version, epoch, stream, body: Some(body) };
        if to == self.node { self.local.push_back(frame) } else { self.out.frames.push((to, frame)) }
    }

    pub fn is_synced(&self, queue: QueueId, ticket: Ticket) -> bool {
        ticket
            <= self.held_back.iter().find(|(held, _)| *held == queue).map_or(self.synced, |(_, last)| *last)
    }

    /// The ticket that covers everything journalled so far.
    pub fn request_sync(&mut self) -> Ticket {
        *self.out.sync.get_or_insert_with(|| {
            if self.synced == self.last_ticket {
                self.disk_progress_ms = self.now.ms;
            }
            self.last_ticket.0 += 1;
            self.last_ticket
        })
    }

    /// If no slot is free, the queue is woken when one is.
    pub fn begin_fetch(&mut self, queue: QueueId) -> bool {
        let free = self.fetching.len() < FETCH_SLOTS;
        if free {
            self.fetching.insert(queue);
        } else if self.fetch_waiting.insert(queue) {
            self.fetch_waiters.push_back(queue);
        }
        free
    }

    pub fn end_fetch(&mut self, queue: QueueId) {
        self.fetching.remove(&queue);
    }

    /// A queue that has waited for a fetch slot, if one is free.
    pub fn next_fetcher(&mut self) -> Option<QueueId> {
        let queue = self.fetch_waiters.pop_front_if(|_| self.fetching.len() < FETCH_SLOTS)?;
        self.fetch_waiting.remove(&queue);
        Some(queue)
    }
}
