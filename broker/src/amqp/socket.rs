//! One client's task: moves bytes and events between the socket, the queues and the connection.

use std::{future::poll_fn, io, pin::pin, task::Poll, time::Duration};

use bytes::{Buf, BufMut, BytesMut};
use futures::FutureExt;
use leveret_proto::amqp::{
    Method,
    frame::{write_heartbeat, write_method},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::{oneshot, watch},
    time::{Instant, sleep_until, timeout},
};

use super::{
    budget::{LARGE_BYTES, NARROW_WINDOW_BYTES, Share},
    connection::Connection,
    errors::refusal,
    listener::{Service, Shared},
};
use crate::{
    door::{self, Stream},
    registry::Traffic,
};

/// How long a client has to answer `connection.close`, or to take the last bytes.
pub const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);
/// A client that leaves this much unread may take nothing for no longer than `SEND_TIMEOUT`.
const BACKLOG_BYTES: usize = 16 << 20;
const SEND_TIMEOUT: Duration = Duration::from_secs(30);
const TICK: Duration = Duration::from_secs(1);
const IDLE_TICK: Duration = Duration::from_secs(3600);
const MIN_READ_BYTES: usize = 2 << 10;
const MAX_READ_BYTES: usize = 256 << 10;

pub struct Socket {
    pub stream: Stream,
    pub input: BytesMut,
    /// Grows while reads fill it, so that an idle connection costs little.
    read_bytes: usize,
    traffic: Traffic,
}

impl Socket {
    pub fn new(stream: Stream) -> Self {
        Self { stream, input: BytesMut::new(), read_bytes: MIN_READ_BYTES, traffic: Traffic::default() }
    }

    /// For the handshake, as is `read`.
    pub async fn send(&mut self, method: &Method<'_>) -> io::Result<()> {
        let mut frame = Vec::new();
        write_method(&mut frame, 0, method);
        self.note_sent(frame.len());
        self.stream.write_all(&frame).await?;
        self.stream.flush().await
    }

    pub async fn read(&mut self) -> io::Result<()> {
        self.read_or_writable(Some(|| NARROW_WINDOW_BYTES), false).await.map(drop)
    }

    /// Closing with unread input would reset the connection, and the client could lose these bytes.
    /// After `close-ok` the client hangs up first: some take an early end of the stream for a failure.
    pub async fn close(&mut self, last_words: &[u8], client_hangs_up: bool) {
        let farewell = async {
            self.stream.write_all(last_words).await?;
            if client_hangs_up { self.stream.flush().await } else { self.stream.shutdown().await }?;
            tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await?;
            self.stream.shutdown().await
        };
        drop(timeout(CLOSE_TIMEOUT, farewell).await);
    }

