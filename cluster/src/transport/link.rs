//! The data link between two members: one stream, so that both directions break together.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;

use futures::{Stream, StreamExt};
use leveret_proto::NodeId;
use leveret_proto::queue::Batch;
use leveret_proto::queue::queues_client::QueuesClient;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;

use super::{Backoff, Failure, MAX_MESSAGE_BYTES, Peer, Purpose, Transport};

/// Receives the data links of this node. No method may block.
///
/// For one peer the calls come in order: `up`, any number of `receive`, `down`, `up` again. A link exists
/// only while the state that the observer was last given has both ends up, in their present boots.
pub trait LinkHandler: Send + Sync + 'static {
    fn up(&self, peer: NodeId, sender: LinkSender);
    fn receive(&self, peer: NodeId, batch: Batch);
    fn down(&self, peer: NodeId);
}

/// The sending half of one link. It does not follow the peer to its next link.
#[derive(Clone, Debug)]
pub struct LinkSender(mpsc::UnboundedSender<Batch>);

impl LinkSender {
    /// Queues without a bound. Once the link is dead, the batch is dropped.
    pub fn send(&self, batch: Batch) {
        let _ = self.0.send(batch);
    }
}

/// Ends the outgoing stream when dropped, however many senders the handler still holds.
pub(super) struct Outlet {
    sender: LinkSender,
    _open: oneshot::Sender<()>,
}

impl Outlet {
    pub fn new() -> (Self, impl Stream<Item = Batch> + Send + 'static) {
        let (sender, batches) = mpsc::unbounded_channel();
        let (_open, closed) = oneshot::channel();
        (Self { sender: LinkSender(sender), _open }, UnboundedReceiverStream::new(batches).take_until(closed))
    }
}

pub(super) struct Link {
    pub boot: u64,
    pub incoming: Streaming<Batch>,
    pub outlet: Outlet,
}

/// The only caller of the handler for this peer, which is what keeps the calls in order.
pub(super) async fn maintain(
    transport: Arc<Transport>,
    peer: Arc<Peer>,
    mut accepted: mpsc::UnboundedReceiver<Link>,
) {
    let mut linkable = transport.linkable.subscribe();
    let mut successor = None;
    loop {
        let link = match successor.take() {
            Some(link) => link,
            None if transport.identity.node < peer.id => dial(&transport, &peer, &mut linkable).await,
            None => match accepted.recv().await {
                Some(link) => link,
                None => return,
            },
        };
        let Link { boot, mut incoming, outlet } = link;
        if linkable.borrow().get(&peer.id) != Some(&boot) {
            continue;
        }
        let _up = Up::announce(&*transport.links, peer.id, outlet.sender.clone());
        let receive = async {
            loop {
                match incoming.message().await {
                    Ok(Some(batch)) => transport.links.receive(peer.id, batch),
                    Ok(None) => return "the peer closed it".to_owned(),
                    Err(status) => return root_cause(&status),
                }
            }
        };
        let reason = tokio::select! {
            reason = receive => reason,
            _ = linkable.wait_for(|boots| boots.get(&peer.id) != Some(&boot)) => "one end is down".to_owned(),
            link = accepted.recv() => {
                successor = link;
                "the peer opened another".to_owned()
            }
        };
        tracing::info!("the data link to {} ended: {reason}", peer.name());
    }
}

fn root_cause(error: &dyn Error) -> String {
    match error.source() {
        Some(source) => root_cause(source),
        // rustls words this at length, and HTTP/2 passes on only the text.
        None if error.to_string().contains("close_notify") => "the connection was closed".to_owned(),
        None => error.to_string(),
    }
}

/// Pairs `up` with `down`, also when the task is stopped.
struct Up<'a>(&'a dyn LinkHandler, NodeId);

impl<'a> Up<'a> {
    fn announce(handler: &'a dyn LinkHandler, peer: NodeId, sender: LinkSender) -> Self {
        handler.up(peer, sender);
        Self(handler, peer)
    }
}

impl Drop for Up<'_> {
    fn drop(&mut self) {
        self.0.down(self.1);
    }
}

async fn dial(
    transport: &Transport,
    peer: &Peer,
    linkable: &mut watch::Receiver<BTreeMap<NodeId, u64>>,
) -> Link {
    let mut backoff = Backoff::default();
    loop {
        let _ = linkable.wait_for(|boots| boots.contains_key(&peer.id)).await;
        let boot = linkable.borrow().get(&peer.id).copied();
        match open(transport, peer).await {
            Ok(link) if Some(link.boot) == boot => return link,
            Ok(_) => tracing::debug!("{} has restarted and is not up yet", peer.name()),
            Err(failure) => tracing::debug!("cannot open a data link to {}: {failure}", peer.name()),
        }
        tokio::select! {
            () = backoff.pause() => {}
            _ = linkable.wait_for(|boots| boots.get(&peer.id).copied() != boot) => {}
        }
    }
}

async fn open(transport: &Transport, peer: &Peer) -> Result<Link, Failure> {
    let card = peer.card().ok_or(Failure::Unreachable("its address is unknown".to_owned()))?;
    let mut client = QueuesClient::new(transport.dial(&card, Purpose::Other).await?)
        .max_decoding_message_size(MAX_MESSAGE_BYTES);
    let (outlet, outgoing) = Outlet::new();
    let (hello, incoming) =
        transport.response(&card, client.link(transport.request(Some(peer.id), outgoing)).await)?;
    Ok(Link { boot: hello.boot, incoming, outlet })
}
