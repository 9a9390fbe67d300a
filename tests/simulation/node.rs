//! One node's process and disk: what the driver does in a real node.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use leveret_cluster::{
    context::{Context, Effects, Memory, Now, Read, Ticket},
    metadata::state::Command,
    shard::{Input, Shard},
};
use leveret_proto::{NodeId, queue::Batch};
use leveret_storage::{Intake, Journal, JournalError, disk::SimulatedDisk};
use rand::Rng;

use crate::{
    clients::Clients,
    promises::Holdings,
    world::{Event, World},
};

/// Small, so that a few messages roll files, fill the cache and spill.
const FILE_BYTES: u64 = 4096;
/// Makes a run of three messages a large one.
const PIECE_BYTES: usize = 100;
const BUDGET: Memory = Memory { cached: 1500, pinned: 1500 };

pub enum Chore {
    /// Applies the log up to this entry.
    Apply(usize),
    LinkUp(usize, u64),
    LinkDown(usize, u64),
    Receive(usize, u64, Input),
    Input(Input),
    Read(Read),
    Write,
    Sync(Option<Input>),
    Timer,
    Turn,
    Act,
    /// Stays down for this long.
    Exit(u64),
}

pub struct Node {
    pub id: NodeId,
    pub boot: u64,
    pub disk: SimulatedDisk,
    pub holdings: Holdings,
    pub process: Option<Process>,
    pub frozen_until: u64,
    pub disk_hangs_until: u64,
    /// Cut off from the log.
    pub isolated_until: u64,
    /// It is dead or silent, but nobody has noticed.
    pub unsuspected_until: u64,
}

pub struct Process {
    pub shard: Shard,
    pub journal: Journal,
    pub clients: Clients,
    /// `None` until it has applied its own `NodeUp`.
    pub applied: Option<usize>,
    /// The same, as of the last turn.
    pub acted_on: usize,
    links: BTreeMap<usize, u64>,
    inbox: Vec<Input>,
    intake: Intake<Ticket>,
    unwritten: bool,
    ticket: Ticket,
    sync_due: bool,
    disk_busy: bool,
    timer: Option<u64>,
    /// What came during a freeze, in order.
    backlog: Vec<Chore>,
}

impl Node {
    pub fn new(id: u64) -> Self {
        Self {
            id: NodeId(id),
            boot: 0,
            disk: SimulatedDisk::default(),
            holdings: Holdings::default(),
            process: None,
            frozen_until: 0,
            disk_hangs_until: 0,
            isolated_until: 0,
            unsuspected_until: 0,
        }
    }

    pub fn is_awake(&self, now: u64) -> bool {
        self.process.is_some() && self.frozen_until <= now
    }
}

impl World {
    fn clock(&self) -> Now {
        Now { ms: self.now, unix_ms: self.now + 1_000_000 }
    }

    pub fn later(&mut self, index: usize, delay: Range<u64>, chore: Chore) {
        self.after(delay, Event::Chore(index, self.nodes[index].boot, chore));
    }

    pub fn process(&mut self, index: usize) -> &mut Process {
        self.nodes[index].process.as_mut().unwrap()
    }

    pub fn start(&mut self, index: usize) {
        if self.nodes[index].process.is_some() {
            return;
        }
        self.note(|| format!("node {index} starts"));
        let (now, node) = (self.clock(), &mut self.nodes[index]);
        let (journal, recovered) =
            match Journal::open(Arc::new(node.disk.clone()), FILE_BYTES, self.random.random()) {
                Ok(opened) => opened,
                Err(JournalError::Io(_)) => {
                    node.disk.fail_after(None);
                    node.disk.cut_power(&mut self.random);
                    return self.after(0..100, Event::Start(index));
                }
                Err(error) => panic!("{error}"),
            };
        node.boot += 1;
        node.holdings.recover(&journal, &recovered);
        node.process = Some(Process {
            shard: Shard::new(Context::new(node.id, node.boot, BUDGET, now), recovered),
            journal,
            clients: Clients::default(),
            applied: None,
            acted_on: 0,
            links: BTreeMap::new(),
            inbox: Vec::new(),
            intake: Intake::new(PIECE_BYTES),
            unwritten: false,
            ticket: Ticket(0),
            sync_due: false,
            disk_busy: false,
            timer: None,
            backlog: Vec::new(),
        });
        self.later(index, 1..20, Chore::Act);
    }

