//! Opening a connection to a peer.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hyper_util::rt::TokioIo;
use leveret_proto::NodeId;
use leveret_proto::control::Hello;
use leveret_proto::control::control_client::ControlClient;
use tokio::net::TcpStream;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Response, Status};

use super::socket::Socket;
use super::{Card, FRAME_BYTES, Failure, KEEP_ALIVE, Purpose, Transport, WINDOW_BYTES, tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// A name server may take several seconds over a lost packet.
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(10);

/// The pauses between failed attempts: short at first, since most failures are a restart.
#[derive(Default)]
pub(crate) struct Backoff {
    failures: u32,
}

impl Backoff {
    pub async fn pause(&mut self) {
        self.failures = (self.failures + 1).min(7);
        tokio::time::sleep(Duration::from_millis(2 << self.failures)).await;
    }
}

impl Transport {
    /// Makes one call to whichever node is at an address. An empty call only asks who it is.
    pub async fn introduce(self: &Arc<Self>, address: &str, call: Bytes) -> Result<(Hello, Bytes), Failure> {
        let card = Card { name: address.to_owned(), address: address.to_owned() };
        let mut client = ControlClient::new(self.dial(&card, Purpose::Other).await?);
        let response = client.introduce(self.request(None, self.frame(0, call))).await;
        let (hello, frame) = self.response(&card, response)?;
        self.note_address(&hello);
        Ok((hello, frame.body))
    }

    pub(super) fn note_address(self: &Arc<Self>, hello: &Hello) {
        if self.identity.cluster() == Some(NodeId(hello.cluster)) && hello.node != self.identity.node.0 {
            self.peer(NodeId(hello.node)).announce(&hello.address);
        }
    }

    /// The channel has one connection and never reconnects: its streams end with it.
    pub(super) async fn dial(&self, card: &Card, purpose: Purpose) -> Result<Channel, Failure> {
        let overridden = self.dial_overrides.get(&card.address).or(self.dial_overrides.get(&card.name));
        let socket = connect(overridden.unwrap_or(&card.address)).await?;
        let stream = self.tls.connect(socket, purpose).await.map_err(|error| {
            if tls::secret_differs(&error) {
                self.complain(format!(
                    "cannot connect to {}: its cluster secret differs from ours",
                    card.name
                ));
                return Failure::Refused("its cluster secret differs".to_owned());
            }
            classify(error)
        })?;
        let mut stream = Some(TokioIo::new(stream));
        let connector = tower::service_fn(move |_| {
            std::future::ready(stream.take().ok_or(io::Error::from(io::ErrorKind::NotConnected)))
        });
        Endpoint::from_static("http://peer")
            .max_frame_size(FRAME_BYTES)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .http2_keep_alive_interval(KEEP_ALIVE)
            .connect_with_connector(connector)
            .await
            .map_err(|error| Failure::Unreachable(error.to_string()))
    }

    pub(super) fn request<T>(&self, to: Option<NodeId>, message: T) -> Request<T> {
        let mut request = Request::new(message);
        self.identity.sign(request.metadata_mut(), to);
        request
    }

    pub(super) fn response<T>(
        &self,
        card: &Card,
        response: Result<Response<T>, Status>,
    ) -> Result<(Hello, T), Failure> {
        let refused = |reason: String| {
            self.complain(format!("cannot connect to {}: {reason}", card.name));
            Failure::Refused(reason)
        };
        match response {
            Ok(response) => {
                Ok((self.identity.verify(response.metadata()).map_err(refused)?, response.into_inner()))
            }
            Err(status) if status.code() == Code::FailedPrecondition => {
                Err(refused(status.message().to_owned()))
            }
            Err(status) => Err(Failure::Unreachable(status.message().to_owned())),
        }
    }
}

/// Resolves the name anew each time, since a restarted peer may have another IP address.
async fn connect(address: &str) -> Result<Socket, Failure> {
    let timed_out = |_| io::Error::from(io::ErrorKind::TimedOut);
    let resolved = tokio::time::timeout(RESOLVE_TIMEOUT, tokio::net::lookup_host(address)).await;
    let mut failure = io::Error::other("the name has no address");
    for candidate in resolved.map_err(timed_out).flatten().map_err(classify)? {
        let attempt = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(candidate)).await;
        match attempt.map_err(timed_out).flatten().and_then(Socket::new) {
            Ok(socket) => return Ok(socket),
            Err(error) => failure = error,
        }
    }
    Err(classify(failure))
}

/// Only an answer from the other side is a refusal. A time-out or a local error proves nothing.
fn classify(error: io::Error) -> Failure {
    use io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, UnexpectedEof};
    match error.kind() {
        ConnectionRefused => Failure::Refused("it refuses connections".to_owned()),
        ConnectionReset | BrokenPipe | UnexpectedEof => Failure::Refused("it drops connections".to_owned()),
        _ => Failure::Unreachable(error.to_string()),
    }
}
