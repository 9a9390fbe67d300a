//! What a node's connections do: publish, consume, get, ack, requeue and reject.

use std::collections::BTreeMap;

use leveret_cluster::{
    context::{Event, Failure, Port, Token},
    shard::{Command, Input},
};
use leveret_proto::{
    ConsumerId, QueueId,
    queue::{
        Delivery, Disposition, Got, Publish, Run, Settle, Steer, Subscribe, Subscription, reply::Answer,
        request::Kind, steer,
    },
};
use rand::{Rng, seq::IndexedRandom};

use crate::{node::Chore, world::World};

const MAX_UNANSWERED: usize = 6;

#[derive(Default)]
pub struct Clients {
    pub unanswered: BTreeMap<Token, (u64, Errand)>,
    consumers: BTreeMap<QueueId, ConsumerId>,
    pub held: Vec<(QueueId, ConsumerId, Run)>,
    last_number: u64,
}

pub enum Errand {
    Publish(std::ops::Range<usize>),
    Subscribe(ConsumerId),
    Get(QueueId),
    Commit(Run),
}

impl World {
    fn ask(&mut self, index: usize, queue: QueueId, kind: Kind, errand: Option<Errand>) {
        let (now, token) = (self.now, Token(self.number(index)));
        let unanswered = &mut self.process(index).clients.unanswered;
        let token = errand.map(|errand| unanswered.insert(token, (now, errand))).map(|_| token);
        self.input(index, Input::Commands(Port(1), vec![(queue, Command::Request(kind, token))]));
    }

    pub fn rides_through(&self, index: usize) -> bool {
        self.faults.gentle && self.faults.last_victim != Some(index)
    }

    fn number(&mut self, index: usize) -> u64 {
        let clients = &mut self.process(index).clients;
        clients.last_number += 1;
        clients.last_number
    }

    pub fn act(&mut self, index: usize) {
        let pause = if self.draining || self.faults.is_near(self.now) { 1..25 } else { 50..600 };
        self.later(index, pause, Chore::Act);
        let Some(applied) = self.process(index).applied else { return };
        let queues: Vec<_> = self.log[applied].0.queues.keys().copied().collect();
        let Some(&queue) = queues.choose(&mut self.random) else { return };
        let idle = self.process(index).clients.unanswered.len() < MAX_UNANSWERED;
        let consumer = self.process(index).clients.consumers.get(&queue).copied();
        match (self.random.random_range(0..20), consumer) {
            _ if self.is_wheel(queue) && idle && !self.draining => self.publish(index, queue),
            _ if self.is_wheel(queue) => {}
            (roll, None) if idle && (self.draining || roll < 2) => self.subscribe(index, queue),
            _ if self.draining => {
                (0..self.process(index).clients.held.len()).for_each(|_| self.settle(index))
            }
            (0..11, _) if idle => self.publish(index, queue),
            (11, _) if idle => {
                let getter = ConsumerId(self.number(index));
                self.ask(index, queue, Kind::Get(getter), Some(Errand::Get(queue)));
            }
            (12, Some(consumer)) if !self.faults.gentle && self.random.random_bool(0.3) => {
                let clients = &mut self.process(index).clients;
                clients.consumers.remove(&queue);
                clients.held.retain(|(_, holder, _)| *holder != consumer);
                self.ask(index, queue, Kind::Release(consumer), None);
            }
            _ => self.settle(index),
        }
    }

    fn subscribe(&mut self, index: usize, queue: QueueId) {
        let consumer = ConsumerId(self.number(index));
        self.process(index).clients.consumers.insert(queue, consumer);
        let prefetch = if self.draining { 50 } else { self.random.random_range(1..8) };
        let subscribe =
            Subscribe { consumer, subscription: Subscription { prefetch, ..Subscription::default() } };
        self.ask(index, queue, Kind::Subscribe(subscribe), Some(Errand::Subscribe(consumer)));
    }

