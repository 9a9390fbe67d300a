//! Delays, retries, de-duplication and groups: what clients ask of them, and what has to hold.

use std::ops::Range;

use leveret_cluster::metadata::state::{Command, ExchangeKind, ExchangeSpec};
use leveret_proto::{
    QueueId,
    amqp::{Properties, RawTable, Table},
    message::Message,
    queue::{Publish, Run},
};
use rand::{Rng, seq::IndexedRandom};

use crate::{
    promises::{body, numbered},
    world::World,
};

pub const RETRY_MS: u64 = 100;

#[derive(Clone, Copy)]
pub struct Extras {
    published_ms: u64,
    delay_ms: u64,
    group: u8,
    /// A publisher has sent it again, with the same key.
    pub repeated: bool,
    /// A consumer has acked or rejected it.
    let_go: bool,
}

impl Extras {
    pub fn pack(&self, number: usize, data: &mut Vec<u8>) {
        let headers = Table::new()
            .with("group", i64::from(self.group))
            .with("x-delay", self.delay_ms as i64)
            .to_bytes();
        let (headers, id) = (RawTable::parse(&headers).ok(), format!("{number:05}"));
        let properties = Properties { headers, message_id: Some(id.as_bytes()), ..Properties::default() };
        Message { body: &body(number), properties: &properties.to_bytes(), ..Message::default() }.pack(data);
    }
}

impl World {
    pub fn declare_delayed_exchange(&mut self) {
        let (kind, arguments) = (ExchangeKind::Delayed, Table::new().with("x-delayed-type", "fanout"));
        let spec = ExchangeSpec { kind, durable: true, auto_delete: false, internal: false, arguments };
        self.commit(&Command::DeclareExchange { vhost: "/".into(), name: "later".into(), spec });
    }

    pub fn is_wheel(&self, queue: QueueId) -> bool {
        self.state().delay_queues.contains_key(&queue)
    }

    pub fn draw_extras(&mut self, queue: QueueId) -> Extras {
        let longest = *[50, 3000, 25_000].choose(&mut self.random).unwrap();
        let delay_ms = if self.is_wheel(queue) { self.random.random_range(1..longest) } else { 0 };
        let group = self.random.random_range(0..3);
        Extras { published_ms: self.now, delay_ms, group, repeated: false, let_go: false }
    }

    /// Any node may send a recent publish again. The checks on its messages stay those of a single one.
    pub fn repeat_publish(&mut self, queue: QueueId, publish: &mut Publish) -> Option<Range<usize>> {
        self.state().queues.get(&queue)?.settings.deduplication?;
        let stories =
            self.promises.messages.iter().rev().filter(|story| story.queue == queue && story.persistent);
        let recent: Vec<_> = stories.take(12).map(|story| story.publish.clone()).collect();
        let numbers = recent.choose(&mut self.random).filter(|_| self.random.random_bool(0.5))?.clone();
        let mut data = Vec::new();
        for number in numbers.clone() {
            let extras = &mut self.promises.messages[number].extras;
            extras.repeated = true;
            extras.pack(number, &mut data);
        }
        (publish.data, publish.count, publish.persistent) = (data.into(), numbers.len() as u32, true);
        Some(numbers)
    }

    pub fn note_let_go(&mut self, run: &Run) {
        numbered(run).for_each(|(_, number)| self.promises.messages[number].extras.let_go = true);
    }

    pub fn check_not_early(&self, run: &Run) {
        for (_, number) in numbered(run) {
            let Extras { published_ms, delay_ms, .. } = self.promises.messages[number].extras;
            assert!(self.now >= published_ms + delay_ms, "message {number} is early");
        }
    }

    pub fn check_group_and_retry(&self, run: &Run, returns: u32) {
        let (_, number) = numbered(run).next().unwrap();
        let story = &self.promises.messages[number];
        let Some(queue) = self.state().queues.get(&story.queue) else { return };
        if queue.settings.retry.is_some() && queue.placement.epoch.0 == 1 {
            let waited_ms: u64 = (1..=u64::from(returns)).map(|count| RETRY_MS * count.min(4)).sum();
            assert!(self.now >= story.extras.published_ms + waited_ms, "message {number} is retried early");
        }
        if queue.settings.group_header.is_some() {
            let ahead = self.promises.messages[..number].iter().position(|earlier| {
                (earlier.stream, earlier.extras.group) == (story.stream, story.extras.group)
                    && earlier.confirmed
                    && earlier.persistent
                    && !earlier.extras.let_go
            });
            assert_eq!(
                ahead, None,
                "message {number} went out before an earlier one of its group was settled"
            );
        }
    }
}
