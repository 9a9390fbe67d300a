//! A share of one node's queues, in whatever roles the metadata gives it. Pure: inputs go in by `handle`,
//! and `finish_turn` gives the effects of all of them at once. A driver or a simulator does the rest.

mod lull;
mod slot;

use std::{collections::BTreeSet, sync::Arc};

use leveret_proto::{
    NodeId, QueueId,
    queue::{Frame, Run, Steer, request},
};
use leveret_storage::{Loaded, Recovered};
use rustc_hash::FxHashMap;
use tracing::error;

use self::{lull::Lull, slot::Slot};
use crate::{
    context::{Context, Effects, Event, Failure, Link, Now, Port, Read, Ticket, Token},
    figures::QueueReport,
    metadata::state::State,
    queue_client,
    replication::Contents,
};

#[derive(Debug)]
pub enum Command {
    /// With a token it is answered by one `Event::Replied`.
    Request(request::Kind, Option<Token>),
    Steer(Steer),
}

pub enum Input {
    Commands(Port, Vec<(QueueId, Command)>),
    Frames(NodeId, Vec<Frame>),
    LinkUp(NodeId),
    LinkDown(NodeId),
    /// The first one must be newer than this node's start, and name all of the shard's queues.
    Metadata {
        state: Arc<State>,
        queues: Vec<QueueId>,
        members_changed: bool,
    },
    /// All up to the ticket is safe, except for these queues, for which an earlier ticket counts.
    Synced(Ticket, Vec<(QueueId, Ticket)>),
    Loaded(Read, Loaded),
    /// The dead letters of this run are confirmed.
    Buried(QueueId, Run),
    /// Every leader stops, and writes down what it has delivered.
    Stop,
}

pub struct Shard {
    context: Context,
    state: Arc<State>,
    slots: FxHashMap<QueueId, Slot>,
    /// Copies found on disk that the metadata has not explained yet.
    recovered: FxHashMap<QueueId, Contents>,
    /// Frames from nodes that know a newer placement than this one does.
    early: Vec<(NodeId, Frame)>,
    /// Reads to repeat once a ticket is synced.
    unsure_reads: Vec<(Ticket, Read)>,
    /// Queues whose new leaders have yet to hear that this node has no client of them.
    roll_calls: BTreeSet<QueueId>,
    timers: BTreeSet<(u64, QueueId)>,
    lull: Lull,
}

impl Shard {
    pub fn new(context: Context, recovered: Vec<Recovered>) -> Self {
        Self {
            context,
            state: Arc::default(),
            slots: FxHashMap::default(),
            recovered: recovered.into_iter().map(|copy| (copy.queue, copy.into())).collect(),
            early: Vec::new(),
            unsure_reads: Vec::new(),
            roll_calls: BTreeSet::new(),
            timers: BTreeSet::new(),
            lull: Lull::default(),
        }
    }

    pub fn next_deadline(&self) -> Option<u64> {
        self.timers.first().map(|(at, _)| *at).into_iter().chain(self.lull.ends_ms).min()
    }

    pub fn reports(&self) -> Vec<QueueReport> {
        self.slots.values().filter_map(Slot::report).collect()
    }

    pub fn begin_turn(&mut self, now: Now) {
        self.context.now = now;
    }

    pub fn handle(&mut self, input: Input) {
        match input {
            Input::Commands(port, commands) => {
                commands.into_iter().for_each(|(queue, command)| self.command(port, queue, command));
            }
            Input::Frames(from, frames) => frames.into_iter().for_each(|frame| self.frame(from, frame)),
            Input::LinkUp(node) => self.link_changed(node, Link::Up),
            Input::LinkDown(node) => self.link_changed(node, Link::DownSince(self.context.now.ms)),
            Input::Metadata { state, queues, members_changed } => {
                self.metadata(state, &queues, members_changed)
            }
            Input::Synced(ticket, held_back) => self.synced(ticket, held_back),
            Input::Loaded(read, loaded) => match read.unsure_until.filter(|_| !loaded.absent.is_empty()) {
                Some(ticket) => {
                    self.unsure_reads.push((ticket, Read { unsure_until: None, ..read }));
                    self.repeat_reads();
                }
                None => self.with_slot(read.queue, |slot, context| slot.loaded(&read, loaded, context)),
            },
            Input::Buried(queue, run) => self.with_slot(queue, |slot, context| slot.buried(&run, context)),
            Input::Stop => {
                self.context.stopping = true;
                self.with_each_slot(Slot::seal);
            }
        }
    }

    pub fn finish_turn(&mut self) -> Effects {
        while let Some(&(at, queue)) = self.timers.first().filter(|(at, _)| *at <= self.context.now.ms) {
            self.timers.remove(&(at, queue));
            self.with_slot(queue, |slot, _| slot.timer_ms = None);
        }
        loop {
            while let Some(frame) = self.context.local.pop_front() {
                self.frame(self.context.node, frame);
            }
            let mut woken = std::mem::take(&mut self.context.woken);
            woken.extend(woken.is_empty().then(|| self.context.next_fetcher()).flatten());
            if woken.is_empty() {
                return self.lull.take_effects(&mut self.context);
            }
            woken.sort_unstable();
            woken.dedup();
            woken.into_iter().for_each(|queue| self.advance(queue));
        }
    }

