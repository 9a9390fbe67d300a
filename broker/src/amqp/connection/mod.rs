//! An open connection: sorts frames and events out to its channels, and closes in good order.

mod closing;
mod events;
mod frames;

use std::{net::SocketAddr, sync::Arc};

use leveret_proto::amqp::Method;
use rustc_hash::FxHashMap;
use tracing::warn;

pub use self::closing::close_method;
use super::{
    budget::NARROW_WINDOW_BYTES, channel::Channel, errors::Result, handshake::Terms, listener::Shared,
    session::Session,
};
use crate::{
    alarms::Raised,
    registry::{Activity, Registration, Traffic},
};

/// Past either of these the socket is not read, which pushes back on the client.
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
    /// It has published under an alarm.
    blocked: bool,
    /// So much is unwritten that `basic.get` and `basic.consume` have to wait.
    congested: bool,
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

impl Connection {
    pub fn new(shared: Arc<Shared>, terms: Terms, registration: Registration, peer: SocketAddr) -> Self {
        let mut session = Session::new(shared, terms, registration);
        session.send(0, &Method::ConnectionOpenOk);
        Self {
            session,
            peer,
            channels: FxHashMap::default(),
            last_serial: 0,
            phase: Phase::Open,
            touched: Vec::new(),
            creditors: Vec::new(),
            held_frame_bytes: 0,
            blocked: false,
            congested: false,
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
        let most_held = if self.blocked { NARROW_WINDOW_BYTES } else { MAX_HELD_FRAME_BYTES };
        self.phase == Phase::Refused
            || (self.phase == Phase::Open
                && !self.session.is_window_full()
                && self.held_frame_bytes < most_held
                && output.unwritten().len() < MAX_UNWRITTEN_REPLY_BYTES + output.delivery_bytes)
    }

    /// Whether input that is waiting already should join this turn, to make its runs longer.
    pub fn is_gathering(&self) -> bool {
        let most_bytes = self.session.shared.budget.window() / 4;
        self.session.batcher.is_scattered(most_bytes) && self.wants_input()
    }

    /// True after a turn if the next one has work, without any input or event.
    pub fn has_frames_to_resume(&self) -> bool {
        !self.touched.is_empty()
    }

    pub fn report(&self, traffic: Traffic) {
        let state = match self.phase {
            Phase::Open if self.blocked => Activity::Blocked,
            Phase::Open if self.session.alarm.any() => Activity::Blocking,
            Phase::Open if self.session.is_window_full() => Activity::Flow,
            Phase::Open => Activity::Running,
            _ => Activity::Closing,
        };
        let send_pend = self.session.output.unwritten().len() as u64;
        self.session.registration.set_traffic(Traffic { state, send_pend, ..traffic });
    }

    pub fn alarm_changed(&mut self, alarm: Raised) {
        self.session.alarm = alarm;
        if !alarm.any() && std::mem::take(&mut self.blocked) {
            self.tell(&Method::ConnectionUnblocked);
            self.resume_channels();
        }
    }

    fn tell(&mut self, notice: &Method<'_>) {
        if self.session.terms.understands_blocked && self.phase == Phase::Open {
            self.session.send(0, notice);
        }
    }

    fn resume_channels(&mut self) {
        self.with_channels(Channel::is_paused, |channel, _| {
            channel.resume();
            Ok(())
        });
    }

    /// Returns whether any was chosen.
    fn with_channels(
        &mut self,
        chosen: impl Fn(&Channel) -> bool,
        mut act: impl FnMut(&mut Channel, &mut Session) -> Result,
    ) -> bool {
        let chosen = self.channels.iter().filter(|(_, channel)| chosen(channel));
        let numbers: Vec<_> = chosen.map(|(number, _)| *number).collect();
        numbers.iter().for_each(|number| self.with_channel(*number, &mut act));
        !numbers.is_empty()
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
        let Some(mut channel) = self.channels.remove(&number) else { return };
        channel.unlist(&self.session);
        let held = channel.take_held_frames();
        self.held_frame_bytes -= held.len();
        self.frames(&held, true);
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
        let congested = self.session.output.unwritten().len() >= MAX_UNWRITTEN_REPLY_BYTES;
        if std::mem::replace(&mut self.congested, congested) && !congested {
            self.resume_channels();
        }
        self.session.client.flush();
    }

    /// Returns whether there is something to watch.
    pub fn tick(&mut self) -> bool {
        self.with_channels(Channel::has_unacked, Channel::check_consumer_timeout) || self.phase != Phase::Open
    }
}
