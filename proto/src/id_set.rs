//! Message ids, and sets and maps of them whose size goes with the number of gaps.

use std::ops::Range;

use bytes::{Buf, BufMut};
use either::Either;
use prost::{
    DecodeError,
    encoding::{self, DecodeContext, WireType},
};

use crate::{Epoch, id_tree::IdTree};

/// Ids sort in delivery order: by priority, highest first, and then by age. They are never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageId {
    /// Priority and epoch.
    pub series: u64,
    pub index: u64,
}

impl MessageId {
    pub fn series(priority: u8, epoch: Epoch) -> u64 {
        (u64::from(u8::MAX - priority) << 56) | epoch.0
    }

    pub fn priority(self) -> u8 {
        u8::MAX - (self.series >> 56) as u8
    }
}

/// Consecutive ids of one series.
#[derive(Clone, Copy, PartialEq, Eq, Hash, prost::Message)]
pub struct IdRange {
    #[prost(fixed64, required, tag = "1")]
    pub series: u64,
    #[prost(uint64, required, tag = "2")]
    pub start: u64,
    #[prost(uint64, required, tag = "3")]
    pub count: u64,
}

impl IdRange {
    pub fn one(id: MessageId) -> Self {
        Self { series: id.series, start: id.index, count: 1 }
    }

    pub fn first(self) -> MessageId {
        MessageId { series: self.series, index: self.start }
    }

    /// The first id past the range.
    pub fn end(self) -> MessageId {
        MessageId { series: self.series, index: self.start.saturating_add(self.count) }
    }

    pub fn ids(self) -> impl Iterator<Item = MessageId> {
        (self.start..self.end().index).map(move |index| MessageId { series: self.series, index })
    }

    pub fn is_empty(self) -> bool {
        self.first() == self.end()
    }

    #[must_use]
    pub fn take(self, count: u64) -> Self {
        Self { count: count.min(self.count), ..self }
    }

    #[must_use]
    pub fn skip(self, count: u64) -> Self {
        let count = count.min(self.count);
        Self { start: self.start + count, count: self.count - count, ..self }
    }

    pub fn overlap(self, other: Self) -> Option<Self> {
        let common = self.first().max(other.first())..self.end().min(other.end());
        (!common.is_empty()).then(|| Self::of(&common))
    }

    pub(crate) fn of(range: &Range<MessageId>) -> Self {
        Self {
            series: range.start.series,
            start: range.start.index,
            count: range.end.index - range.start.index,
        }
    }

    fn span(self) -> Range<MessageId> {
        self.first()..self.end()
    }
}

/// A value per id. Neighbours with equal values share one entry.
#[derive(Clone, Debug)]
pub struct IdMap<V: Clone + Eq> {
    store: Store<V>,
    len: u64,
}

/// Most sets are one range, which needs no allocation.
#[derive(Clone, Debug)]
enum Store<V: Clone + Eq> {
    One(IdRange, V),
    Many(IdTree<V>),
}

impl<V: Clone + Eq> PartialEq for IdMap<V> {
    fn eq(&self, other: &Self) -> bool {
        self.entries().eq(other.entries())
    }
}

impl<V: Clone + Eq> Eq for IdMap<V> {}

pub type IdSet = IdMap<()>;

impl<V: Clone + Eq> Default for IdMap<V> {
    fn default() -> Self {
        Self { store: Store::Many(IdTree::default()), len: 0 }
    }
}

impl<V: Clone + Eq> IdMap<V> {
    /// The number of ids.
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn first(&self) -> Option<(IdRange, &V)> {
        self.entries().next()
    }

    pub fn entries(&self) -> impl DoubleEndedIterator<Item = (IdRange, &V)> {
        match &self.store {
            Store::One(range, value) => Either::Left(std::iter::once((*range, value))),
            Store::Many(tree) => Either::Right(tree.entries()),
        }
    }

    pub fn ranges(&self) -> impl DoubleEndedIterator<Item = IdRange> {
        self.entries().map(|(range, _)| range)
    }

    /// The entries that overlap `ids`, cut to it.
    pub fn within(&self, ids: IdRange) -> impl Iterator<Item = (IdRange, &V)> {
        self.entries_from(ids.first()).map_while(move |(range, value)| Some((range.overlap(ids)?, value)))
    }

