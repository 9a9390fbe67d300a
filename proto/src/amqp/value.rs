//! The values of a field table, with the type letters that RabbitMQ uses.

use std::hash::{Hash, Hasher};

use bytes::BufMut;
use serde::{Deserialize, Serialize};

use super::wire::Writer;
use super::{ByteString, Table};

/// A value with its exact wire type. `==` tells types apart; [`Value::equivalent`] does not.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Value {
    Bool(bool),
    /// A boolean sent as an octet above 1. It reads as true, and is passed on as it came.
    Truthy(u8),
    I8(i8),
    U8(u8),
    I16(i16),
    U16(u16),
    I32(i32),
    U32(u32),
    I64(i64),
    /// The type `L`, which RabbitMQ reads as signed, just like `l`.
    LongLong(i64),
    /// Floats are kept as bits, so that they can be ordered and hashed, and NaN survives JSON.
    FloatBits(u32),
    DoubleBits(u64),
    /// `digits` divided by ten to the power of `scale`.
    Decimal {
        scale: u8,
        digits: u32,
    },
    String(ByteString),
    Array(Vec<Value>),
    Timestamp(u64),
    Table(Table),
    Void,
    Bytes(ByteString),
}

impl Value {
    pub fn as_bool(&self) -> Option<bool> {
        match *self {
            Self::Bool(value) => Some(value),
            Self::Truthy(octet) => Some(octet != 0),
            _ => None,
        }
    }

    /// An integer of any width.
    pub fn as_i64(&self) -> Option<i64> {
        match *self {
            Self::I8(value) => Some(value.into()),
            Self::U8(value) => Some(value.into()),
            Self::I16(value) => Some(value.into()),
            Self::U16(value) => Some(value.into()),
            Self::I32(value) => Some(value.into()),
            Self::U32(value) => Some(value.into()),
            Self::I64(value) | Self::LongLong(value) => Some(value),
            _ => None,
        }
    }

