//! Connections between members: gRPC over TLS that the cluster secret authenticates.
//!
//! Each node dials a control session to every other member, for Raft and liveness. Each pair also has
//! one data link, on a connection of its own, which the lower id dials.

mod dial;
mod hello;
mod link;
mod peer;
mod query;
mod server;
mod session;
mod socket;
mod tls;

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use leveret_proto::NodeId;
use leveret_proto::control::Frame;
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};

pub(crate) use dial::Backoff;
pub(crate) use hello::Identity;
pub use link::{LinkHandler, LinkSender};
pub(crate) use peer::{Card, Peer};
pub use query::QueryHandler;

use crate::tasks::{Tasks, lock};

const MAX_MESSAGE_BYTES: usize = 512 << 20;
const FRAME_BYTES: u32 = 1 << 20;
const WINDOW_BYTES: u32 = 32 << 20;
/// An idle connection carries HTTP/2 pings, so that its socket can tell silence from idleness.
const KEEP_ALIVE: Duration = Duration::from_millis(700);

/// What a connection is for. Its TLS handshake tells, so that the right thread can serve it.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Purpose {
    Control,
    Other,
}

/// Answers the control calls of other nodes.
pub(crate) trait CallHandler: Send + Sync + 'static {
    fn answer(self: Arc<Self>, from: NodeId, call: Bytes) -> BoxFuture<'static, Bytes>;
}

/// Why a peer gave no answer.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// The node that was meant is not at that address, or will not talk to us.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Unreachable(String),
}

pub(crate) struct Transport {
    pub identity: Identity,
    /// Signalled when a session opens or a peer refuses one.
    pub contact_changed: Notify,
    tls: tls::Tls,
    dial_overrides: HashMap<String, String>,
    peers: Mutex<BTreeMap<NodeId, Arc<Peer>>>,
    /// The members that may have a data link, each in one boot.
    linkable: watch::Sender<BTreeMap<NodeId, u64>>,
    links: Arc<dyn LinkHandler>,
    queries: Mutex<Option<QueryHandler>>,
    applied: AtomicU64,
    complaints: hello::Complaints,
    /// On the metadata's thread.
    tasks: Arc<Tasks>,
    /// For everything but control sessions.
    workers: Handle,
}

impl Transport {
    pub fn new(
        identity: Identity,
        secret: &[u8],
        dial_overrides: HashMap<String, String>,
        links: Arc<dyn LinkHandler>,
        tasks: Arc<Tasks>,
        workers: Handle,
    ) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            identity,
            contact_changed: Notify::new(),
            tls: tls::Tls::derive(secret).map_err(io::Error::other)?,
            dial_overrides,
            peers: Mutex::default(),
            linkable: watch::Sender::default(),
            links,
            queries: Mutex::default(),
            applied: AtomicU64::new(0),
            complaints: hello::Complaints::default(),
            tasks,
            workers,
        }))
    }

    /// A peer is dialled only while `set_members` lists it.
    pub fn peer(self: &Arc<Self>, id: NodeId) -> Arc<Peer> {
        let mut peers = lock(&self.peers);
        let peer = peers.entry(id).or_insert_with(|| {
            let (peer, accepted_links) = Peer::new(id);
            self.tasks.spawn(session::maintain(self.clone(), peer.clone()));
            self.tasks.spawn_on(&self.workers, link::maintain(self.clone(), peer.clone(), accepted_links));
            peer
        });
        peer.clone()
    }

    pub fn set_members(self: &Arc<Self>, members: &BTreeMap<NodeId, Card>) {
        for &id in members.keys().filter(|&&id| id != self.identity.node) {
            self.peer(id);
        }
        for (id, peer) in lock(&self.peers).iter() {
            peer.set_card(members.get(id));
        }
    }

    /// Opens data links to these members, each in the given boot, and closes all others.
    pub fn set_linkable(&self, boots: BTreeMap<NodeId, u64>) {
        self.linkable.send_if_modified(|old| std::mem::replace(old, boots) != *old);
    }

    /// Every control frame from now on tells its receiver of this progress.
    pub fn set_applied(&self, applied: u64) {
        self.applied.store(applied, Ordering::SeqCst);
    }

    /// Logs a lasting fault, but not at every retry.
    pub fn complain(&self, complaint: String) {
        self.complaints.log(complaint);
    }

    fn frame(&self, call: u64, body: Bytes) -> Frame {
        Frame { call, applied: self.applied.load(Ordering::SeqCst), body }
    }
}
