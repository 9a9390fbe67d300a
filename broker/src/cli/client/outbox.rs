//! Frames that wait to be written together.

use std::io::{ErrorKind, Write};

use anyhow::Result;
use leveret_proto::amqp::frame::{self, FRAME_OVERHEAD, PROTOCOL_HEADER};
use leveret_proto::amqp::{Method, Table};

use super::{CHANNEL, FRAME_MAX};

const CONNECTION_CLASS: u16 = 10;

pub struct Outbox {
    buffer: Vec<u8>,
    written: usize,
    pub(super) frame_max: u32,
}

impl Outbox {
    pub(super) fn new() -> Self {
        Self { buffer: PROTOCOL_HEADER.to_vec(), written: 0, frame_max: FRAME_MAX }
    }

    pub fn len(&self) -> usize {
        self.buffer.len() - self.written
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn method(&mut self, method: &Method<'_>) {
        let channel = if method.class_id() == CONNECTION_CLASS { 0 } else { CHANNEL };
        frame::write_method(&mut self.buffer, channel, method);
    }

    /// Returns the copy of the body's first frame, so that a shared body can be stamped in place.
    #[inline]
    pub fn publish(
        &mut self,
        exchange: &[u8],
        routing_key: &[u8],
        properties: &[u8],
        body: &[u8],
    ) -> &mut [u8] {
        self.method(&Method::BasicPublish { exchange, routing_key, mandatory: false, immediate: false });
        let header_frame = FRAME_OVERHEAD + 12 + properties.len();
        let start = self.buffer.len() + header_frame + FRAME_OVERHEAD - 1;
        let length = body.len().min((self.frame_max as usize).saturating_sub(FRAME_OVERHEAD));
        frame::write_content(&mut self.buffer, CHANNEL, properties, body, self.frame_max);
        self.buffer.get_mut(start..start + length).unwrap_or_default()
    }

    #[inline]
    pub fn ack(&mut self, delivery_tag: u64) {
        self.method(&Method::BasicAck { delivery_tag, multiple: false });
    }

    pub fn ack_up_to(&mut self, delivery_tag: u64) {
        self.method(&Method::BasicAck { delivery_tag, multiple: true });
    }

    /// The `consume-ok` comes as an event, since deliveries from earlier queues may precede it.
    pub fn consume(&mut self, queue: &str, no_ack: bool) {
        self.method(&Method::BasicConsume {
            queue: queue.as_bytes(),
            consumer_tag: b"",
            no_local: false,
            no_ack,
            exclusive: false,
            no_wait: false,
            arguments: Table::new(),
        });
    }

    pub(super) fn write_to(&mut self, mut socket: impl Write) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        match socket.write(&self.buffer[self.written..]) {
            Ok(length) => self.written += length,
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(error) => return Err(error.into()),
        }
        if self.is_empty() {
            self.buffer.clear();
            self.written = 0;
        }
        Ok(())
    }
}
