//! What the channels of one connection share: the client's identity, the output, and the way to queues.

use std::{ops::Range, sync::Arc};

use futures::{future::BoxFuture, stream::FuturesUnordered};
use leveret_cluster::{
    Client,
    context::Token,
    metadata::state::{Name, Owner, User},
};
use leveret_proto::{
    ConsumerId, QueueId,
    amqp::{
        Method,
        frame::{write_content, write_method},
    },
    message::Message,
    queue::request,
};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{
    errors::Result,
    handshake::Terms,
    listener::Shared,
    topology::Outcome,
    visitor::{TopicPatterns, Visitor},
};
use crate::{alarms::Raised, batcher::Batcher, registry::Registration, routing::Targets};

/// What a publish to one queue costs beyond its bytes, while it is unconfirmed.
const PUBLISH_OVERHEAD_BYTES: usize = 512;

/// A channel's number, and which of the channels that have had that number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ChannelId {
    pub number: u16,
    pub serial: u64,
}

impl From<ChannelId> for u64 {
    fn from(id: ChannelId) -> Self {
        (id.serial << 16) | Self::from(id.number)
    }
}

impl From<u64> for ChannelId {
    fn from(packed: u64) -> Self {
        Self { number: packed as u16, serial: packed >> 16 }
    }
}

/// Why a channel awaits a queue's reply.
pub enum Errand {
    Publish(Publishing),
    Subscribe {
        consumer: ConsumerId,
        no_wait: bool,
    },
    Cancel {
        consumer: ConsumerId,
        no_wait: bool,
    },
    /// A cancel that the client did not ask for.
    Dismiss(ConsumerId),
    Get(ConsumerId),
    /// Only a close or a commit waits for it. Meanwhile it takes this much of the connection's window.
    Quiet {
        bytes: usize,
    },
}

pub struct Publishing {
    pub tags: SmallVec<[Range<u64>; 1]>,
    /// How many of the first messages every queue so far has accepted.
    pub accepted: u64,
    pub count: u64,
    pub unanswered: usize,
    pub bytes: usize,
}

pub struct Session {
    pub shared: Arc<Shared>,
    pub visitor: Visitor,
    pub registration: Registration,
    pub alarm: Raised,
    pub tracing: bool,
    pub topic_patterns: TopicPatterns,
    /// As of the last `refresh`.
    user: Option<Arc<User>>,
    pub terms: Terms,
    pub client: Client,
    pub output: Output,
    pub batcher: Batcher,
    /// By exchange and routing key, for the present state. An entry also says that publishing is allowed.
    pub routes: FxHashMap<Vec<u8>, Arc<Targets>>,
    pub errands: FxHashMap<Token, (ChannelId, Errand)>,
    pub operations: FuturesUnordered<BoxFuture<'static, (ChannelId, Result<Outcome>)>>,
    /// The channel number of each holder of deliveries.
    pub holders: FxHashMap<ConsumerId, u16>,
    /// Every exclusive queue that this connection may have made.
    pub exclusive_queues: Vec<Name>,
    pub unconfirmed_bytes: usize,
    /// What has come of messages that are not whole yet.
    pub unfinished_bytes: usize,
    last_token: u64,
}

impl Session {
    pub fn new(shared: Arc<Shared>, terms: Terms, registration: Registration) -> Self {
        let cluster = shared.cluster.clone();
        let client = cluster.client();
        let owner = Owner { node: cluster.node, boot: cluster.boot, connection: client.port().0 };
        let (state, user, vhost) = (cluster.metadata.state(), terms.user.clone(), terms.vhost.clone());
        Self {
            visitor: Visitor { declares_on: cluster.node, cluster, state, user, vhost, owner },
            shared,
            registration,
            alarm: Raised::default(),
            tracing: false,
            topic_patterns: TopicPatterns::default(),
            user: None,
            terms,
            client,
            output: Output::default(),
            batcher: Batcher::default(),
            routes: FxHashMap::default(),
            errands: FxHashMap::default(),
            operations: FuturesUnordered::new(),
            holders: FxHashMap::default(),
            exclusive_queues: Vec::new(),
            unconfirmed_bytes: 0,
            unfinished_bytes: 0,
            last_token: 0,
        }
    }

