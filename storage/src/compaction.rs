//! Chooses live messages to journal again, so that a few old ones do not keep whole segments on disk.

use leveret_proto::{IdSet, QueueId};

use crate::catalog::Catalog;

#[derive(Default)]
pub struct Compaction {
    work: Vec<(QueueId, IdSet)>,
    /// Each segment is tried once: what stays behind is damaged, and is kept for repair.
    tried: Vec<u64>,
}

impl Compaction {
    /// Messages that are still to be moved. The caller removes those that it has dealt with.
    pub fn next(&mut self, catalog: &Catalog, file_bytes: u64) -> Option<&mut (QueueId, IdSet)> {
        while self.work.pop_if(|(_, ids)| ids.is_empty()).is_some() {}
        if self.work.is_empty() {
            self.choose(catalog, file_bytes);
        }
        self.work.last_mut()
    }

    /// A backlog that drains in order leaves whole segments behind, and is never copied.
    fn choose(&mut self, catalog: &Catalog, file_bytes: u64) {
        self.tried.retain(|number| catalog.segments.contains_key(number));
        let sparse = || {
            catalog.segments.values().filter(|usage| {
                (1..usage.segment.index_offset / 2).contains(&usage.live_bytes)
                    && !self.tried.contains(&usage.segment.number)
            })
        };
        let waste: u64 = sparse().map(|usage| usage.segment.index_offset - usage.live_bytes).sum();
        let Some(victim) = sparse().min_by_key(|usage| usage.live_bytes).filter(|_| waste > 3 * file_bytes)
        else {
            return;
        };
        let number = victim.segment.number;
        self.tried.push(number);
        for (queue, copy) in &catalog.copies {
            let ids: IdSet = copy
                .sealed
                .entries()
                .filter(|(_, share)| share.segment == number)
                .map(|(ids, _)| ids)
                .collect();
            if !ids.is_empty() {
                self.work.push((*queue, ids));
            }
        }
    }
}
