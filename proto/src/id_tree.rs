//! Ranges of ids with a value each, which never overlap. Neighbours with equal values are joined.
//!
//! Ranges are keyed by their ends. One search then finds the range of an id, and taking ids from its front changes
//! no key. General range maps search several times for that, which is most of the cost of acks out of order.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    ops::Bound::{self, Excluded, Unbounded},
};

use crate::{IdRange, MessageId};

/// Beside each value is its range's start.
#[derive(Clone, Debug)]
pub struct IdTree<V>(BTreeMap<MessageId, (u64, V)>);

impl<V> Default for IdTree<V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

fn after(id: MessageId) -> (Bound<MessageId>, Bound<MessageId>) {
    (Excluded(id), Unbounded)
}

fn range(start: u64, end: MessageId) -> IdRange {
    IdRange::of(&(MessageId { index: start, ..end }..end))
}

impl<V: Clone + Eq> IdTree<V> {
    /// Its entry, if it has just one.
    pub fn only(&self) -> Option<(IdRange, &V)> {
        if self.0.len() == 1 { self.entries().next() } else { None }
    }

    pub fn entries(&self) -> impl DoubleEndedIterator<Item = (IdRange, &V)> {
        self.0.iter().map(|(end, (start, value))| (range(*start, *end), value))
    }

    /// The entry that holds `id`, if any, and all later ones.
    pub fn entries_from(&self, id: MessageId) -> impl Iterator<Item = (IdRange, &V)> {
        self.0.range(after(id)).map(|(end, (start, value))| (range(*start, *end), value))
    }

    /// Returns how many of the ids were there. `ids` must not be empty.
    pub fn set(&mut self, ids: IdRange, value: V) -> u64 {
        let is_last = self.0.last_key_value().is_none_or(|(end, _)| *end <= ids.first());
        let replaced = if is_last { 0 } else { self.remove(ids) };
        let start = match self.0.entry(ids.first()) {
            Entry::Occupied(before) if before.get().1 == value => before.remove().0,
            _ => ids.start,
        };
        match if is_last { None } else { self.0.range_mut(after(ids.end())).next() } {
            Some((end, next)) if range(next.0, *end).first() == ids.end() && next.1 == value => {
                next.0 = start
            }
            _ => drop(self.0.insert(ids.end(), (start, value))),
        }
        replaced
    }

    /// Returns how many of the ids were there.
    pub fn remove(&mut self, ids: IdRange) -> u64 {
        let mut removed = 0;
        while let Some((&end, (start, value))) = self.0.range_mut(after(ids.first())).next()
            && let Some(cut) = range(*start, end).overlap(ids)
        {
            removed += cut.count;
            let before = (*start < cut.start).then(|| (cut.first(), (*start, value.clone())));
            if cut.end() < end {
                *start = cut.end().index;
            } else {
                self.0.remove(&end);
            }
            self.0.extend(before);
            if cut.end() == ids.end() {
                break;
            }
        }
        removed
    }
}