    /// Returns whether the user's rights may have changed.
    pub fn refresh(&mut self) -> bool {
        let state = self.visitor.cluster.metadata.state();
        if Arc::ptr_eq(&state, &self.visitor.state) && self.user.is_some() {
            return false;
        }
        let user = state.users.get(&self.visitor.user).cloned();
        self.visitor.state = state;
        self.routes.clear();
        self.tracing = self.visitor.vhost().is_ok_and(|vhost| vhost.tracing);
        let known = std::mem::replace(&mut self.user, user);
        known.as_ref().map(Arc::as_ptr) != self.user.as_ref().map(Arc::as_ptr) || known.is_none()
    }

    /// A client that sets no frame size may send a whole message in one.
    pub fn frame_limit(&self) -> u32 {
        if self.terms.frame_max == 0 {
            self.shared.settings.rules.max_message_bytes.max(1 << 20) as u32
        } else {
            self.terms.frame_max
        }
    }

    pub fn send(&mut self, channel: u16, method: &Method<'_>) {
        write_method(self.output.buffer(), channel, method);
    }

    /// A method and the message that it carries.
    pub fn send_with(&mut self, channel: u16, method: &Method<'_>, message: &Message<'_>) {
        self.send(channel, method);
        write_content(self.output.buffer(), channel, message.properties, message.body, self.terms.frame_max);
    }

    pub fn ask(&mut self, channel: ChannelId, queue: QueueId, kind: request::Kind, errand: Errand) {
        self.last_token += 1;
        self.errands.insert(Token(self.last_token), (channel, errand));
        self.client.request(queue, kind, Some(Token(self.last_token)));
    }

    pub fn is_window_full(&self) -> bool {
        self.unconfirmed_bytes >= self.shared.budget.window()
    }

    /// Turns the gathered messages into requests. Whatever must come after them has to call this first.
    pub fn send_publishes(&mut self) {
        for mut group in self.batcher.drain() {
            self.last_token += 1;
            let (token, publish, queues) =
                (Token(self.last_token), group.take_publish(), &group.targets.queues);
            let bytes = publish.data.len() + queues.len() * PUBLISH_OVERHEAD_BYTES;
            let count = publish.count.into();
            self.unconfirmed_bytes += bytes;
            for target in queues {
                self.client.request(target.queue, request::Kind::Publish(publish.clone()), Some(token));
            }
            let publishing =
                Publishing { tags: group.numbers, accepted: count, count, unanswered: queues.len(), bytes };
            self.errands.insert(token, (group.sender.into(), Errand::Publish(publishing)));
        }
    }

    pub fn note_exclusive_queue(&mut self, name: Name) {
        // Pruning whenever the list is about to grow keeps it flat under churn.
        if self.exclusive_queues.len() == self.exclusive_queues.capacity() && self.operations.is_empty() {
            let Visitor { state, vhost, .. } = &self.visitor;
            self.exclusive_queues.retain(|name| state.queue(vhost, name).is_some());
            self.exclusive_queues.sort_unstable();
            self.exclusive_queues.dedup();
            self.exclusive_queues.reserve(self.exclusive_queues.len());
        }
        self.exclusive_queues.push(name);
    }
}

/// Bytes for the socket.
#[derive(Default)]
pub struct Output {
    bytes: Vec<u8>,
    written: usize,
    /// At most this much of the unwritten bytes is deliveries, which have windows of their own.
    pub delivery_bytes: usize,
}

impl Output {
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }

    pub fn unwritten(&self) -> &[u8] {
        &self.bytes[self.written..]
    }

    pub fn advance(&mut self, count: usize) {
        self.written += count;
        if self.written * 2 >= self.bytes.len() {
            super::copying(self.unwritten().len(), || {
                drop(self.bytes.drain(..std::mem::take(&mut self.written)))
            });
        }
        self.delivery_bytes = self.delivery_bytes.min(self.unwritten().len());
    }

    pub fn shrink(&mut self) {
        if self.bytes.is_empty() {
            self.bytes = Vec::new();
        }
    }
}