    /// A float, double or decimal. Integers are not converted.
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::FloatBits(bits) => Some(f32::from_bits(bits).into()),
            Self::DoubleBits(bits) => Some(f64::from_bits(bits)),
            Self::Decimal { scale, digits } => Some(f64::from(digits) / 10f64.powi(scale.into())),
            _ => None,
        }
    }

    /// A string or a byte array.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::String(bytes) | Self::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        str::from_utf8(self.as_bytes()?).ok()
    }

    pub fn as_array(&self) -> Option<&[Value]> {
        if let Self::Array(items) = self { Some(items) } else { None }
    }

    pub fn as_table(&self) -> Option<&Table> {
        if let Self::Table(table) = self { Some(table) } else { None }
    }

    /// The type as RabbitMQ's error texts name it.
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Bool(_) | Self::Truthy(_) => "bool",
            Self::I8(_) => "byte",
            Self::U8(_) => "unsignedbyte",
            Self::I16(_) => "short",
            Self::U16(_) => "unsignedshort",
            Self::I32(_) => "signedint",
            Self::U32(_) => "unsignedint",
            Self::I64(_) | Self::LongLong(_) => "long",
            Self::FloatBits(_) => "float",
            Self::DoubleBits(_) => "double",
            Self::Decimal { .. } => "decimal",
            Self::String(_) => "longstr",
            Self::Array(_) => "array",
            Self::Timestamp(_) => "timestamp",
            Self::Table(_) => "table",
            Self::Void => "void",
            Self::Bytes(_) => "binary",
        }
    }

    /// Equality by meaning: numbers by value, strings by their bytes, tables in any order.
    pub fn equivalent(&self, other: &Self) -> bool {
        fn same<T: PartialEq>(left: Option<T>, right: Option<T>) -> bool {
            left.is_some() && left == right
        }
        match (self, other) {
            (Self::Table(left), Self::Table(right)) => left.equivalent(right),
            (Self::Array(left), Self::Array(right)) => {
                left.len() == right.len()
                    && left.iter().zip(right).all(|(left, right)| left.equivalent(right))
            }
            _ => {
                self == other
                    || same(self.whole_number(), other.whole_number())
                    || same(self.as_f64(), other.as_f64())
                    || same(self.as_bytes(), other.as_bytes())
                    || same(self.as_bool(), other.as_bool())
            }
        }
    }

    /// Gives equivalent values the same hash.
    pub fn hash_meaning(&self, hasher: &mut impl Hasher) {
        match self.whole_number() {
            Some(number) => number.hash(hasher),
            None => (self.as_f64().map(f64::to_bits), self.as_bytes(), self.as_bool()).hash(hasher),
        }
    }

    /// Compared as integers, since a double cannot tell large neighbours apart.
    fn whole_number(&self) -> Option<i128> {
        match self.as_f64() {
            Some(float) => (float.fract() == 0.0 && float.abs() < 1e20).then_some(float as i128),
            None => self.as_i64().map(i128::from),
        }
    }

    pub(super) fn write<B: BufMut>(&self, writer: &mut Writer<'_, B>) {
        let mut tagged = |tag: u8, bytes: &[u8]| {
            writer.octet(&tag);
            writer.raw(bytes);
        };
        match self {
            Self::Bool(value) => tagged(b't', &[u8::from(*value)]),
            Self::Truthy(octet) => tagged(b't', &[*octet]),
            Self::I8(value) => tagged(b'b', &value.to_be_bytes()),
            Self::U8(value) => tagged(b'B', &value.to_be_bytes()),
            Self::I16(value) => tagged(b's', &value.to_be_bytes()),
            Self::U16(value) => tagged(b'u', &value.to_be_bytes()),
            Self::I32(value) => tagged(b'I', &value.to_be_bytes()),
            Self::U32(value) => tagged(b'i', &value.to_be_bytes()),
            Self::I64(value) => tagged(b'l', &value.to_be_bytes()),
            Self::LongLong(value) => tagged(b'L', &value.to_be_bytes()),
            Self::FloatBits(bits) => tagged(b'f', &bits.to_be_bytes()),
            Self::DoubleBits(bits) => tagged(b'd', &bits.to_be_bytes()),
            Self::Timestamp(seconds) => tagged(b'T', &seconds.to_be_bytes()),
            Self::Void => tagged(b'V', &[]),
            Self::Decimal { scale, digits } => {
                tagged(b'D', &[*scale]);
                writer.long(digits);
            }
            Self::String(bytes) => {
                tagged(b'S', &[]);
                writer.longstr(bytes);
            }
            Self::Bytes(bytes) => {
                tagged(b'x', &[]);
                writer.longstr(bytes);
            }
            Self::Table(table) => {
                tagged(b'F', &[]);
                writer.table(table);
            }
            Self::Array(items) => {
                tagged(b'A', &[]);
                writer.sized(|| array_len(items), |writer| items.iter().for_each(|item| item.write(writer)));
            }
        }
    }
}

fn array_len(items: &[Value]) -> usize {
    Writer::measure(|writer| items.iter().for_each(|item| item.write(writer)))
}

macro_rules! value_from {
    ($($type:ty => |$value:ident| $result:expr;)*) => {
        $(impl From<$type> for Value {
            fn from($value: $type) -> Self { $result }
        })*
    };
}

value_from! {
    bool => |value| Self::Bool(value);
    i32 => |value| Self::I32(value);
    i64 => |value| Self::I64(value);
    f32 => |value| Self::FloatBits(value.to_bits());
    f64 => |value| Self::DoubleBits(value.to_bits());
    &str => |value| Self::String(value.into());
    &[u8] => |value| Self::String(value.into());
    String => |value| Self::String(value.into());
    Vec<Value> => |value| Self::Array(value);
    Table => |value| Self::Table(value);
}
