//! The control session that this node keeps open to one peer. One stream carries all calls, which costs
//! far less than a stream for each.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use leveret_proto::control::Frame;
use leveret_proto::control::control_client::ControlClient;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;

use super::peer::{Contact, Peer};
use super::{Backoff, Card, Failure, MAX_MESSAGE_BYTES, Purpose, Transport};
use crate::tasks::lock;

/// A peer that has not answered anything for this long is pinged.
const PING_AFTER: Duration = Duration::from_millis(250);
const QUICK_REDIAL_INTERVAL: Duration = Duration::from_millis(100);

/// Dropping it ends the stream and fails the calls that wait.
pub(super) struct Session {
    frames: mpsc::UnboundedSender<Frame>,
    next_call: AtomicU64,
    waiting: Mutex<HashMap<u64, oneshot::Sender<Bytes>>>,
}

impl Session {
    pub fn call(&self, transport: &Transport, body: Bytes) -> oneshot::Receiver<Bytes> {
        let call = self.next_call.fetch_add(1, Ordering::Relaxed);
        let (sender, reply) = oneshot::channel();
        lock(&self.waiting).insert(call, sender);
        self.send(transport.frame(call, body));
        reply
    }

    pub fn send(&self, frame: Frame) {
        let _ = self.frames.send(frame);
    }
}

pub(super) async fn maintain(transport: Arc<Transport>, peer: Arc<Peer>) {
    let mut whereabouts = peer.whereabouts.subscribe();
    let mut backoff = Backoff::default();
    let mut next_quick_redial = Instant::now();
    loop {
        let _ = whereabouts.wait_for(|whereabouts| whereabouts.is_member()).await;
        let Some(card) = peer.card() else { continue };
        match open(&transport, &peer, &card).await {
            Ok((session, replies)) => {
                let _open = OpenSession::publish(&transport, &peer, &session);
                tokio::select! {
                    () = read_replies(&transport, &peer, &session, replies) => {}
                    _ = whereabouts.wait_for(|whereabouts| !whereabouts.is_member()) => {}
                }
                backoff = Backoff::default();
                // Dialling again at once tells a dead peer from a broken connection.
                if Instant::now() >= next_quick_redial {
                    next_quick_redial = Instant::now() + QUICK_REDIAL_INTERVAL;
                    continue;
                }
            }
            Err(Failure::Refused(reason)) => {
                peer.contact.send_replace(Contact::Refused(reason));
                transport.contact_changed.notify_one();
            }
            Err(Failure::Unreachable(reason)) => {
                tracing::debug!("cannot reach {}: {reason}", card.name);
                peer.contact.send_replace(Contact::Dialling);
            }
        }
        tokio::select! {
            () = backoff.pause() => {}
            () = peer.redial.notified() => {}
        }
    }
}

/// Withdraws the session when its task moves on or is stopped.
struct OpenSession<'a>(&'a Peer);

impl<'a> OpenSession<'a> {
    fn publish(transport: &Transport, peer: &'a Peer, session: &Arc<Session>) -> Self {
        peer.replies.fetch_add(1, Ordering::Relaxed);
        peer.contact.send_replace(Contact::Open(session.clone()));
        transport.contact_changed.notify_one();
        Self(peer)
    }
}

impl Drop for OpenSession<'_> {
    fn drop(&mut self) {
        self.0.contact.send_replace(Contact::Dialling);
    }
}

async fn open(
    transport: &Transport,
    peer: &Peer,
    card: &Card,
) -> Result<(Arc<Session>, Streaming<Frame>), Failure> {
    let mut client = ControlClient::new(transport.dial(card, Purpose::Control).await?)
        .max_decoding_message_size(MAX_MESSAGE_BYTES);
    let (frames, outgoing) = mpsc::unbounded_channel();
    let request = transport.request(Some(peer.id), UnboundedReceiverStream::new(outgoing));
    let (_, replies) = transport.response(card, client.session(request).await)?;
    Ok((Arc::new(Session { frames, next_call: AtomicU64::new(1), waiting: Mutex::default() }), replies))
}

async fn read_replies(transport: &Transport, peer: &Peer, session: &Session, mut replies: Streaming<Frame>) {
    loop {
        match timeout(PING_AFTER, replies.message()).await {
            Ok(Ok(Some(frame))) => {
                peer.replies.fetch_add(1, Ordering::Relaxed);
                peer.note_applied(frame.applied);
                if let Some(caller) = lock(&session.waiting).remove(&frame.call) {
                    let _ = caller.send(frame.body);
                }
            }
            Ok(_) => return,
            Err(_) => drop(session.call(transport, Bytes::new())),
        }
    }
}
