//! Spreads a large batch of publishes, such as a message for 10,000 queues, over several turns of its shard, so that
//! other queues are served in between. Pure.
//!
//! Only publishes wait: a window bounds them, and to a queue they merely come later. Other commands must not be
//! split. If a connection's consumers were released in two turns, some would be given the others' messages.

use std::collections::VecDeque;

use leveret_proto::{QueueId, queue::request};
use rustc_hash::FxHashSet;

use crate::{
    context::Port,
    shard::{Command, Input},
};

/// A few milliseconds of work.
pub const PUBLISHES_PER_TURN: usize = 512;

#[derive(Default)]
pub struct Pacer {
    waiting: VecDeque<(Port, std::vec::IntoIter<(QueueId, Command)>)>,
    /// Those that publishes have waited for since none last did.
    queues: FxHashSet<QueueId>,
}

impl Pacer {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Hands the commands on now, unless they are to wait. No command passes an earlier one for its queue.
    pub fn admit(&mut self, port: Port, commands: Vec<(QueueId, Command)>, mut handle: impl FnMut(Input)) {
        let is_publish = |(_, command): &_| matches!(command, Command::Request(request::Kind::Publish(_), _));
        if commands.len() > PUBLISHES_PER_TURN && commands.iter().all(is_publish) {
            self.queues.extend(commands.iter().map(|(queue, _)| *queue));
            return self.waiting.push_back((port, commands.into_iter()));
        }
        if !self.is_empty() && commands.iter().any(|(queue, _)| self.queues.contains(queue)) {
            self.release(usize::MAX, &mut handle);
        }
        handle(Input::Commands(port, commands));
    }

    /// Hands on the oldest publishes, up to `most` of them.
    pub fn release(&mut self, mut most: usize, mut handle: impl FnMut(Input)) {
        while let Some((port, rest)) = self.waiting.front_mut().filter(|_| most > 0) {
            let publishes: Vec<_> = rest.take(most).collect();
            most -= publishes.len();
            handle(Input::Commands(*port, publishes));
            self.waiting.pop_front_if(|(_, rest)| rest.len() == 0);
        }
        if self.is_empty() {
            self.queues = FxHashSet::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use leveret_proto::ConsumerId;

    use super::*;

    fn publishes(queues: Range<u64>) -> Vec<(QueueId, Command)> {
        let publish = || Command::Request(request::Kind::Publish(Default::default()), None);
        queues.map(|queue| (QueueId(queue), publish())).collect()
    }

    /// The port and the queues of each input that is handed on.
    fn handed_on(act: impl FnOnce(&mut dyn FnMut(Input))) -> Vec<(u64, Range<u64>)> {
        let mut inputs = Vec::new();
        act(&mut |input| {
            let Input::Commands(Port(port), commands) = input else { unreachable!() };
            let queues = commands[0].0.0..commands[0].0.0 + commands.len() as u64;
            assert!(commands.iter().map(|(queue, _)| queue.0).eq(queues.clone()));
            inputs.push((port, queues));
        });
        inputs
    }

    #[test]
    fn only_commands_for_other_queues_pass_a_large_batch() {
        let mut pacer = Pacer::default();
        assert_eq!(handed_on(|to| pacer.admit(Port(1), publishes(0..1000), to)), []);
        assert_eq!(handed_on(|to| pacer.admit(Port(2), publishes(0..600), to)), []);
        assert_eq!(handed_on(|to| pacer.admit(Port(3), publishes(1000..1002), to)), [(3, 1000..1002)]);
        assert_eq!(handed_on(|to| pacer.release(900, to)), [(1, 0..900)]);
        assert_eq!(handed_on(|to| pacer.release(200, to)), [(1, 900..1000), (2, 0..100)]);
        assert_eq!(
            handed_on(|to| pacer.admit(Port(3), publishes(599..600), to)),
            [(2, 100..600), (3, 599..600)]
        );
        assert!(pacer.is_empty() && pacer.queues.is_empty());
    }

    #[test]
    fn batch_with_anything_but_publishes_is_never_split() {
        let mut commands = publishes(0..1000);
        commands.push((QueueId(1000), Command::Request(request::Kind::Release(ConsumerId(1)), None)));
        assert_eq!(handed_on(|to| Pacer::default().admit(Port(1), commands, to)), [(1, 0..1001)]);
    }
}