    pub fn kill(&mut self, index: usize, power_cut: bool, downtime: Range<u64>) {
        self.note(|| format!("node {index} dies, power cut: {power_cut}"));
        let node = &mut self.nodes[index];
        (node.process, node.frozen_until, node.disk_hangs_until) = (None, 0, 0);
        if power_cut {
            node.disk.cut_power(&mut self.random);
        }
        (0..self.nodes.len())
            .filter(|peer| *peer != index)
            .for_each(|peer| self.break_link((peer.min(index), peer.max(index))));
        self.after(downtime, Event::Start(index));
    }

    pub fn chore(&mut self, index: usize, boot: u64, chore: Chore) {
        let node = &mut self.nodes[index];
        let Some(process) = node.process.as_mut().filter(|_| node.boot == boot) else { return };
        let mut chores = std::mem::take(&mut process.backlog);
        chores.push(chore);
        if node.frozen_until > self.now {
            let (first, thaw) = (chores.len() == 1, node.frozen_until);
            process.backlog = chores;
            if first {
                self.at(thaw, Event::Chore(index, boot, Chore::Timer));
            }
            return;
        }
        for chore in chores {
            if self.nodes[index].process.is_some() {
                self.carry_out(index, chore);
            }
        }
    }

    fn carry_out(&mut self, index: usize, chore: Chore) {
        let (hangs_until, boot) = (self.nodes[index].disk_hangs_until, self.nodes[index].boot);
        match chore {
            Chore::Write | Chore::Sync(_) | Chore::Read(_) if hangs_until > self.now => {
                self.at(hangs_until, Event::Chore(index, boot, chore));
            }
            Chore::Apply(entry) => self.apply(index, entry),
            Chore::LinkUp(peer, generation) => {
                let (id, known) =
                    (self.nodes[peer].id, self.process(index).links.get(&peer).copied().unwrap_or(0));
                if known < generation {
                    self.carry_out(index, Chore::LinkDown(peer, known));
                    self.process(index).links.insert(peer, generation);
                    self.input(index, Input::LinkUp(id));
                }
            }
            Chore::LinkDown(peer, generation) => {
                let known = self.process(index).links.entry(peer).or_default();
                if *known <= generation && std::mem::replace(known, generation.next_multiple_of(2)) % 2 == 1 {
                    self.input(index, Input::LinkDown(self.nodes[peer].id));
                }
            }
            Chore::Receive(peer, generation, input) => {
                if self.process(index).links.get(&peer) == Some(&generation) {
                    self.input(index, input);
                }
            }
            Chore::Input(input) => self.input(index, input),
            Chore::Read(read) => {
                let loaded = self
                    .process(index)
                    .journal
                    .reader()
                    .read(read.queue, &read.ids, read.max_bytes.min(600))
                    .unwrap();
                let delay = self.delay();
                self.later(index, delay, Chore::Input(Input::Loaded(read, loaded)));
            }
            Chore::Write | Chore::Sync(_) => {
                if self.use_disk(index, chore).is_err() {
                    self.nodes[index].disk.fail_after(None);
                    self.kill(index, true, 0..1500);
                }
            }
            Chore::Timer | Chore::Turn => self.turn(index),
            Chore::Act => self.act(index),
            Chore::Exit(downtime) => self.kill(index, false, downtime..downtime + 1),
        }
    }

    /// Skips ahead as a node does that starts or installs a snapshot.
    fn apply(&mut self, index: usize, entry: usize) {
        let (node, state) = (&self.nodes[index], self.log[entry].0.clone());
        if node.isolated_until > self.now {
            return self.at(node.isolated_until, Event::Chore(index, node.boot, Chore::Apply(entry)));
        }
        let current = state.members.get(&node.id).is_some_and(|member| member.boot == node.boot && member.up);
        let (mut queues, members_changed): (Vec<_>, _) = match self.process(index).applied {
            Some(applied) if applied < entry => {
                let changes = || self.log[applied + 1..=entry].iter().map(|(_, changes)| changes);
                (
                    changes().flat_map(|changes| changes.queues.clone()).collect(),
                    changes().any(|changes| changes.members),
                )
            }
            None if current => (state.queues.keys().copied().collect(), true),
            _ => return,
        };
        queues.sort_unstable();
        queues.dedup();
        self.process(index).applied = Some(entry);
        self.input(index, Input::Metadata { state, queues, members_changed });
    }

