//! Packs messages into as few publishes as the order within each queue allows. Pure.

use std::{ops::Range, sync::Arc};

use leveret_proto::{QueueId, amqp::Properties, message::Message, queue::Publish};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::routing::Targets;

/// Also the least that reading one message back from disk may cost.
const GROUP_BYTES: usize = 256 << 10;
const MANY_GROUPS: usize = 16;
const LONG_RUN: usize = 16;

#[derive(Default)]
pub struct Batcher {
    groups: Vec<Group>,
    /// The last group for each priority of each queue. Only that one may grow.
    last: FxHashMap<(QueueId, u8), usize>,
    /// Whether the last batch's messages all went the same way. The next one's then usually do too.
    was_uniform: bool,
    /// How much of the expected bytes no group has made room for.
    expected_bytes: usize,
    messages: usize,
    bytes: usize,
}

/// Messages from one sender that go to the same queues, and share their bytes.
pub struct Group {
    pub sender: u64,
    pub targets: Arc<Targets>,
    /// The sender's numbers for the messages, in order, if it numbers them.
    pub numbers: SmallVec<[Range<u64>; 1]>,
    data: Vec<u8>,
    count: u32,
    class: Class,
    open: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Class {
    persistent: bool,
    priority: u8,
}

impl From<&Properties<'_>> for Class {
    fn from(properties: &Properties<'_>) -> Self {
        Self { persistent: properties.is_persistent(), priority: properties.priority.unwrap_or(0) }
    }
}

impl Group {
    pub fn take_publish(&mut self) -> Publish {
        // Memory budgets count a run by its length.
        if self.data.len() < self.data.capacity() / 2 {
            self.data.shrink_to_fit();
        }
        let (data, Class { persistent, priority }) = (std::mem::take(&mut self.data).into(), self.class);
        Publish { data, count: self.count, persistent, priority: priority.into(), ..Publish::default() }
    }

    fn takes(&self, sender: u64, targets: &Arc<Targets>, class: Class, bytes: usize) -> bool {
        self.open
            && (self.sender, self.class) == (sender, class)
            && self.data.len() + bytes <= GROUP_BYTES
            && (Arc::ptr_eq(&self.targets, targets) || self.targets == *targets)
    }
}

impl Batcher {
    /// Up to this much is about to be pushed. A group that has its room from the start is not copied as it grows.
    pub fn expect(&mut self, bytes: usize) {
        self.expected_bytes = if self.was_uniform { bytes } else { 0 };
    }

    pub fn push(
        &mut self,
        (sender, number): (u64, Option<u64>),
        targets: &Arc<Targets>,
        mut class: Class,
        message: &Message<'_>,
    ) {
        let Some(first) = targets.queues.first() else { return };
        if class.priority > 0 {
            class.priority =
                targets.queues.iter().map(|target| class.priority.min(target.max_priority)).fold(0, u8::max);
        }
        let takes = |at: &usize| self.groups[*at].takes(sender, targets, class, message.packed_len());
        let lane = (first.queue, class.priority.min(first.max_priority));
        let at = self
            .groups
            .len()
            .checked_sub(1)
            .filter(takes)
            .or_else(|| self.last.get(&lane).copied().filter(takes));
        let at = at.unwrap_or_else(|| self.open(sender, targets, class, message.packed_len()));
        let group = &mut self.groups[at];
        message.pack(&mut group.data);
        group.count += 1;
        (self.messages, self.bytes) = (self.messages + 1, self.bytes + message.packed_len());
        match (group.numbers.last_mut(), number) {
            (Some(last), Some(number)) if last.end == number => last.end += 1,
            (_, Some(number)) => group.numbers.push(number..number + 1),
            (_, None) => {}
        }
    }

    fn open(&mut self, sender: u64, targets: &Arc<Targets>, class: Class, bytes: usize) -> usize {
        let at = self.groups.len();
        for target in &targets.queues {
            if let Some(earlier) =
                self.last.insert((target.queue, class.priority.min(target.max_priority)), at)
            {
                self.groups[earlier].open = false;
            }
        }
        let room = if 2 * bytes <= GROUP_BYTES { self.expected_bytes.min(GROUP_BYTES) } else { 0 };
        let data = Vec::with_capacity(room.max(bytes));
        self.expected_bytes = self.expected_bytes.saturating_sub(data.capacity());
        self.groups.push(Group {
            sender,
            targets: targets.clone(),
            numbers: SmallVec::new(),
            data,
            count: 0,
            class,
            open: true,
        });
        at
    }

    /// Whether there are many short groups. A queue's work goes with runs, and hardly with messages.
    pub fn is_scattered(&self, most_bytes: usize) -> bool {
        self.groups.len() >= MANY_GROUPS
            && self.messages < self.groups.len() * LONG_RUN
            && self.bytes < most_bytes
    }

    /// The groups, in the order in which they have to be sent.
    pub fn drain(&mut self) -> impl Iterator<Item = Group> {
        if !self.groups.is_empty() {
            self.was_uniform = self.last.len() == self.groups[0].targets.queues.len();
        }
        self.last.clear();
        (self.messages, self.bytes, self.expected_bytes) = (0, 0, 0);
        self.groups.drain(..)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::routing::Target;

    fn grouped(routes: &[&[u64]]) -> Vec<Vec<u64>> {
        let mut batcher = Batcher::default();
        for (number, queues) in (0..).zip(routes) {
            let queues = queues.iter().map(|id| Target { queue: QueueId(*id), max_priority: 0 }).collect();
            let class = Class { persistent: true, priority: number as u8 };
            batcher.push(
                (1, Some(number)),
                &Arc::new(Targets { queues, by_headers: false }),
                class,
                &Message::default(),
            );
        }
        batcher.drain().map(|group| group.numbers.into_iter().flatten().collect()).collect()
    }

    #[test]
    fn steady_publishers_groups_have_their_room_at_once_and_keep_little_slack() {
        let targets = Arc::new(Targets {
            queues: [Target { queue: QueueId(1), max_priority: 0 }].into_iter().collect(),
            by_headers: false,
        });
        let mut batcher = Batcher::default();
        let mut room_and_kept = |bytes| {
            let (message, class) = (
                Message { body: &vec![0; bytes], ..Message::default() },
                Class { persistent: true, priority: 0 },
            );
            batcher.expect(GROUP_BYTES);
            batcher.push((1, None), &targets, class, &message);
            let mut group = batcher.drain().next().unwrap();
            (group.data.capacity() / 1000, Vec::from(group.take_publish().data).capacity() / 1000)
        };
        assert_eq!([1000, 1000, 140_000].map(&mut room_and_kept), [(1, 1), (262, 1), (140, 140)]);
    }

    #[test]
    fn separate_queues_are_gathered() {
        assert_eq!(grouped(&[&[1], &[2], &[1], &[2]]), [[0, 2], [1, 3]]);
    }

    #[test]
    fn shared_queue_keeps_its_order() {
        assert_eq!(grouped(&[&[1, 2], &[2], &[1, 2]]), [[0], [1], [2]]);
    }
}
