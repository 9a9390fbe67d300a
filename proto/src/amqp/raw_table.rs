//! Field tables left as the bytes that came: checked once, and then searched without allocating.

use super::wire::Reader;
use super::{DecodeError, Table, Value};

/// How deep tables and arrays may nest, the outermost table included. It bounds the stack, and keeps
/// the stored form within the 128 levels that `serde_json` reads.
pub const MAX_NESTING: usize = 32;

/// The entries of a valid table, without the length that precedes them in a frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RawTable<'a>(&'a [u8]);

impl<'a> RawTable<'a> {
    pub fn parse(entries: &'a [u8]) -> Result<Self, DecodeError> {
        RawValue { tag: b'F', bytes: entries }.check(MAX_NESTING)?;
        Ok(Self(entries))
    }

    pub fn as_bytes(&self) -> &'a [u8] {
        self.0
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'a [u8], RawValue<'a>)> + use<'a> {
        let mut reader = Reader::new(self.0);
        std::iter::from_fn(move || Some((reader.shortstr().ok()?, RawValue::read(&mut reader).ok()?)))
    }

    /// The first value under `key`.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<RawValue<'a>> {
        self.iter().find(|(name, _)| *name == key.as_ref()).map(|(_, value)| value)
    }

    pub fn to_table(&self) -> Table {
        self.iter().map(|(key, value)| (key, value.to_value())).collect()
    }
}

/// Stands for a value of any size. It is stored, so its hash function is part of the data format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fingerprint(pub [u8; 16]);

impl Fingerprint {
    #[inline]
    pub fn of(bytes: &[u8]) -> Self {
        Self(xxhash_rust::xxh3::xxh3_128(bytes).to_le_bytes())
    }

    pub fn short(self) -> u64 {
        u128::from_le_bytes(self.0) as u64
    }
}

/// One value of a [`RawTable`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawValue<'a> {
    tag: u8,
    bytes: &'a [u8],
}

impl<'a> RawValue<'a> {
    fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let tag = reader.octet()?;
        let length = match tag {
            b'V' => 0,
            b't' | b'b' | b'B' => 1,
            b's' | b'u' => 2,
            b'I' | b'i' | b'f' => 4,
            b'D' => 5,
            b'l' | b'L' | b'd' | b'T' => 8,
            b'S' | b'x' | b'A' | b'F' => reader.long()? as usize,
            other => return Err(DecodeError::UnknownFieldType(other)),
        };
        Ok(Self { tag, bytes: reader.take(length)? })
    }

    fn check(&self, levels_left: usize) -> Result<(), DecodeError> {
        if !matches!(self.tag, b'A' | b'F') {
            return Ok(());
        }
        let levels_left = levels_left.checked_sub(1).ok_or(DecodeError::TooDeep)?;
        let mut reader = Reader::new(self.bytes);
        while !reader.rest().is_empty() {
            if self.tag == b'F' {
                reader.shortstr()?;
            }
            Self::read(&mut reader)?.check(levels_left)?;
        }
        Ok(())
    }

    /// The bytes of a string or a byte array.
    pub fn as_bytes(&self) -> Option<&'a [u8]> {
        matches!(self.tag, b'S' | b'x').then_some(self.bytes)
    }

    pub fn as_i64(&self) -> Option<i64> {
        if matches!(self.tag, b'S' | b'x' | b'A' | b'F') { None } else { self.to_value().as_i64() }
    }

    /// `None` for a void. A whole number has that of its digits, whatever its field type.
    pub fn fingerprint(&self) -> Option<Fingerprint> {
        match self.as_i64() {
            Some(number) => Some(Fingerprint::of(number.to_string().as_bytes())),
            None => (self.tag != b'V').then(|| Fingerprint::of(self.bytes)),
        }
    }

    pub fn as_table(&self) -> Option<RawTable<'a>> {
        (self.tag == b'F').then_some(RawTable(self.bytes))
    }

    pub fn as_array(&self) -> Option<impl Iterator<Item = RawValue<'a>> + use<'a>> {
        (self.tag == b'A').then(|| self.items())
    }

    fn items(&self) -> impl Iterator<Item = RawValue<'a>> + use<'a> {
        let mut reader = Reader::new(self.bytes);
        std::iter::from_fn(move || Self::read(&mut reader).ok())
    }

    /// Allocates only for strings, arrays and tables.
    pub fn to_value(&self) -> Value {
        let number = || self.bytes.iter().fold(0u64, |number, &byte| number << 8 | u64::from(byte));
        match self.tag {
            b't' if number() > 1 => Value::Truthy(number() as u8),
            b't' => Value::Bool(number() == 1),
            b'b' => Value::I8(number() as i8),
            b'B' => Value::U8(number() as u8),
            b's' => Value::I16(number() as i16),
            b'u' => Value::U16(number() as u16),
            b'I' => Value::I32(number() as i32),
            b'i' => Value::U32(number() as u32),
            b'l' => Value::I64(number() as i64),
            b'L' => Value::LongLong(number() as i64),
            b'f' => Value::FloatBits(number() as u32),
            b'd' => Value::DoubleBits(number()),
            b'D' => Value::Decimal { scale: (number() >> 32) as u8, digits: number() as u32 },
            b'T' => Value::Timestamp(number()),
            b'S' => Value::String(self.bytes.into()),
            b'x' => Value::Bytes(self.bytes.into()),
            b'A' => Value::Array(self.items().map(|item| item.to_value()).collect()),
            b'F' => Value::Table(RawTable(self.bytes).to_table()),
            _ => Value::Void,
        }
    }
}
