//! What the journal holds and where. Writing and recovery keep it by applying the same records.

use std::{collections::BTreeMap, sync::Arc};

use leveret_proto::{
    IdMap, IdRange, IdSet, QueueId,
    journal::{Checkpoint, CopyImage, Extent, Placed, Record, Segment, record::Kind},
    queue::{Run, change},
};

use crate::{
    Ledger,
    segment::{IndexEntry, StoredRun},
};

#[derive(Default)]
pub struct Catalog {
    pub copies: BTreeMap<QueueId, StoredCopy>,
    pub segments: BTreeMap<u64, SegmentUse>,
    /// The file being written. Its index fields are not yet set.
    pub active: SegmentUse,
}

#[derive(Clone, Default)]
pub struct SegmentUse {
    pub segment: Segment,
    /// A reader holds a clone, which keeps the file from being recycled under it.
    pub pin: Arc<()>,
    /// An estimate, which is 0 exactly when nothing in the segment is live.
    pub live_bytes: u64,
}

#[derive(Default)]
pub struct StoredCopy {
    pub ledger: Ledger,
    /// Messages in the active file.
    pub recent: IdMap<StoredRun>,
    pub sealed: IdMap<Share>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    pub segment: u64,
    mean_bytes: u32,
}

impl From<Segment> for SegmentUse {
    fn from(segment: Segment) -> Self {
        Self { segment, ..Self::default() }
    }
}

type Segments = BTreeMap<u64, SegmentUse>;

impl StoredCopy {
    /// The messages whose bytes are on disk.
    pub fn placed(&self) -> IdSet {
        self.recent.ranges().chain(self.sealed.ranges()).collect()
    }

    fn place(&mut self, run: &Run, extent: Option<Extent>, segments: &mut Segments) {
        if let Some(Extent { offset: Some(offset), length, checksum }) = extent {
            let Run { ids, queued_at_ms, ttl_ms, persistent, .. } = *run;
            self.unseal(ids, segments);
            self.recent
                .set(ids, StoredRun { ids, queued_at_ms, ttl_ms, persistent, offset, length, checksum });
        }
    }

    fn unplace(&mut self, ids: &IdSet, segments: &mut Segments) {
        self.recent.remove_all(ids);
        ids.ranges().for_each(|range| self.unseal(range, segments));
    }

    fn seal(&mut self, ids: IdRange, share: Share, segments: &mut Segments) {
        if let Some(usage) = segments.get_mut(&share.segment) {
            usage.live_bytes += ids.count * u64::from(share.mean_bytes);
            self.sealed.set(ids, share);
        }
    }

    fn unseal(&mut self, ids: IdRange, segments: &mut Segments) {
        if self.sealed.is_empty() {
            return;
        }
        for (part, share) in self.sealed.within(ids) {
            if let Some(usage) = segments.get_mut(&share.segment) {
                usage.live_bytes -= part.count * u64::from(share.mean_bytes);
            }
        }
        self.sealed.remove(ids);
    }
}

impl Catalog {
    pub fn apply(&mut self, record: Record) {
        let (copy, segments) = (self.copies.entry(record.queue).or_default(), &mut self.segments);
        match record.kind {
            Some(Kind::Change(change)) => {
                copy.ledger.apply(&change);
                match &change.kind {
                    Some(change::Kind::Store(store)) => {
                        copy.place(&store.run, record.extent, segments);
                        store
                            .screening
                            .iter()
                            .for_each(|screening| copy.unplace(&screening.duplicates, segments));
                    }
                    Some(change::Kind::Settle(ids)) => copy.unplace(ids, segments),
                    _ => {}
                }
            }
            Some(Kind::Fill(run)) => {
                copy.ledger.admit(&run);
                copy.place(&run, record.extent, segments);
            }
            Some(Kind::Reset(image)) => {
                let placed = copy.placed();
                copy.ledger = (*image).into();
                copy.unplace(&placed.without(&copy.ledger.live), segments);
                // The journal will hear no more of transient messages that stay in memory.
                copy.ledger.forget(&copy.ledger.transient.without(&placed));
            }
            Some(Kind::Delete(_)) => {
                copy.unplace(&copy.placed(), segments);
                self.copies.remove(&record.queue);
            }
            Some(Kind::Checkpoint(_) | Kind::Reserve(_)) | None => {}
        }
    }

    pub fn drop_transient(&mut self) {
        for copy in self.copies.values_mut() {
            let transient = copy.ledger.transient.clone();
            copy.unplace(&transient, &mut self.segments);
            copy.ledger.forget(&transient);
            copy.ledger.forget_transient_keys();
            copy.ledger.summary.weight.transient = 0;
        }
    }

    /// The index of the active file, in its order on disk.
    pub fn index(&self) -> impl Iterator<Item = IndexEntry> {
        self.copies.iter().flat_map(|(&queue, copy)| {
            copy.recent.entries().map(move |(ids, &run)| IndexEntry { queue, ids, run })
        })
    }

    /// Turns the active file into a segment, once its index is on disk.
    pub fn seal(&mut self, index_offset: u64, index_entries: u64) {
        let number = self.active.segment.number;
        let segment = Segment { index_offset, index_entries, ..self.active.segment };
        self.segments.insert(number, SegmentUse { segment, ..self.active.clone() });
        for copy in self.copies.values_mut().filter(|copy| !copy.recent.is_empty()) {
            let recent = std::mem::take(&mut copy.recent);
            let bytes: u64 =
                recent.entries().map(|(ids, run)| u64::from(run.length) * ids.count / run.ids.count).sum();
            let share = Share { segment: number, mean_bytes: (bytes / recent.len()).max(1) as u32 };
            recent
                .ranges()
                .collect::<IdSet>()
                .ranges()
                .for_each(|ids| copy.seal(ids, share, &mut self.segments));
        }
    }

    pub fn checkpoint(&self) -> Checkpoint {
        let image = |(&queue, copy): (&QueueId, &StoredCopy)| {
            let placed = |(ids, &Share { segment, mean_bytes })| Placed { ids, segment, mean_bytes };
            CopyImage {
                queue,
                ledger: copy.ledger.image(),
                placed: copy.sealed.entries().map(placed).collect(),
            }
        };
        Checkpoint {
            segments: self
                .segments
                .values()
                .filter(|usage| usage.live_bytes > 0)
                .map(|usage| usage.segment)
                .collect(),
            copies: self.copies.iter().map(image).collect(),
        }
    }

    pub fn restore(checkpoint: Checkpoint, active: Segment) -> Self {
        let usage = |segment: Segment| (segment.number, SegmentUse::from(segment));
        let mut segments = checkpoint.segments.into_iter().map(usage).collect();
        let copies = checkpoint.copies.into_iter().map(|CopyImage { queue, ledger, placed }| {
            let mut copy = StoredCopy { ledger: ledger.into(), ..StoredCopy::default() };
            for Placed { ids, segment, mean_bytes } in placed {
                copy.seal(ids, Share { segment, mean_bytes }, &mut segments);
            }
            (queue, copy)
        });
        Self { copies: copies.collect(), segments, active: active.into() }
    }
}
