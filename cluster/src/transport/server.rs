//! The cluster listener: accepts introductions, control sessions and data links.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use leveret_proto::NodeId;
use leveret_proto::control::control_server::{Control, ControlServer};
use leveret_proto::control::{Frame, Hello};
use leveret_proto::queue::Batch;
use leveret_proto::queue::queues_server::{Queues, QueuesServer};
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::metadata::MetadataMap;
use tonic::transport::Server;
use tonic::{Request, Response, Status, Streaming};

use super::link::{Link, Outlet};
use super::socket::Socket;
use super::{CallHandler, FRAME_BYTES, KEEP_ALIVE, MAX_MESSAGE_BYTES, Purpose, Transport, WINDOW_BYTES, tls};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// The dialler may have applied the entry that allows a link a moment before this node.
const LINK_PATIENCE: Duration = Duration::from_secs(1);

type Accepted = tokio_rustls::server::TlsStream<Socket>;
type Entrance = mpsc::UnboundedSender<Accepted>;

impl Transport {
    pub fn serve(
        self: &Arc<Self>,
        listener: std::net::TcpListener,
        calls: Arc<dyn CallHandler>,
    ) -> io::Result<()> {
        listener.set_nonblocking(true)?;
        let _on_workers = self.workers.enter();
        let (listener, service) =
            (TcpListener::from_std(listener)?, Service { transport: self.clone(), calls });
        let (control, other) =
            (self.serve_on(&self.tasks.runtime, service.clone()), self.serve_on(&self.workers, service));
        self.tasks.spawn_on(&self.workers, self.clone().accept(listener, control, other));
        Ok(())
    }

    fn serve_on(&self, runtime: &Handle, service: Service) -> Entrance {
        let (entrance, connections) = mpsc::unbounded_channel();
        let connections =
            UnboundedReceiverStream::new(connections).filter_map(async |mut stream: Accepted| {
                // The peer dials again.
                stream.get_mut().0.move_here().ok().map(|()| io::Result::Ok(stream))
            });
        let server = Server::builder()
            .max_frame_size(FRAME_BYTES)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .http2_keepalive_interval(Some(KEEP_ALIVE))
            .add_service(ControlServer::new(service.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES))
            .add_service(QueuesServer::new(service).max_decoding_message_size(MAX_MESSAGE_BYTES))
            .serve_with_incoming_shutdown(connections, self.tasks.stopped());
        // Not aborted with the other tasks: it has to end the connections that peers keep open.
        runtime.spawn(async move {
            if let Err(error) = server.await {
                tracing::error!("the cluster listener failed: {error}");
            }
        });
        entrance
    }

    async fn accept(self: Arc<Self>, listener: TcpListener, control: Entrance, other: Entrance) {
        loop {
            let (stream, from) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    self.complain(format!("cannot accept a peer's connection: {error}"));
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                }
            };
            let (transport, control, other) = (self.clone(), control.clone(), other.clone());
            self.tasks.spawn_on(&self.workers, async move {
                let Ok(socket) = Socket::new(stream) else { return };
                match timeout(HANDSHAKE_TIMEOUT, transport.tls.accept(socket)).await {
                    Ok(Ok((stream, Purpose::Control))) => drop(control.send(stream)),
                    Ok(Ok((stream, Purpose::Other))) => drop(other.send(stream)),
                    Ok(Err(error)) if tls::secret_differs(&error) => transport.complain(format!(
                        "refused a node at {}: its cluster secret differs from ours",
                        from.ip()
                    )),
                    Ok(Err(error)) => tracing::debug!("no TLS handshake with {from}: {error}"),
                    Err(_) => tracing::debug!("no TLS handshake with {from} in time"),
                }
            });
        }
    }
}

#[derive(Clone)]
struct Service {
    transport: Arc<Transport>,
    calls: Arc<dyn CallHandler>,
}

impl Service {
    fn refuse(&self, reason: String) -> Status {
        self.transport.complain(format!("refused a peer: {reason}"));
        Status::failed_precondition(reason)
    }

