//! The primitive field types. A reader and a writer have one method of the same name for each.

use bytes::BufMut;

use super::{DecodeError, RawTable, Table};

type Result<T> = std::result::Result<T, DecodeError>;

pub(super) struct Reader<'a> {
    rest: &'a [u8],
    /// Neighbouring bit fields share an octet. `mask` picks the next one, and is 0 between runs.
    bits: u8,
    mask: u8,
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(rest: &'a [u8]) -> Self {
        Self { rest, bits: 0, mask: 0 }
    }

    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    #[inline]
    pub fn finish(&self) -> Result<()> {
        if self.rest.is_empty() { Ok(()) } else { Err(DecodeError::TrailingBytes) }
    }

    #[inline]
    pub fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..length).ok_or(DecodeError::Truncated)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (head, rest) = self.rest.split_first_chunk().ok_or(DecodeError::Truncated)?;
        self.rest = rest;
        self.mask = 0;
        Ok(*head)
    }

    #[inline]
    pub fn bit(&mut self) -> Result<bool> {
        if self.mask == 0 {
            self.bits = self.octet()?;
            self.mask = 1;
        }
        let set = self.bits & self.mask != 0;
        self.mask <<= 1;
        Ok(set)
    }

    #[inline]
    pub fn octet(&mut self) -> Result<u8> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub fn short(&mut self) -> Result<u16> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    pub fn long(&mut self) -> Result<u32> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub fn longlong(&mut self) -> Result<u64> {
        self.array().map(u64::from_be_bytes)
    }

    #[inline]
    pub fn shortstr(&mut self) -> Result<&'a [u8]> {
        let length = self.octet()?;
        self.take(length.into())
    }

    #[inline]
    pub fn longstr(&mut self) -> Result<&'a [u8]> {
        let length = self.long()?;
        self.take(length as usize)
    }

    pub fn raw_table(&mut self) -> Result<RawTable<'a>> {
        RawTable::parse(self.longstr()?)
    }

    pub fn table(&mut self) -> Result<Table> {
        Table::decode(self.longstr()?)
    }
}

/// Writes fields, or with no output only counts them: a length precedes its data on the wire.
pub(super) struct Writer<'a, B> {
    out: Option<&'a mut B>,
    length: usize,
    bits: u8,
    bit_count: u8,
}

impl Writer<'_, Vec<u8>> {
    /// How many bytes `write` produces.
    #[inline]
    pub fn measure(write: impl FnOnce(&mut Self)) -> usize {
        let mut writer = Self { out: None, length: 0, bits: 0, bit_count: 0 };
        write(&mut writer);
        writer.length
    }
}

impl<'a, B: BufMut> Writer<'a, B> {
    #[inline]
    pub fn new(out: &'a mut B) -> Self {
        Self { out: Some(out), length: 0, bits: 0, bit_count: 0 }
    }

    #[inline(always)]
    fn append(&mut self, bytes: &[u8]) {
        self.length += bytes.len();
        if let Some(out) = &mut self.out {
            out.put_slice(bytes);
        }
    }

    /// Writes the octet of a run of bit fields, if one is open.
    #[inline(always)]
    pub fn end_bits(&mut self) {
        if self.bit_count > 0 {
            self.append(&[self.bits]);
            (self.bits, self.bit_count) = (0, 0);
        }
    }

    #[inline(always)]
    pub fn raw(&mut self, bytes: &[u8]) {
        self.end_bits();
        self.append(bytes);
    }

    #[inline]
    pub fn bit(&mut self, value: &bool) {
        self.bits |= u8::from(*value) << self.bit_count;
        self.bit_count += 1;
    }

    #[inline]
    pub fn octet(&mut self, value: &u8) {
        self.raw(&[*value]);
    }

    #[inline]
    pub fn short(&mut self, value: &u16) {
        self.raw(&value.to_be_bytes());
    }

    #[inline]
    pub fn long(&mut self, value: &u32) {
        self.raw(&value.to_be_bytes());
    }

    #[inline]
    pub fn longlong(&mut self, value: &u64) {
        self.raw(&value.to_be_bytes());
    }

    /// Cuts an overlong value, which would otherwise corrupt the rest of the frame.
    #[inline]
    pub fn shortstr(&mut self, value: &[u8]) {
        let value = &value[..value.len().min(255)];
        self.octet(&(value.len() as u8));
        self.append(value);
    }

    #[inline]
    pub fn longstr(&mut self, value: &[u8]) {
        self.long(&(value.len() as u32));
        self.append(value);
    }

    pub fn raw_table(&mut self, value: &RawTable<'_>) {
        self.longstr(value.as_bytes());
    }

    pub fn table(&mut self, value: &Table) {
        self.sized(|| value.encoded_len(), |writer| value.write(writer));
    }

    /// Writes a length and then what it measures, which is walked only once when counting.
    pub fn sized(&mut self, length: impl FnOnce() -> usize, write: impl FnOnce(&mut Self)) {
        let length = if self.out.is_some() { length() } else { 0 };
        self.long(&(length as u32));
        write(self);
    }
}
