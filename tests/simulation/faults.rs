//! What goes wrong, and when.

use leveret_cluster::{
    metadata::state::Command,
    placement::{Step, balance},
    shard::Input,
};
use leveret_proto::NodeId;
use leveret_storage::disk::SimulatedDisk;
use rand::{Rng, rngs::StdRng, seq::IndexedRandom};

use crate::{
    node::{Chore, Node},
    promises,
    world::{Event, World},
};

pub struct Faults {
    /// Only one kill, freeze or false suspicion in a healthy cluster, which clients on the other nodes must not notice.
    pub gentle: bool,
    /// The policy asks for promotions that can lose messages for a while.
    pub forces_promotion: bool,
    pub zones: Option<usize>,
    pub count: u64,
    pub last_victim: Option<usize>,
    left: u32,
    last_ms: u64,
    next_ms: u64,
    harm: Harm,
    /// Nothing else goes wrong until the cluster is whole, since one copy has lost data.
    calm: bool,
    calm_since: u64,
    old_disk: Option<(usize, NodeId, SimulatedDisk)>,
}

/// A seed harms disks in one way only: two copies survive one such loss at a time.
#[derive(Clone, Copy, PartialEq)]
enum Harm {
    None,
    FlippedBits,
    LostWrites,
}

impl Faults {
    pub fn new(random: &mut StdRng) -> Self {
        let kind = random.random_range(0..10);
        Self {
            gentle: kind == 0,
            forces_promotion: kind == 1,
            zones: random.random_bool(0.3).then(|| random.random_range(1..=3)),
            count: 0,
            last_victim: None,
            left: if kind == 0 { 1 } else { random.random_range(1..14) },
            last_ms: 0,
            next_ms: 0,
            harm: match kind {
                2 | 3 => Harm::FlippedBits,
                4 | 5 => Harm::LostWrites,
                _ => Harm::None,
            },
            calm: false,
            calm_since: 0,
            old_disk: None,
        }
    }

    pub fn are_over(&self) -> bool {
        self.left == 0
    }

    pub fn are_calm(&self) -> bool {
        self.calm
    }

    pub fn trusts_every_copy(&self) -> bool {
        !self.calm && !self.forces_promotion
    }

    pub fn keeps_every_record(&self) -> bool {
        self.harm != Harm::FlippedBits && !self.forces_promotion
    }

    pub fn are_wild(&self) -> bool {
        !(self.are_over() || self.gentle || self.calm)
    }

    /// Clients are busiest around a fault.
    pub fn is_near(&self, now: u64) -> bool {
        now < self.last_ms + 150 || (self.next_ms..self.next_ms + 100).contains(&(now + 100))
    }
}

impl World {
    pub fn inject(&mut self) {
        let acted = if self.faults.calm { self.continue_calm() } else { self.strike() };
        let pause = if acted {
            [0..10, 0..100, 0..500, 0..4000].choose(&mut self.random).unwrap().clone()
        } else {
            200..400
        };
        if acted {
            self.faults.left -= 1;
            (self.faults.count, self.faults.last_ms) = (self.faults.count + 1, self.now);
        }
        if !self.faults.are_over() {
            self.faults.next_ms = self.now + self.random.random_range(pause);
            self.at(self.faults.next_ms, Event::Fault);
        }
    }

    /// Most faults are aimed at a copy, and most of those at a leader.
    fn victim(&mut self) -> usize {
        let queue = *self.queue_ids().choose(&mut self.random).unwrap();
        let copies: Vec<_> = self.state().queues[&queue].placement.copies().collect();
        let aim =
            [copies[0], *copies.choose(&mut self.random).unwrap(), NodeId(0)][self.random.random_range(0..3)];
        let any = self.random.random_range(0..self.nodes.len());
        self.nodes.iter().position(|node| node.id == aim).unwrap_or(any)
    }

    fn duration(&mut self) -> u64 {
        let longest = *[30, 300, 3000, 15_000].choose(&mut self.random).unwrap();
        self.random.random_range(1..longest)
    }

