//! One channel. It carries out one method at a time: while that waits for a queue or for the metadata,
//! the channel's later frames are held and the other channels go on.

mod consume;
mod deliver;
mod listing;
mod methods;
mod prefetch;
mod publish;
mod replies;
mod settle;
mod transaction;

use std::{collections::HashMap, future::Future};

use leveret_cluster::context::Failure;
use leveret_proto::{
    ConsumerId, QueueId,
    amqp::{AmqpError, Frame, FrameKind, Method},
    queue::{Disposition, reply::Answer, request},
};
use rustc_hash::FxHashMap;

pub use self::publish::parse_expiration;
use self::{
    consume::Holder,
    publish::Content,
    settle::Settlements,
    transaction::{Pace, Transaction},
};
use super::{
    admission,
    confirms::Confirms,
    connection::close_method,
    errors::{Result, refusal},
    session::{ChannelId, Errand, Session},
    topology::Outcome,
    unacked::Unacked,
};
use crate::{
    quota::{self, Seat},
    registry::MessageCounts,
};

pub struct Channel {
    id: ChannelId,
    phase: Phase,
    /// The class and id of the method being carried out, for errors.
    pub method: (u16, u16),
    /// It is on the connection's list of channels to flush.
    pub touched: bool,
    held_frames: Vec<u8>,
    content: Option<Content>,
    mode: Mode,
    /// Messages and requests that queues have yet to answer, and whether any has failed.
    under_way: u64,
    failed: bool,
    /// What an empty queue name stands for.
    last_queue: String,
    holders: FxHashMap<ConsumerId, Holder>,
    consumers: HashMap<String, ConsumerId>,
    last_getter: Option<ConsumerId>,
    /// The tag and the address of the direct reply-to consumer.
    reply_consumer: Option<(String, String)>,
    last_tag: u64,
    unacked: Unacked,
    settlements: Settlements,
    consumer_prefetch: u16,
    gate: prefetch::Gate,
    /// Consumers that are owed credit.
    creditors: Vec<ConsumerId>,
    counts: MessageCounts,
    seat: Option<Seat>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Ready,
    /// For an operation or an errand.
    Waiting,
    /// For an alarm to clear, or for the client to read.
    Paused,
    /// For all that is under way.
    Committing,
    Closing,
    /// This side has sent `channel.close`.
    Refused,
    Closed,
}

enum Mode {
    Plain,
    Confirm(Confirms),
    Transaction(Transaction),
}

impl Channel {
    pub fn new(id: ChannelId) -> Self {
        Self {
            id,
            phase: Phase::Ready,
            method: (0, 0),
            touched: false,
            held_frames: Vec::new(),
            content: None,
            mode: Mode::Plain,
            under_way: 0,
            failed: false,
            last_queue: String::new(),
            holders: FxHashMap::default(),
            consumers: HashMap::new(),
            last_getter: None,
            reply_consumer: None,
            last_tag: 0,
            unacked: Unacked::default(),
            settlements: Settlements::default(),
            consumer_prefetch: 0,
            gate: prefetch::Gate::default(),
            creditors: Vec::new(),
            counts: MessageCounts::default(),
            seat: None,
        }
    }

    pub fn is_live(&self, id: ChannelId) -> bool {
        self.id == id && self.phase != Phase::Refused
    }

    pub fn is_closed(&self) -> bool {
        self.phase == Phase::Closed
    }

    fn is_busy(&self) -> bool {
        matches!(self.phase, Phase::Waiting | Phase::Paused | Phase::Committing | Phase::Closing)
    }

    pub fn open(&mut self, session: &mut Session) -> Result {
        self.method = Method::ChannelOpen.ids();
        let (shared, user) = (session.shared.clone(), session.terms.user.clone());
        let claims = admission::of_channel(&session.terms, &session.visitor.state, &shared.settings.rules);
        let outcome = move |seat: std::result::Result<_, _>| {
            seat.map(Outcome::Admitted).map_err(|full| admission::full(&user, full))
        };
        if !quota::needs_others(&claims) {
            return self.operation_done(outcome(shared.quotas.seat(&claims, true))?, session);
        }
        self.operate(async move { outcome(shared.quotas.admit(&shared.cluster, &claims).await) }, session);
        Ok(())
    }

    /// Holds the next method and all after it. Returns false if that method's turn has not come.
    pub fn pause(&mut self) -> bool {
        let is_due = self.phase == Phase::Ready && self.content.is_none() && self.held_frames.is_empty();
        if is_due {
            self.phase = Phase::Paused;
        }
        is_due
    }

    pub fn is_paused(&self) -> bool {
        self.phase == Phase::Paused
    }

    pub fn resume(&mut self) {
        self.phase = Phase::Ready;
    }

    pub fn must_hold_frames(&self) -> bool {
        self.is_busy() || !self.held_frames.is_empty()
    }

    pub fn has_frames_to_resume(&self) -> bool {
        !self.is_busy() && !self.held_frames.is_empty()
    }

    pub fn hold_frames(&mut self, frames: &[u8]) {
        self.held_frames.extend_from_slice(frames);
    }

    pub fn take_held_frames(&mut self) -> Vec<u8> {
        if self.is_busy() { Vec::new() } else { std::mem::take(&mut self.held_frames) }
    }

