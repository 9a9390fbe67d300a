//! Input: gives each frame to its channel, or has the channel hold it.

use leveret_proto::amqp::{Frame, FrameKind, Method};

use super::{Connection, Phase};
use crate::amqp::{
    channel::Channel,
    errors::{Result, refusal},
    session::ChannelId,
};

/// How the payloads of these methods begin.
const PUBLISH: [u8; 4] = [0, 60, 0, 40];
const CONSUME: [u8; 4] = [0, 60, 0, 20];
const GET: [u8; 4] = [0, 60, 0, 70];

impl Connection {
    /// Handles the whole frames at the start of `input`, and those that channels had to hold back.
    /// Returns how many bytes it has used. Call it only while the node holds its routing lease.
    pub fn receive(&mut self, input: &[u8]) -> usize {
        self.refresh();
        for at in 0..self.touched.len() {
            let held = self
                .channels
                .get_mut(&self.touched[at])
                .map(|channel| channel.take_held_frames())
                .unwrap_or_default();
            self.held_frame_bytes -= held.len();
            self.frames(&held, true);
        }
        self.session.batcher.expect(input.len());
        self.frames(input, false)
    }

    pub(super) fn frames(&mut self, input: &[u8], were_held: bool) -> usize {
        let mut rest = input;
        while matches!(self.phase, Phase::Open | Phase::Refused)
            || (were_held && matches!(self.phase, Phase::Draining { .. }))
        {
            match Frame::parse(rest, self.session.frame_limit()) {
                Ok(None) => return input.len() - rest.len(),
                Ok(Some((frame, length))) => {
                    let whole = rest;
                    rest = &rest[length..];
                    if self.congested || self.session.alarm.any() {
                        self.pause_if_due(&frame);
                    }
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

    /// Only the channel waits, so that the connection's consumers go on.
    #[cold]
    fn pause_if_due(&mut self, frame: &Frame<'_>) {
        let (alarm, method) = (self.session.alarm, frame.payload.first_chunk().copied());
        let due = match method.filter(|_| frame.kind == FrameKind::Method) {
            Some(PUBLISH) => alarm.any(),
            Some(CONSUME | GET) => self.congested,
            _ => false,
        };
        if due && self.channels.get_mut(&frame.channel).is_some_and(|channel| channel.pause()) {
            self.with_channel(frame.channel, |_, _| Ok(()));
            if method == Some(PUBLISH) && !std::mem::replace(&mut self.blocked, true) {
                self.tell(&Method::ConnectionBlocked { reason: alarm.reason().as_bytes() });
            }
        }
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
                self.with_channel(number, Channel::open);
            }
            // Both sides closed the channel at once.
            (_, _, Method::ChannelCloseOk) => {}
            _ => return Err(refusal!(ChannelError, "expected 'channel.open'")),
        }
        Ok(())
    }
}

fn method_ids(frame: &Frame<'_>) -> (u16, u16) {
    Method::decode(frame.payload)
        .ok()
        .filter(|_| frame.kind == FrameKind::Method)
        .map_or((0, 0), |method| method.ids())
}