    /// The ids from `id` on, in all later series too.
    pub fn ranges_from(&self, id: MessageId) -> impl Iterator<Item = IdRange> {
        self.entries_from(id).map(move |(range, _)| IdRange::of(&(range.first().max(id)..range.end())))
    }

    pub fn get(&self, id: MessageId) -> Option<&V> {
        self.within(IdRange::one(id)).next().map(|(_, value)| value)
    }

    pub fn contains(&self, id: MessageId) -> bool {
        self.get(id).is_some()
    }

    fn entries_from(&self, id: MessageId) -> impl Iterator<Item = (IdRange, &V)> {
        match &self.store {
            Store::Many(tree) if self.len > 0 => Either::Left(tree.entries_from(id)),
            Store::One(range, value) if range.end() > id => Either::Right(Some((*range, value)).into_iter()),
            _ => Either::Right(None.into_iter()),
        }
    }

    pub fn count_within(&self, ids: IdRange) -> u64 {
        self.within(ids).map(|(range, _)| range.count).sum()
    }

    /// The longest start of `ids` that has one value throughout, or none throughout.
    pub fn uniform_start(&self, ids: IdRange) -> (IdRange, Option<&V>) {
        match self.within(ids).next() {
            None => (ids, None),
            Some((range, value)) if range.start == ids.start => (range, Some(value)),
            Some((range, _)) => (ids.take(range.start - ids.start), None),
        }
    }

    pub fn set(&mut self, ids: IdRange, value: V) {
        if ids.is_empty() {
            return;
        }
        let ids = IdRange::of(&ids.span());
        match &mut self.store {
            _ if self.len == 0 => *self = Self { store: Store::One(ids, value), len: ids.count },
            Store::One(range, old)
                if *old == value && ids.first() <= range.end() && range.first() <= ids.end() =>
            {
                *range = IdRange::of(&(range.first().min(ids.first())..range.end().max(ids.end())));
                self.len = range.count;
            }
            _ => self.len += ids.count - self.edit_as_many(|tree| tree.set(ids, value)),
        }
    }

    fn edit_as_many(&mut self, edit: impl FnOnce(&mut IdTree<V>) -> u64) -> u64 {
        let mut tree = IdTree::default();
        match &mut self.store {
            Store::One(range, value) => drop(tree.set(*range, value.clone())),
            Store::Many(many) => std::mem::swap(many, &mut tree),
        }
        let count = edit(&mut tree);
        self.store = match tree.only() {
            Some((range, value)) => Store::One(range, value.clone()),
            None => Store::Many(tree),
        };
        count
    }

    /// Returns how many of the ids were there.
    pub fn remove(&mut self, ids: IdRange) -> u64 {
        let present = match &mut self.store {
            Store::One(range, _) => match range.overlap(ids) {
                None => return 0,
                Some(cut) if cut.start == range.start => {
                    *range = range.skip(cut.count);
                    cut.count
                }
                Some(_) => self.edit_as_many(|tree| tree.remove(ids)),
            },
            Store::Many(_) if self.len == 0 => return 0,
            Store::Many(_) => self.edit_as_many(|tree| tree.remove(ids)),
        };
        self.len -= present;
        if self.len == 0 {
            *self = Self::default();
        }
        present
    }

    pub fn remove_all(&mut self, ids: &IdSet) -> u64 {
        if self.is_empty() { 0 } else { ids.ranges().map(|range| self.remove(range)).sum() }
    }

    /// Those of `ids` that are here. Costs in proportion to `ids`.
    pub fn among(&self, ids: &IdSet) -> IdSet {
        ids.ranges().flat_map(|range| self.within(range)).map(|(range, _)| range).collect()
    }

    /// Whether all of `ids` are here.
    pub fn covers(&self, ids: &IdSet) -> bool {
        ids.len <= self.len && ids.ranges().all(|range| self.count_within(range) == range.count)
    }
}

impl IdSet {
    pub fn insert(&mut self, ids: IdRange) {
        self.set(ids, ());
    }

    pub fn insert_all(&mut self, ids: &IdSet) {
        self.extend(ids.ranges());
    }

