//! The clients of a chaos run, on a thread of their own so that a slow step does not look like a pause.
//!
//! There is one consumer, since only then is the order of deliveries defined. It lags on purpose, so
//! that a fault always finds confirmed messages in the queue, and others unacknowledged.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use leveret_proto::amqp::{Method, Properties};

use super::ledger::{Ledger, PublisherId, Sent};
use super::script::Load;
use super::view::View;
use crate::cli::client::{self, Connection, Event};
use crate::cli::interrupt;

const WINDOW: usize = 500;
const PREFETCH: u16 = 200;
/// Publishers wait this far past the standing backlog, so that a stuck consumer does not fill the disk.
const EXCESS_LIMIT: u64 = 500_000;
const TICK: Duration = Duration::from_millis(1);
/// How long a publisher that resends goes on using a node that has been hit.
const RESEND_AFTER: Duration = Duration::from_millis(100);
const RECONNECT_AFTER: Duration = Duration::from_millis(100);
/// How long to listen for late repeats once nothing is missing, and how long to wait for what is.
const QUIET_WHEN_COMPLETE: Duration = Duration::from_millis(500);
const QUIET_WHEN_MISSING: Duration = Duration::from_secs(20);

/// What the director tells the clients.
pub enum Notice {
    /// A connection in confirm mode. It replaces the node's earlier one.
    Publisher {
        node: usize,
        connection: Connection,
    },
    Hit {
        node: usize,
        at: Duration,
    },
    Drain,
}

struct Publisher {
    id: PublisherId,
    node: usize,
    connection: Connection,
    next_due: Duration,
    /// It only listens for its last answers.
    replaced: bool,
    gives_up_at: Option<Duration>,
}

enum Consuming {
    No,
    Connecting(usize, Receiver<Result<Connection>>),
    Yes(Consumer),
}

struct Consumer {
    node: usize,
    connection: Connection,
    unacked: VecDeque<u64>,
}

pub struct Traffic<'a> {
    view: &'a View,
    load: Load,
    ledger: Ledger,
    /// Messages that the next publisher with room sends again.
    resends: VecDeque<(PublisherId, usize)>,
    publishers: Vec<Publisher>,
    consuming: Consuming,
    filled: bool,
    draining: bool,
}

impl<'a> Traffic<'a> {
    pub fn new(view: &'a View, load: Load) -> Self {
        let (ledger, publishers) = (Ledger::default(), Vec::new());
        Self {
            view,
            load,
            ledger,
            resends: VecDeque::new(),
            publishers,
            consuming: Consuming::No,
            filled: false,
            draining: false,
        }
    }

    pub fn run(mut self, notices: Receiver<Notice>) -> Result<Ledger> {
        loop {
            self.turn()?;
            if !self.heed(&notices) {
                return self.drain();
            }
        }
    }

    /// Returns whether the run goes on.
    fn heed(&mut self, notices: &Receiver<Notice>) -> bool {
        let now = self.view.start.elapsed();
        loop {
            match notices.try_recv() {
                Ok(Notice::Publisher { node, connection }) => {
                    self.publishers.iter_mut().for_each(|old| old.replaced |= old.node == node);
                    let id = self.ledger.add_publisher(node, now);
                    self.publishers.push(Publisher {
                        id,
                        node,
                        connection,
                        next_due: now,
                        replaced: false,
                        gives_up_at: None,
                    });
                }
                Ok(Notice::Hit { node, at }) => {
                    self.ledger.node_hit(node, at);
                    for publisher in self
                        .publishers
                        .iter_mut()
                        .filter(|publisher| self.load.resend && publisher.node == node)
                    {
                        publisher.gives_up_at.get_or_insert(now + RESEND_AFTER);
                    }
                    if matches!(self.consuming, Consuming::Connecting(on, _) | Consuming::Yes(Consumer { node: on, .. }) if on == node)
                    {
                        self.abandon_consumer();
                    }
                }
                Err(TryRecvError::Empty) => return true,
                Ok(Notice::Drain) | Err(TryRecvError::Disconnected) => return false,
            }
        }
    }

