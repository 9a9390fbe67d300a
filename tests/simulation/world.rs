//! The clock, the network and the log that stands in for Raft.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use leveret_cluster::{
    metadata::state::{ApplyTo, Changes, Command, Pattern, Policy, QueueSpec, State, Traits},
    shard::Input,
};
use leveret_proto::{QueueId, amqp::Table, queue::Batch};
use prost::Message;
use rand::{Rng, SeedableRng, rngs::StdRng};
use serde_json::json;

use crate::{
    faults::Faults,
    features::RETRY_MS,
    node::{Chore, Node},
    promises::Promises,
};

const HEALING_MS: u64 = 120_000;
/// A link on which nothing arrives for this long breaks.
const LINK_TIMEOUT_MS: u64 = 2000;

pub enum Event {
    /// For one boot of one node.
    Chore(usize, u64, Chore),
    Commit(Command),
    /// Dials and breaks links, and reports nodes up and down.
    Watch,
    Fault,
    Start(usize),
}

#[derive(Default)]
pub struct Link {
    /// Counts connections. Odd while one is up.
    generation: u64,
    /// When the last thing sent towards each end arrives. Keeps each direction in order.
    arrivals: [u64; 2],
    /// Nothing gets through to that end until then.
    pub cut_until: [u64; 2],
    stalled_since: Option<u64>,
}

pub struct World {
    pub now: u64,
    pub steps: u64,
    pub random: StdRng,
    pub nodes: Vec<Node>,
    pub log: Vec<(Arc<State>, Changes)>,
    pub promises: Promises,
    pub faults: Faults,
    pub links: BTreeMap<(usize, usize), Link>,
    /// Publishers are done, and consumers ack everything.
    pub draining: bool,
    pub verbose: bool,
    events: BTreeMap<(u64, u64), Event>,
    scheduled: u64,
}

