//! What this node knows of one other node, across connections.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use leveret_proto::NodeId;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, mpsc, watch};
use tonic::transport::Channel;

use super::link::Link;
use super::session::Session;
use super::{Failure, Transport};
use crate::tasks::lock;

/// How long a call waits for a session that is being dialled.
const SESSION_PATIENCE: Duration = Duration::from_millis(250);

/// A member's name and advertised address.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Card {
    pub name: String,
    pub address: String,
}

#[derive(Clone, Default)]
pub(super) enum Contact {
    #[default]
    Dialling,
    Open(Arc<Session>),
    Refused(String),
}

#[derive(Default)]
pub(super) struct Whereabouts {
    /// `None` while the peer is not a member.
    listed: Option<Card>,
    /// What the peer itself last said. Members that moved need this to form the majority that lists it.
    announced: Option<String>,
}

impl Whereabouts {
    pub fn is_member(&self) -> bool {
        self.listed.is_some()
    }
}

pub(crate) struct Peer {
    pub id: NodeId,
    pub(super) whereabouts: watch::Sender<Whereabouts>,
    pub(super) contact: watch::Sender<Contact>,
    pub(super) redial: Notify,
    pub(super) accepted_links: mpsc::UnboundedSender<Link>,
    pub(super) replies: AtomicU64,
    /// When its last call came, or else when this node first knew of it.
    called_at: Mutex<Instant>,
    pub(super) query_channel: Mutex<Option<Channel>>,
    applied: watch::Sender<u64>,
    replies_held: AtomicU64,
}

/// While it lives, the peer is about to get a reply, which makes a report needless.
pub(crate) struct HeldReply<'a>(&'a Peer);

impl Drop for HeldReply<'_> {
    fn drop(&mut self) {
        self.0.replies_held.fetch_sub(1, Ordering::SeqCst);
    }
}

impl Peer {
    pub(super) fn new(id: NodeId) -> (Arc<Self>, mpsc::UnboundedReceiver<Link>) {
        let (accepted_links, links) = mpsc::unbounded_channel();
        let peer = Self {
            id,
            whereabouts: watch::Sender::default(),
            contact: watch::Sender::default(),
            redial: Notify::new(),
            accepted_links,
            replies: AtomicU64::new(0),
            called_at: Mutex::new(Instant::now()),
            query_channel: Mutex::default(),
            applied: watch::Sender::default(),
            replies_held: AtomicU64::new(0),
        };
        (Arc::new(peer), links)
    }

    /// Fails when the session breaks, which silence also causes. An empty call is a ping.
    pub async fn call(&self, transport: &Transport, body: Bytes) -> Result<Bytes, Failure> {
        let lost = || Failure::Unreachable(format!("no connection to {}", self.name()));
        let session = self.session().await.ok_or_else(lost)?;
        let reply = session.call(transport, body);
        drop(session);
        reply.await.map_err(|_| lost())
    }

    /// Tells the peer how far this node has applied, if it is connected.
    pub fn report_applied(&self, transport: &Transport) {
        if self.replies_held.load(Ordering::SeqCst) == 0
            && let Contact::Open(session) = &*self.contact.borrow()
        {
            session.send(transport.frame(0, Bytes::new()));
        }
    }

    pub fn hold_reply(&self) -> HeldReply<'_> {
        self.replies_held.fetch_add(1, Ordering::SeqCst);
        HeldReply(self)
    }

    /// How many metadata entries the peer is known to have applied.
    pub fn applied(&self) -> u64 {
        *self.applied.borrow()
    }

    pub async fn wait_for_applied(&self, count: u64) {
        let _ = self.applied.subscribe().wait_for(|&applied| applied >= count).await;
    }

    /// Rises whenever the peer answers.
    pub fn replies(&self) -> u64 {
        self.replies.load(Ordering::Relaxed)
    }

    /// No call of the peer's has been acted on within this time.
    pub fn silence(&self) -> Duration {
        lock(&self.called_at).elapsed()
    }

    pub(super) fn note_call(&self) {
        *lock(&self.called_at) = Instant::now();
    }

    pub fn is_connected(&self) -> bool {
        matches!(*self.contact.borrow(), Contact::Open(_))
    }

    pub async fn wait_for_connection(&self) {
        let _ = self.contact.subscribe().wait_for(|contact| matches!(contact, Contact::Open(_))).await;
    }

    /// Why the last dial was refused, if it was.
    pub fn refusal(&self) -> Option<String> {
        match &*self.contact.borrow() {
            Contact::Refused(reason) => Some(reason.clone()),
            _ => None,
        }
    }

    pub fn name(&self) -> String {
        self.card().map_or_else(|| self.id.to_string(), |card| card.name)
    }

    async fn session(&self) -> Option<Arc<Session>> {
        if !self.is_connected() {
            tokio::time::timeout(SESSION_PATIENCE, self.wait_for_connection()).await.ok()?;
        }
        match &*self.contact.borrow() {
            Contact::Open(session) => Some(session.clone()),
            _ => None,
        }
    }

    pub(super) fn card(&self) -> Option<Card> {
        let whereabouts = self.whereabouts.borrow();
        let Card { name, address } = whereabouts.listed.clone()?;
        Some(Card { name, address: whereabouts.announced.clone().unwrap_or(address) })
    }

    pub(super) fn set_card(&self, card: Option<&Card>) {
        self.whereabouts.send_if_modified(|whereabouts| {
            let changed = whereabouts.listed.as_ref() != card;
            if changed && whereabouts.is_member() {
                whereabouts.announced = None;
            }
            whereabouts.listed = card.cloned();
            changed
        });
    }

    /// The peer has just spoken from this address, so a dial is likely to work.
    pub(super) fn announce(&self, address: &str) {
        self.whereabouts.send_modify(|whereabouts| whereabouts.announced = Some(address.to_owned()));
        self.redial.notify_one();
    }

    pub(super) fn note_applied(&self, count: u64) {
        self.applied.send_if_modified(|applied| std::mem::replace(applied, count.max(*applied)) < count);
    }
}
