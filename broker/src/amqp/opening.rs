//! A client's way from the protocol header to an open connection.

use std::{io, sync::Arc, time::SystemTime};

use leveret_proto::amqp::{
    AmqpError, Frame, FrameKind, Method, ReplyCode, Table, Value,
    frame::{FRAME_MIN_SIZE, PROTOCOL_HEADER, write_method},
};
use tokio::{io::AsyncReadExt, time::timeout};
use tracing::{debug, warn};

use super::{
    admission,
    connection::{Connection, close_method},
    errors::refusal,
    handshake::{self, Terms},
    listener::{Service, Shared},
    socket::{CLOSE_TIMEOUT, Socket},
};
use crate::{
    auth::Proof,
    door::{Origin, Place, Stream},
    quota::Seat,
    registry::ConnectionInfo,
};

const CONNECTION_CLOSE: (u16, u16) = (10, 50);

struct Opening<'a> {
    shared: &'a Shared,
    socket: &'a mut Socket,
    origin: Origin,
    terms: Terms,
    client_properties: Table,
    /// The class and id of the client's last method.
    method: (u16, u16),
}

enum Failure {
    Gone,
    OtherProtocol,
    Refused(AmqpError),
}

impl From<io::Error> for Failure {
    fn from(_: io::Error) -> Self {
        Self::Gone
    }
}

impl From<AmqpError> for Failure {
    fn from(error: AmqpError) -> Self {
        Self::Refused(error)
    }
}

pub async fn serve(shared: Arc<Shared>, stream: Stream, origin: Origin, place: Place) {
    let (mut service, mut socket, peer) = (shared.service.subscribe(), Socket::new(stream), origin.peer);
    let (terms, client_properties) = Default::default();
    let opening =
        Opening { shared: &shared, socket: &mut socket, origin, terms, client_properties, method: (0, 0) };
    let opened = tokio::select! {
        biased;
        _ = service.wait_for(|service| *service != Service::Open) => return,
        opened = Box::pin(timeout(shared.settings.rules.handshake_timeout, opening.run())) => opened,
    };
    drop(place);
    let Ok(opened) = opened else {
        return warn!(%peer, "closing a connection whose handshake has not ended in time");
    };
    let Some((terms, listing, seat)) = opened else { return };
    debug!(%peer, user = ?terms.user, vhost = ?terms.vhost, "connection opened");
    let (registration, closed) = shared.registry.enter(*listing);
    let mut connection = Box::new(Connection::new(shared.clone(), terms, registration, peer));
    // The user may have gone during the handshake.
    service.mark_changed();
    socket.run(&shared, &mut connection, service, closed).await;
    let (last_words, client_hangs_up) = (connection.finish().await, connection.was_closed_by_client());
    drop((connection, seat));
    socket.close(&last_words, client_hangs_up).await;
}

