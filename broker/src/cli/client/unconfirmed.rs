//! A channel's publishes that await an ack or a nack, which may come in any order.

use std::collections::VecDeque;

#[derive(Default)]
pub struct Unconfirmed<T> {
    /// Every tag up to this one has been answered. The slots hold those that follow.
    answered: u64,
    slots: VecDeque<Option<T>>,
    waiting: usize,
}

impl<T> Unconfirmed<T> {
    pub fn len(&self) -> usize {
        self.waiting
    }

    /// Notes a publish, which takes the next tag.
    pub fn push(&mut self, value: T) {
        self.slots.push_back(Some(value));
        self.waiting += 1;
    }

    /// Hands over what an answer settles. False if its own tag was never used, or is answered already.
    #[must_use]
    pub fn settle(&mut self, tag: u64, multiple: bool, settled: impl FnMut(T)) -> bool {
        let tag = if tag == 0 && multiple { self.answered + self.slots.len() as u64 } else { tag };
        let Some(last) = tag.checked_sub(self.answered + 1).map(|index| index as usize) else { return false };
        let Some(awaited) = self.slots.get(last).map(Option::is_some) else { return false };
        let first = if multiple { 0 } else { last };
        self.waiting -= self.slots.range_mut(first..=last).filter_map(Option::take).map(settled).count();
        while self.slots.pop_front_if(|slot| slot.is_none()).is_some() {
            self.answered += 1;
        }
        awaited
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_publish_is_settled_once_in_any_order() {
        let mut unconfirmed = Unconfirmed::default();
        (1..=4).for_each(|tag| unconfirmed.push(tag));
        let mut settled = Vec::new();
        let answers = [(2, false), (2, false), (3, true), (1, false), (5, true), (0, true)];
        let valid = answers.map(|(tag, multiple)| unconfirmed.settle(tag, multiple, |tag| settled.push(tag)));
        assert_eq!(valid, [true, false, true, false, false, true]);
        assert_eq!((settled, unconfirmed.len()), (vec![2, 1, 3, 4], 0));
    }
}