    fn strike(&mut self) -> bool {
        let (index, duration) = (self.victim(), self.duration());
        let (until, other) =
            (self.now + duration, (index + self.random.random_range(1..self.nodes.len())) % self.nodes.len());
        let Node { id, boot, process: Some(_), .. } = self.nodes[index] else { return false };
        let (roll, power_cut) = (
            if self.faults.gentle {
                [0, 4, 9][self.random.random_range(0..3)]
            } else {
                self.random.random_range(0..18)
            },
            self.random.random(),
        );
        self.note(|| format!("fault {roll} on node {index} (and {other}) for {duration} ms"));
        self.nodes[index].unsuspected_until =
            self.now + self.random.random_range(0..2) * self.random.random_range(0..300);
        self.faults.last_victim = Some(index);
        match roll {
            0..3 => self.kill(index, power_cut, duration..duration + 1),
            3 => {
                for index in 0..self.nodes.len() {
                    self.nodes[index].unsuspected_until = until;
                    self.kill(index, power_cut, 0..1000);
                }
            }
            4 => self.nodes[index].frozen_until = until,
            5 => self.nodes[index].isolated_until = until,
            6 => {
                self.nodes[index].isolated_until = until;
                (0..self.nodes.len())
                    .filter(|peer| *peer != index)
                    .for_each(|peer| self.cut(peer, index, until));
            }
            7 => self.cut(index, other, until),
            8 => self.break_link((index.min(other), index.max(other))),
            // What it sends to one node is slow meanwhile, so that a consumer can be ahead of a mirror.
            9 if self.faults.gentle => {
                self.cut(index, other, self.now + 200);
                self.after(50..100, Event::Commit(Command::NodeDown { node: id, boot }));
            }
            9 => self.propose(Command::NodeDown { node: id, boot }),
            10 => self.nodes[index].disk_hangs_until = until,
            11 => self.nodes[index].disk.fail_after(Some(self.random.random_range(0..8))),
            12 => self.change_policy(),
            13 => self.stop_cleanly(index, duration),
            17 => self.move_queue(self.nodes[other].id),
            14 if self.random.random_bool(0.2) => {
                let queue = self.queue_ids().into_iter().find(|queue| !self.is_wheel(*queue)).unwrap();
                let name = self.state().queues[&queue].name.clone();
                self.commit(&Command::DeleteQueues { queues: vec![queue] });
                self.declare(&name);
            }
            _ => return self.harm_disk(index),
        }
        true
    }

    fn move_queue(&mut self, to: NodeId) {
        let id = *self.queue_ids().choose(&mut self.random).unwrap();
        let placement = &self.state().queues[&id].placement;
        let step = Step::MoveTo(balance::led_by(to, placement, &self.state().candidates()));
        self.propose(Command::Place { steps: vec![(id, placement.version, step)] });
    }

    /// One direction only.
    fn cut(&mut self, from: usize, to: usize, until: u64) {
        let cut_until =
            &mut self.links.get_mut(&(from.min(to), from.max(to))).unwrap().cut_until[usize::from(to > from)];
        *cut_until = until.max(*cut_until);
    }

    fn stop_cleanly(&mut self, index: usize, downtime: u64) {
        let Node { id, boot, .. } = self.nodes[index];
        self.propose(Command::Drain { node: id, boot });
        let at = self.now + self.random.random_range(0..60);
        self.at(at, Event::Chore(index, boot, Chore::Input(Input::Stop)));
        let at = at + self.random.random_range(0..20);
        self.at(at, Event::Chore(index, boot, Chore::Exit(downtime)));
    }

    fn harm_disk(&mut self, index: usize) -> bool {
        match self.faults.harm {
            Harm::None => return false,
            Harm::FlippedBits => {
                let Some(number) = self.message_with_spare_copy(index) else { return false };
                self.note(|| format!("message {number} is damaged on node {index}"));
                // Damage to a write that nothing has followed yet looks like a torn write.
                self.nodes[index].disk.fail_after(None);
                self.process(index).journal.rest().unwrap();
                self.nodes[index].disk.corrupt(&promises::body(number));
            }
            Harm::LostWrites => {
                self.faults.old_disk = Some((index, self.nodes[index].id, self.nodes[index].disk.snapshot()));
                (self.faults.calm, self.faults.calm_since) = (true, self.now);
                return false;
            }
        }
        true
    }

    /// Waits for a whole cluster, wipes or rolls back one disk, and waits again.
    fn continue_calm(&mut self) -> bool {
        assert!(
            self.now < self.faults.calm_since + 120_000,
            "the cluster has not healed: {:?}",
            self.incomplete()
        );
        // By then the delayed proposals of earlier faults have all been committed.
        if self.now < self.faults.calm_since + 2000 || self.incomplete().is_some() {
            self.nodes.iter().for_each(|node| node.disk.fail_after(None));
            return false;
        }
        let Some((index, id, old)) = self.faults.old_disk.take() else {
            self.faults.calm = false;
            return true;
        };
        self.nodes.iter().for_each(|node| node.disk.fail_after(None));
        self.faults.calm_since = self.now;
        let everyone = self.random.random();
        for node in (0..self.nodes.len()).filter(|node| everyone || *node == index) {
            self.nodes[node].unsuspected_until = self.now + 1000;
            self.kill(node, true, 0..200);
        }
        if self.random.random() {
            self.note(|| format!("node {index} is wiped"));
            self.nodes[index] = Node { boot: self.nodes[index].boot, ..Node::new(id.0 + 10) };
        } else {
            self.note(|| format!("node {index} is rolled back"));
            old.fail_after(None);
            self.nodes[index].disk = old;
        }
        self.promises.harmed = Some(index);
        false
    }
}