impl Opening<'_> {
    async fn run(mut self) -> Option<(Terms, Box<ConnectionInfo>, Seat)> {
        let mut last_words = Vec::new();
        match self.negotiate().await {
            Ok(seat) => {
                let listing = self.listing().into();
                return Some((self.terms, listing, seat));
            }
            Err(Failure::Gone) => return None,
            Err(Failure::OtherProtocol) => last_words.extend(PROTOCOL_HEADER),
            Err(_) if self.method == CONNECTION_CLOSE => {
                write_method(&mut last_words, 0, &Method::ConnectionCloseOk)
            }
            Err(Failure::Refused(error))
                if error.code == ReplyCode::AccessRefused && !self.terms.understands_failed_login => {}
            Err(Failure::Refused(error)) => {
                warn!(peer = %self.origin.peer, error = ?error.reply_text(), "connection refused");
                self.socket.send(&close_method(0, &error, &error.reply_text(), self.method)).await.ok()?;
                drop(timeout(CLOSE_TIMEOUT, self.socket.read()).await);
            }
        }
        self.socket.close(&last_words, false).await;
        None
    }

    async fn negotiate(&mut self) -> Result<Seat, Failure> {
        let mut header = [0; 8];
        self.socket.stream.read_exact(&mut header).await?;
        if header != PROTOCOL_HEADER {
            return Err(Failure::OtherProtocol);
        }
        let Shared { cluster, settings, quotas, .. } = self.shared;
        let (metadata, rules) = (&cluster.metadata, &settings.rules);
        metadata.wait_for_lease().await;
        let mut offered = rules.mechanisms.clone();
        offered.retain(|mechanism| *mechanism != "EXTERNAL" || self.origin.certificate.is_some());
        let cluster_name = &self.shared.cluster_name();
        self.socket.send(&handshake::start(cluster_name, &offered.join(" "))).await?;

        let payload = self.next_method().await?;
        let Method::ConnectionStartOk { client_properties, mechanism, response, .. } =
            self.decode(&payload)?
        else {
            return Err(unexpected("start-ok", &payload));
        };
        self.terms.start(&client_properties, mechanism, &offered)?;
        self.client_properties = client_properties;
        self.log_in(response).await?;
        let (channel_max, frame_max, heartbeat) =
            (rules.channel_max, rules.frame_max, rules.heartbeat_seconds);
        self.socket.send(&Method::ConnectionTune { channel_max, frame_max, heartbeat }).await?;

        let payload = self.next_method().await?;
        let Method::ConnectionTuneOk { channel_max, frame_max, heartbeat } = self.decode(&payload)? else {
            return Err(unexpected("tune-ok", &payload));
        };
        self.terms.tune(channel_max, frame_max, heartbeat, rules)?;

        let payload = self.next_method().await?;
        let Method::ConnectionOpen { virtual_host } = self.decode(&payload)? else {
            return Err(unexpected("open", &payload));
        };
        self.terms.open(virtual_host, &metadata.state())?;
        let claims = admission::of_connection(&self.terms, &metadata.state(), rules);
        Ok(quotas.admit(cluster, &claims).await.map_err(|full| admission::full(&self.terms.user, full))?)
    }

    async fn next_method(&mut self) -> Result<Vec<u8>, Failure> {
        self.method = (0, 0);
        loop {
            let input = &mut self.socket.input;
            let Some((frame, length)) = Frame::parse(input, FRAME_MIN_SIZE).map_err(AmqpError::from)? else {
                self.socket.read().await?;
                continue;
            };
            let (kind, channel, payload) = (frame.kind, frame.channel, frame.payload.to_vec());
            drop(input.split_to(length));
            match (kind, channel) {
                (FrameKind::Heartbeat, 0) => {}
                (FrameKind::Method, 0) => return Ok(payload),
                _ => Err(refusal!(
                    UnexpectedFrame,
                    "frame on channel {channel} before the connection is open"
                ))?,
            }
        }
    }

    fn decode<'a>(&mut self, payload: &'a [u8]) -> Result<Method<'a>, AmqpError> {
        Ok(Method::decode(payload).inspect(|method| self.method = method.ids())?)
    }

    async fn log_in(&mut self, response: &[u8]) -> Result<(), AmqpError> {
        let Shared { cluster, settings, gatekeeper, .. } = self.shared;
        let mechanism = self.terms.mechanism;
        let password;
        let proof = match self.origin.certificate.as_ref().filter(|_| mechanism == "EXTERNAL") {
            Some(certificate) => {
                self.terms.user = certificate.user(&settings.rules.login_from).unwrap_or_default().into();
                Proof::Certificate
            }
            None => {
                (self.terms.user, password) = handshake::credentials(mechanism, response)?;
                Proof::Password(&password)
            }
        };
        let (user, source) = (&self.terms.user, self.origin.source);
        gatekeeper.log_in(&cluster.metadata, user, proof, source).await.map(drop).map_err(|cause| {
            warn!(?user, from = %self.origin.peer, %cause, "login refused");
            refusal!(AccessRefused, "Login was refused using authentication mechanism {mechanism}. For details see the broker logfile.")
        })
    }

    fn listing(&self) -> ConnectionInfo {
        let (Origin { peer, local, tls, .. }, terms) = (&self.origin, &self.terms);
        ConnectionInfo {
            name: format!("{peer} -> {local}"),
            node: self.shared.node_name.clone(),
            user: terms.user.clone(),
            vhost: terms.vhost.clone(),
            host: local.ip(),
            port: local.port(),
            peer_host: peer.ip(),
            peer_port: peer.port(),
            auth_mechanism: terms.mechanism.into(),
            client_properties: self.client_properties.to_json(),
            user_provided_name: self
                .client_properties
                .get("connection_name")
                .and_then(Value::as_str)
                .map(String::from),
            ssl: tls.is_some(),
            tls: tls.clone().unwrap_or_default(),
            connected_at: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64,
            frame_max: terms.frame_max,
            channel_max: terms.channel_max,
            timeout: terms.heartbeat_seconds,
            channels: 0,
            traffic: Default::default(),
        }
    }
}

fn unexpected(expected: &str, payload: &[u8]) -> Failure {
    let found = Method::decode(payload).map_or("", |method| method.name());
    refusal!(CommandInvalid, "expected connection.{expected}, got {found}").into()
}
