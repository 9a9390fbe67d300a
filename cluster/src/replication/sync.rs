//! Fetches the messages that a copy lacks from another copy. The same for a new mirror, a returning one
//! and a leader with a damaged record.

use leveret_proto::{IdSet, queue::Fill};

const IDS_PER_FETCH: u64 = 16_384;
const RANGES_PER_FETCH: usize = 1024;

/// One fetch at a time, so that the receiver sets the pace.
#[derive(Default)]
pub struct Fetcher {
    pub waiting: bool,
    /// The other copy cannot supply these.
    absent: IdSet,
}

impl Fetcher {
    /// Whether the other copy has none of these.
    pub fn is_done_with(&self, missing: &IdSet) -> bool {
        self.absent.covers(missing)
    }

    /// What to ask for next. Newest first, since the oldest may be consumed before their turn comes.
    pub fn ask(&mut self, missing: &IdSet) -> Option<IdSet> {
        if self.waiting || self.is_done_with(missing) {
            return None;
        }
        let mut ids = IdSet::default();
        let obtainable = missing.ranges().rev().flat_map(|range| {
            let parts: Vec<_> = IdSet::from(range).without(&self.absent).ranges().rev().collect();
            parts
        });
        for range in obtainable.take(RANGES_PER_FETCH) {
            ids.insert(range.skip(range.count.saturating_sub(IDS_PER_FETCH - ids.len())));
        }
        self.waiting = true;
        Some(ids)
    }

    pub fn answered(&mut self, fill: &Fill) {
        self.waiting = false;
        self.absent.insert_all(&fill.absent);
    }
}
