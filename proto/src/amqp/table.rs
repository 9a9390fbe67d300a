//! An owned field table.

use bytes::BufMut;
use serde::{Deserialize, Serialize};

use super::wire::Writer;
use super::{ByteString, DecodeError, RawTable, Value};

/// Entries in the order that they came, repeated keys included, so that encoding gives the same bytes.
/// The serde form loses nothing; [`Table::to_json`] is the one for people.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Table(Vec<(ByteString, Value)>);

impl Table {
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// Reads entries, without the length that precedes them in a frame. An AMQPLAIN response is that.
    pub fn decode(entries: &[u8]) -> Result<Self, DecodeError> {
        Ok(RawTable::parse(entries)?.to_table())
    }

    /// The inverse of [`Table::decode`].
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.encoded_len());
        self.write(&mut Writer::new(&mut bytes));
        bytes
    }

    pub fn encoded_len(&self) -> usize {
        Writer::measure(|writer| self.write(writer))
    }

    pub(super) fn write<B: BufMut>(&self, writer: &mut Writer<'_, B>) {
        for (key, value) in self.iter() {
            writer.shortstr(key);
            value.write(writer);
        }
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &Value)> {
        self.0.iter().map(|(key, value)| (&**key, value))
    }

    fn position(&self, key: &[u8]) -> Option<usize> {
        self.iter().position(|(name, _)| name == key)
    }

    /// The first value under `key`.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<&Value> {
        self.position(key.as_ref()).map(|index| &self.0[index].1)
    }

    /// Replaces the first value under `key` where it stands, or appends one.
    pub fn set(&mut self, key: impl AsRef<[u8]>, value: impl Into<Value>) {
        match self.position(key.as_ref()) {
            Some(index) => self.0[index].1 = value.into(),
            None => self.0.push((key.as_ref().into(), value.into())),
        }
    }

    pub fn with(mut self, key: impl AsRef<[u8]>, value: impl Into<Value>) -> Self {
        self.set(key, value);
        self
    }

    /// Removes every value under `key`, and returns the first.
    pub fn remove(&mut self, key: impl AsRef<[u8]>) -> Option<Value> {
        let (_, first) = self.0.remove(self.position(key.as_ref())?);
        self.0.retain(|(name, _)| **name != *key.as_ref());
        Some(first)
    }

    /// Ordered by key, which is how the arguments of a binding identify it.
    pub fn sorted(mut self) -> Self {
        self.0.sort_by(|left, right| left.0.cmp(&right.0));
        self
    }

    /// Whether both have the same keys, in any order, with [equivalent](Value::equivalent) values.
    pub fn equivalent(&self, other: &Self) -> bool {
        fn by_key(table: &Table) -> Vec<(&[u8], &Value)> {
            let mut entries: Vec<_> = table.iter().collect();
            entries.sort_by_key(|(key, _)| *key);
            entries
        }
        self.len() == other.len()
            && std::iter::zip(by_key(self), by_key(other))
                .all(|(left, right)| left.0 == right.0 && left.1.equivalent(right.1))
    }
}

impl<K: Into<ByteString>, V: Into<Value>> FromIterator<(K, V)> for Table {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        Self(entries.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }
}
