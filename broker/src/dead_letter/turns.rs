//! Which letters may be published now. Pure.
//!
//! Dead letters wait for their queue's earlier ones, which may have to be offered again. Delayed messages do
//! not, or a slow disk or target would make them late.

use std::collections::HashMap;

use leveret_cluster::context::DeadLetters;
use leveret_proto::QueueId;

#[derive(Default)]
pub struct Turns {
    ready: HashMap<QueueId, Vec<DeadLetters>>,
    /// Has an entry for each queue with dead letters under way.
    behind: HashMap<QueueId, Vec<DeadLetters>>,
}

impl Turns {
    pub fn add(&mut self, letters: DeadLetters) {
        let queue = letters.queue.id;
        self.behind.get_mut(&queue).unwrap_or_else(|| self.ready.entry(queue).or_default()).push(letters);
    }

    pub fn can_start(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Gives one batch for each queue.
    pub fn start(&mut self) -> impl Iterator<Item = Vec<DeadLetters>> {
        std::mem::take(&mut self.ready).into_iter().map(|(queue, batch)| {
            if batch[0].queue.settings.delays_for.is_none() {
                self.behind.insert(queue, Vec::new());
            }
            batch
        })
    }

    pub fn finished(&mut self, queue: QueueId) {
        let later = self.behind.remove(&queue).filter(|later| !later.is_empty());
        self.ready.extend(later.map(|later| (queue, later)));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use leveret_cluster::metadata::state::{Changes, Command, Queue, QueueSpec, State};
    use leveret_proto::{NodeId, queue::DeathReason};

    use super::*;

    fn queue(delays_for: Option<&str>) -> Arc<Queue> {
        let (mut state, node, spec) = (State::default(), NodeId(1), QueueSpec::default());
        for command in [
            Command::AddVhost { name: "/".into() },
            Command::NodeUp { node, name: "n1".into(), boot: 1, traits: None },
            Command::DeclareQueue { vhost: "/".into(), name: "q".into(), spec, declared_on: node },
        ] {
            state.apply(&command, &mut Changes::default()).unwrap();
        }
        let mut queue = Queue::clone(state.queue("/", "q").unwrap());
        queue.settings.delays_for = delays_for.map(Into::into);
        queue.into()
    }

    /// Adds some letters, and gives the sizes of the batches that then start.
    fn batches(turns: &mut Turns, queue: &Arc<Queue>, count: usize) -> Vec<usize> {
        for _ in 0..count {
            turns.add(DeadLetters {
                queue: queue.clone(),
                reason: DeathReason::Expired,
                run: <_>::default(),
            });
        }
        turns.start().map(|batch| batch.len()).collect()
    }

    #[test]
    fn dead_letters_wait_for_earlier_ones() {
        let (mut turns, queue) = (Turns::default(), queue(None));
        assert_eq!(batches(&mut turns, &queue, 1), [1]);
        assert!(batches(&mut turns, &queue, 2).is_empty());
        turns.finished(queue.id);
        assert_eq!(batches(&mut turns, &queue, 1), [3]);
    }

    #[test]
    fn delayed_messages_do_not() {
        let (mut turns, queue) = (Turns::default(), queue(Some("later")));
        assert_eq!(batches(&mut turns, &queue, 1), [1]);
        assert_eq!(batches(&mut turns, &queue, 2), [2]);
    }
}
