//! Messages with the same value in one header go out one at a time. Each is sorted when it reaches the
//! head of the queue: it becomes its group's current message, or is parked behind that one.

use leveret_proto::{IdRange, IdSet, MessageId, amqp::Properties, message::Message, queue::Run};
use rustc_hash::FxHashMap;

use super::Leader;
use crate::{context::Context, metadata::state::Name};

/// How many of a group's parked messages are read from disk along with its current one.
const READ_AHEAD_RANGES: usize = 64;

pub struct Groups {
    pub header: Name,
    /// Only those that have a current message.
    busy: FxHashMap<u64, Group>,
    current: FxHashMap<MessageId, u64>,
    /// Current messages, and sorted ones that have no group.
    cleared: IdSet,
    pub parked: IdSet,
    /// Out with consumers or waiting for a retry, since before this leader knew their groups.
    pub unsorted: IdSet,
}

#[derive(Default)]
struct Group {
    /// More than one only if grouping began while several were out.
    current: u32,
    /// May name messages that are no longer parked.
    behind: IdSet,
}

impl Groups {
    pub fn new(header: Name) -> Self {
        let (busy, current, cleared, parked, unsorted) = Default::default();
        Self { header, busy, current, cleared, parked, unsorted }
    }

    fn key_of(&self, message: &Message<'_>) -> Option<u64> {
        Some(Properties::parse(message.properties).ok()?.header(&*self.header)?.fingerprint()?.short())
    }

    /// These have left the ready messages, other than by a delivery of this leader's.
    pub fn note_out(&mut self, ids: &IdSet) {
        self.unsorted.insert_all(&ids.without(&self.cleared));
    }

    fn make_current(&mut self, id: MessageId, key: u64) {
        self.busy.entry(key).or_default().current += 1;
        self.current.insert(id, key);
    }

    /// Sorts messages that are out already.
    fn adopt(&mut self, run: &Run) {
        for (id, message) in run.ids.ids().zip(run.messages()) {
            self.key_of(&message).inspect(|key| self.make_current(id, *key));
        }
        self.unsorted.remove(run.ids);
        self.cleared.insert(run.ids);
    }

    /// Sorts the start of `ids`, which is that of the run: parks some, and clears at most `most` after them.
    fn sort(&mut self, run: &Run, ids: IdRange, most: u64) -> (IdRange, IdRange) {
        let (mut parked, mut cleared) = (0, 0);
        for (id, message) in ids.ids().zip(run.messages()) {
            let key = self.key_of(&message);
            match key.and_then(|key| self.busy.get_mut(&key)) {
                Some(_) if cleared > 0 => break,
                Some(group) => {
                    group.behind.insert(IdRange::one(id));
                    parked += 1;
                    continue;
                }
                None => drop(key.inspect(|key| self.make_current(id, *key))),
            }
            cleared += 1;
            if cleared == most {
                break;
            }
        }
        let (parked, cleared) = (ids.take(parked), ids.skip(parked).take(cleared));
        self.parked.insert(parked);
        self.cleared.insert(cleared);
        (parked, cleared)
    }

    /// A message that is dropped from the head may have been parked before.
    pub fn strike(&mut self, run: &Run) {
        for (id, message) in run.ids.ids().zip(run.messages()) {
            if let Some(group) = self.key_of(&message).and_then(|key| self.busy.get_mut(&key)) {
                group.behind.remove(IdRange::one(id));
            }
        }
    }

    /// The messages have left the queue. Returns those that are current in their place.
    pub fn release(&mut self, ids: &IdSet) -> IdSet {
        self.parked.remove_all(ids);
        self.unsorted.remove_all(ids);
        let (cleared, mut freed) = (self.cleared.among(ids), IdSet::default());
        self.cleared.remove_all(&cleared);
        for id in cleared.ranges().flat_map(IdRange::ids) {
            let Some(key) = self.current.remove(&id) else { continue };
            let Some(group) = self.busy.get_mut(&key) else { continue };
            group.current -= 1;
            while group.current == 0
                && let Some(next) = group.behind.first_range().map(|behind| behind.take(1))
            {
                group.behind.remove(next);
                if self.parked.remove(next) > 0 {
                    group.current = 1;
                    self.current.insert(next.first(), key);
                    freed.insert(next);
                }
            }
            if group.current == 0 {
                self.busy.remove(&key);
            }
        }
        self.cleared.insert_all(&freed);
        freed
    }

    /// The parked messages that will follow this one.
    pub fn following(&self, id: MessageId) -> impl Iterator<Item = IdRange> {
        let group = self.current.get(&id).and_then(|key| self.busy.get(key));
        group.into_iter().flat_map(|group| group.behind.ranges().take(READ_AHEAD_RANGES))
    }
}

impl Leader {
    /// Starts or stops grouping, as the settings say.
    pub(super) fn regroup(&mut self) {
        let header = self.queue.settings.group_header.as_ref();
        if self.groups.as_ref().map(|groups| &groups.header) == header {
            return;
        }
        let before =
            std::mem::replace(&mut self.groups, header.map(|header| Groups::new(header.clone()).into()));
        before.inspect(|groups| {
            self.ready
                .insert_all(&groups.parked.without(&self.copies.contents.missing).without(&self.claimed))
        });
        if let Some(groups) = &mut self.groups {
            let out: IdSet = self.consumers.all_held().chain(self.retries.waiting.ranges()).collect();
            groups.note_out(&out.without(&self.claimed));
        }
    }

    /// Nothing may go out before the groups of all that is out are known, nor overtake a claimed message
    /// that may come back. Returns whether deliveries can go on.
    pub(super) fn learn_groups(&mut self, context: &mut Context) -> bool {
        let (Some(groups), contents) = (&mut self.groups, &mut self.copies.contents) else { return true };
        while let Some(ids) = groups.unsorted.first_range() {
            if let (missing, Some(())) = contents.missing.uniform_start(ids) {
                groups.unsorted.remove(missing);
                continue;
            }
            let Some(run) = contents.peek(ids.first(), context) else {
                let unsorted = groups.unsorted.clone();
                self.read_ranges(unsorted.ranges(), context);
                return false;
            };
            groups.adopt(&run.slice(ids.take(run.ids.count)));
        }
        self.claimed.is_empty()
    }

    /// The start of `ids`, which are at the head and in memory, that may go out. `None` if the head has changed.
    pub(super) fn clear_for_delivery(
        &mut self,
        ids: IdRange,
        most: u64,
        context: &mut Context,
    ) -> Option<IdRange> {
        let (Some(groups), contents) = (&mut self.groups, &mut self.copies.contents) else {
            return Some(ids);
        };
        let (ids, None) = groups.cleared.uniform_start(ids) else {
            return Some(groups.cleared.uniform_start(ids).0);
        };
        let (parked, cleared) = groups.sort(contents.peek(ids.first(), context)?, ids, most);
        if parked.is_empty() {
            return Some(cleared);
        }
        self.ready.remove(parked);
        contents.set_aside(parked, context);
        None
    }
}