    /// `closed` brings an operator's reason to close the connection.
    pub async fn run(
        &mut self,
        shared: &Shared,
        connection: &mut Connection,
        mut service: watch::Receiver<Service>,
        closed: oneshot::Receiver<String>,
    ) {
        let (metadata, budget) = (&shared.cluster.metadata, &shared.budget);
        let (mut alarm, mut closed, mut share) = (shared.alarm.clone(), closed.fuse(), budget.share());
        let mut clock = Clock::new(connection.session.terms.heartbeat_seconds);
        let mut timer = pin!(sleep_until(Instant::now() + TICK.min(clock.quiet_tick())));
        alarm.mark_changed();
        loop {
            // Before any input, so that no publish slips past an alarm that was raised before it was sent.
            if alarm.has_changed().unwrap_or(false) {
                connection.alarm_changed(*alarm.borrow_and_update());
            }
            let leased = connection.is_closing() || metadata.has_lease();
            if leased {
                let used = connection.receive(&self.input);
                self.input.advance(used);
                if connection.is_gathering() && self.read_at_once(budget.window()) {
                    clock.heard = true;
                    continue;
                }
            }
            connection.finish_turn();
            let session = &connection.session;
            share.report(session.unconfirmed_bytes, session.unfinished_bytes + self.input.len());
            let broken = self.write(connection).map(|wrote| clock.wrote |= wrote).is_err();
            if broken {
                connection.hang_up();
            }
            if connection.is_over() {
                return;
            }
            connection.report(self.traffic);
            if leased && connection.has_frames_to_resume() {
                continue;
            }
            let queued = share.needs_turn();
            let reading = leased && !queued && connection.wants_input();
            // A client is not blamed for silence while it is not being listened to.
            clock.heard |= !reading;
            let writing = !connection.session.output.unwritten().is_empty()
                || (!broken && door::has_unsent(&self.stream));
            let wary = connection.session.alarm.any();
            let most = || if wary { NARROW_WINDOW_BYTES } else { budget.window() };
            tokio::select! {
                () = connection.progress() => {}
                moved = self.read_or_writable(reading.then_some(most), writing) => match moved {
                    Ok(heard) => clock.heard |= heard,
                    Err(_) => connection.hang_up(),
                },
                () = metadata.wait_for_lease(), if !leased => {}
                () = share.take_turn(), if queued => clock.heard_by_last_tick = None,
                Ok(()) = service.changed() => connection.service_changed(*service.borrow()),
                Ok(()) = alarm.changed() => alarm.mark_changed(),
                Ok(reason) = &mut closed => connection.refuse(&refusal!(ConnectionForced, "{reason}"), (0, 0)),
                () = &mut timer => {
                    let busy = self.tick(&mut clock, connection, &mut share);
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

    /// Returns whether anything was waiting. A socket that has failed says so again at the next read.
    fn read_at_once(&mut self, most: usize) -> bool {
        matches!(self.read_or_writable(Some(|| most), false).now_or_never(), Some(Ok(true)))
    }

    /// Returns whether anything was read. `most` is asked at the last moment, since many sockets wake at once.
    async fn read_or_writable(
        &mut self,
        most: Option<impl Fn() -> usize>,
        writing: bool,
    ) -> io::Result<bool> {
        let count = poll_fn(|context| {
            if let Some(most) = most.as_ref().map(|most| most()) {
                if self.read_bytes > most && self.input.len() < MAX_READ_BYTES {
                    (self.input, self.read_bytes) = (self.input[..].into(), most);
                }
                self.input.reserve(self.read_bytes);
                let mut room = (&mut self.input).limit(most);
                if let Poll::Ready(count) = pin!(self.stream.read_buf(&mut room)).poll(context) {
                    return Poll::Ready(count.map(Some));
                }
            }
            if writing {
                door::socket(&self.stream).poll_write_ready(context).map_ok(|()| None)
            } else {
                Poll::Pending
            }
        });
        let Some(count) = count.await? else { return Ok(false) };
        if count >= self.read_bytes {
            self.read_bytes = (self.read_bytes * 4).min(MAX_READ_BYTES);
        }
        self.traffic.recv_oct += count as u64;
        self.traffic.recv_cnt += 1;
        if count == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(true) }
    }

    /// Returns whether anything was written.
    fn write(&mut self, connection: &mut Connection) -> io::Result<bool> {
        let unwritten = connection.session.output.unwritten();
        if unwritten.is_empty() && !door::has_unsent(&self.stream) {
            return Ok(false);
        }
        let count = door::write_now(&mut self.stream, unwritten)?;
        if count > 0 {
            self.note_sent(count);
            connection.written(count);
        }
        Ok(count > 0)
    }

    fn note_sent(&mut self, count: usize) {
        self.traffic.send_oct += count as u64;
        self.traffic.send_cnt += 1;
    }

    /// Returns whether the connection needs another tick soon.
    fn tick(&mut self, clock: &mut Clock, connection: &mut Connection, share: &mut Share) -> bool {
        let now = Instant::now();
        let (heard, wrote) = (std::mem::take(&mut clock.heard), std::mem::take(&mut clock.wrote));
        if heard {
            clock.last_heard = now;
        } else if self.input.is_empty() {
            (self.input, self.read_bytes) = (BytesMut::new(), MIN_READ_BYTES);
        }
        let received = self.traffic.recv_oct;
        if clock
            .heard_by_last_tick
            .replace(received)
            .is_some_and(|before| received - before < LARGE_BYTES as u64)
        {
            share.give_up_turn();
        }
        if wrote {
            clock.last_wrote = now;
        } else {
            connection.session.output.shrink();
        }
        let backlog = connection.session.output.unwritten().len();
        if wrote || backlog < BACKLOG_BYTES {
            clock.stalled_since = None;
        } else if now - *clock.stalled_since.get_or_insert(now) >= SEND_TIMEOUT {
            connection.abandon(&refusal!(
                ConnectionForced,
                "the client has left {backlog} bytes unread for {SEND_TIMEOUT:?}"
            ));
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
            // A write is noted up to a quarter of the period late, which makes this half a period at most.
            } else if !wrote && now - clock.last_wrote >= period / 4 - period / 32 && !connection.is_closing()
            {
                write_heartbeat(connection.session.output.buffer());
            }
        }
        connection.tick() || heard || wrote || clock.stalled_since.is_some()
    }
}

struct Clock {
    heartbeat: Option<Duration>,
    heard: bool,
    wrote: bool,
    last_heard: Instant,
    last_wrote: Instant,
    /// In bytes. A slow sender of a large message loses its turn.
    heard_by_last_tick: Option<u64>,
    stalled_since: Option<Instant>,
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
            heard_by_last_tick: None,
            stalled_since: None,
            close_by: None,
            asleep: false,
        }
    }

    fn quiet_tick(&self) -> Duration {
        self.heartbeat.map_or(IDLE_TICK, |period| period / 4)
    }
}
