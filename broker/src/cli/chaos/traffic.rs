//! The clients of a chaos run, on a thread of their own so that a slow step does not look like a pause.
//!
//! There is one consumer, since only then is the order of deliveries defined. It lags on purpose, so
//! that a fault always finds confirmed messages in the queue, and others unacknowledged.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use leveret_proto::amqp::{Method, Properties};

use super::QUEUE;
use super::ledger::{Ledger, PublisherId, Totals};
use crate::cli::client::{self, Connection, Event};
use crate::cli::interrupt;

const BODY_SIZE: usize = 256;
const WINDOW: usize = 500;
const PREFETCH: u16 = 200;
const STANDING_BACKLOG: u64 = 1000;
/// Publishers wait at this backlog, so that a stuck consumer does not fill the disk.
const BACKLOG_LIMIT: u64 = 50_000;
const TICK: Duration = Duration::from_millis(1);
/// How long to listen for late repeats once nothing is missing, and how long to wait for what is.
const QUIET_WHEN_COMPLETE: Duration = Duration::from_millis(500);
const QUIET_WHEN_MISSING: Duration = Duration::from_secs(20);

/// What the script tells the clients. Hanging up makes them drain the queue and finish.
pub enum Notice {
    /// A connection in confirm mode, to publish through.
    Publisher {
        node: usize,
        connection: Connection,
    },
    Hit {
        node: usize,
    },
}

struct Publisher {
    id: PublisherId,
    node: usize,
    connection: Connection,
    next_due: Duration,
}

struct Consumer {
    connection: Connection,
    unacked: VecDeque<u64>,
}

pub struct Traffic {
    ledger: Ledger,
    start: Instant,
    interval: Duration,
    properties: Vec<u8>,
    publishers: Vec<Publisher>,
    consumer: Option<Consumer>,
    draining: bool,
}

impl Traffic {
    /// `rate` is in messages a second for each publisher.
    pub fn new(mut consumer: Connection, rate: u32) -> Result<Self> {
        consumer.set_prefetch(PREFETCH)?;
        consumer.outbox.consume(QUEUE, false);
        Ok(Self {
            ledger: Ledger::default(),
            start: Instant::now(),
            interval: Duration::from_secs(1) / rate,
            properties: Properties { delivery_mode: Some(2), ..Properties::default() }.to_bytes(),
            publishers: Vec::new(),
            consumer: Some(Consumer { connection: consumer, unacked: VecDeque::new() }),
            draining: false,
        })
    }

    pub fn run(mut self, notices: Receiver<Notice>) -> Result<Totals> {
        loop {
            match notices.try_recv() {
                Ok(Notice::Publisher { node, connection }) => {
                    let now = self.start.elapsed();
                    let id = self.ledger.add_publisher(node, now);
                    self.publishers.push(Publisher { id, node, connection, next_due: now });
                }
                Ok(Notice::Hit { node }) => self.ledger.node_hit(node),
                Err(TryRecvError::Empty) => self.turn()?,
                Err(TryRecvError::Disconnected) => return self.drain(),
            }
        }
    }

    fn drain(mut self) -> Result<Totals> {
        self.draining = true;
        self.ledger.publishing_stopped(self.start.elapsed());
        let mut changed = Instant::now();
        loop {
            let before = self.ledger.progress();
            self.turn()?;
            if self.ledger.progress() != before {
                changed = Instant::now();
            }
            let awaits_answers =
                self.publishers.iter().any(|publisher| self.ledger.unconfirmed(publisher.id) > 0);
            let missing = awaits_answers || (self.ledger.backlog() > 0 && self.consumer.is_some());
            if changed.elapsed() > if missing { QUIET_WHEN_MISSING } else { QUIET_WHEN_COMPLETE } {
                return Ok(self.ledger.totals());
            }
        }
    }

    fn turn(&mut self) -> Result<()> {
        interrupt::check()?;
        let publishers = self.publishers.iter_mut().map(|publisher| &mut publisher.connection);
        client::wait(
            publishers.chain(self.consumer.as_mut().map(|consumer| &mut consumer.connection)),
            TICK,
        )?;

        for mut publisher in std::mem::take(&mut self.publishers) {
            match self.serve_publisher(&mut publisher) {
                Ok(()) => self.publishers.push(publisher),
                Err(error) => {
                    let reason = format!("the publisher on n{} failed: {error:#}", publisher.node + 1);
                    self.ledger.publisher_closed(publisher.id, reason);
                }
            }
        }
        if let Some(mut consumer) = self.consumer.take() {
            match self.serve_consumer(&mut consumer) {
                Ok(()) => self.consumer = Some(consumer),
                Err(error) => self.ledger.consumer_closed(format!("the consumer failed: {error:#}")),
            }
        }
        Ok(())
    }

    fn serve_publisher(&mut self, publisher: &mut Publisher) -> Result<()> {
        let (Publisher { id, connection, next_due, .. }, now) = (publisher, self.start.elapsed());
        connection.receive()?;
        while let Some(event) = connection.inbox.next_event()? {
            let Event::Confirm { tag, multiple, accepted } = event else { bail!("unexpected {event:?}") };
            self.ledger.answer(*id, tag, multiple, accepted, now);
        }
        let may_publish = !self.draining && self.ledger.backlog() < BACKLOG_LIMIT;
        while may_publish && *next_due <= now && self.ledger.unconfirmed(*id) < WINDOW {
            let body = body(*id, self.ledger.publish(*id));
            connection.outbox.publish(b"", QUEUE.as_bytes(), &self.properties, &body);
            *next_due += self.interval;
        }
        connection.flush()
    }

    fn serve_consumer(&mut self, Consumer { connection, unacked }: &mut Consumer) -> Result<()> {
        connection.receive()?;
        while let Some(event) = connection.inbox.next_event()? {
            match event {
                Event::Delivery { tag, redelivered, body } => {
                    self.ledger.deliver(identify(body), redelivered);
                    unacked.push_back(tag);
                }
                Event::Reply(Method::BasicConsumeOk { .. }) => {}
                _ => bail!("unexpected {event:?}"),
            }
        }
        let excess = self.ledger.backlog().saturating_sub(STANDING_BACKLOG) as usize;
        let count = if self.draining { unacked.len() } else { excess.min(unacked.len()) };
        unacked.drain(..count).for_each(|tag| connection.outbox.ack(tag));
        connection.flush()
    }
}

/// The message's identity over and over, so that damage anywhere shows.
fn body(id: PublisherId, number: usize) -> Vec<u8> {
    ((id.0 as u64) << 48 | number as u64).to_be_bytes().repeat(BODY_SIZE / 8)
}

fn identify(received: &[u8]) -> Option<(PublisherId, usize)> {
    let word = u64::from_be_bytes(*received.first_chunk()?);
    let (id, number) = (PublisherId((word >> 48) as usize), (word & ((1 << 48) - 1)) as usize);
    (received == body(id, number)).then_some((id, number))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_intact_body_is_identified() {
        let mut body = body(PublisherId(2), 70_000);
        assert_eq!(identify(&body), Some((PublisherId(2), 70_000)));
        assert_eq!(identify(&body[..BODY_SIZE - 8]), None);
        body[100] ^= 1;
        assert_eq!(identify(&body), None);
    }
}