impl World {
    pub fn new(seed: u64, verbose: bool) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let faults = Faults::new(&mut random);
        let count = if faults.gentle { 3 } else { random.random_range(2..=5) };
        Self {
            now: 0,
            steps: 0,
            nodes: (0..count).map(|index| Node::new(index as u64 + 1)).collect(),
            log: vec![Default::default()],
            promises: Promises::default(),
            links: (0..count)
                .flat_map(|high| (0..high).map(move |low| ((low, high), Link::default())))
                .collect(),
            draining: false,
            events: BTreeMap::new(),
            scheduled: 0,
            faults,
            verbose,
            random,
        }
    }

    pub fn run(&mut self) {
        self.commit(&Command::Found {
            user: "guest".into(),
            password_hash: String::new(),
            vhost: "/".into(),
        });
        (0..self.nodes.len()).for_each(|index| self.start(index));
        self.after(0..1, Event::Watch);
        self.run_until(1000, |world| {
            world.nodes.iter().all(|node| world.state().is_up(node.id)) && world.all_linked()
        });
        self.change_policy();
        (0..self.random.random_range(1..=2)).for_each(|number| self.declare(&format!("q{number}")));
        if self.random.random_bool(0.25) {
            self.declare_delayed_exchange();
        }
        self.after(20..300, Event::Fault);
        self.run_until(u64::MAX, |world| world.faults.are_over());
        self.run_until(self.now + 300, |_| false);
        self.note(|| "draining".into());
        self.draining = true;
        self.run_until(self.now + HEALING_MS, |world| world.unhealed().is_none());
        assert_eq!(self.unhealed(), None, "the cluster has not healed");
    }

    fn run_until(&mut self, limit: u64, done: impl Fn(&Self) -> bool) {
        while let Some(((at, _), event)) = self.events.pop_first() {
            (self.now, self.steps) = (at, self.steps + 1);
            let watching = matches!(event, Event::Watch);
            match event {
                Event::Chore(index, boot, chore) => self.chore(index, boot, chore),
                Event::Commit(command) => self.commit(&command),
                Event::Watch => self.watch(),
                Event::Fault => self.inject(),
                Event::Start(index) => self.start(index),
            }
            assert!(self.steps < 2_000_000, "the cluster is spinning");
            if at >= limit || (watching && done(self)) {
                return;
            }
        }
    }

    pub fn state(&self) -> &Arc<State> {
        &self.log[self.log.len() - 1].0
    }

    pub fn note(&self, text: impl FnOnce() -> String) {
        if self.verbose {
            println!("{:>7} {}", self.now, text());
        }
    }

    pub fn at(&mut self, at: u64, event: Event) {
        self.scheduled += 1;
        self.events.insert((at, self.scheduled), event);
    }

    pub fn after(&mut self, delay: Range<u64>, event: Event) {
        let at = self.now + self.random.random_range(delay);
        self.at(at, event);
    }

    /// Mostly a moment, but while there are faults sometimes long enough to be overtaken by others.
    pub fn delay(&mut self) -> Range<u64> {
        match self.random.random_range(0..100) {
            0..2 if self.faults.are_wild() => 0..1500,
            2..12 if self.faults.are_wild() => 0..60,
            _ => 0..4,
        }
    }

    pub fn propose(&mut self, command: Command) {
        let delay = self.delay();
        let is_step = matches!(command, Command::Place { .. });
        if !(is_step && self.faults.are_wild() && self.random.random_bool(0.05)) {
            self.after(delay, Event::Commit(command));
        }
    }

    pub fn commit(&mut self, command: &Command) {
        let (mut state, mut changes) = (State::clone(self.state()), Changes::default());
        if state.apply(command, &mut changes).is_err() {
            return;
        }
        self.note(|| format!("commit {command:?}"));
        for queue in changes.queues.iter().filter_map(|queue| state.queues.get(queue)) {
            self.note(|| format!("  queue {} is {:?}", queue.id, queue.placement));
        }
        self.log.push((state.into(), changes));
        self.check_placements();
        for index in 0..self.nodes.len() {
            let delay = self.delay();
            self.later(index, delay, Chore::Apply(self.log.len() - 1));
        }
    }

    pub fn change_policy(&mut self) {
        let count = self.nodes.len();
        let mut definition = match self.random.random_range(0..6) {
            _ if self.faults.gentle => {
                json!({"ha-mode": "exactly", "ha-params": self.random.random_range(2..=3)})
            }
            0 => json!({"ha-mode": "all"}),
            1 => {
                let first = self.random.random_range(0..count);
                json!({"ha-mode": "nodes", "ha-params": [format!("n{first}"), format!("n{}", (first + 1) % count)]})
            }
            2 => json!({"ha-mode": "exactly", "ha-params": self.random.random_range(3..=5)}),
            _ => json!({"ha-mode": "exactly", "ha-params": 2}),
        };
        definition["dead-letter-exchange"] = json!("amq.fanout");
        if self.faults.forces_promotion {
            definition["ha-promote-on-failure"] = json!("always");
        }
        let (pattern, definition) = (Pattern::new("").unwrap(), Table::from_json(&definition).unwrap());
        let policy = Some(Policy { pattern, apply_to: ApplyTo::All, priority: 0, definition });
        self.commit(&Command::SetPolicy { vhost: "/".into(), name: "mirrors".into(), policy });
    }

    pub fn declare(&mut self, name: &str) {
        let mut arguments = Table::new().with("x-max-priority", self.random.random_range(0..2));
        match self.random.random_range(0..10) {
            3 | 4 if self.faults.keeps_every_record() => {
                arguments = arguments.with("x-message-deduplication", true)
            }
            5 | 6 if self.faults.keeps_every_record() => {
                arguments = arguments.with("x-group-header", "group")
            }
            0 if !self.faults.gentle => {
                arguments = arguments.with("x-max-length", 15).with("x-overflow", "reject-publish")
            }
            1 => arguments = arguments.with("x-delivery-limit", 1),
            2 => arguments = arguments.with("x-single-active-consumer", true),
            _ => {}
        }
        if self.random.random_bool(0.25) {
            arguments =
                arguments.with("x-delayed-retry-min", RETRY_MS as i64).with("x-delayed-retry-max", 400);
        }
        let spec = QueueSpec { durable: true, arguments, ..QueueSpec::default() };
        let declared_on = self.nodes[self.random.random_range(0..self.nodes.len())].id;
        self.commit(&Command::DeclareQueue { vhost: "/".into(), name: name.into(), spec, declared_on });
    }

    pub fn queue_ids(&self) -> Vec<QueueId> {
        self.state().queues.keys().copied().collect()
    }

    pub fn all_linked(&self) -> bool {
        self.links.values().all(|link| link.generation % 2 == 1)
    }

    /// Frames cross as bytes, as they do between real nodes.
    pub fn send(&mut self, from: usize, to: usize, generation: u64, batch: &Batch) {
        if self.links[&(from.min(to), from.max(to))].generation == generation {
            let frames = Batch::decode(&batch.encode_to_vec()[..]).unwrap().frames;
            self.transmit(
                from,
                to,
                Chore::Receive(from, generation, Input::Frames(self.nodes[from].id, frames)),
            );
        }
    }

    fn transmit(&mut self, from: usize, to: usize, chore: Chore) {
        let delay = self.delay();
        let at = self.now + self.random.random_range(delay);
        let (link, end) =
            (self.links.get_mut(&(from.min(to), from.max(to))).unwrap(), usize::from(to > from));
        link.arrivals[end] = link.arrivals[end].max(link.cut_until[end]).max(at);
        let (at, boot) = (link.arrivals[end], self.nodes[to].boot);
        self.at(at, Event::Chore(to, boot, chore));
    }

    /// Each end learns of it in its own time, and loses whatever has not arrived by then.
    pub fn break_link(&mut self, (low, high): (usize, usize)) {
        let link = self.links.get_mut(&(low, high)).unwrap();
        if link.generation % 2 == 1 {
            let generation = link.generation;
            *link = Link { generation: generation + 1, cut_until: link.cut_until, ..Link::default() };
            self.note(|| format!("link {low}-{high} breaks"));
            for (index, peer) in [(low, high), (high, low)] {
                let delay = self.delay();
                self.later(index, delay, Chore::LinkDown(peer, generation));
            }
        }
    }

    fn watch(&mut self) {
        for (low, high) in self.links.keys().copied().collect::<Vec<_>>() {
            let awake = [low, high].iter().all(|index| self.nodes[*index].is_awake(self.now));
            let link = self.links.get_mut(&(low, high)).unwrap();
            if !awake || link.cut_until.iter().any(|until| *until > self.now) {
                if self.now - *link.stalled_since.get_or_insert(self.now) >= LINK_TIMEOUT_MS {
                    self.break_link((low, high));
                }
                continue;
            }
            link.stalled_since = None;
            if link.generation.is_multiple_of(2) {
                link.generation += 1;
                let generation = link.generation;
                self.transmit(low, high, Chore::LinkUp(low, generation));
                self.transmit(high, low, Chore::LinkUp(high, generation));
            }
        }
        (0..self.nodes.len()).for_each(|index| self.report_liveness(index));
        self.check_answers_are_timely();
        self.after(10..60, Event::Watch);
    }

    fn report_liveness(&mut self, index: usize) {
        let node = &self.nodes[index];
        let listed = self.state().members.get(&node.id).filter(|member| member.up).map(|member| member.boot);
        let heard = node.is_awake(self.now) && node.isolated_until <= self.now;
        let (id, boot, patient) = (node.id, node.boot, node.unsuspected_until > self.now);
        match listed {
            Some(boot) if !heard && !patient => self.propose(Command::NodeDown { node: id, boot }),
            _ if heard && listed != Some(boot) => {
                let zone = self.faults.zones.map(|zones| (index % zones).to_string().into());
                let traits = Traits { witness: false, zone };
                self.propose(Command::NodeUp {
                    node: id,
                    name: format!("n{index}").into(),
                    boot,
                    traits: Some(traits),
                });
            }
            _ => {}
        }
    }
}
