//! Messages packed back to back. They are packed once, by the publisher's connection, and keep this
//! form in queues, on peer links and on disk.
//!
//! A message is a header of little-endian numbers, and then the five parts that it gives lengths for:
//! exchange (u8), routing key (u8), hidden keys (u32), properties (u32), body (u32), time to live (u64).

use std::ops::{AddAssign, SubAssign};

use bytes::Bytes;

use crate::{
    IdRange, IdSet, MessageId,
    amqp::{Fingerprint, Properties},
    queue::{Disposition, Keys, Run, Weight},
};

const HEADER_BYTES: usize = 22;
const NO_TTL: u64 = u64::MAX;
const KEY_BYTES: usize = size_of::<Fingerprint>();
/// Copying, writing or sending more than this in one go would hold up other work.
pub const LARGE_BYTES: usize = 2 << 20;
pub const DELAY_HEADER: &str = "x-delay";
/// About 49 days.
pub const MAX_DELAY_MS: u64 = u32::MAX as u64;

/// How long a delayed exchange is asked to hold the message, if at all. Clients send any kind of number, or digits.
pub fn delay_of(properties: &Properties<'_>) -> Option<u64> {
    let value = properties.header(DELAY_HEADER)?;
    let ms = match (value.as_i64(), value.as_bytes()) {
        (Some(ms), _) => ms,
        (_, Some(digits)) => str::from_utf8(digits).ok()?.parse().ok()?,
        _ => value.to_value().to_json().as_f64()?.ceil() as i64,
    };
    u64::try_from(ms).ok().filter(|ms| *ms > 0)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Message<'a> {
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    /// A field table that consumers never see. Dead-lettering routes by its `BCC`, and prefers its `CC`.
    pub hidden_keys: &'a [u8],
    /// AMQP's property flags and list, as the publisher sent them.
    pub properties: &'a [u8],
    pub body: &'a [u8],
    pub ttl_ms: Option<u64>,
}

impl<'a> Message<'a> {
    pub fn packed_len(&self) -> usize {
        HEADER_BYTES + self.parts().iter().map(|part| part.len()).sum::<usize>()
    }

    /// The exchange and the routing key are AMQP short strings, so their lengths fit.
    pub fn pack(&self, out: &mut Vec<u8>) {
        let mut header = [0; HEADER_BYTES];
        header[0] = self.exchange.len() as u8;
        header[1] = self.routing_key.len() as u8;
        header[2..6].copy_from_slice(&(self.hidden_keys.len() as u32).to_le_bytes());
        header[6..10].copy_from_slice(&(self.properties.len() as u32).to_le_bytes());
        header[10..14].copy_from_slice(&(self.body.len() as u32).to_le_bytes());
        header[14..].copy_from_slice(&self.ttl_ms.unwrap_or(NO_TTL).to_le_bytes());
        out.reserve(self.packed_len());
        out.extend_from_slice(&header);
        self.parts().iter().for_each(|part| out.extend_from_slice(part));
    }

    fn parts(&self) -> [&'a [u8]; 5] {
        [self.exchange, self.routing_key, self.hidden_keys, self.properties, self.body]
    }
}

/// Iterates over packed messages. Stops at bytes that are not a whole message.
#[derive(Clone)]
pub struct Messages<'a>(pub &'a [u8]);

impl<'a> Iterator for Messages<'a> {
    type Item = Message<'a>;

    #[inline]
    fn next(&mut self) -> Option<Message<'a>> {
        let (header, mut rest) = self.0.split_first_chunk::<HEADER_BYTES>()?;
        let length =
            |at: usize| header[at..].first_chunk().map_or(0, |bytes| u32::from_le_bytes(*bytes) as usize);
        let message = Message {
            exchange: rest.split_off(..usize::from(header[0]))?,
            routing_key: rest.split_off(..usize::from(header[1]))?,
            hidden_keys: rest.split_off(..length(2))?,
            properties: rest.split_off(..length(6))?,
            body: rest.split_off(..length(10))?,
            ttl_ms: header.last_chunk().map(|bytes| u64::from_le_bytes(*bytes)).filter(|ttl| *ttl != NO_TTL),
        };
        self.0 = rest;
        Some(message)
    }
}

