//! An open connection: sorts frames and events out to its channels, and closes in good order.

use std::{collections::hash_map::Entry, net::SocketAddr, time::Duration};

use futures::StreamExt;
use leveret_cluster::{
    Cluster,
    context::{Event, Failure, Token},
    metadata::state::Command,
};
use leveret_proto::{
    amqp::{AmqpError, Frame, FrameKind, Method},
    queue::{DirectReply, reply::Answer},
};
use rustc_hash::FxHashMap;
use tracing::{debug, warn};

use super::{
    channel::Channel,
    direct_reply,
    errors::{Result, refusal},
    handshake::Terms,
    listener::Service,
    session::{ChannelId, Errand, Session},
};

/// Past any of these the socket is not read, which pushes back on the client.
const MAX_UNCONFIRMED_BYTES: usize = 8 << 20;
const MAX_HELD_FRAME_BYTES: usize = 1 << 20;
const MAX_UNWRITTEN_REPLY_BYTES: usize = 4 << 20;
/// Consumers get credit only while the output is shorter than this.
const SHORT_OUTPUT_BYTES: usize = 256 << 10;

pub struct Connection {
    pub session: Session,
    peer: SocketAddr,
    channels: FxHashMap<u16, Box<Channel>>,
    last_serial: u64,
    phase: Phase,
    /// Channels that may have something to send.
    touched: Vec<u16>,
    /// Channels whose consumers are owed credit.
    creditors: Vec<u16>,
    held_frame_bytes: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Open,
    /// The client has closed or gone. What it sent before is still carried out.
    Draining {
        answer: bool,
    },
    /// The channels are closed, and their last requests are under way.
    Settling {
        answer: bool,
    },
    /// This side has sent `connection.close`.
    Refused,
}

/// `connection.close` on channel 0, and `channel.close` on any other.
pub fn close_method<'a>(
    channel: u16,
    error: &AmqpError,
    text: &'a str,
    (class_id, method_id): (u16, u16),
) -> Method<'a> {
    let (reply_code, reply_text) = (error.code.number(), text.as_bytes());
    match channel {
        0 => Method::ConnectionClose { reply_code, reply_text, class_id, method_id },
        _ => Method::ChannelClose { reply_code, reply_text, class_id, method_id },
    }
}

impl Connection {
    pub fn new(cluster: Cluster, terms: Terms, peer: SocketAddr) -> Self {
        Self {
            session: Session::new(cluster, terms),
            peer,
            channels: FxHashMap::default(),
            last_serial: 0,
            phase: Phase::Open,
            touched: Vec::new(),
            creditors: Vec::new(),
            held_frame_bytes: 0,
        }
    }

    pub fn is_closing(&self) -> bool {
        self.phase == Phase::Refused
    }

    pub fn was_closed_by_client(&self) -> bool {
        self.phase == Phase::Settling { answer: true }
    }

