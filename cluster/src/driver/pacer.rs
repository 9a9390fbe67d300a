//! Spreads a large batch of commands, such as a message for 10,000 queues, over several turns of its shard. Commands
//! for other queues pass it. Those for one queue keep their order, whichever ports they come from. Pure.

use std::collections::{VecDeque, hash_map::Entry};

use leveret_proto::QueueId;
use rustc_hash::FxHashMap;

use crate::{
    context::Port,
    shard::{Command, Input},
};

/// A few milliseconds of work.
pub const COMMANDS_PER_TURN: usize = 512;

type Commands = Vec<(QueueId, Command)>;

#[derive(Default)]
pub struct Pacer {
    waiting: VecDeque<(Port, std::vec::IntoIter<(QueueId, Command)>)>,
    waiting_by_queue: FxHashMap<QueueId, usize>,
}

impl Pacer {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Keeps the commands that have to wait, and returns the others.
    pub fn admit(&mut self, port: Port, mut commands: Commands) -> Input {
        let is_large = commands.len() > COMMANDS_PER_TURN;
        if is_large || !self.is_empty() {
            let kept: Commands = commands
                .extract_if(.., |(queue, _)| is_large || self.waiting_by_queue.contains_key(queue))
                .collect();
            kept.iter().for_each(|(queue, _)| *self.waiting_by_queue.entry(*queue).or_default() += 1);
            self.waiting.extend((!kept.is_empty()).then(|| (port, kept.into_iter())));
        }
        Input::Commands(port, commands)
    }

    /// The oldest commands, up to `most` of them.
    pub fn release(&mut self, mut most: usize) -> Vec<Input> {
        let mut inputs = Vec::new();
        while let Some((port, rest)) = self.waiting.front_mut().filter(|_| most > 0) {
            let commands: Commands = rest.take(most).collect();
            for (queue, _) in &commands {
                if let Entry::Occupied(mut count) = self.waiting_by_queue.entry(*queue) {
                    *count.get_mut() -= 1;
                    if *count.get() == 0 {
                        count.remove();
                    }
                }
            }
            most -= commands.len();
            inputs.push(Input::Commands(*port, commands));
            self.waiting.pop_front_if(|(_, rest)| rest.len() == 0);
        }
        inputs
    }
}

#[cfg(test)]
mod tests {
    use leveret_proto::queue::Steer;

    use super::*;

    fn to(queues: impl IntoIterator<Item = u64>) -> Commands {
        queues.into_iter().map(|queue| (QueueId(queue), Command::Steer(Steer::default()))).collect()
    }

    /// Each command's port and queue.
    fn listed(inputs: impl IntoIterator<Item = Input>) -> Vec<(u64, u64)> {
        let list = |input| match input {
            Input::Commands(Port(port), commands) => {
                commands.into_iter().map(move |(queue, _)| (port, queue.0))
            }
            _ => unreachable!(),
        };
        inputs.into_iter().flat_map(list).collect()
    }

    #[test]
    fn only_commands_for_other_queues_pass_a_large_batch() {
        let mut pacer = Pacer::default();
        assert_eq!(listed([pacer.admit(Port(1), to(0..1000))]), []);
        assert_eq!(listed([pacer.admit(Port(2), to([5000, 7, 998]))]), [(2, 5000)]);
        assert!(listed(pacer.release(998)).into_iter().eq((0..998).map(|queue| (1, queue))));
        assert_eq!(listed([pacer.admit(Port(3), to([6, 7]))]), [(3, 6)]);
        assert_eq!(listed(pacer.release(3)), [(1, 998), (1, 999), (2, 7)]);
        assert_eq!(listed(pacer.release(usize::MAX)), [(2, 998), (3, 7)]);
        assert!(pacer.is_empty() && pacer.waiting_by_queue.is_empty());
    }
}