impl Run {
    pub fn messages(&self) -> Messages<'_> {
        Messages(&self.data)
    }

    pub fn weight(&self) -> Weight {
        Weight::of(self.persistent, self.messages().map(|message| message.body.len() as u64).sum())
    }

    pub fn weight_of(&self, ids: &IdSet) -> Weight {
        let chosen = self.ids.ids().zip(self.messages()).filter(|(id, _)| ids.contains(*id));
        Weight::of(self.persistent, chosen.map(|(_, message)| message.body.len() as u64).sum())
    }

    /// Splits off and returns the first `count` messages. The bytes are shared, not copied.
    pub fn split_to(&mut self, count: u64) -> Run {
        let data = if count >= self.ids.count {
            std::mem::take(&mut self.data)
        } else if count == 0 {
            Bytes::new()
        } else {
            let length = self.messages().take(count as usize).map(|message| message.packed_len()).sum();
            self.data.split_to(length)
        };
        let ids = self.ids.take(count);
        self.ids = self.ids.skip(count);
        Run { ids, data, ..*self }
    }

    /// The part of the run with these ids, which must lie within it.
    #[must_use]
    pub fn slice(&self, ids: IdRange) -> Run {
        let mut rest = self.clone();
        rest.split_to(ids.start - self.ids.start);
        rest.split_to(ids.count)
    }
}

impl Keys {
    /// The keys of these ids, which must lie within its own.
    #[must_use]
    pub fn slice(&self, ids: IdRange) -> Self {
        let offset =
            |index: u64| (index.saturating_sub(self.ids.start) as usize * KEY_BYTES).min(self.data.len());
        Self { ids, data: self.data.slice(offset(ids.start)..offset(ids.end().index)), ..*self }
    }

    pub fn entries(&self) -> impl Iterator<Item = (Fingerprint, MessageId)> + use<> {
        let data = self.data.clone();
        let keys =
            (0..).map_while(move |at| data.get(at * KEY_BYTES..)?.first_chunk().copied().map(Fingerprint));
        keys.zip(self.ids.ids())
    }
}

impl Disposition {
    pub fn requeues(self) -> bool {
        matches!(self, Self::Requeue | Self::Return)
    }
}

impl Weight {
    pub fn of(persistent: bool, bytes: u64) -> Self {
        if persistent {
            Self { persistent: bytes, transient: 0 }
        } else {
            Self { persistent: 0, transient: bytes }
        }
    }

    pub fn total(self) -> u64 {
        self.persistent + self.transient
    }

    /// The share of `part` messages out of `whole`.
    #[must_use]
    pub fn share(self, part: u64, whole: u64) -> Self {
        if part >= whole {
            return self;
        }
        let scale = |bytes: u64| (u128::from(bytes) * u128::from(part) / u128::from(whole)) as u64;
        Self { persistent: scale(self.persistent), transient: scale(self.transient) }
    }
}

impl AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        self.persistent += other.persistent;
        self.transient += other.transient;
    }
}

impl SubAssign for Weight {
    fn sub_assign(&mut self, other: Self) {
        self.persistent = self.persistent.saturating_sub(other.persistent);
        self.transient = self.transient.saturating_sub(other.transient);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slice_of_a_run_holds_the_same_messages() {
        let bodies: [&[u8]; 4] = [b"a", b"", b"ccc", b"dd"];
        let message = |body| Message { routing_key: b"key", body, ttl_ms: Some(7), ..Message::default() };
        let mut data = Vec::new();
        bodies.iter().for_each(|body| message(body).pack(&mut data));
        let ids = IdRange { series: 1, start: 10, count: 4 };
        let run = Run { ids, queued_at_ms: 0, ttl_ms: None, persistent: true, data: data.into() };
        let middle = run.slice(ids.skip(1).take(2));
        assert!(middle.messages().eq([message(b""), message(b"ccc")]));
        assert_eq!(middle.weight(), Weight { persistent: 3, transient: 0 });
        assert_eq!(Messages(&run.data[..run.data.len() - 1]).count(), 3);
    }
}
