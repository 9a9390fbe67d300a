//! Turns a broker's bytes into events, and its refusals into errors.

use std::io::{ErrorKind, Read};

use anyhow::{Result, bail, ensure};
use leveret_proto::amqp::{ContentHeader, Frame, FrameKind, Method};
use leveret_proto::message::Message;

use super::FRAME_MAX;

#[derive(Debug, PartialEq)]
pub enum Event<'a> {
    /// An ack, or a nack if not `accepted`.
    Confirm {
        tag: u64,
        multiple: bool,
        accepted: bool,
    },
    Delivery {
        tag: u64,
        redelivered: bool,
        body: &'a [u8],
        /// Empty until [`Inbox::keep_envelopes`].
        envelope: &'a Envelope,
    },
    Reply(Method<'a>),
}

#[derive(Debug, Default, PartialEq)]
pub struct Envelope {
    exchange: Vec<u8>,
    routing_key: Vec<u8>,
    properties: Vec<u8>,
}

impl Envelope {
    pub fn around<'a>(&'a self, body: &'a [u8]) -> Message<'a> {
        let Self { exchange, routing_key, properties } = self;
        Message { exchange, routing_key, properties, body, ..Message::default() }
    }
}

#[derive(Clone, Copy)]
enum Expecting {
    Method,
    Header { tag: u64, redelivered: bool },
    Body { tag: u64, redelivered: bool, size: u64 },
}

pub struct Inbox {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    expecting: Expecting,
    /// Only a body that spans frames is copied.
    joined: Vec<u8>,
    envelope: Box<Envelope>,
    keeps_envelopes: bool,
}

impl Inbox {
    pub(super) fn new() -> Self {
        let buffer = vec![0; 2 * FRAME_MAX as usize + 1024];
        let (start, end, joined, envelope) = Default::default();
        Self { buffer, start, end, expecting: Expecting::Method, joined, envelope, keeps_envelopes: false }
    }

    pub fn keep_envelopes(&mut self) {
        self.keeps_envelopes = true;
    }

    pub(super) fn read_from(&mut self, mut socket: impl Read) -> Result<()> {
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        match socket.read(&mut self.buffer[self.end..]) {
            Ok(0) => bail!("the broker closed the socket"),
            Ok(length) => self.end += length,
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    pub(super) fn find_refusal(&mut self) -> Option<anyhow::Error> {
        while let Some(event) = self.next_event().transpose() {
            if let Err(refusal) = event {
                return Some(refusal);
            }
        }
        None
    }

    #[inline]
    pub fn next_event(&mut self) -> Result<Option<Event<'_>>> {
        while let Some((frame, used)) = Frame::parse(&self.buffer[self.start..self.end], FRAME_MAX)? {
            self.start += used;
            match (frame.kind, self.expecting) {
                (FrameKind::Heartbeat, _) => {}
                (FrameKind::Method, Expecting::Method) => match Method::decode(frame.payload)? {
                    Method::BasicDeliver {
                        delivery_tag: tag, redelivered, exchange, routing_key, ..
                    }
                    | Method::BasicGetOk { delivery_tag: tag, redelivered, exchange, routing_key, .. } => {
                        if self.keeps_envelopes {
                            exchange.clone_into(&mut self.envelope.exchange);
                            routing_key.clone_into(&mut self.envelope.routing_key);
                        }
                        self.expecting = Expecting::Header { tag, redelivered };
                    }
                    other => return interpret(other).map(Some),
                },
                (FrameKind::Header, Expecting::Header { tag, redelivered }) => {
                    let ContentHeader { body_size: size, properties } = ContentHeader::parse(frame.payload)?;
                    if self.keeps_envelopes {
                        properties.clone_into(&mut self.envelope.properties);
                    }
                    if size == 0 {
                        self.expecting = Expecting::Method;
                        return Ok(Some(Event::Delivery {
                            tag,
                            redelivered,
                            body: &[],
                            envelope: &self.envelope,
                        }));
                    }
                    self.joined.clear();
                    self.expecting = Expecting::Body { tag, redelivered, size };
                }
                (FrameKind::Body, Expecting::Body { tag, redelivered, size }) => {
                    let received = (self.joined.len() + frame.payload.len()) as u64;
                    ensure!(received <= size, "a body is longer than its header says");
                    if received < size || !self.joined.is_empty() {
                        self.joined.extend_from_slice(frame.payload);
                    }
                    if received == size {
                        self.expecting = Expecting::Method;
                        let body = if self.joined.is_empty() { frame.payload } else { &self.joined };
                        return Ok(Some(Event::Delivery {
                            tag,
                            redelivered,
                            body,
                            envelope: &self.envelope,
                        }));
                    }
                }
                (kind, _) => bail!("the broker sent a {kind:?} frame out of turn"),
            }
        }
        Ok(None)
    }
}

fn interpret(method: Method<'_>) -> Result<Event<'_>> {
    let text = String::from_utf8_lossy;
    Ok(match method {
        Method::BasicAck { delivery_tag: tag, multiple } => Event::Confirm { tag, multiple, accepted: true },
        Method::BasicNack { delivery_tag: tag, multiple, .. } => {
            Event::Confirm { tag, multiple, accepted: false }
        }
        Method::ConnectionClose { reply_code, reply_text, .. } => {
            bail!("the broker closed the connection: {reply_code} {}", text(reply_text))
        }
        Method::ChannelClose { reply_code, reply_text, .. } => {
            bail!("the broker closed the channel: {reply_code} {}", text(reply_text))
        }
        Method::BasicCancel { .. } => bail!("the broker cancelled a consumer"),
        other => Event::Reply(other),
    })
}

#[cfg(test)]
mod tests {
    use leveret_proto::amqp::Properties;
    use leveret_proto::amqp::frame::{write_content, write_method};

    use super::*;

    #[test]
    fn deliveries_are_whole_however_the_bytes_arrive() {
        let bodies = [vec![1; 10], (0..200).collect(), vec![], vec![2; 3]];
        let mut bytes = Vec::new();
        for body in &bodies {
            let deliver = Method::BasicDeliver {
                consumer_tag: b"c",
                delivery_tag: 1,
                redelivered: false,
                exchange: b"",
                routing_key: b"q",
            };
            write_method(&mut bytes, 1, &deliver);
            write_content(&mut bytes, 1, Properties::EMPTY, body, 64);
        }
        for chunk_size in [1, 7, bytes.len()] {
            let (mut inbox, mut received) = (Inbox::new(), Vec::new());
            for chunk in bytes.chunks(chunk_size) {
                inbox.read_from(chunk).unwrap();
                while let Some(Event::Delivery { body, .. }) = inbox.next_event().unwrap() {
                    received.push(body.to_vec());
                }
            }
            assert_eq!(received, bodies);
        }
    }

    #[test]
    fn closed_channel_is_an_error_with_the_reason() {
        let close =
            Method::ChannelClose { reply_code: 404, reply_text: b"NOT_FOUND", class_id: 0, method_id: 0 };
        assert_eq!(interpret(close).unwrap_err().to_string(), "the broker closed the channel: 404 NOT_FOUND");
    }
}
