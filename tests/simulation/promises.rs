//! The promises, as checks.

use std::{collections::BTreeMap, ops::Range};

use leveret_cluster::{
    metadata::state::{Queue, State},
    placement::Copies,
};
use leveret_proto::{
    IdSet, MessageId, NodeId, QueueId,
    journal::record::Kind,
    queue::{Change, Publish, Run, change},
};
use leveret_storage::{Journal, Recovered};
use rand::seq::IteratorRandom;

use crate::{features::Extras, world::World};

const ANSWER_WITHIN_MS: u64 = 50_000;

pub fn body(number: usize) -> Vec<u8> {
    format!("<message {number}>").into_bytes()
}

pub fn numbered(run: &Run) -> impl Iterator<Item = (MessageId, usize)> {
    (0..).zip(run.messages()).map(|(at, message)| {
        let number = str::from_utf8(message.body)
            .ok()
            .and_then(|text| text.strip_prefix("<message ")?.strip_suffix('>')?.parse().ok());
        (run.ids.skip(at).first(), number.expect("a damaged message got through"))
    })
}

fn is_dropped(record: &Kind, id: MessageId) -> bool {
    let Kind::Change(Change { kind: Some(change::Kind::Store(store)), .. }) = record else { return false };
    store.screening.as_ref().is_some_and(|screening| screening.duplicates.contains(id))
}

fn is_in_sync(queue: &Queue, node: NodeId) -> bool {
    node == queue.placement.leader || queue.placement.mirror(node).is_some_and(|mirror| mirror.synced)
}

/// What one disk holds for certain, worked out apart from the journal's own catalog.
#[derive(Default)]
pub struct Holdings {
    synced: BTreeMap<(QueueId, MessageId), usize>,
    unsynced: Vec<((QueueId, MessageId), usize)>,
    /// Removed, but a power cut could bring them back.
    removed: Vec<(QueueId, MessageId)>,
}

impl Holdings {
    pub fn recover(&mut self, journal: &Journal, recovered: &[Recovered]) {
        *self = Self::default();
        for Recovered { queue, ledger, .. } in recovered {
            for run in journal.reader().read(*queue, &ledger.live, usize::MAX).unwrap().runs {
                self.synced.extend(numbered(&run).map(|(id, number)| ((*queue, id), number)));
            }
        }
    }

    /// A removal counts at once, and an addition only when it is synced.
    pub fn written(&mut self, records: &[(QueueId, Kind)]) {
        let has = |ids: &IdSet, id: MessageId| ids.count_within(leveret_proto::IdRange::one(id)) > 0;
        for (queue, record) in records {
            let mut remove = |gone: &dyn Fn(MessageId) -> bool| {
                self.removed.extend(
                    self.synced.extract_if(.., |(own, id), _| own == queue && gone(*id)).map(|(key, _)| key),
                );
                self.unsynced.retain(|((own, id), _)| own != queue || !gone(*id));
            };
            match record {
                Kind::Change(Change { kind: Some(change::Kind::Settle(ids)), .. }) => {
                    remove(&|id| has(ids, id))
                }
                Kind::Reset(image) => remove(&|id| !has(&image.live, id)),
                Kind::Delete(_) => remove(&|_| true),
                Kind::Fill(run)
                | Kind::Change(Change {
                    kind: Some(change::Kind::Store(leveret_proto::queue::Store { run, .. })),
                    ..
                }) => {
                    let kept = numbered(run).filter(|(id, _)| !is_dropped(record, *id));
                    self.unsynced.extend(kept.map(|(id, number)| ((*queue, id), number)));
                }
                _ => {}
            }
        }
    }

    pub fn synced(&mut self) {
        self.synced.extend(self.unsynced.drain(..));
        self.removed.clear();
    }

