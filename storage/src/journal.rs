//! The one file that all of a node's queues append to, so that one sync serves them all.

use std::{io, sync::Arc};

use bytes::Bytes;
use leveret_proto::{
    QueueId,
    journal::{Record, Segment, record::Kind},
};
use rand::{Rng, SeedableRng, rngs::StdRng};
use tracing::warn;

use crate::{
    Reader, Recovered,
    catalog::Catalog,
    compaction::Compaction,
    disk::{Disk, File},
    record::Encoder,
    recovery, segment,
};

const SPARE_PREFIX: &str = "spare-";
/// Writing over old blocks syncs faster than growing a file does.
const MAX_SPARES: usize = 3;
/// Bounds the catalog's memory, and the time that recovery takes.
const MAX_RECORDS_PER_FILE: usize = 200_000;
/// A small batch that grows the file is followed by this many zeros, for the next ones to write over.
const GROWTH_BYTES: usize = 256 << 10;
/// The disk starts on this much of a batch while the rest is being checksummed and copied.
const WRITE_BYTES: u64 = 256 << 10;
const COMPACTION_STEP_BYTES: usize = 1 << 20;
static ZEROS: [u8; GROWTH_BYTES] = [0; GROWTH_BYTES];

#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    #[error(
        "journal file {file} is damaged at byte {offset}. If its queues have copies on other nodes, move this \
         node's data folder away and start it again to join as a new member; otherwise restore a backup"
    )]
    Damaged { file: String, offset: usize },
    #[error("journal file {file} has format {version}, which needs a newer Leveret")]
    UnknownFormat { file: String, version: u32 },
    #[error("cannot use the journal: {0}")]
    Io(#[from] io::Error),
}

/// After any error the journal must be dropped and opened again: a failed sync cannot be repeated.
pub struct Journal {
    reader: Reader,
    active: ActiveFile,
    file_bytes: u64,
    spares: Vec<String>,
    compaction: Compaction,
    salts: StdRng,
    ahead: Option<WrittenAhead>,
}

/// A large run's bytes, on their way into space reserved in the active file.
struct WrittenAhead {
    data: Bytes,
    offset: u64,
    written: usize,
}

struct ActiveFile {
    file: Box<dyn File>,
    segment: Segment,
    end: u64,
    size: u64,
    synced: u64,
    /// Records have been written since the last sync.
    dirty: bool,
    /// A sync has happened that no mark tells of yet.
    unmarked: bool,
    records: usize,
    full_at: u64,
}

impl Journal {
    pub const FILE_BYTES: u64 = 32 << 20;

    /// `seed` must differ from one opening to the next.
    pub fn open(
        disk: Arc<dyn Disk>,
        file_bytes: u64,
        seed: u64,
    ) -> Result<(Self, Vec<Recovered>), JournalError> {
        // What is read now counts as safe, so it must be.
        disk.sync()?;
        let names = disk.list()?;
        let numbers: Vec<u64> = names.iter().filter_map(|name| segment::file_number(name)).collect();
        let mut catalog = Catalog::default();
        if let Some(&newest) = numbers.iter().max() {
            let mut file = disk.open(&segment::file_name(newest))?;
            file.sync()?;
            let end;
            (catalog, end) = recovery::replay(newest, &file.read(0, file.size()? as usize)?)?;
            let entries = write_index(&mut *file, end, index_of(&catalog))?;
            catalog.seal(end, entries);
        }
        for number in numbers {
            catalog.segments.entry(number).or_insert_with(|| Segment { number, ..Segment::default() }.into());
        }
        let recovered = recovery::copies(&catalog);
        let mut spares: Vec<_> = names.into_iter().filter(|name| name.starts_with(SPARE_PREFIX)).collect();
        let (reader, mut salts) = (Reader::new(disk, catalog), StdRng::seed_from_u64(seed));
        let active = ActiveFile::start(&reader, spares.pop(), salts.random(), file_bytes)?;
        Ok((
            Self {
                reader,
                active,
                file_bytes,
                spares,
                compaction: Compaction::default(),
                salts,
                ahead: None,
            },
            recovered,
        ))
    }

