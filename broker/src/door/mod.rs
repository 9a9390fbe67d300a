//! What comes before AMQP and HTTP: listening, room for a connection, the PROXY header and TLS.

mod certificate;
pub mod http;
mod lobby;
pub mod proxy;
mod tls;

use std::{
    io,
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{self, Poll, Waker},
    time::Duration,
};

use anyhow::{Context, Result};
pub use certificate::{Certificate, LoginFrom};
pub use lobby::{Lobby, Place, open_sockets};
pub use tls::{Tls, TlsSettings, expiry};
use tokio::{
    io::AsyncWrite,
    net::{TcpListener, TcpSocket, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tracing::{debug, warn};

use crate::{auth::Source, registry::TlsInfo};

/// How long connections have to end by themselves once their door has closed.
const STOP_PATIENCE: Duration = Duration::from_secs(3);

pub struct Door {
    pub listener: TcpListener,
    pub tls: Option<Arc<Tls>>,
    /// Every connection must begin with a PROXY header.
    pub proxied: bool,
    /// For that header and the TLS handshake together.
    pub patience: Duration,
}

pub type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// Who has connected. Behind a proxy, the addresses are those that it reports.
pub struct Origin {
    pub peer: SocketAddr,
    pub local: SocketAddr,
    pub source: Source,
    pub tls: Option<TlsInfo>,
    /// Only one that has been verified.
    pub certificate: Option<Certificate>,
}

/// `setting` tells the operator what to change if this fails.
pub fn listen(address: SocketAddr, setting: &str) -> Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        // Finds a vanished client that uses no heartbeats.
        socket.set_keepalive(true)?;
        socket.bind(address)?;
        // A dead node's clients all arrive at once.
        socket.listen(4096)
    };
    bind().with_context(|| format!("cannot listen on {address} ({setting})"))
}

impl Door {
    /// Gives each connection a task. One that still has its `Place` may be ended to make room for another.
    pub async fn serve<Served: Future<Output = ()> + Send + 'static>(
        self,
        lobby: Arc<Lobby>,
        stop: impl Future<Output = ()>,
        handle: impl FnOnce(Stream, Origin, Place) -> Served + Clone + Send + 'static,
    ) {
        let (mut tasks, mut stop) = (JoinSet::new(), std::pin::pin!(stop));
        let Self { listener, tls, proxied, patience } = self;
        loop {
            let (stream, peer) = tokio::select! {
                () = &mut stop => break,
                accepted = accept(&listener, &lobby) => accepted,
            };
            while tasks.try_join_next().is_some() {}
            let Some((place, stay)) = lobby.enter() else { continue };
            let (tls, handle) = (tls.clone(), handle.clone());
            // Boxed, so that an idle connection does not carry the size of a TLS handshake.
            let greeting = Box::pin(timeout(patience, greet(stream, peer, proxied, tls)));
            tasks.spawn(stay.run(async move {
                match greeting
                    .await
                    .unwrap_or_else(|_| Err(io::Error::other("its handshake has not ended in time")))
                {
                    Ok((stream, origin)) => handle(stream, origin, place).await,
                    Err(error) if is_hang_up(&error) => {
                        debug!(%peer, "a client has left before its handshake")
                    }
                    Err(error) => warn!(%peer, %error, "connection refused"),
                }
            }));
        }
        drop(listener);
        drop(timeout(STOP_PATIENCE, async { while tasks.join_next().await.is_some() {} }).await);
        tasks.shutdown().await;
    }
}

/// As a load balancer's health check does.
fn is_hang_up(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset)
}

async fn accept(listener: &TcpListener, lobby: &Lobby) -> (TcpStream, SocketAddr) {
    loop {
        lobby.wait_for_room().await;
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) => {
                lobby.complain(&format!("cannot accept a connection: {error}"));
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn greet(
    mut stream: TcpStream,
    peer: SocketAddr,
    proxied: bool,
    tls: Option<Arc<Tls>>,
) -> io::Result<(Stream, Origin)> {
    stream.set_nodelay(true)?;
    let canonical = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
    let (mut peer, mut local, mut source) = (peer, stream.local_addr()?, Source::from(peer.ip()));
    if proxied {
        let reported = proxy::read(&mut stream).await?;
        source = source.relaying(reported.map(|(peer, _)| peer.ip()));
        (peer, local) = reported.unwrap_or((peer, local));
    }
    let mut origin =
        Origin { peer: canonical(peer), local: canonical(local), source, tls: None, certificate: None };
    let stream = match tls {
        Some(tls) => Either::Right(tls.accept(stream, &mut origin).await?.into()),
        None => Either::Left(stream),
    };
    Ok((stream, origin))
}

pub fn socket(stream: &Stream) -> &TcpStream {
    match stream {
        Either::Left(socket) => socket,
        Either::Right(tls) => tls.get_ref().0,
    }
}

/// Whether TLS has records that a `write_now` has yet to send.
pub fn has_unsent(stream: &Stream) -> bool {
    matches!(stream, Either::Right(tls) if tls.get_ref().1.wants_write())
}

/// Returns how many of the bytes the stream has taken without waiting.
pub fn write_now(stream: &mut Stream, bytes: &[u8]) -> io::Result<usize> {
    let attempt = match stream {
        Either::Left(socket) => socket.try_write(bytes),
        Either::Right(tls) => {
            let (tls, context) = (Pin::new(tls), &mut task::Context::from_waker(Waker::noop()));
            match if bytes.is_empty() {
                tls.poll_flush(context).map_ok(|()| 0)
            } else {
                tls.poll_write(context, bytes)
            } {
                Poll::Ready(result) => result,
                Poll::Pending => Ok(0),
            }
        }
    };
    match attempt {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(0),
        attempt => attempt,
    }
}