    pub fn check_nothing_is_queued_twice(&self, state: &State) {
        let mut seen = std::collections::BTreeSet::new();
        // A delayed message is in two lanes while it changes from one to the other.
        for (_, number) in
            self.synced.iter().filter(|((queue, _), _)| !state.delay_queues.contains_key(queue))
        {
            assert!(seen.insert(number), "message {number} is stored twice");
        }
    }

    fn may_return(&self, queue: QueueId, id: MessageId) -> bool {
        self.synced.contains_key(&(queue, id)) || self.removed.contains(&(queue, id))
    }

    fn has(&self, number: usize) -> bool {
        self.synced.values().any(|held| *held == number)
    }
}

#[derive(Default)]
pub struct Promises {
    pub messages: Vec<Story>,
    /// A node whose disk has lost writes, and has yet to get them back.
    pub harmed: Option<usize>,
}

/// What has become of one message.
pub struct Story {
    pub queue: QueueId,
    pub extras: Extras,
    /// Messages of one stream keep their order: the same node, boot, queue, priority and persistence.
    pub stream: (usize, u64, QueueId, u32, bool),
    pub persistent: bool,
    /// The messages published with it, which share its record on disk.
    pub publish: Range<usize>,
    /// The oldest log entry that any node was acting on when it was published.
    first_entry: usize,
    pub confirmed: bool,
    consumed: bool,
    damaged: bool,
    unflagged: bool,
    /// Each delivery's id and node, and the lowest epoch that it can have come from.
    deliveries: Vec<(MessageId, usize, u64)>,
}

impl Promises {
    pub fn confirmed_count(&self) -> usize {
        self.messages.iter().filter(|story| story.confirmed).count()
    }

    pub fn consumed(&mut self, run: &Run) {
        numbered(run).for_each(|(_, number)| self.messages[number].consumed = true);
    }

    fn owed(&self) -> impl Iterator<Item = (usize, &Story)> {
        self.messages
            .iter()
            .enumerate()
            .filter(|(_, story)| story.confirmed && story.persistent && !story.consumed)
    }
}

impl World {
    pub fn note_publish(&mut self, index: usize, queue: QueueId, publish: &mut Publish) -> Range<usize> {
        let applied = self.nodes.iter().filter_map(|node| node.process.as_ref()?.applied);
        let (first_entry, start, mut data) =
            (applied.min().unwrap(), self.promises.messages.len(), Vec::new());
        for number in start..start + publish.count as usize {
            let extras = self.draw_extras(queue);
            extras.pack(number, &mut data);
            self.promises.messages.push(Story {
                extras,
                queue,
                stream: (index, self.nodes[index].boot, queue, publish.priority, publish.persistent),
                persistent: publish.persistent,
                publish: start..start + publish.count as usize,
                first_entry,
                confirmed: false,
                consumed: false,
                damaged: false,
                unflagged: false,
                deliveries: Vec::new(),
            });
        }
        publish.data = data.into();
        start..self.promises.messages.len()
    }

    /// A confirm means on disk on every copy in sync, and on two where the queue has had two throughout.
    pub fn check_confirm(&mut self, numbers: Range<usize>, accepted: usize) {
        for (at, number) in numbers.enumerate() {
            let story = &mut self.promises.messages[number];
            story.confirmed |= at < accepted;
            let story = &self.promises.messages[number];
            let Some(queue) = self.state().queues.get(&story.queue) else { continue };
            if story.confirmed && story.persistent && !story.consumed && self.faults.trusts_every_copy() {
                self.check_in_sync_copies_have(queue, number);
                let mut history = self.log[story.first_entry..]
                    .iter()
                    .filter_map(|(state, _)| state.queues.get(&story.queue));
                let copies = self.nodes.iter().filter(|node| node.holdings.has(number)).count();
                let mirrored = history.all(|queue| !queue.placement.mirrors.is_empty());
                assert!(copies >= 2 || !mirrored, "message {number} is confirmed with {copies} copies");
            }
        }
    }