    #[must_use]
    pub fn without<V: Clone + Eq>(&self, other: &IdMap<V>) -> IdSet {
        let mut rest = self.clone();
        rest.remove_all(&other.among(self));
        rest
    }

    pub fn first_range(&self) -> Option<IdRange> {
        self.first().map(|(range, ())| range)
    }
}

impl From<IdRange> for IdSet {
    fn from(ids: IdRange) -> Self {
        Self::from_iter([ids])
    }
}

impl Extend<IdRange> for IdSet {
    fn extend<I: IntoIterator<Item = IdRange>>(&mut self, ranges: I) {
        ranges.into_iter().for_each(|range| self.insert(range));
    }
}

impl FromIterator<IdRange> for IdSet {
    fn from_iter<I: IntoIterator<Item = IdRange>>(ranges: I) -> Self {
        let mut set = Self::default();
        set.extend(ranges);
        set
    }
}

const RANGES_TAG: u32 = 1;

impl prost::Message for IdSet {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        self.ranges().for_each(|range| encoding::message::encode(RANGES_TAG, &range, buffer));
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        if tag != RANGES_TAG {
            return encoding::skip_field(wire_type, tag, buffer, context);
        }
        let mut range = IdRange::default();
        encoding::message::merge(wire_type, &mut range, buffer, context)?;
        self.insert(range);
        Ok(())
    }

    fn encoded_len(&self) -> usize {
        self.ranges().map(|range| encoding::message::encoded_len(RANGES_TAG, &range)).sum()
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
    use prost::Message;

    use super::*;

    fn members(range: IdRange) -> impl Iterator<Item = (u64, u64)> {
        (range.start..range.start + range.count).map(move |index| (range.series, index))
    }

    #[test]
    fn higher_priority_sorts_before_older_epoch() {
        assert!(MessageId::series(5, Epoch(9)) < MessageId::series(4, Epoch(1)));
        assert!(MessageId::series(5, Epoch(1)) < MessageId::series(5, Epoch(2)));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn behaves_like_a_set_of_single_ids(steps in vec((any::<bool>(), 0..2u64, 0..40u64, 0..9u64), 0..40)) {
            let (mut set, mut model) = (IdSet::default(), BTreeSet::new());
            for (add, series, start, count) in steps {
                let range = IdRange { series, start, count };
                if add {
                    set.insert(range);
                    model.extend(members(range));
                } else {
                    prop_assert_eq!(set.remove(range), members(range).filter(|id| model.remove(id)).count() as u64);
                }
                prop_assert_eq!(set.len(), model.len() as u64);
                prop_assert!(set.ranges().flat_map(members).eq(model.iter().copied()));
            }
            prop_assert_eq!(IdSet::decode(&set.encode_to_vec()[..]).unwrap(), set);
        }

        #[test]
        fn map_keeps_each_value_in_as_few_entries_as_can_be(
            steps in vec((0..3u8, 0..2u64, 0..30u64, 0..9u64), 0..60),
        ) {
            let (mut map, mut model) = (IdMap::default(), BTreeMap::new());
            let spread = |(range, value): (IdRange, &u8)| members(range).zip(std::iter::repeat(*value));
            for (value, series, start, count) in steps {
                let range = IdRange { series, start, count };
                let present = members(range).filter_map(|id| Some((id, *model.get(&id)?)));
                prop_assert!(map.within(range).flat_map(spread).eq(present));
                let later = model.range((series, start)..).map(|(id, _)| *id);
                prop_assert!(map.ranges_from(range.first()).flat_map(members).eq(later));
                if value == 0 {
                    map.remove(range);
                    members(range).for_each(|id| _ = model.remove(&id));
                } else {
                    map.set(range, value);
                    model.extend(spread((range, &value)));
                }
                prop_assert_eq!(map.len(), model.len() as u64);
                prop_assert!(map.entries().flat_map(spread).eq(model.clone()));
                let starts = model.iter().filter(|((series, index), value)| {
                    model.get(&(*series, index.wrapping_sub(1))) != Some(value)
                });
                prop_assert_eq!(map.entries().count(), starts.count());
            }
        }
    }
}