    pub fn reader(&self) -> Reader {
        self.reader.clone()
    }

    /// Writes the records. They are readable at once, and safe after the next `sync`.
    pub fn append(&mut self, entries: impl IntoIterator<Item = (QueueId, Kind)>) -> io::Result<()> {
        let active = &mut self.active;
        let mut encoder = active.encoder();
        let mut records: Vec<_> = entries
            .into_iter()
            .map(|(queue, kind)| Record { queue, extent: None, kind: Some(kind) })
            .collect();
        if records.is_empty() {
            return Ok(());
        }
        if let Some(ahead) = self.ahead.take_if(|ahead| ahead.written == ahead.data.len()) {
            encoder.note_written(ahead.data, ahead.offset);
        }
        for record in &mut records {
            if encoder.end() - active.end >= WRITE_BYTES {
                active.write(&encoder)?;
                active.file.expect_sync();
                encoder.advance();
            }
            encoder.record(record);
        }
        active.write(&encoder)?;
        active.dirty = true;
        active.records += records.len();
        let mut catalog = self.reader.catalog();
        records.into_iter().for_each(|record| catalog.apply(record));
        Ok(())
    }

    /// Writes the next piece of `data`. Returns whether all of it is safe, for the next `append` to name.
    pub(crate) fn write_ahead(&mut self, data: &Bytes, piece_bytes: usize) -> io::Result<bool> {
        let active = &mut self.active;
        if self.ahead.is_none() {
            let mut encoder = active.encoder();
            encoder.record(&mut Record { kind: Some(Kind::Reserve(data.len() as u32)), ..Record::default() });
            active.write(&encoder)?;
            active.end += data.len() as u64;
        }
        let new = || WrittenAhead { data: data.clone(), offset: active.end - data.len() as u64, written: 0 };
        let ahead = self.ahead.get_or_insert_with(new);
        let piece = &data[ahead.written..data.len().min(ahead.written + piece_bytes)];
        active.file.write(ahead.offset + ahead.written as u64, &[piece])?;
        active.dirty = true;
        ahead.written += piece.len();
        let whole = ahead.written == data.len();
        if whole {
            self.sync()?;
        }
        Ok(whole)
    }

    pub fn sync(&mut self) -> io::Result<()> {
        let active = &mut self.active;
        if active.dirty {
            active.file.sync()?;
            (active.synced, active.dirty, active.unmarked) = (active.end, false, true);
        }
        Ok(())
    }

    /// For when nothing else is to be written. Syncs, and marks that it did, so that damage to the last
    /// records is not taken for a torn write.
    pub fn rest(&mut self) -> io::Result<()> {
        self.sync()?;
        if self.active.unmarked {
            self.active.write(&self.active.encoder())?;
            self.active.file.sync()?;
        }
        Ok(())
    }

    /// Does one bounded step of housekeeping. Returns whether more is waiting.
    pub fn maintain(&mut self) -> io::Result<bool> {
        let is_full = self.active.end >= self.active.full_at || self.active.records >= MAX_RECORDS_PER_FILE;
        if is_full && self.ahead.is_none() {
            self.roll()?;
        }
        // A segment is dead only once the records that emptied it are safe.
        if !self.active.dirty {
            self.recycle()?;
        }
        self.compact()
    }

    fn roll(&mut self) -> io::Result<()> {
        let index = index_of(&self.reader.catalog());
        let entries = write_index(&mut *self.active.file, self.active.end, index)?;
        self.reader.catalog().seal(self.active.end, entries);
        self.active =
            ActiveFile::start(&self.reader, self.spares.pop(), self.salts.random(), self.file_bytes)?;
        Ok(())
    }