    fn check_in_sync_copies_have(&self, queue: &Queue, number: usize) {
        for (index, node) in self.nodes.iter().enumerate().filter(|(_, node)| is_in_sync(queue, node.id)) {
            let excused = self.promises.harmed == Some(index) || self.promises.messages[number].damaged;
            assert!(
                excused || node.holdings.has(number),
                "node {index} may lead, but lacks confirmed message {number}"
            );
        }
    }

    /// No copy that lacks a confirmed message may lead, and a second live node is put to use.
    pub fn check_placements(&mut self) {
        let state = self.state();
        for (number, story) in self.promises.owed().filter(|_| !self.faults.forces_promotion) {
            state
                .queues
                .get(&story.queue)
                .into_iter()
                .for_each(|queue| self.check_in_sync_copies_have(queue, number));
        }
        let up = state.members.values().filter(|member| member.up && !member.draining).count();
        for queue in state.queues.values().filter(|queue| state.is_up(queue.placement.leader)) {
            let any_node_will_do = !matches!(queue.settings.mirroring.copies, Copies::Nodes(_));
            assert!(
                up < 2 || !any_node_will_do || !queue.placement.mirrors.is_empty(),
                "a queue goes without a mirror"
            );
        }
        if !self.faults.are_calm() {
            self.promises.harmed = None;
        }
    }

    pub fn check_delivery(&mut self, index: usize, run: &Run, redelivered: bool) {
        let (id, number) = numbered(run).next().unwrap();
        let applied = self.process(index).acted_on;
        let story = &self.promises.messages[number];
        let epoch = self.log[applied].0.queues.get(&story.queue).map_or(0, |queue| queue.placement.epoch.0);
        // In a new leader's first turn, `acted_on` is still from before its epoch.
        let epoch = epoch.max(id.series & 0xffff);
        // A publisher that repeats itself may bring back what an earlier leader delivered and never confirmed.
        assert!(
            redelivered || !story.unflagged || story.extras.repeated,
            "message {number} is delivered twice without the flag"
        );
        let repeated = story.deliveries.iter().any(|(_, index, _)| self.rides_through(*index));
        assert!(
            !(repeated && self.rides_through(index)),
            "message {number} is repeated although its consumer survived"
        );
        let story = &mut self.promises.messages[number];
        story.unflagged |= !redelivered;
        story.deliveries.push((id, index, epoch));
    }

    /// An ack in a transaction is on the disk of every copy in sync when it is answered.
    pub fn check_commit(&self, run: &Run) {
        let (id, number) = numbered(run).next().unwrap();
        let Story { queue, ref deliveries, .. } = self.promises.messages[number];
        let Some(queue) = self.state().queues.get(&queue).filter(|_| self.faults.trusts_every_copy()) else {
            return;
        };
        // Otherwise it may have been taken from this consumer, and be a dead letter by now.
        let undisputed = deliveries.len() == 1 && queue.settings.delivery_limit.is_none();
        for node in self.nodes.iter().filter(|node| undisputed && is_in_sync(queue, node.id)) {
            assert!(
                !node.holdings.may_return(queue.id, id),
                "the committed ack of message {number} is not safe"
            );
        }
    }

    pub fn check_answers_are_timely(&self) {
        for node in self.nodes.iter().filter(|node| node.frozen_until + 100 < self.now) {
            let oldest = node.process.as_ref().and_then(|process| process.clients.unanswered.values().next());
            assert!(
                oldest.is_none_or(|(since, _)| self.now < since.max(&node.frozen_until) + ANSWER_WITHIN_MS),
                "no answer"
            );
        }
    }

