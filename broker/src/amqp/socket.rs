//! One client's task: moves bytes and events between the socket, the queues and the connection.

use std::{io, net::SocketAddr, time::Duration};

use bytes::{Buf, BytesMut};
use leveret_cluster::Cluster;
use leveret_proto::amqp::{
    Frame, Method, ReplyCode,
    frame::{PROTOCOL_HEADER, write_heartbeat, write_method},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::watch,
    time::{Instant, sleep_until, timeout},
};
use tracing::{debug, warn};

use super::{
    connection::{Connection, close_method},
    errors::refusal,
    handshake::{self, Handshake, Terms},
    listener::Service,
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a client has to answer `connection.close`, or to take the last bytes.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);
const TICK: Duration = Duration::from_secs(1);
const IDLE_TICK: Duration = Duration::from_secs(3600);
const MIN_READ_BYTES: usize = 2 << 10;
const MAX_READ_BYTES: usize = 256 << 10;

struct Socket {
    stream: TcpStream,
    input: BytesMut,
    /// Grows while reads fill it, so that an idle connection costs little.
    read_bytes: usize,
}

pub async fn serve(cluster: Cluster, stream: TcpStream, peer: SocketAddr, service: watch::Receiver<Service>) {
    drop(stream.set_nodelay(true));
    let mut socket = Socket { stream, input: BytesMut::new(), read_bytes: MIN_READ_BYTES };
    if *service.borrow() != Service::Open {
        return;
    }
    match timeout(HANDSHAKE_TIMEOUT, socket.handshake(&cluster, peer)).await {
        Ok(Ok(Some(terms))) => {
            debug!(%peer, user = ?terms.user, vhost = ?terms.vhost, "connection opened");
            let mut connection = Box::new(Connection::new(cluster.clone(), terms, peer));
            socket.run(&cluster, &mut connection, service).await;
            let last_words = connection.finish().await;
            socket.close(&last_words, connection.was_closed_by_client()).await;
        }
        Ok(Ok(None) | Err(_)) => {}
        Err(_) => warn!(%peer, "closing a connection whose handshake has not ended in time"),
    }
}

impl Socket {
    async fn handshake(&mut self, cluster: &Cluster, peer: SocketAddr) -> io::Result<Option<Terms>> {
        let mut header = [0; 8];
        self.stream.read_exact(&mut header).await?;
        if header != PROTOCOL_HEADER {
            self.close(&PROTOCOL_HEADER, false).await;
            return Ok(None);
        }
        cluster.metadata.wait_for_lease().await;
        let mut out = Vec::new();
        let mut handshake =
            Handshake::start(peer.ip(), &cluster.metadata.state().node_name(cluster.node), &mut out);
        loop {
            self.stream.write_all(&std::mem::take(&mut out)).await?;
            let mut ids = (0, 0);
            let step = match Frame::parse(&self.input, handshake.terms.frame_max) {
                Ok(None) => {
                    self.read_or_writable(true, false).await?;
                    continue;
                }
                Ok(Some((frame, length))) => handshake::method_of(&frame).and_then(|method| {
                    let Some(method) = method else { return Ok((false, length)) };
                    ids = method.ids();
                    Ok((handshake.handle(method, &cluster.metadata.state(), &mut out)?, length))
                }),
                Err(error) => Err(error.into()),
            };
            match step {
                Ok((open, length)) => {
                    self.input.advance(length);
                    if open {
                        self.stream.write_all(&out).await?;
                        return Ok(Some(handshake.terms));
                    }
                }
                Err(_) if ids == (10, 50) => {
                    write_method(&mut out, 0, &Method::ConnectionCloseOk);
                    break;
                }
                Err(error)
                    if error.code == ReplyCode::AccessRefused && !handshake.understands_failed_login =>
                {
                    break;
                }
                Err(error) => {
                    warn!(%peer, error = ?error.reply_text(), "connection refused");
                    write_method(&mut out, 0, &close_method(0, &error, &error.reply_text(), ids));
                    self.stream.write_all(&std::mem::take(&mut out)).await?;
                    drop(timeout(CLOSE_TIMEOUT, self.read_or_writable(true, false)).await);
                    break;
                }
            }
        }
        self.close(&out, false).await;
        Ok(None)
    }

    /// Closing with unread input would reset the connection, and the client could lose these bytes.
    /// After `close-ok` the client hangs up first: some take an early end of the stream for a failure.
    async fn close(&mut self, last_words: &[u8], client_hangs_up: bool) {
        let farewell = async {
            self.stream.write_all(last_words).await?;
            if !client_hangs_up {
                self.stream.shutdown().await?;
            }
            tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await
        };
        drop(timeout(CLOSE_TIMEOUT, farewell).await);
    }