    fn publish(&mut self, index: usize, queue: QueueId) {
        let count = self.random.random_range(1..4);
        let mut publish = Publish {
            count,
            persistent: self.random.random_bool(0.85),
            priority: self.random.random_range(0..2),
            due: Some(self.random.random_bool(0.2)),
            ..Publish::default()
        };
        let numbers = self
            .repeat_publish(queue, &mut publish)
            .unwrap_or_else(|| self.note_publish(index, queue, &mut publish));
        self.note(|| format!("node {index} publishes {numbers:?} to queue {queue}"));
        self.ask(index, queue, Kind::Publish(publish), Some(Errand::Publish(numbers)));
    }

    fn settle(&mut self, index: usize) {
        let count = self.process(index).clients.held.len();
        if count == 0 {
            return;
        }
        let at = self.random.random_range(0..count);
        let (queue, consumer, run) = self.process(index).clients.held.remove(at);
        let (disposition, durable) = match self.random.random_range(0..10) {
            0 if !self.draining && !self.faults.gentle => (Disposition::Requeue, false),
            1 => (Disposition::Reject, false),
            roll => (Disposition::Ack, roll == 2),
        };
        self.note(|| format!("node {index} settles {:?}: {disposition:?}", run.ids));
        if !disposition.requeues() {
            self.note_let_go(&run);
        }
        if disposition == Disposition::Ack {
            self.promises.consumed(&run);
        }
        let settle = Settle {
            consumer,
            ids: run.ids.into(),
            weight: run.weight(),
            disposition: disposition.into(),
            durable,
        };
        self.ask(index, queue, Kind::Settle(settle), durable.then_some(Errand::Commit(run)));
    }

    pub fn event(&mut self, index: usize, event: Event) {
        self.note(|| format!("node {index} hears {:.500}", format!("{event:?}")));
        match event {
            Event::Replied(token, result) => {
                let (_, errand) =
                    self.process(index).clients.unanswered.remove(&token).expect("a second answer");
                assert!(!(self.rides_through(index) && result.is_err()), "a client did not ride through");
                self.answered(index, errand, result);
            }
            Event::Delivered(delivery) => {
                let consumers = &self.process(index).clients.consumers;
                if let Some((&queue, _)) =
                    consumers.iter().find(|(_, consumer)| **consumer == delivery.consumer)
                {
                    let credit = Steer {
                        consumer: delivery.consumer,
                        kind: Some(steer::Kind::Credit(delivery.run.data.len() as u64)),
                    };
                    self.input(index, Input::Commands(Port(1), vec![(queue, Command::Steer(credit))]));
                    self.receive(index, queue, delivery);
                }
            }
            Event::Cancelled(consumer) => {
                assert!(!self.rides_through(index), "a consumer did not ride through");
                self.process(index).clients.consumers.retain(|_, known| *known != consumer);
            }
            _ => {}
        }
    }

    fn answered(&mut self, index: usize, errand: Errand, result: Result<Answer, Failure>) {
        match (errand, result) {
            (Errand::Publish(numbers), Ok(Answer::Done(accepted))) => {
                self.check_confirm(numbers, accepted as usize)
            }
            (Errand::Subscribe(consumer), Err(_)) => {
                self.process(index).clients.consumers.retain(|_, known| *known != consumer);
            }
            (Errand::Get(queue), Ok(Answer::Got(Got { delivery: Some(delivery), .. }))) => {
                self.receive(index, queue, delivery)
            }
            (Errand::Commit(run), Ok(_)) => self.check_commit(&run),
            _ => {}
        }
    }

    fn receive(&mut self, index: usize, queue: QueueId, mut delivery: Delivery) {
        while !delivery.run.ids.is_empty() {
            let run = delivery.run.split_to(1);
            self.check_delivery(index, &run, delivery.redelivered);
            self.check_group_and_retry(&run, delivery.returns);
            self.process(index).clients.held.push((queue, delivery.consumer, run));
        }
    }
}