    pub fn message_with_spare_copy(&mut self, index: usize) -> Option<usize> {
        let copies = |number| self.nodes.iter().filter(|node| node.holdings.has(number)).count();
        let spare = |story: &Story| {
            self.state()
                .queues
                .get(&story.queue)
                .is_some_and(|queue| queue.placement.mirrors.iter().any(|mirror| mirror.synced))
        };
        let eligible = self.promises.owed().filter(|(number, story)| {
            !story.damaged
                && !self.is_wheel(story.queue)
                && spare(story)
                && self.nodes[index].holdings.has(*number)
                && copies(*number) >= 2
        });
        let numbers: Vec<_> = eligible.map(|(number, _)| number).collect();
        let number = numbers.into_iter().choose(&mut self.random)?;
        let record = self.promises.messages[number].publish.clone();
        self.promises.messages[record].iter_mut().for_each(|story| story.damaged = true);
        Some(number)
    }

    /// Why the cluster is not yet whole, if it is not.
    pub fn incomplete(&self) -> Option<String> {
        let state = self.state();
        let is_well = |node: &crate::node::Node| {
            node.is_awake(self.now)
                && node.isolated_until.max(node.disk_hangs_until) <= self.now
                && state
                    .members
                    .get(&node.id)
                    .is_some_and(|member| member.up && member.boot == node.boot && !member.draining)
                && node.process.as_ref().is_some_and(|process| process.applied == Some(self.log.len() - 1))
        };
        if !self.nodes.iter().all(is_well) || !self.all_linked() {
            return Some("a node or a link is down".into());
        }
        let lacking = state.queues.values().find(|queue| {
            let placement = &queue.placement;
            let wanted = match &queue.settings.mirroring.copies {
                Copies::Exactly(count) => *count.min(&self.nodes.len()),
                Copies::All => self.nodes.len(),
                Copies::Nodes(names) => names.len(),
            };
            let settled = placement.retained.is_empty()
                && placement.successor.is_none()
                && placement.destination.is_empty()
                && placement.shunned.is_empty()
                && !placement.salvaging;
            !(settled
                && placement.mirrors.iter().all(|mirror| mirror.synced)
                && placement.copies().count() == wanted)
        });
        lacking.map(|queue| format!("{:?}", queue.placement))
    }

    /// Why the run cannot end yet. Once it can, checks the whole history.
    pub fn unhealed(&self) -> Option<String> {
        let state = self.state();
        let lost = self.promises.owed().find(|(_, story)| state.queues.contains_key(&story.queue));
        let waiting = |node: &crate::node::Node| {
            node.process.as_ref().is_some_and(|process| !process.clients.unanswered.is_empty())
        };
        let mut on_disks = self.nodes.iter().flat_map(|node| node.holdings.synced.values());
        let left = on_disks.find(|number| !self.promises.messages[**number].damaged);
        let reason = (self.incomplete())
            .or(lost
                .filter(|_| !self.faults.forces_promotion)
                .map(|(number, _)| format!("confirmed message {number} is lost")))
            .or(self.nodes.iter().position(waiting).map(|index| format!("node {index} waits for an answer")))
            .or(left.map(|number| format!("a disk still holds message {number}")));
        if reason.is_none() && !self.faults.forces_promotion {
            self.check_history();
        }
        reason
    }

    fn check_history(&self) {
        let mut last_ids = BTreeMap::new();
        for (number, story) in self.promises.messages.iter().enumerate() {
            let deliveries = &story.deliveries;
            for (id, .., epoch) in deliveries {
                let given_since = |other: &MessageId| other > id && other.series & 0xffff <= *epoch;
                // Leaders that confirmed nothing can each have had it once, under ids of their own.
                let twice = deliveries.iter().any(|(other, _, seen)| given_since(other) && seen == epoch);
                assert!(!twice, "message {number} was queued twice");
            }
            // An earlier id may be from a leader that was deposed before it could confirm the message.
            let Some((id, ..)) = deliveries.iter().max_by_key(|(.., epoch)| *epoch) else { continue };
            let retried = deliveries.iter().any(|(other, ..)| other != id);
            if story.confirmed && story.persistent && !retried && !story.extras.repeated {
                let before = last_ids.insert(story.stream, *id);
                assert!(before < Some(*id), "message {number} has overtaken an earlier one");
            }
        }
    }
}