    pub fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Settling { .. })
            && self.session.errands.is_empty()
            && self.session.operations.is_empty()
    }

    pub fn wants_input(&self) -> bool {
        let output = &self.session.output;
        self.phase == Phase::Refused
            || (self.phase == Phase::Open
                && self.session.unconfirmed_bytes < MAX_UNCONFIRMED_BYTES
                && self.held_frame_bytes < MAX_HELD_FRAME_BYTES
                && output.unwritten().len() < MAX_UNWRITTEN_REPLY_BYTES + output.delivery_bytes)
    }

    /// Handles the whole frames at the start of `input`, and those that channels had to hold back.
    /// Returns how many bytes it has used. Call it only while the node holds its routing lease.
    pub fn receive(&mut self, input: &[u8]) -> usize {
        self.session.refresh();
        for at in 0..self.touched.len() {
            let held = self
                .channels
                .get_mut(&self.touched[at])
                .map(|channel| channel.take_held_frames())
                .unwrap_or_default();
            self.held_frame_bytes -= held.len();
            self.frames(&held, true);
        }
        self.frames(input, false)
    }

    fn frames(&mut self, input: &[u8], were_held: bool) -> usize {
        let mut rest = input;
        while matches!(self.phase, Phase::Open | Phase::Refused)
            || (were_held && matches!(self.phase, Phase::Draining { .. }))
        {
            match Frame::parse(rest, self.session.frame_limit()) {
                Ok(None) => return input.len() - rest.len(),
                Ok(Some((frame, length))) => {
                    let whole = rest;
                    rest = &rest[length..];
                    let channel =
                        self.channels.get_mut(&frame.channel).filter(|_| frame.kind != FrameKind::Heartbeat);
                    match channel {
                        Some(channel) if channel.must_hold_frames() => {
                            // Held frames are all one channel's, so the rest need not be parsed again.
                            let length =
                                if were_held { std::mem::take(&mut rest).len() + length } else { length };
                            channel.hold_frames(&whole[..length]);
                            self.held_frame_bytes += length;
                        }
                        Some(_) => self.with_channel(frame.channel, |channel, session| {
                            channel.frame(frame, &mut rest, session)
                        }),
                        None => self
                            .own_frame(frame)
                            .unwrap_or_else(|error| self.refuse(&error, method_ids(&frame))),
                    }
                }
                Err(error) => {
                    // Nothing after this can be understood, a `close-ok` included.
                    self.refuse(&error.into(), (0, 0));
                    self.phase = Phase::Settling { answer: false };
                }
            }
        }
        input.len()
    }

    /// A frame that is for no open channel.
    fn own_frame(&mut self, frame: Frame<'_>) -> Result {
        let number = frame.channel;
        let method = match (frame.kind, number) {
            (FrameKind::Heartbeat, 0) => return Ok(()),
            (FrameKind::Method, _) => Method::decode(frame.payload)?,
            (FrameKind::Heartbeat, _) => {
                return Err(refusal!(UnexpectedFrame, "heartbeat frame on channel {number}"));
            }
            (_, 0) => return Err(refusal!(UnexpectedFrame, "content frame on channel 0")),
            _ => {
                return Err(refusal!(UnexpectedFrame, "expected method frame, got non method frame instead"));
            }
        };
        match (self.phase, number, method) {
            (Phase::Refused, 0, Method::ConnectionCloseOk) => self.phase = Phase::Settling { answer: false },
            (Phase::Refused, 0, Method::ConnectionClose { .. }) => {
                self.phase = Phase::Settling { answer: true }
            }
            (Phase::Refused, ..) => {}
            (_, 0, Method::ConnectionClose { .. }) => self.phase = Phase::Draining { answer: true },
            (_, 0, Method::ConnectionUpdateSecret { .. }) => {
                self.session.send(0, &Method::ConnectionUpdateSecretOk)
            }
            (_, 0, _) => return Err(refusal!(ChannelError, "unexpected method in connection state running")),
            (_, _, Method::ChannelOpen) if number > self.session.terms.channel_max => {
                let max = self.session.terms.channel_max;
                return Err(refusal!(
                    NotAllowed,
                    "channel {number} is above the negotiated channel_max ({max})"
                ));
            }
            (_, _, Method::ChannelOpen) => {
                self.last_serial += 1;
                self.channels
                    .insert(number, Channel::new(ChannelId { number, serial: self.last_serial }).into());
                self.session.send(number, &Method::ChannelOpenOk);
            }
            // Both sides closed the channel at once.
            (_, _, Method::ChannelCloseOk) => {}
            _ => return Err(refusal!(ChannelError, "expected 'channel.open'")),
        }
        Ok(())
    }

    fn with_channel(&mut self, number: u16, act: impl FnOnce(&mut Channel, &mut Session) -> Result) {
        let Some(channel) = self.channels.get_mut(&number) else { return };
        if !std::mem::replace(&mut channel.touched, true) {
            self.touched.push(number);
        }
        match act(channel, &mut self.session) {
            Ok(()) if channel.is_closed() => self.remove_channel(number),
            Ok(()) => {}
            Err(error) if error.code.closes_connection() => {
                let method = channel.method;
                self.refuse(&error, method);
            }
            Err(error) => {
                let (user, vhost) = (&self.session.terms.user, &self.session.terms.vhost);
                warn!(peer = %self.peer, ?user, ?vhost, channel = number, error = ?error.reply_text(), "closing a channel");
                channel.refuse(&error, &mut self.session);
            }
        }
    }

    /// Frames that it still holds are for the next channel with its number.
    fn remove_channel(&mut self, number: u16) {
        let held =
            self.channels.remove(&number).map(|mut channel| channel.take_held_frames()).unwrap_or_default();
        self.held_frame_bytes -= held.len();
        self.frames(&held, true);
    }

    /// Waits until queues or the metadata have something for this connection, and handles it. Safe to cancel.
    pub async fn progress(&mut self) {
        tokio::select! {
            biased;
            Some((id, outcome)) = self.session.operations.next() => {
                self.session.refresh();
                self.with_live_channel(id, |channel, session| channel.operation_done(outcome?, session));
            }
            events = self.session.client.events() => {
                let mut next = Some(events);
                while let Some(events) = next {
                    events.into_iter().for_each(|event| self.event(event));
                    next = self.session.client.ready_events();
                }
            }
        }
    }

    fn with_live_channel(&mut self, id: ChannelId, act: impl FnOnce(&mut Channel, &mut Session) -> Result) {
        self.with_channel(
            id.number,
            |channel, session| if channel.is_live(id) { act(channel, session) } else { Ok(()) },
        );
    }

    fn event(&mut self, event: Event) {
        let consumer = match &event {
            Event::Replied(..) | Event::DirectReply(_) => None,
            Event::Delivered(delivery) => Some(delivery.consumer),
            Event::Wants(consumer, _)
            | Event::Spent(consumer)
            | Event::Cancelled(consumer)
            | Event::FailedOver(consumer) => Some(*consumer),
        };
        match (event, consumer.and_then(|consumer| self.session.holders.get(&consumer))) {
            (Event::Replied(token, result), _) => self.replied(token, result),
            (Event::DirectReply(reply), _) => self.direct_reply(reply),
            (event, Some(&number)) => self.with_channel(number, |channel, session| {
                channel.consumer_event(event, session);
                Ok(())
            }),
            (_, None) => {}
        }
    }

    fn replied(&mut self, token: Token, result: std::result::Result<Answer, Failure>) {
        let Entry::Occupied(mut entry) = self.session.errands.entry(token) else { return };
        if let (_, Errand::Publish(publishing)) = entry.get_mut() {
            publishing.accepted = match result {
                Ok(Answer::Done(accepted)) => publishing.accepted.min(accepted),
                Err(Failure::Deleted) => publishing.accepted,
                _ => 0,
            };
            publishing.unanswered -= 1;
            if publishing.unanswered > 0 {
                return;
            }
            self.session.unconfirmed_bytes -= publishing.bytes;
        }
        let (id, errand) = entry.remove();
        self.with_live_channel(id, |channel, session| channel.errand_done(errand, result, session));
    }

    fn direct_reply(&mut self, reply: DirectReply) {
        let taker = self.channels.values_mut().find(|channel| channel.takes_replies_at(&reply.address));
        match (reply.asker, taker) {
            (Some(asker), taker) => {
                let address = if taker.is_some() { reply.address } else { String::new() };
                direct_reply::send(
                    &self.session.visitor.cluster,
                    &asker,
                    DirectReply { address, ..DirectReply::default() },
                );
            }
            (None, Some(channel)) => channel.deliver_direct_reply(&reply.data, &mut self.session),
            (None, None) => {}
        }
    }

    /// Sends on what the turn has gathered.
    pub fn finish_turn(&mut self) {
        for number in std::mem::take(&mut self.touched) {
            let Some(channel) = self.channels.get_mut(&number) else { continue };
            // Held frames wait for the next `receive`, which needs the lease.
            channel.touched = channel.has_frames_to_resume();
            if channel.touched {
                self.touched.push(number);
            }
            if channel.flush(&mut self.session) && !self.creditors.contains(&number) {
                self.creditors.push(number);
            }
        }
        self.session.send_publishes();
        if let Phase::Draining { answer } = self.phase
            && self.channels.values().all(|channel| !channel.must_hold_frames())
        {
            self.close_channels();
            self.phase = Phase::Settling { answer };
        }
        self.written(0);
    }

    pub fn written(&mut self, count: usize) {
        self.session.output.advance(count);
        if self.session.output.unwritten().len() < SHORT_OUTPUT_BYTES {
            for number in self.creditors.drain(..) {
                self.channels
                    .get_mut(&number)
                    .into_iter()
                    .for_each(|channel| channel.give_credit(&mut self.session));
            }
        }
        self.session.client.flush();
    }

    /// Returns whether there is something to watch.
    pub fn tick(&mut self) -> bool {
        let waiting: Vec<_> = self
            .channels
            .iter()
            .filter(|(_, channel)| channel.has_unacked())
            .map(|(number, _)| *number)
            .collect();
        waiting
            .iter()
            .for_each(|number| self.with_channel(*number, |channel, _| channel.check_consumer_timeout()));
        !waiting.is_empty() || self.phase != Phase::Open
    }

    pub fn service_changed(&mut self, service: Service) {
        self.session.refresh();
        let visitor = &self.session.visitor;
        let error = match service {
            Service::Stopping => {
                refusal!(ConnectionForced, "broker forced connection closure with reason 'shutdown'")
            }
            Service::CutOff => refusal!(ConnectionForced, "this node is cut off from the cluster's majority"),
            Service::Open => match visitor.vhost() {
                Err(error) => error,
                Ok(_) if visitor.state.users.contains_key(&visitor.user) => return,
                Ok(_) => refusal!(ConnectionForced, "user '{}' is deleted", visitor.user),
            },
        };
        self.refuse(&error, (0, 0));
    }

    fn refuse(&mut self, error: &AmqpError, method: (u16, u16)) {
        match self.phase {
            Phase::Open => {
                self.log_close(error);
                self.close_channels();
                self.session.send(0, &close_method(0, error, &error.reply_text(), method));
                self.phase = Phase::Refused;
            }
            Phase::Draining { .. } => self.close_channels(),
            Phase::Settling { .. } | Phase::Refused => {}
        }
    }

    fn log_close(&self, error: &AmqpError) {
        let Terms { user, vhost, .. } = &self.session.terms;
        warn!(peer = %self.peer, ?user, ?vhost, error = ?error.reply_text(), "closing a connection");
    }

    /// Closes without a word to the client.
    pub fn abandon(&mut self, error: &AmqpError) {
        self.log_close(error);
        self.hang_up();
    }

    /// The socket is of no more use.
    pub fn hang_up(&mut self) {
        self.session.output = Default::default();
        self.phase = match self.phase {
            Phase::Open | Phase::Draining { .. } => Phase::Draining { answer: false },
            Phase::Settling { .. } | Phase::Refused => Phase::Settling { answer: false },
        };
    }

    fn close_channels(&mut self) {
        self.channels.drain().for_each(|(_, mut channel)| channel.release(&mut self.session));
        self.held_frame_bytes = 0;
    }

    /// Deletes the exclusive queues, and returns the last bytes for the client.
    pub async fn finish(&mut self) -> Vec<u8> {
        let Session { visitor, exclusive_queues, .. } = &self.session;
        let metadata = &visitor.cluster.metadata;
        let owned = || {
            let state = metadata.state();
            let queues = exclusive_queues.iter().filter_map(|name| state.queue(&visitor.vhost, name));
            queues
                .filter(|queue| queue.spec.owner == Some(visitor.owner))
                .map(|queue| queue.id)
                .collect::<Vec<_>>()
        };
        // A declare that was cut short may commit late. It shows once a later entry has.
        let mut certain = metadata.has_lease() || exclusive_queues.is_empty();
        while !certain || !owned().is_empty() {
            certain = metadata.change(Command::DeleteQueues { queues: owned() }).await.is_ok();
            if !certain {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
        debug!(peer = %self.peer, "connection closed");
        if self.was_closed_by_client() {
            self.session.send(0, &Method::ConnectionCloseOk);
        }
        self.session.output.unwritten().to_vec()
    }
}

fn method_ids(frame: &Frame<'_>) -> (u16, u16) {
    Method::decode(frame.payload)
        .ok()
        .filter(|_| frame.kind == FrameKind::Method)
        .map_or((0, 0), |method| method.ids())
}
