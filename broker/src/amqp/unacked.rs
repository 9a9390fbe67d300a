//! A channel's deliveries that await an ack, by delivery tag. Pure.

use std::{collections::BTreeMap, time::Instant};

use leveret_proto::{
    ConsumerId, IdRange,
    queue::{Run, Weight},
};

const SETTLED: u32 = u32::MAX;

#[derive(Default)]
pub struct Unacked {
    /// Keyed by the tag after each batch.
    batches: BTreeMap<u64, Batch>,
    count: u64,
}

struct Batch {
    holder: ConsumerId,
    ids: IdRange,
    persistent: bool,
    /// Body sizes, until a message is settled.
    sizes: Vec<u32>,
    /// All before this are settled.
    first_open: usize,
    since: Instant,
}

/// One delivery, taken out.
#[derive(Clone, Copy)]
pub struct Taken {
    pub tag: u64,
    pub holder: ConsumerId,
    pub id: IdRange,
    pub weight: Weight,
}

impl Batch {
    fn take(&mut self, first_tag: u64, at: usize) -> Option<Taken> {
        let size = Some(std::mem::replace(&mut self.sizes[at], SETTLED)).filter(|size| *size != SETTLED)?;
        self.first_open += self.sizes[self.first_open..].iter().take_while(|size| **size == SETTLED).count();
        let (id, weight) = (self.ids.skip(at as u64).take(1), Weight::of(self.persistent, size.into()));
        Some(Taken { tag: first_tag + at as u64, holder: self.holder, id, weight })
    }
}

impl Unacked {
    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn add(&mut self, first_tag: u64, holder: ConsumerId, run: &Run, since: Instant) {
        let sizes: Vec<_> = run.messages().map(|message| message.body.len() as u32).collect();
        self.count += sizes.len() as u64;
        let end = first_tag + sizes.len() as u64;
        self.batches.insert(
            end,
            Batch { holder, ids: run.ids, persistent: run.persistent, sizes, first_open: 0, since },
        );
    }

    /// Undoes a take.
    pub fn restore(&mut self, Taken { tag, holder, id, weight }: Taken, since: Instant) {
        self.count += 1;
        let size = weight.total() as u32;
        match self.find(tag) {
            Some((_, at, batch)) => (batch.sizes[at], batch.first_open) = (size, batch.first_open.min(at)),
            None => {
                let persistent = weight.persistent > 0;
                self.batches.insert(
                    tag + 1,
                    Batch { holder, ids: id, persistent, sizes: vec![size], first_open: 0, since },
                );
            }
        }
    }

    fn find(&mut self, tag: u64) -> Option<(u64, usize, &mut Batch)> {
        let (&end, batch) = self.batches.range_mut(tag.checked_add(1)?..).next()?;
        let at = tag.checked_sub(end - batch.sizes.len() as u64)?;
        Some((end, at as usize, batch))
    }

    /// Takes `tag`, or with `multiple` all up to it, where 0 stands for all. Returns false if there is no such tag.
    pub fn take(&mut self, tag: u64, multiple: bool, mut each: impl FnMut(Taken)) -> bool {
        if multiple {
            if tag != 0 && self.find(tag).is_none_or(|(_, at, batch)| batch.sizes[at] == SETTLED) {
                return false;
            }
            while let Some(mut entry) = self.batches.first_entry() {
                let first_tag = entry.key() - entry.get().sizes.len() as u64;
                let batch = entry.get_mut();
                while batch.first_open < batch.sizes.len() {
                    if tag != 0 && first_tag + batch.first_open as u64 > tag {
                        return true;
                    }
                    self.count -= u64::from(batch.take(first_tag, batch.first_open).map(&mut each).is_some());
                }
                entry.remove();
            }
            return true;
        }
        let Some((end, at, batch)) = self.find(tag) else { return false };
        let taken = batch.take(tag - at as u64, at);
        if batch.first_open == batch.sizes.len() {
            self.batches.remove(&end);
        }
        self.count -= u64::from(taken.is_some());
        taken.map(each).is_some()
    }

    /// The holder and the time of each batch, oldest first.
    pub fn ages(&self) -> impl Iterator<Item = (ConsumerId, Instant)> {
        self.batches.values().map(|batch| (batch.holder, batch.since))
    }
}