    fn abandon_consumer(&mut self) {
        self.consuming = Consuming::No;
        self.ledger.consumer_replaced(PREFETCH.into());
    }

    fn drain(mut self) -> Result<Ledger> {
        self.draining = true;
        self.ledger.publishing_stopped(self.view.start.elapsed());
        let mut changed = Instant::now();
        loop {
            let before = self.ledger.progress();
            self.turn()?;
            if self.ledger.progress() != before {
                changed = Instant::now();
            }
            let unanswered = |publisher: &Publisher| self.ledger.unconfirmed(publisher.id) > 0;
            let missing = self.publishers.iter().any(unanswered) || self.ledger.backlog() > 0;
            if changed.elapsed() > if missing { QUIET_WHEN_MISSING } else { QUIET_WHEN_COMPLETE } {
                return Ok(self.ledger);
            }
        }
    }

    fn turn(&mut self) -> Result<()> {
        interrupt::check()?;
        let publishers = self.publishers.iter_mut().map(|publisher| &mut publisher.connection);
        let consumer = match &mut self.consuming {
            Consuming::Yes(consumer) => Some(&mut consumer.connection),
            _ => None,
        };
        client::wait(publishers.chain(consumer), TICK)?;
        for mut publisher in std::mem::take(&mut self.publishers) {
            match self.serve_publisher(&mut publisher) {
                Ok(()) if publisher.replaced && self.ledger.unconfirmed(publisher.id) == 0 => {}
                Ok(()) => self.publishers.push(publisher),
                // The fault's notice may not have been read yet.
                Err(_) if !self.view.status().serving[publisher.node] => {
                    self.resends
                        .extend(self.ledger.give_up(publisher.id).into_iter().filter(|_| self.load.resend));
                }
                Err(error) => {
                    let reason =
                        format!("the publisher on {} failed: {error:#}", self.view.names[publisher.node]);
                    self.ledger.publisher_closed(publisher.id, reason);
                }
            }
        }
        let all_connected = self.publishers.len() >= self.view.names.len();
        if !self.filled && all_connected && self.ledger.backlog() >= self.load.backlog {
            (self.filled, self.view.status().filled) = (true, true);
        }
        self.consume();
        Ok(())
    }

    fn consume(&mut self) {
        match std::mem::replace(&mut self.consuming, Consuming::No) {
            Consuming::No => {
                // The last node is the least likely to lead the queue at first.
                let Some(node) =
                    self.view.status().serving.iter().rposition(|serving| *serving).filter(|_| self.filled)
                else {
                    return;
                };
                let (endpoint, (sender, connecting)) = (self.view.endpoints[node].0.clone(), mpsc::channel());
                std::thread::spawn(move || {
                    let connection =
                        Connection::open(&endpoint).inspect_err(|_| std::thread::sleep(RECONNECT_AFTER));
                    _ =
                        sender.send(connection.and_then(|mut connection| {
                            connection.set_prefetch(PREFETCH).map(|()| connection)
                        }));
                });
                self.consuming = Consuming::Connecting(node, connecting);
            }
            Consuming::Connecting(node, connecting) => match connecting.try_recv() {
                Ok(Ok(mut connection)) => {
                    connection.outbox.consume(&self.view.queue, false);
                    self.consuming = Consuming::Yes(Consumer { node, connection, unacked: VecDeque::new() });
                }
                Err(TryRecvError::Empty) => self.consuming = Consuming::Connecting(node, connecting),
                _ => {}
            },
            Consuming::Yes(mut consumer) => match self.serve_consumer(&mut consumer) {
                Ok(()) => self.consuming = Consuming::Yes(consumer),
                Err(error) => {
                    if self.view.status().serving[consumer.node] {
                        self.ledger.consumer_closed(format!(
                            "the consumer on {} failed: {error:#}",
                            self.view.names[consumer.node]
                        ));
                    }
                    self.abandon_consumer();
                }
            },
        }
    }

