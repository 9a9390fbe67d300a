//! Frames: parsed in place, and appended to a buffer. A `frame_max` of 0 means no limit for a body.

use bytes::BufMut;

use super::properties::BASIC_CLASS;
use super::{DecodeError, Method};

/// What a client sends first, and what a server answers to anything else.
pub const PROTOCOL_HEADER: [u8; 8] = *b"AMQP\x00\x00\x09\x01";
/// The smallest `frame_max` that peers may agree on, and the limit until they have.
pub const FRAME_MIN_SIZE: u32 = 4096;
/// The bytes of a frame around its payload.
pub const FRAME_OVERHEAD: usize = 8;

/// Tables grow many times over when they are decoded, so frames that hold them have a limit of their own.
const MOST_BESIDE_BODY: u32 = 1 << 20;
const FRAME_END: u8 = 0xCE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    Method = 1,
    Header = 2,
    Body = 3,
    Heartbeat = 8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub kind: FrameKind,
    pub channel: u16,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The first frame of `input` and the bytes that it takes up, or `None` until all of it has come.
    ///
    /// An oversized frame is refused at its header. As in RabbitMQ, the payload alone may reach
    /// `frame_max`, since some clients forget to count the overhead.
    #[inline]
    pub fn parse(input: &'a [u8], frame_max: u32) -> Result<Option<(Self, usize)>, DecodeError> {
        let Some((header, rest)) = input.split_first_chunk::<7>() else { return Ok(None) };
        let kind = match header[0] {
            1 => FrameKind::Method,
            2 => FrameKind::Header,
            3 => FrameKind::Body,
            8 => FrameKind::Heartbeat,
            other => return Err(DecodeError::UnknownFrameKind(other)),
        };
        let channel = u16::from_be_bytes([header[1], header[2]]);
        let size = u32::from_be_bytes([header[3], header[4], header[5], header[6]]);
        if frame_max != 0 && size > frame_max {
            return Err(DecodeError::FrameTooLarge { size, frame_max });
        }
        if size > MOST_BESIDE_BODY && kind != FrameKind::Body {
            return Err(DecodeError::FrameTooLarge { size, frame_max: MOST_BESIDE_BODY });
        }
        match rest.split_at_checked(size as usize) {
            Some((payload, [FRAME_END, ..])) => {
                Ok(Some((Self { kind, channel, payload }, payload.len() + FRAME_OVERHEAD)))
            }
            Some((_, [other, ..])) => Err(DecodeError::BadFrameEnd(*other)),
            _ => Ok(None),
        }
    }

    #[inline]
    pub fn write(&self, out: &mut impl BufMut) {
        begin(out, self.kind, self.channel, self.payload.len());
        out.put_slice(self.payload);
        out.put_u8(FRAME_END);
    }
}

#[inline]
fn begin(out: &mut impl BufMut, kind: FrameKind, channel: u16, size: usize) {
    let (channel, size) = (channel.to_be_bytes(), (size as u32).to_be_bytes());
    out.put_slice(&[kind as u8, channel[0], channel[1], size[0], size[1], size[2], size[3]]);
}

#[inline]
pub fn write_method(out: &mut impl BufMut, channel: u16, method: &Method<'_>) {
    begin(out, FrameKind::Method, channel, method.encoded_len());
    method.encode(out);
    out.put_u8(FRAME_END);
}

/// Appends a content header and body frames. `properties` are the flags and the list, as on the wire.
#[inline]
pub fn write_content(out: &mut impl BufMut, channel: u16, properties: &[u8], body: &[u8], frame_max: u32) {
    begin(out, FrameKind::Header, channel, 12 + properties.len());
    out.put_u32(u32::from(BASIC_CLASS) << 16);
    out.put_u64(body.len() as u64);
    out.put_slice(properties);
    out.put_u8(FRAME_END);

    let frame_max = if frame_max == 0 { u32::MAX } else { frame_max };
    for payload in body.chunks((frame_max as usize).saturating_sub(FRAME_OVERHEAD).max(1)) {
        Frame { kind: FrameKind::Body, channel, payload }.write(out);
    }
}

pub fn write_heartbeat(out: &mut impl BufMut) {
    Frame { kind: FrameKind::Heartbeat, channel: 0, payload: &[] }.write(out);
}
