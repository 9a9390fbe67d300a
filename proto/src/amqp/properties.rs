//! The content header, and the properties of a message.

use bytes::BufMut;

use super::wire::{Reader, Writer};
use super::{DecodeError, RawTable, RawValue};

pub(super) const BASIC_CLASS: u16 = 60;

/// The payload of a header frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContentHeader<'a> {
    pub body_size: u64,
    /// The flags and the list. [`Properties::parse`] is what checks them.
    pub properties: &'a [u8],
}

impl<'a> ContentHeader<'a> {
    #[inline]
    pub fn parse(payload: &'a [u8]) -> Result<Self, DecodeError> {
        let mut reader = Reader::new(payload);
        let (class_id, _weight, body_size) = (reader.short()?, reader.short()?, reader.longlong()?);
        if class_id != BASIC_CLASS {
            return Err(DecodeError::WrongContentClass(class_id));
        }
        Ok(Self { body_size, properties: reader.rest() })
    }
}

macro_rules! properties {
    ($($bit:literal $field:ident: $type:ty = $kind:ident,)*) => {
        /// A checked view of a message's properties. To change them, set fields and encode it again.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Properties<'a> { $(pub $field: Option<$type>,)* }

        impl<'a> Properties<'a> {
            /// Checks everything, the headers included. Like RabbitMQ, ignores the two unused flags.
            #[inline]
            pub fn parse(bytes: &'a [u8]) -> Result<Self, DecodeError> {
                let mut reader = Reader::new(bytes);
                let flags = reader.short()?;
                $(let $field = if flags & (1 << $bit) != 0 { Some(reader.$kind()?) } else { None };)*
                reader.finish()?;
                Ok(Self { $($field),* })
            }

            pub fn encode(&self, out: &mut impl BufMut) {
                let mut writer = Writer::new(out);
                writer.short(&(0 $(| u16::from(self.$field.is_some()) << $bit)*));
                $(if let Some(value) = &self.$field { writer.$kind(value); })*
            }
        }
    };
}

properties! {
    15 content_type: &'a [u8] = shortstr,
    14 content_encoding: &'a [u8] = shortstr,
    13 headers: RawTable<'a> = raw_table,
    12 delivery_mode: u8 = octet,
    11 priority: u8 = octet,
    10 correlation_id: &'a [u8] = shortstr,
    9 reply_to: &'a [u8] = shortstr,
    8 expiration: &'a [u8] = shortstr,
    7 message_id: &'a [u8] = shortstr,
    6 timestamp: u64 = longlong,
    5 kind: &'a [u8] = shortstr,
    4 user_id: &'a [u8] = shortstr,
    3 app_id: &'a [u8] = shortstr,
    2 cluster_id: &'a [u8] = shortstr,
}

impl<'a> Properties<'a> {
    /// The encoding of no properties at all.
    pub const EMPTY: &'static [u8] = &[0, 0];

    pub fn is_persistent(&self) -> bool {
        self.delivery_mode == Some(2)
    }

    pub fn header(&self, key: impl AsRef<[u8]>) -> Option<RawValue<'a>> {
        self.headers?.get(key)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.encode(&mut bytes);
        bytes
    }
}