    fn admit(&self, headers: &MetadataMap) -> Result<Hello, Status> {
        self.transport.identity.verify(headers).map_err(|reason| self.refuse(reason))
    }

    /// An empty node enters the first cluster that calls it by its id, since that one lists it as a member.
    fn admit_member(&self, headers: &MetadataMap) -> Result<Hello, Status> {
        let hello = self.admit(headers)?;
        if hello.to == 0 || hello.cluster == 0 {
            return Err(
                self.refuse(format!("{} did not name the cluster and member that it calls", hello.name))
            );
        }
        match self.transport.identity.enter(NodeId(hello.cluster)) {
            Ok(true) => Ok(hello),
            Ok(false) => Err(self.refuse(format!("{} belongs to another cluster", hello.name))),
            Err(error) => Err(self.refuse(format!("cannot record the cluster's identity: {error}"))),
        }
    }

    fn respond<T>(&self, to: &Hello, message: T) -> Response<T> {
        let mut response = Response::new(message);
        self.transport.identity.sign(response.metadata_mut(), Some(NodeId(to.node)));
        response
    }

    async fn answer(self, from: NodeId, frame: Frame) -> Frame {
        let body =
            if frame.body.is_empty() { Bytes::new() } else { self.calls.answer(from, frame.body).await };
        self.transport.frame(frame.call, body)
    }
}

#[tonic::async_trait]
impl Control for Service {
    type SessionStream = BoxStream<'static, Result<Frame, Status>>;

    async fn introduce(&self, request: Request<Frame>) -> Result<Response<Frame>, Status> {
        let hello = self.admit(request.metadata())?;
        self.transport.note_address(&hello);
        let reply = self.clone().answer(NodeId(hello.node), request.into_inner()).await;
        Ok(self.respond(&hello, reply))
    }

    async fn query(&self, request: Request<Frame>) -> Result<Response<Frame>, Status> {
        let hello = self.admit_member(request.metadata())?;
        let answer = self.transport.answer_query(request.into_inner().body).await;
        let answer = answer.map_err(|failure| Status::unavailable(failure.to_string()))?;
        Ok(self.respond(&hello, self.transport.frame(0, answer)))
    }

    async fn session(
        &self,
        request: Request<Streaming<Frame>>,
    ) -> Result<Response<Self::SessionStream>, Status> {
        let hello = self.admit_member(request.metadata())?;
        self.transport.note_address(&hello);
        let (service, from) = (self.clone(), NodeId(hello.node));
        let peer = self.transport.peer(from);
        // The calls run inside the response stream, without a task for each.
        let replies = request
            .into_inner()
            .try_filter(move |frame| {
                peer.note_call();
                peer.note_applied(frame.applied);
                std::future::ready(frame.call != 0)
            })
            .map_ok(move |frame| service.clone().answer(from, frame).map(Ok))
            .try_buffer_unordered(usize::MAX)
            .take_until(self.transport.tasks.stopped());
        Ok(self.respond(&hello, replies.boxed()))
    }
}

#[tonic::async_trait]
impl Queues for Service {
    type LinkStream = BoxStream<'static, Result<Batch, Status>>;

    async fn link(&self, request: Request<Streaming<Batch>>) -> Result<Response<Self::LinkStream>, Status> {
        let hello = self.admit_member(request.metadata())?;
        let (from, boot) = (NodeId(hello.node), hello.boot);
        let mut linkable = self.transport.linkable.subscribe();
        if timeout(LINK_PATIENCE, linkable.wait_for(|boots| boots.get(&from) == Some(&boot))).await.is_err() {
            return Err(Status::unavailable("one end is not up"));
        }
        let (outlet, outgoing) = Outlet::new();
        let link = Link { boot, incoming: request.into_inner(), outlet };
        self.transport.peer(from).accepted_links.send(link).map_err(|_| Status::unavailable("stopping"))?;
        Ok(self.respond(&hello, outgoing.map(Ok).boxed()))
    }
}