    pub fn input(&mut self, index: usize, input: Input) {
        let inbox = &mut self.process(index).inbox;
        inbox.push(input);
        if inbox.len() == 1 {
            self.later(index, 0..2, Chore::Turn);
        }
    }

    fn turn(&mut self, index: usize) {
        let (now, boot) = (self.clock(), self.nodes[index].boot);
        let process = self.process(index);
        process.timer.take_if(|at| *at <= now.ms);
        process.shard.begin_turn(now);
        std::mem::take(&mut process.inbox).into_iter().for_each(|input| process.shard.handle(input));
        let Effects { frames, records, sync, reads, events, dead_letters, steps, deletions } =
            process.shard.finish_turn();
        process.unwritten |= !records.is_empty() || sync.is_some();
        process.intake.admit(process.ticket, records);
        (process.ticket, process.sync_due) =
            (sync.unwrap_or(process.ticket), process.sync_due || sync.is_some());
        let links = process.links.clone();
        if let Some(at) = process.shard.next_deadline().filter(|at| process.timer.is_none_or(|set| *at < set))
        {
            process.timer = Some(at);
            self.at(at.max(now.ms + 1), Event::Chore(index, boot, Chore::Timer));
        }
        self.wake_disk(index);
        for (peer, generation) in links.into_iter().filter(|(_, generation)| generation % 2 == 1) {
            let frames: Vec<_> = frames
                .iter()
                .filter(|(to, _)| *to == self.nodes[peer].id)
                .map(|(_, frame)| frame.clone())
                .collect();
            frames
                .iter()
                .for_each(|frame| self.note(|| format!("{index} > {peer} {:.900}", format!("{frame:?}"))));
            // Two batches, so that a link can break between the frames of one turn.
            for frames in frames.chunks(frames.len().div_ceil(2).max(1)) {
                self.send(index, peer, generation, &Batch { frames: frames.to_vec(), ..Batch::default() });
            }
        }
        for read in reads {
            self.later(index, 0..3, Chore::Read(read));
        }
        for letters in dead_letters {
            self.check_not_early(&letters.run);
            self.promises.consumed(&letters.run);
            self.later(index, 0..20, Chore::Input(Input::Buried(letters.queue.id, letters.run)));
        }
        if !steps.is_empty() {
            self.propose(Command::Place { steps });
        }
        assert_eq!(deletions, [], "a queue in use is deleted");
        events.into_iter().for_each(|(_, event)| self.event(index, event));
        let process = self.process(index);
        process.acted_on = process.applied.unwrap_or(0);
    }

    fn wake_disk(&mut self, index: usize) {
        let process = self.process(index);
        let has_work = process.unwritten || !process.intake.held_back().is_empty();
        if has_work && !std::mem::replace(&mut process.disk_busy, true) {
            self.later(index, 0..3, Chore::Write);
        }
    }

    fn use_disk(&mut self, index: usize, chore: Chore) -> std::io::Result<()> {
        let Node { process: Some(process), holdings, .. } = &mut self.nodes[index] else { return Ok(()) };
        if let Chore::Sync(report) = chore {
            if report.is_some() {
                process.journal.sync()?;
                holdings.synced();
                if !self.faults.forces_promotion {
                    holdings.check_nothing_is_queued_twice(&self.log[self.log.len() - 1].0);
                }
            }
            process.disk_busy = false;
            while process.journal.maintain()? {}
            report.into_iter().for_each(|report| self.input(index, report));
            self.wake_disk(index);
        } else {
            let due = std::mem::take(&mut process.sync_due) || !process.intake.held_back().is_empty();
            let batch = process.intake.advance(&mut process.journal)?;
            process.unwritten = false;
            holdings.written(&batch);
            process.journal.append(batch)?;
            let report = due.then(|| Input::Synced(process.ticket, process.intake.held_back().to_vec()));
            let delay = self.delay();
            self.later(index, delay, Chore::Sync(report));
        }
        Ok(())
    }
}