    fn recycle(&mut self) -> io::Result<()> {
        let dead: Vec<_> = (self.reader.catalog().segments)
            .extract_if(.., |_, usage| usage.live_bytes == 0 && Arc::strong_count(&usage.pin) == 1)
            .collect();
        for (number, usage) in dead {
            let name = segment::file_name(number);
            let outcome =
                if self.spares.len() < MAX_SPARES && usage.segment.index_offset < 2 * self.active.full_at {
                    let spare = format!("{SPARE_PREFIX}{number}");
                    self.reader.disk.rename(&name, &spare).map(|()| self.spares.push(spare))
                } else {
                    self.reader.disk.remove(&name)
                };
            // The last checkpoint can name a segment that was recycled before a restart.
            if let Err(error) = outcome
                && error.kind() != io::ErrorKind::NotFound
            {
                return Err(error);
            }
        }
        Ok(())
    }

    fn compact(&mut self) -> io::Result<bool> {
        let Some((queue, ids)) = self.compaction.next(&self.reader.catalog(), self.file_bytes) else {
            return Ok(false);
        };
        let queue = *queue;
        let loaded = match self.reader.read(queue, ids, COMPACTION_STEP_BYTES) {
            Ok(loaded) => loaded,
            Err(error) => {
                warn!(%error, "cannot read a segment to compact it");
                return Ok(false);
            }
        };
        ids.remove_all(&loaded.absent);
        ids.remove_all(&loaded.runs.iter().map(|run| run.ids).collect());
        self.append(loaded.runs.into_iter().map(|run| (queue, Kind::Fill(run))))?;
        Ok(true)
    }
}

/// The active file's index, and its number of entries.
fn index_of(catalog: &Catalog) -> (Vec<u8>, u64) {
    let mut bytes = Vec::new();
    let entries = catalog.index().map(|entry| entry.encode(catalog.active.segment.salt, &mut bytes)).count();
    (bytes, entries as u64)
}

fn write_index(file: &mut dyn File, offset: u64, (bytes, entries): (Vec<u8>, u64)) -> io::Result<u64> {
    file.write(offset, &[&bytes])?;
    file.sync()?;
    Ok(entries)
}

impl ActiveFile {
    /// The file gets its number only when its checkpoint is safe, so the newest file always has one.
    fn start(reader: &Reader, spare: Option<String>, salt: u64, file_bytes: u64) -> io::Result<Self> {
        let (number, checkpoint) = {
            let catalog = reader.catalog();
            (catalog.active.segment.number + 1, catalog.checkpoint())
        };
        let mut encoder = Encoder::new(salt, 0);
        encoder.file_header();
        encoder.record(&mut Record { kind: Some(Kind::Checkpoint(checkpoint)), ..Record::default() });
        let spare = spare.unwrap_or_else(|| {
            // Otherwise a backlog that keeps growing and shrinking could make files faster than they are deleted.
            let name = format!("{SPARE_PREFIX}{number}");
            reader.disk.reuse_removed(&name);
            name
        });
        let mut file = reader.disk.create(&spare)?;
        file.write(0, &encoder.parts())?;
        file.sync()?;
        reader.disk.rename(&spare, &segment::file_name(number))?;
        reader.disk.sync()?;
        let (segment, end) = (Segment { number, salt, ..Segment::default() }, encoder.end());
        reader.catalog().active = segment.into();
        // Checkpoints stay a small part of what is written, however many queues there are.
        let full_at = file_bytes.max(8 * end);
        let size = file.size()?;
        Ok(Self { file, segment, end, size, synced: end, dirty: false, unmarked: false, records: 0, full_at })
    }

    fn encoder(&self) -> Encoder {
        let mut encoder = Encoder::new(self.segment.salt, self.end);
        encoder.mark(self.synced);
        encoder
    }

    fn write(&mut self, encoder: &Encoder) -> io::Result<()> {
        let (mut parts, zeros) = (encoder.parts(), &ZEROS[..GROWTH_BYTES.min(self.full_at as usize / 16)]);
        if encoder.end() > self.size && encoder.end() - encoder.start() < zeros.len() as u64 / 4 {
            parts.push(zeros);
            self.size = encoder.end() + zeros.len() as u64;
        }
        self.file.write(self.end, &parts)?;
        (self.end, self.unmarked) = (encoder.end(), false);
        Ok(())
    }
}
