//! A full journal file becomes a segment by gaining an index of the messages still live in it, sorted by
//! queue and id. The index is searched on disk, so a backlog takes no memory.

use std::io;

use bytes::{Buf, BufMut};
use leveret_proto::{IdRange, MessageId, QueueId, journal::Segment};

use crate::{disk::File, record::checksum};

const ENTRY_BYTES: usize = 77;
const NO_TTL: u64 = u64::MAX;
const ENTRIES_PER_READ: u64 = 256;
const SUFFIX: &str = ".journal";

pub fn file_name(number: u64) -> String {
    format!("{number:012}{SUFFIX}")
}

pub fn file_number(name: &str) -> Option<u64> {
    name.strip_suffix(SUFFIX)?.parse().ok()
}

/// Where a run's bytes are in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoredRun {
    pub ids: IdRange,
    pub queued_at_ms: u64,
    pub ttl_ms: Option<u64>,
    pub persistent: bool,
    pub offset: u64,
    pub length: u32,
    pub checksum: u32,
}

/// The part of a run that was live when the index was written.
#[derive(Clone, Copy)]
pub struct IndexEntry {
    pub queue: QueueId,
    pub ids: IdRange,
    pub run: StoredRun,
}

impl IndexEntry {
    pub fn encode(&self, salt: u64, out: &mut Vec<u8>) {
        let (at, Self { queue, ids, run }) = (out.len(), self);
        let ttl_ms = run.ttl_ms.unwrap_or(NO_TTL);
        for number in [queue.0, ids.series, run.ids.start, run.queued_at_ms, ttl_ms, run.offset, ids.start] {
            out.put_u64_le(number);
        }
        for number in [ids.count as u32, run.ids.count as u32, run.length, run.checksum] {
            out.put_u32_le(number);
        }
        out.put_u8(run.persistent.into());
        out.put_u32_le(checksum(salt, &out[at..]));
    }

    fn decode(salt: u64, bytes: &[u8]) -> io::Result<Self> {
        let (mut fields, mut found) = bytes.split_at(ENTRY_BYTES - 4);
        if checksum(salt, fields) != found.get_u32_le() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let [queue, series, run_start, queued_at_ms, ttl_ms, offset, start] =
            [(); 7].map(|()| fields.get_u64_le());
        let [count, run_count, length, checksum] = [(); 4].map(|()| fields.get_u32_le());
        let run_ids = IdRange { series, start: run_start, count: run_count.into() };
        Ok(Self {
            queue: QueueId(queue),
            ids: IdRange { series, start, count: count.into() },
            run: StoredRun {
                ids: run_ids,
                queued_at_ms,
                ttl_ms: Some(ttl_ms).filter(|ttl| *ttl != NO_TTL),
                persistent: fields.get_u8() != 0,
                offset,
                length,
                checksum,
            },
        })
    }
}

/// Some consecutive entries, beginning with the first that ends past `from`.
/// A damaged index gives `InvalidData` or `UnexpectedEof`.
pub fn entries_from(
    file: &dyn File,
    segment: &Segment,
    from: (QueueId, MessageId),
) -> io::Result<Vec<IndexEntry>> {
    let read = |first: u64, count: u64| {
        file.read(segment.index_offset + first * ENTRY_BYTES as u64, count as usize * ENTRY_BYTES)
    };
    let (mut low, mut high) = (0, segment.index_entries);
    while low < high {
        let middle = low.midpoint(high);
        let entry = IndexEntry::decode(segment.salt, &read(middle, 1)?)?;
        if (entry.queue, entry.ids.end()) <= from { low = middle + 1 } else { high = middle }
    }
    let bytes = read(low, ENTRIES_PER_READ.min(segment.index_entries - low))?;
    Ok(bytes.chunks(ENTRY_BYTES).map_while(|entry| IndexEntry::decode(segment.salt, entry).ok()).collect())
}
