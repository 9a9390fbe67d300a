//! Serves a router, and gives no client forever to ask or to listen.

use std::{io, sync::Arc, time::Duration};

use axum::{Router, body::Body, extract::ConnectInfo};
use futures::StreamExt;
use hyper::{Request, body::Incoming, server::conn::http1, service::Service};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::time::{Instant, timeout_at};

use super::{Door, Lobby, Origin, Place, Stream};

/// For a request's head, counted from the connection's start or from the last response.
const HEAD_PATIENCE: Duration = Duration::from_secs(30);
const BODY_PATIENCE: Duration = Duration::from_secs(120);
const MOST_HEAD_BYTES: usize = 64 << 10;

/// Each request carries its peer as `ConnectInfo<SocketAddr>`.
pub async fn serve(door: Door, lobby: Arc<Lobby>, router: Router) {
    door.serve(lobby, std::future::pending(), |stream, origin, place| {
        connection(stream, origin, place, router)
    })
    .await;
}

/// HTTP has no lasting login, so a connection keeps its place in the lobby.
async fn connection(stream: Stream, origin: Origin, _place: Place, router: Router) {
    // Ends a connection whose client takes none of its response.
    #[cfg(target_os = "linux")]
    let _ =
        rustix::net::sockopt::set_tcp_user_timeout(super::socket(&stream), BODY_PATIENCE.as_millis() as u32);
    let router = TowerToHyperService::new(router);
    let service = hyper::service::service_fn(|mut request: Request<Incoming>| {
        request.extensions_mut().insert(ConnectInfo(origin.peer));
        router.call(request.map(with_deadline))
    });
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(HEAD_PATIENCE).max_header_size(MOST_HEAD_BYTES);
    drop(server.serve_connection(TokioIo::new(stream), service).with_upgrades().await);
}

fn with_deadline(body: Incoming) -> Body {
    let deadline = Instant::now() + BODY_PATIENCE;
    Body::from_stream(futures::stream::try_unfold(
        Body::new(body).into_data_stream(),
        move |mut chunks| async move {
            match timeout_at(deadline, chunks.next()).await {
                Ok(chunk) => Ok(chunk.transpose()?.map(|chunk| (chunk, chunks))),
                Err(_) => Err(axum::Error::new(io::Error::other("the body has not come in time"))),
            }
        },
    ))
}