    fn serve_publisher(&mut self, publisher: &mut Publisher) -> Result<()> {
        let (Publisher { id, connection, next_due, replaced, gives_up_at, .. }, now) =
            (publisher, self.view.start.elapsed());
        connection.receive()?;
        while let Some(event) = connection.inbox.next_event()? {
            let Event::Confirm { tag, multiple, accepted } = event else { bail!("unexpected {event:?}") };
            self.ledger.answer(*id, tag, multiple, accepted, now);
        }
        if gives_up_at.is_some_and(|at| at <= now || *replaced) {
            *replaced = true;
            self.resends.extend(self.ledger.give_up(*id));
        } else if !*replaced && gives_up_at.is_none() {
            for message in std::mem::take(&mut self.resends) {
                let sent = self.ledger.resend(*id, message);
                self.write(connection, sent);
            }
        }
        let may_publish =
            !self.draining && !*replaced && self.ledger.backlog() < self.load.backlog + EXCESS_LIMIT;
        while may_publish && (*next_due <= now || !self.filled) && self.ledger.unconfirmed(*id) < WINDOW {
            let sent = self.ledger.publish(*id);
            self.write(connection, sent);
            *next_due = if self.filled { *next_due + Duration::from_secs(1) / self.load.rate } else { now };
        }
        connection.flush()
    }

    fn write(&self, connection: &mut Connection, sent: Sent) {
        let id = self.load.resend.then(|| format!("{}-{}", sent.publisher.0, sent.number));
        let properties = Properties {
            delivery_mode: Some(2),
            message_id: id.as_deref().map(str::as_bytes),
            ..Properties::default()
        };
        connection.outbox.publish(
            b"",
            self.view.queue.as_bytes(),
            &properties.to_bytes(),
            &body(sent, self.load.size),
        );
    }

    fn serve_consumer(&mut self, Consumer { connection, unacked, .. }: &mut Consumer) -> Result<()> {
        connection.receive()?;
        while let Some(event) = connection.inbox.next_event()? {
            match event {
                Event::Delivery { tag, redelivered, body, .. } => {
                    self.ledger.deliver(
                        identify(body, self.load.size),
                        redelivered,
                        self.view.start.elapsed(),
                    );
                    unacked.push_back(tag);
                }
                Event::Reply(Method::BasicConsumeOk { .. }) => {}
                _ => bail!("unexpected {event:?}"),
            }
        }
        let excess = self.ledger.backlog().saturating_sub(self.load.backlog) as usize;
        let count = if self.draining { unacked.len() } else { excess.min(unacked.len()) };
        unacked.drain(..count).for_each(|tag| connection.outbox.ack(tag));
        connection.flush()
    }
}

/// The message's identity over and over, so that damage anywhere shows.
fn body(Sent { publisher, number, attempt }: Sent, size: usize) -> Vec<u8> {
    let mut body = ((publisher.0 as u64) << 44 | u64::from(attempt) << 36 | number as u64)
        .to_be_bytes()
        .repeat(size.div_ceil(8));
    body.truncate(size);
    body
}

fn identify(received: &[u8], size: usize) -> Option<Sent> {
    let word = u64::from_be_bytes(*received.first_chunk()?);
    let sent = Sent {
        publisher: PublisherId((word >> 44) as usize),
        attempt: (word >> 36) as u8,
        number: (word % (1 << 36)) as usize,
    };
    (received == body(sent, size)).then_some(sent)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_intact_body_is_identified() {
        let sent = Sent { publisher: PublisherId(2), number: 70_000, attempt: 1 };
        let mut body = body(sent, 250);
        assert_eq!(identify(&body, 250), Some(sent));
        assert_eq!(identify(&body[..242], 250), None);
        body[100] ^= 1;
        assert_eq!(identify(&body, 250), None);
    }
}
