//! Rebuilds the catalog from the newest journal file alone: its checkpoint, then its records.

use leveret_proto::{
    IdSet, QueueId,
    journal::{Record, Segment, record::Kind},
};
use tracing::error;

use crate::{
    JournalError, Ledger,
    catalog::Catalog,
    record::{self, FILE_HEADER_BYTES, FORMAT_VERSION, MARK_BYTES},
    segment,
};

/// A copy of a queue, as a restart finds it.
#[derive(Debug)]
pub struct Recovered {
    pub queue: QueueId,
    pub ledger: Ledger,
    /// Live messages whose bytes have to come from another copy.
    pub missing: IdSet,
}

/// Returns the catalog, and the offset at which the file's good records end.
pub fn replay(number: u64, bytes: &[u8]) -> Result<(Catalog, u64), JournalError> {
    let file = segment::file_name(number);
    let damaged = |offset: usize| JournalError::Damaged { file: file.clone(), offset };
    let (version, salt) = record::read_file_header(bytes).ok_or_else(|| damaged(0))?;
    if version != FORMAT_VERSION {
        return Err(JournalError::UnknownFormat { file, version });
    }
    let Some((Record { kind: Some(Kind::Checkpoint(checkpoint)), .. }, length)) =
        record::read_record(salt, &bytes[FILE_HEADER_BYTES..])
    else {
        return Err(damaged(FILE_HEADER_BYTES));
    };
    let mut catalog = Catalog::restore(checkpoint, Segment { number, salt, ..Segment::default() });
    // Bad bytes below this offset are damage. Above it they are a write that never finished.
    let synced = record::synced_offset(salt, bytes) as usize;
    let mut offset = FILE_HEADER_BYTES + length;
    loop {
        if record::read_mark(salt, &bytes[offset..]).is_some() {
            offset += MARK_BYTES;
            continue;
        }
        let Some((mut record, length)) = record::read_record(salt, &bytes[offset..]) else { break };
        let mut end = offset + length;
        if let Some(Kind::Reserve(reserved)) = record.kind {
            // Until something follows them, the reserved bytes may lie past the end of the file.
            if end + reserved as usize > bytes.len() {
                break;
            }
            offset = end + reserved as usize;
            continue;
        }
        if let Some(extent) = record.extent.as_mut().filter(|extent| extent.offset.is_none()) {
            let Some(data) = bytes.get(end..end + extent.length as usize) else { break };
            if record::checksum(salt, data) == extent.checksum {
                extent.offset = Some(end as u64);
            } else if offset < synced {
                error!(file, offset, "a journal record is damaged");
            } else {
                break;
            }
            end += data.len();
        }
        catalog.apply(record);
        offset = end;
    }
    if offset < synced {
        return Err(damaged(offset));
    }
    catalog.drop_transient();
    Ok((catalog, offset as u64))
}

pub fn copies(catalog: &Catalog) -> Vec<Recovered> {
    let copies = catalog.copies.iter().map(|(&queue, copy)| Recovered {
        queue,
        ledger: copy.ledger.clone(),
        missing: copy.ledger.live.without(&copy.placed()),
    });
    copies.collect()
}
