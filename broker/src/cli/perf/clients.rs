//! The publishers and consumers of a run, and the messages between them.

use std::io::Write;

use anyhow::{Result, bail, ensure};
use leveret_proto::amqp::{Method, Properties, RawTable, Table};
use rand::RngCore;

use super::tally::{STAMP_SIZE, Tally};
use super::topology::Topology;
use super::workload::{Part, Shape};
use crate::cli::client::{Connection, Event, Unconfirmed};

pub const GROUP_HEADER: &str = "group";
const ID_SIZE: usize = 16;
const BATCH_BYTES: usize = 64 * 1024;
/// Bodies are slices of one random pool, each starting at another of this many places.
const BODY_STARTS: usize = 256 * 1024;

/// What publishers send, prepared once.
pub struct Messages {
    exchange: Vec<u8>,
    routing_keys: Vec<String>,
    /// Used in turn, for the priorities and the groups.
    properties: Vec<Vec<u8>>,
    pool: Vec<u8>,
}

impl Messages {
    pub fn new(topology: &Topology<'_>) -> Result<Self> {
        let shape = &topology.shape;
        let headers = (0..shape.headers).map(|index| (format!("header-{index}"), format!("value-{index}")));
        let headers = Table::from_iter(headers);
        // It is the last of the properties in use, so each message can write its own over their end.
        let message_id = shape.deduplicate.then_some(&[0; ID_SIZE][..]);
        let delivery_mode = Some(if shape.transient { 1 } else { 2 });
        let properties = (0..shape.groups.max(u32::from(shape.priorities) + 1)).map(|turn| {
            let priority = (shape.priorities > 0).then_some((turn % (u32::from(shape.priorities) + 1)) as u8);
            let mut headers = headers.clone();
            turn.checked_rem(shape.groups)
                .inspect(|group| headers.set(GROUP_HEADER, format!("group-{group}")));
            let headers = headers.to_bytes();
            let headers = RawTable::parse(&headers).ok().filter(|_| !headers.is_empty());
            Properties { headers, delivery_mode, priority, message_id, ..Properties::default() }.to_bytes()
        });
        let mut pool = vec![0; BODY_STARTS + shape.size];
        rand::rng().fill_bytes(&mut pool);
        Ok(Self {
            exchange: topology.exchange().into(),
            routing_keys: (0..shape.queues).map(|queue| topology.routing_key(queue)).collect(),
            properties: properties.collect(),
            pool,
        })
    }
}

pub struct Publisher {
    pub connection: Connection,
    shape: Shape,
    /// When each unconfirmed message was due.
    unconfirmed: Unconfirmed<u64>,
    queue: usize,
    priority: usize,
    body_start: usize,
    own_properties: Vec<u8>,
}

impl Publisher {
    pub fn open(topology: &Topology<'_>, index: usize) -> Result<Self> {
        let (mut connection, shape) = (topology.connect(Part::Publisher, index)?, topology.shape);
        if shape.window > 0 {
            connection.enable_confirms()?;
        }
        let (queue, body_start) =
            (index * shape.queues / shape.publishers, rand::random_range(0..BODY_STARTS));
        Ok(Self {
            connection,
            shape,
            unconfirmed: Unconfirmed::default(),
            queue,
            priority: 0,
            body_start,
            own_properties: Vec::new(),
        })
    }

    fn window_is_open(&self) -> bool {
        self.shape.window == 0 || self.unconfirmed.len() < self.shape.window
    }

    pub fn is_ready(&self) -> bool {
        self.connection.outbox.is_empty() && self.window_is_open()
    }

    /// Fills one write with at most `allowed` messages. `due` times a message from its number.
    pub fn fill(&mut self, messages: &Messages, tally: &mut Tally, allowed: u64, due: impl Fn(u64) -> u64) {
        let per_write =
            if self.shape.messages_per_write == 0 { u64::MAX } else { self.shape.messages_per_write as u64 };
        for _ in 0..allowed.min(per_write) {
            let due = due(tally.counts.published);
            let mut properties = &messages.properties[self.priority];
            if self.shape.deduplicate {
                self.own_properties.clone_from(properties);
                self.own_properties.truncate(properties.len() - ID_SIZE);
                write!(self.own_properties, "{:0ID_SIZE$x}", tally.counts.published).expect("a vector grows");
                properties = &self.own_properties;
            }
            let outbox = &mut self.connection.outbox;
            let before = outbox.len();
            let body = outbox.publish(
                &messages.exchange,
                messages.routing_keys[self.queue].as_bytes(),
                properties,
                &messages.pool[self.body_start..][..self.shape.size],
            );
            if let Some(stamp) = body.first_chunk_mut::<STAMP_SIZE>() {
                *stamp = tally.publish(due);
            }
            let next_would_overflow = outbox.len() + (outbox.len() - before) > BATCH_BYTES;
            if self.shape.window > 0 {
                self.unconfirmed.push(due);
            }
            self.body_start = (self.body_start + (self.shape.size | 1)) % BODY_STARTS;
            // The priority moves once per round of the queues, so that each queue sees all of them.
            if advance(&mut self.queue, messages.routing_keys.len()) {
                advance(&mut self.priority, messages.properties.len());
            }
            if next_would_overflow || !self.window_is_open() {
                break;
            }
        }
    }

    pub fn receive(&mut self, tally: &mut Tally, now: u64) -> Result<()> {
        self.connection.receive()?;
        while let Some(event) = self.connection.inbox.next_event()? {
            let Event::Confirm { tag, multiple, accepted } = event else { bail!("unexpected {event:?}") };
            ensure!(accepted, "the broker nacked publish {tag}");
            let awaited = self.unconfirmed.settle(tag, multiple, |due| tally.confirm(due, now));
            ensure!(awaited, "the broker confirmed publish {tag}, which was not waiting for it");
        }
        self.connection.flush()
    }
}

/// Steps a counter that wraps at `length`, and tells whether it did.
fn advance(counter: &mut usize, length: usize) -> bool {
    *counter = if *counter + 1 < length { *counter + 1 } else { 0 };
    *counter == 0
}

pub struct Consumer {
    pub connection: Connection,
    shape: Shape,
    /// Subscriptions whose `consume-ok` has not come.
    pub starting: usize,
}

impl Consumer {
    pub fn open(topology: &Topology<'_>, index: usize) -> Result<Self> {
        let (mut connection, shape) = (topology.connect(Part::Consumer, index)?, topology.shape);
        connection.set_prefetch(shape.prefetch)?;
        for queue in shape.queues_of(index) {
            connection.outbox.consume(&topology.queue(queue), shape.auto_ack);
        }
        Ok(Self { connection, shape, starting: shape.queues_of(index).count() })
    }

    pub fn receive(&mut self, tally: &mut Tally, now: u64) -> Result<()> {
        self.connection.receive()?;
        while let Some(event) = self.connection.inbox.next_event()? {
            match event {
                Event::Delivery { tag, body, .. } => {
                    ensure!(body.len() == self.shape.size, "a body came back with {} bytes", body.len());
                    tally.deliver(body, now)?;
                    if !self.shape.auto_ack {
                        self.connection.outbox.ack(tag);
                    }
                }
                Event::Reply(Method::BasicConsumeOk { .. }) if self.starting > 0 => self.starting -= 1,
                _ => bail!("unexpected {event:?}"),
            }
        }
        self.connection.flush()
    }
}