    /// `following` are the bytes after the frame, from which a publish may take its content.
    pub fn frame(&mut self, frame: Frame<'_>, following: &mut &[u8], session: &mut Session) -> Result {
        if self.phase == Phase::Refused {
            match Method::decode(frame.payload).ok().filter(|_| frame.kind == FrameKind::Method) {
                Some(Method::ChannelCloseOk) => self.phase = Phase::Closed,
                Some(Method::ChannelClose { .. }) => self.send(&Method::ChannelCloseOk, session),
                _ => {}
            }
            return Ok(());
        }
        if self.content.is_some() || frame.kind != FrameKind::Method {
            return self.content_frame(frame, session);
        }
        let method = Method::decode(frame.payload)?;
        self.method = method.ids();
        match method {
            Method::BasicPublish { immediate: true, .. } => Err(refusal!(NotImplemented, "immediate=true")),
            Method::BasicPublish { exchange, routing_key, mandatory, .. } => {
                self.begin_publish(publish::Address { exchange, routing_key, mandatory }, following, session)
            }
            Method::BasicAck { delivery_tag, multiple } => {
                self.settle(delivery_tag, multiple, Disposition::Ack)
            }
            Method::BasicNack { delivery_tag, multiple, requeue } => self.settle(
                delivery_tag,
                multiple,
                if requeue { Disposition::Return } else { Disposition::Reject },
            ),
            Method::BasicReject { delivery_tag, requeue } => self.settle(
                delivery_tag,
                false,
                if requeue { Disposition::Requeue } else { Disposition::Reject },
            ),
            method => {
                self.send_gathered(session);
                self.other_method(method, session)
            }
        }
    }

    fn operate(
        &mut self,
        operation: impl Future<Output = Result<Outcome>> + Send + 'static,
        session: &mut Session,
    ) {
        // The operation asks queues by a way of its own, and must not overtake what this channel has sent.
        session.client.flush();
        let id = self.id;
        session.operations.push(Box::pin(async move { (id, operation.await) }));
        self.phase = Phase::Waiting;
    }

    pub fn operation_done(&mut self, outcome: Outcome, session: &mut Session) -> Result {
        self.phase = Phase::Ready;
        match outcome {
            Outcome::Admitted(seat) => {
                self.seat = Some(seat);
                self.send(&Method::ChannelOpenOk, session);
            }
            Outcome::Reply(reply) => reply.into_iter().for_each(|reply| self.send(&reply, session)),
            Outcome::Declared { name, message_count, consumer_count, no_wait } => {
                if !no_wait {
                    self.send(
                        &Method::QueueDeclareOk { queue: name.as_bytes(), message_count, consumer_count },
                        session,
                    );
                }
                self.last_queue = name;
            }
        }
        Ok(())
    }

    pub fn errand_done(
        &mut self,
        errand: Errand,
        result: std::result::Result<Answer, Failure>,
        session: &mut Session,
    ) -> Result {
        match errand {
            Errand::Publish(publishing) => self.published(publishing),
            Errand::Quiet { .. } => {
                self.under_way -= 1;
                self.failed |= result == Err(Failure::Unavailable);
            }
            Errand::Subscribe { consumer, no_wait } => {
                return self.subscribed(consumer, no_wait, result, session);
            }
            Errand::Cancel { consumer, no_wait } => self.cancelled(consumer, no_wait, session),
            Errand::Dismiss(consumer) => self.dismissed(consumer, session),
            Errand::Get(consumer) => return self.got(consumer, result, session),
        }
        self.await_all(self.phase, session)
    }

    /// Ends a commit or a close, if nothing is under way any more.
    fn await_all(&mut self, phase: Phase, session: &mut Session) -> Result {
        self.phase = phase;
        self.send_committed(Pace::WithinWindow, session);
        match phase {
            _ if self.under_way > 0 => {}
            Phase::Committing if self.failed => {
                return Err(refusal!(PreconditionFailed, "partial tx completion"));
            }
            Phase::Committing => {
                self.phase = Phase::Ready;
                self.send(&Method::TxCommitOk, session);
            }
            Phase::Closing => {
                self.send_confirms(session);
                self.phase = Phase::Closed;
                self.send(&Method::ChannelCloseOk, session);
            }
            _ => {}
        }
        Ok(())
    }

    fn ask_quietly(&mut self, queue: QueueId, kind: request::Kind, bytes: usize, session: &mut Session) {
        self.under_way += 1;
        session.unconfirmed_bytes += bytes;
        session.ask(self.id, queue, kind, Errand::Quiet { bytes });
    }

    /// Returns whether consumers are owed credit.
    pub fn flush(&mut self, session: &mut Session) -> bool {
        self.send_settlements(false, session);
        self.send_confirms(session);
        self.grant(session);
        self.list(session);
        !self.creditors.is_empty()
    }

    fn send_gathered(&mut self, session: &mut Session) {
        self.send_settlements(false, session);
        session.send_publishes();
    }

    fn send_confirms(&mut self, session: &mut Session) {
        if let Mode::Confirm(confirms) = &mut self.mode {
            confirms.flush(|method| session.send(self.id.number, &method));
        }
    }

    pub fn refuse(&mut self, error: &AmqpError, session: &mut Session) {
        self.send_confirms(session);
        self.release(session);
        self.send(&close_method(self.id.number, error, &error.reply_text(), self.method), session);
        (self.phase, self.mode) = (Phase::Refused, Mode::Plain);
    }

    /// Sends what was gathered, and gives back everything that the channel holds.
    pub fn release(&mut self, session: &mut Session) {
        self.send_committed(Pace::AtOnce, session);
        self.send_gathered(session);
        self.take_content(session);
        for (consumer, holder) in std::mem::take(&mut self.holders) {
            session.holders.remove(&consumer);
            session.registration.remove_consumer(self.id.number, consumer);
            self.ask_quietly(holder.queue.id, request::Kind::Release(consumer), 0, session);
        }
        (self.unacked, self.gate, self.reply_consumer) = Default::default();
    }

    fn send(&self, method: &Method<'_>, session: &mut Session) {
        session.send(self.id.number, method);
    }
}
