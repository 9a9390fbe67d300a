//! Puts messages straight into queues, as they are, and never so many that a queue would drop one.

use std::{collections::HashMap, sync::Arc};

use leveret_cluster::metadata::state::Queue;
use leveret_proto::{
    amqp::Properties,
    message::Message,
    queue::{Inspect, Publish, reply::Answer, request::Kind},
};
use serde::{Deserialize, Serialize};

use super::{Backlog, Stop};
use crate::{
    batcher::Batcher,
    routing::{Target, Targets},
};

/// What a queue can still take. `None` is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Room {
    pub messages: Option<u64>,
    pub bytes: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct Loaded {
    /// The places in the request of the messages that were not confirmed.
    pub refused: Vec<usize>,
    pub room: Room,
}

impl Room {
    const NONE: Self = Self { messages: Some(0), bytes: None };

    /// After one refusal it refuses all, so that no small message overtakes a large one.
    fn take(&mut self, bytes: u64) -> bool {
        let fits = self.messages != Some(0) && self.bytes.is_none_or(|free| bytes <= free);
        *self = match fits {
            true => Self {
                messages: self.messages.map(|free| free - 1),
                bytes: self.bytes.map(|free| free - bytes),
            },
            false => Self::NONE,
        };
        fits
    }
}

impl Backlog {
    /// Appends messages from elsewhere to this queue.
    pub async fn load(&mut self, messages: Vec<Message<'_>>) -> Result<Loaded, Stop> {
        let queue = self.queue.clone();
        let confirmed =
            self.put(&Vec::from_iter(messages.into_iter().map(|message| (&*queue, message)))).await;
        let refused: Vec<_> = (0..confirmed.len()).filter(|at| !confirmed[*at]).collect();
        match self.room(&queue).await {
            None if refused.len() == confirmed.len() => Err(Stop::Source),
            room => Ok(Loaded { refused, room: room.unwrap_or(Room::NONE) }),
        }
    }

    /// `None` if the queue is down or gone.
    async fn room(&mut self, queue: &Queue) -> Option<Room> {
        let inspect = (queue.id, Kind::Inspect(Inspect { renew: true }));
        let Answer::Counts(counts) = self.ask_all(vec![inspect]).await.pop()?? else { return None };
        Some(Room {
            messages: queue.settings.max_length.map(|most| most.saturating_sub(counts.ready)),
            bytes: queue.settings.max_bytes.map(|most| most.saturating_sub(counts.bytes)),
        })
    }

    /// Says of each message whether its queue has confirmed it.
    pub(super) async fn put(&mut self, parcels: &[(&Queue, Message<'_>)]) -> Vec<bool> {
        let (mut batcher, mut known) = (Batcher::default(), HashMap::new());
        for (at, (queue, message)) in (0..).zip(parcels) {
            let (targets, room) = match known.get_mut(&queue.id) {
                Some(found) => found,
                None => {
                    let room = match queue.settings.max_length.or(queue.settings.max_bytes) {
                        Some(_) => self.room(queue).await.unwrap_or(Room::NONE),
                        None => Room::default(),
                    };
                    let queues = vec![Target { queue: queue.id, max_priority: queue.settings.max_priority }];
                    known.entry(queue.id).or_insert((Arc::new(Targets { queues, by_headers: false }), room))
                }
            };
            if room.take(message.body.len() as u64) {
                let class = (&Properties::parse(message.properties).unwrap_or_default()).into();
                batcher.push((0, Some(at)), targets, class, message);
            }
        }
        let mut groups: Vec<_> = batcher.drain().collect();
        let publishes = groups.iter_mut().map(|group| {
            let publish = Publish { moved: Some(true), ..group.take_publish() };
            (group.targets.queues[0].queue, Kind::Publish(publish))
        });
        let answers = self.ask_all(publishes.collect()).await;
        let mut confirmed = vec![false; parcels.len()];
        for (group, answer) in groups.into_iter().zip(answers) {
            let accepted = if let Some(Answer::Done(count)) = answer { count as usize } else { 0 };
            group.numbers.into_iter().flatten().take(accepted).for_each(|at| confirmed[at as usize] = true);
        }
        confirmed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_follows_a_message_that_does_not_fit() {
        let mut room = Room { messages: Some(9), bytes: Some(10) };
        assert_eq!([4, 6, 1, 0].map(|bytes| room.take(bytes)), [true, true, false, false]);
    }
}