    async fn run(
        &mut self,
        cluster: &Cluster,
        connection: &mut Connection,
        mut service: watch::Receiver<Service>,
    ) {
        let mut clock = Clock::new(connection.session.terms.heartbeat_seconds);
        let mut timer = std::pin::pin!(sleep_until(Instant::now() + TICK.min(clock.quiet_tick())));
        loop {
            let leased = connection.is_closing() || cluster.metadata.has_lease();
            if leased {
                let used = connection.receive(&self.input);
                self.input.advance(used);
            }
            connection.finish_turn();
            match self.write(connection) {
                Ok(wrote) => clock.wrote |= wrote,
                Err(_) => connection.hang_up(),
            }
            if connection.is_over() {
                return;
            }
            let reading = leased && connection.wants_input();
            // A client is not blamed for silence while it is not being listened to.
            clock.heard |= !reading;
            let writing = !connection.session.output.unwritten().is_empty();
            tokio::select! {
                () = connection.progress() => {}
                moved = self.read_or_writable(reading, writing) => match moved {
                    Ok(heard) => clock.heard |= heard,
                    Err(_) => connection.hang_up(),
                },
                () = cluster.metadata.wait_for_lease(), if !leased => {}
                Ok(()) = service.changed() => connection.service_changed(*service.borrow()),
                () = &mut timer => {
                    let busy = self.tick(&mut clock, connection);
                    timer.as_mut().reset(Instant::now() + if busy { TICK.min(clock.quiet_tick()) } else { clock.quiet_tick() });
                    clock.asleep = !busy;
                    continue;
                }
            }
            if std::mem::take(&mut clock.asleep) {
                let next = timer.deadline().min(Instant::now() + TICK);
                timer.as_mut().reset(next);
            }
        }
    }

    /// Returns whether anything was read.
    async fn read_or_writable(&mut self, reading: bool, writing: bool) -> io::Result<bool> {
        self.input.reserve(self.read_bytes);
        let (mut reader, writer) = self.stream.split();
        let count = tokio::select! {
            count = reader.read_buf(&mut self.input), if reading => count?,
            ready = writer.writable(), if writing => return ready.map(|()| false),
            else => std::future::pending().await,
        };
        if count >= self.read_bytes {
            self.read_bytes = (self.read_bytes * 4).min(MAX_READ_BYTES);
        }
        if count == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(true) }
    }

    /// Returns whether anything was written.
    fn write(&self, connection: &mut Connection) -> io::Result<bool> {
        let unwritten = connection.session.output.unwritten();
        if unwritten.is_empty() {
            return Ok(false);
        }
        match self.stream.try_write(unwritten) {
            Ok(count) => connection.written(count),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(false),
            Err(error) => return Err(error),
        }
        Ok(true)
    }

    /// Returns whether the connection needs another tick soon.
    fn tick(&mut self, clock: &mut Clock, connection: &mut Connection) -> bool {
        let now = Instant::now();
        let (heard, wrote) = (std::mem::take(&mut clock.heard), std::mem::take(&mut clock.wrote));
        if heard {
            clock.last_heard = now;
        } else if self.input.is_empty() {
            (self.input, self.read_bytes) = (BytesMut::new(), MIN_READ_BYTES);
        }
        if wrote {
            clock.last_wrote = now;
        } else {
            connection.session.output.shrink();
        }
        if connection.is_closing() && *clock.close_by.get_or_insert(now + CLOSE_TIMEOUT) <= now {
            connection.hang_up();
        }
        if let Some(period) = clock.heartbeat {
            if now - clock.last_heard >= 2 * period {
                connection.abandon(&refusal!(
                    ConnectionForced,
                    "missed heartbeats from client, timeout: {}s",
                    period.as_secs()
                ));
            } else if !wrote && now - clock.last_wrote >= period / 2 - period / 8 && !connection.is_closing()
            {
                write_heartbeat(connection.session.output.buffer());
            }
        }
        connection.tick() || heard || wrote
    }
}

struct Clock {
    heartbeat: Option<Duration>,
    heard: bool,
    wrote: bool,
    last_heard: Instant,
    last_wrote: Instant,
    close_by: Option<Instant>,
    /// The next tick is far off.
    asleep: bool,
}

impl Clock {
    fn new(heartbeat_seconds: u16) -> Self {
        let (heartbeat, now) =
            ((heartbeat_seconds > 0).then(|| Duration::from_secs(heartbeat_seconds.into())), Instant::now());
        Self {
            heartbeat,
            heard: false,
            wrote: false,
            last_heard: now,
            last_wrote: now,
            close_by: None,
            asleep: false,
        }
    }

    fn quiet_tick(&self) -> Duration {
        self.heartbeat.map_or(IDLE_TICK, |period| period / 4)
    }
}