    fn advance(&mut self, queue: QueueId) {
        let Some(slot) = self.slots.get_mut(&queue) else { return };
        // A timer that is too early does no harm, so it is moved only to make it earlier.
        if let Some(at) = slot.advance(&mut self.context)
            && slot.timer_ms.is_none_or(|set| at < set)
        {
            slot.timer_ms.replace(at).inspect(|set| _ = self.timers.remove(&(*set, queue)));
            self.timers.insert((at, queue));
        }
    }

    fn with_slot(&mut self, queue: QueueId, act: impl FnOnce(&mut Slot, &mut Context)) {
        if let Some(slot) = self.slots.get_mut(&queue) {
            act(slot, &mut self.context);
            if self.context.woken.last() != Some(&queue) {
                self.context.woken.push(queue);
            }
        }
    }

    fn with_each_slot(&mut self, mut act: impl FnMut(&mut Slot, &mut Context)) {
        for (queue, slot) in &mut self.slots {
            act(slot, &mut self.context);
            self.context.woken.push(*queue);
        }
    }

    fn command(&mut self, port: Port, id: QueueId, command: Command) {
        if !self.slots.contains_key(&id) {
            match (self.state.queues.get(&id), &command) {
                (Some(queue), _) => drop(self.slots.insert(id, Slot::new(queue.clone(), None))),
                (None, Command::Request(_, Some(token))) => {
                    self.context.out.events.push((port, Event::Replied(*token, Err(Failure::Deleted))));
                }
                (None, _) => {}
            }
        }
        self.with_slot(id, |slot, context| slot.command(port, command, context));
    }

    fn frame(&mut self, from: NodeId, frame: Frame) {
        let known = self
            .slots
            .get(&frame.queue)
            .map(|slot| &slot.queue)
            .or_else(|| self.state.queues.get(&frame.queue));
        if known.map_or(frame.queue > self.state.last_queue, |queue| frame.version > queue.placement.version)
        {
            self.early.push((from, frame));
        } else {
            self.with_slot(frame.queue, |slot, context| slot.frame(from, frame, context));
        }
    }

    fn link_changed(&mut self, node: NodeId, link: Link) {
        self.context.links.insert(node, link);
        self.early.retain(|(from, _)| *from != node);
        self.context.out.frames.retain(|(to, _)| *to != node);
        self.with_each_slot(|slot, context| slot.link_changed(node, context));
        self.answer_roll_calls();
    }

    /// After a restart, the link to a leader comes up later than the news of its epoch.
    fn answer_roll_calls(&mut self) {
        self.roll_calls.retain(|id| {
            let silent = self.slots.get(id).is_none_or(|slot| !slot.has_client());
            let Some(queue) = self.state.queues.get(id).filter(|_| silent) else { return false };
            let leader = queue.placement.leader;
            let is_linked = self.context.link_down_since(leader).is_none();
            if is_linked {
                queue_client::answer_roll_call(queue, &mut self.context);
            }
            !is_linked && self.state.is_up(leader)
        });
    }

    fn synced(&mut self, ticket: Ticket, held_back: Vec<(QueueId, Ticket)>) {
        let context = &mut self.context;
        context
            .woken
            .extend(std::mem::replace(&mut context.held_back, held_back).iter().map(|(queue, _)| *queue));
        if ticket > context.synced {
            (context.synced, context.disk_progress_ms) = (ticket, context.now.ms);
        }
        while let Some((_, queue)) = context.sync_waiters.pop_front_if(|(awaited, _)| *awaited <= ticket) {
            context.woken.push(queue);
        }
        self.repeat_reads();
    }

    fn repeat_reads(&mut self) {
        let due =
            self.unsure_reads.extract_if(.., |(ticket, read)| self.context.is_synced(read.queue, *ticket));
        let reads: Vec<_> = due.map(|(_, read)| read).collect();
        self.context.out.reads.extend(reads);
    }

    fn metadata(&mut self, state: Arc<State>, queues: &[QueueId], members_changed: bool) {
        let before = std::mem::replace(&mut self.state, state.clone());
        for &id in queues {
            let Some(queue) = state.queues.get(&id) else {
                if let Some(slot) = self.slots.remove(&id) {
                    slot.timer_ms.inspect(|at| _ = self.timers.remove(&(*at, id)));
                    slot.delete(&mut self.context);
                }
                continue;
            };
            let contents = self.recovered.remove(&id);
            if contents.is_some() || queue.placement.keeps_data(self.context.node) {
                self.slots.entry(id).or_insert_with(|| Slot::new(queue.clone(), contents));
            }
            self.with_slot(id, |slot, context| slot.place(queue.clone(), &state, context));
            let epoch = queue.placement.epoch;
            let new_leader =
                epoch.0 > 1 && before.queues.get(&id).is_none_or(|old| old.placement.epoch != epoch);
            self.roll_calls.extend(new_leader.then_some(id));
        }
        self.answer_roll_calls();
        for (id, contents) in std::mem::take(&mut self.recovered) {
            if id <= state.last_queue {
                contents.delete(&mut self.context);
            } else {
                let messages = contents.ledger.live.len();
                error!(queue_id = %id, messages, "the journal holds a queue that the cluster never had: it is kept");
            }
        }
        if members_changed {
            self.context.up = state.members.keys().copied().filter(|node| state.is_up(*node)).collect();
            self.with_each_slot(|slot, context| slot.members_changed(&state, context));
        }
        std::mem::take(&mut self.early).into_iter().for_each(|(from, frame)| self.frame(from, frame));
    }
}
