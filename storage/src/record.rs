//! The layout of a journal file. Numbers are little-endian.
//!
//! ```text
//! file:    "LEVERETJ" version:u32 salt:u64  checkpoint-record  (mark record*)*  [index]
//! record:  length:u32 checksum:u32 header[length] [message bytes]
//! mark:    0xffffffff salt:u64 synced-offset:u64 checksum:u32
//! ```
//!
//! The salt is random and new at each use of a file, and goes into every checksum. So a recycled file's old
//! records are not taken for new ones, and no message body can pass for a mark.

use bytes::{Buf, BufMut, Bytes};
use leveret_proto::{
    journal::{Extent, Record, record::Kind},
    queue::{Change, Run, change},
};
use prost::Message;
use rustc_hash::FxHashMap;

pub const FORMAT_VERSION: u32 = 1;
pub const FILE_HEADER_BYTES: usize = 20;
pub const MARK_BYTES: usize = 24;
const MAGIC: &[u8; 8] = b"LEVERETJ";
const MARK: u32 = u32::MAX;
/// Smaller runs are copied beside their headers; larger ones go to the kernel from where they are.
const COPY_BELOW_BYTES: usize = 4096;

pub fn checksum(salt: u64, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial((salt ^ (salt >> 32)) as u32);
    hasher.update(bytes);
    hasher.finalize()
}

/// The messages that a record brings, if any.
pub fn run_of(kind: &mut Kind) -> Option<&mut Run> {
    match kind {
        Kind::Fill(run) => Some(run),
        Kind::Change(Change { kind: Some(change::Kind::Store(store)), .. }) => Some(&mut store.run),
        _ => None,
    }
}

/// The format version and the salt.
pub fn read_file_header(file: &[u8]) -> Option<(u32, u64)> {
    let mut rest = file.strip_prefix(MAGIC)?;
    Some((rest.try_get_u32_le().ok()?, rest.try_get_u64_le().ok()?))
}

fn mark_start(salt: u64) -> Vec<u8> {
    [&MARK.to_le_bytes()[..], &salt.to_le_bytes()].concat()
}

/// The offset that the mark at the start of `bytes` names.
pub fn read_mark(salt: u64, bytes: &[u8]) -> Option<u64> {
    let mut mark = bytes.get(..MARK_BYTES)?;
    let expected = checksum(salt, &mark[..MARK_BYTES - 4]);
    let (tag, marked_salt, synced, found) =
        (mark.get_u32_le(), mark.get_u64_le(), mark.get_u64_le(), mark.get_u32_le());
    ((tag, marked_salt, found) == (MARK, salt, expected)).then_some(synced)
}

/// The highest offset known to have been synced. Finds marks beyond damage too.
pub fn synced_offset(salt: u64, file: &[u8]) -> u64 {
    let start = mark_start(salt);
    memchr::memmem::find_iter(file, &start).filter_map(|at| read_mark(salt, &file[at..])).max().unwrap_or(0)
}

/// The record at the start of `bytes`, and its length without message bytes.
pub fn read_record(salt: u64, mut bytes: &[u8]) -> Option<(Record, usize)> {
    let (length, found) = (bytes.try_get_u32_le().ok()? as usize, bytes.try_get_u32_le().ok()?);
    let header =
        bytes.get(..length).filter(|header| !header.is_empty() && checksum(salt, header) == found)?;
    Some((Record::decode(header).ok()?, 8 + length))
}

/// Bytes on their way to one place in one file.
pub struct Encoder {
    salt: u64,
    start: u64,
    small: Vec<u8>,
    /// Large runs, each with the length that `small` had before it.
    large: Vec<(usize, Bytes)>,
    /// All that is not in `small`.
    other_bytes: u64,
    /// Runs by address, so that a body routed to many queues is written once. Holding the bytes
    /// keeps the address from being reused.
    written: FxHashMap<(usize, usize), (Bytes, Extent)>,
}

impl Encoder {
    pub fn new(salt: u64, start: u64) -> Self {
        Self {
            salt,
            start,
            small: Vec::new(),
            large: Vec::new(),
            other_bytes: 0,
            written: FxHashMap::default(),
        }
    }

    pub fn start(&self) -> u64 {
        self.start
    }

    pub fn end(&self) -> u64 {
        self.start + self.small.len() as u64 + self.other_bytes
    }

    /// Forgets the parts so far, which have been written, and goes on behind them.
    pub fn advance(&mut self) {
        self.other_bytes += self.small.len() as u64;
        self.small.clear();
        self.large.clear();
    }

    pub fn file_header(&mut self) {
        self.small.put_slice(MAGIC);
        self.small.put_u32_le(FORMAT_VERSION);
        self.small.put_u64_le(self.salt);
    }

    pub fn mark(&mut self, synced: u64) {
        let at = self.small.len();
        self.small.put_slice(&mark_start(self.salt));
        self.small.put_u64_le(synced);
        self.small.put_u32_le(checksum(self.salt, &self.small[at..]));
    }

    /// Takes the message bytes out of the record, and leaves in its extent where they went.
    pub fn record(&mut self, record: &mut Record) {
        let data = record
            .kind
            .as_mut()
            .and_then(run_of)
            .map(|run| std::mem::take(&mut run.data))
            .unwrap_or_default();
        if data.is_empty() {
            return self.header(record);
        }
        let address = (data.as_ptr() as usize, data.len());
        if let Some((_, extent)) = self.written.get(&address) {
            record.extent = Some(*extent);
            return self.header(record);
        }
        let mut extent =
            Extent { offset: None, length: data.len() as u32, checksum: checksum(self.salt, &data) };
        record.extent = Some(extent);
        self.header(record);
        extent.offset = Some(self.end());
        record.extent = Some(extent);
        if data.len() < COPY_BELOW_BYTES {
            self.small.put_slice(&data);
        } else {
            self.other_bytes += data.len() as u64;
            self.large.push((self.small.len(), data.clone()));
        }
        self.written.insert(address, (data, extent));
    }

    /// Records with these bytes will only name them.
    pub fn note_written(&mut self, data: Bytes, offset: u64) {
        let extent =
            Extent { offset: Some(offset), length: data.len() as u32, checksum: checksum(self.salt, &data) };
        self.written.insert((data.as_ptr() as usize, data.len()), (data, extent));
    }

    fn header(&mut self, record: &Record) {
        let at = self.small.len();
        self.small.put_u64_le(0);
        record.encode_raw(&mut self.small);
        let (mut prefix, header) = self.small[at..].split_at_mut(8);
        prefix.put_u32_le(header.len() as u32);
        prefix.put_u32_le(checksum(self.salt, header));
    }

    pub fn parts(&self) -> Vec<&[u8]> {
        let mut parts = Vec::with_capacity(2 * self.large.len() + 1);
        let mut from = 0;
        for (to, data) in &self.large {
            parts.extend([&self.small[from..*to], data]);
            from = *to;
        }
        parts.push(&self.small[from..]);
        parts
    }
}
