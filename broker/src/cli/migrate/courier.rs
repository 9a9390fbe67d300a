//! Moves one queue's messages in rounds: take some from the source, have the target confirm them, ack them.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use leveret_proto::amqp::{Method, Table};
use leveret_proto::message::Message;

use super::brokers::{Source, Target};
use super::survey::QueueName;
use crate::backlog::Room;
use crate::cli::client::{Connection, Event, wait};
use crate::cli::interrupt;

/// Also the most that a killed migration can repeat in a queue.
const ROUND_MESSAGES: u64 = 1000;
const LOAD_BYTES: usize = 8 << 20;
/// After this, the messages that have not come are taken to have gone to other consumers.
const QUIET: Duration = Duration::from_secs(3);
const REPLY_LIMIT: Duration = Duration::from_secs(60);
const CONSUMER: &[u8] = b"leveret-migrate";

/// A queue, and what earlier rounds have shown about it.
pub struct Job {
    pub queue: QueueName,
    /// The end of a consumer would delete the queue with its messages, or no consumer would get any.
    pub by_get: bool,
    /// Ready on the source, at the last look.
    pub ready: u64,
    largest_body: Option<u64>,
    /// The size of the message at the head, if the target has had no room for it.
    needs_bytes: u64,
}

impl Job {
    pub fn new(queue: QueueName, by_get: bool) -> Self {
        Self { queue, by_get, ready: 0, largest_body: None, needs_bytes: 0 }
    }

    /// A message that is handed back counts as delivered once, so take no more than is likely to fit.
    fn fitting(&self, room: Room) -> u64 {
        let by_bytes = room.bytes.map(|free| match self.largest_body {
            _ if free < self.needs_bytes => 0,
            Some(largest) => (free / largest.max(1)).max(1),
            None => 1,
        });
        [room.messages, by_bytes].into_iter().flatten().fold(ROUND_MESSAGES, u64::min)
    }
}

pub struct Courier<'a> {
    source: &'a Source,
    target: &'a Target,
    /// With its vhost.
    connection: Option<(String, Connection)>,
}

struct Round<'a> {
    target: &'a Target,
    job: &'a mut Job,
    room: Room,
    packed: Vec<u8>,
    /// The delivery tag and the body's size of each packed message.
    unloaded: Vec<(u64, u64)>,
    confirmed: Vec<u64>,
    /// Once the target has refused a message, none may follow it.
    refusal: Option<anyhow::Error>,
}

impl<'a> Courier<'a> {
    pub fn new(source: &'a Source, target: &'a Target) -> Self {
        Self { source, target, connection: None }
    }

    /// Moves as many messages as are ready now, so that a busy queue leaves the others their turn.
    pub fn take_turn(&mut self, job: &mut Job, on_moved: impl FnMut(u64)) -> Result<()> {
        let target = self.target;
        self.connected(job, |connection, job| run_rounds(connection, target, job, on_moved))
    }

    pub fn count(&mut self, job: &mut Job) -> Result<()> {
        self.connected(job, |connection, job| {
            connection.count_ready(&job.queue.name).map(|ready| job.ready = ready)
        })
    }

    fn connected(
        &mut self,
        job: &mut Job,
        work: impl FnOnce(&mut Connection, &mut Job) -> Result<()>,
    ) -> Result<()> {
        if self.connection.as_ref().is_some_and(|(vhost, _)| *vhost != job.queue.vhost) {
            self.hang_up();
        }
        let connection = match &mut self.connection {
            Some((_, connection)) => connection,
            none => &mut none.insert((job.queue.vhost.clone(), self.source.connect(&job.queue.vhost)?)).1,
        };
        // Hanging up hands back what was not acked.
        work(connection, job).inspect_err(|_| self.hang_up())
    }

    fn hang_up(&mut self) {
        if let Some((_, connection)) = self.connection.take() {
            _ = connection.close();
        }
    }
}

impl Drop for Courier<'_> {
    fn drop(&mut self) {
        self.hang_up();
    }
}

fn run_rounds(
    connection: &mut Connection,
    target: &Target,
    job: &mut Job,
    mut on_moved: impl FnMut(u64),
) -> Result<()> {
    job.ready = connection.count_ready(&job.queue.name)?;
    if job.ready == 0 {
        return Ok(());
    }
    let (mut quota, mut room) = (job.ready, target.load(&job.queue, &[])?.room);
    while quota.min(job.ready) > 0 && !interrupt::requested() {
        let wanted = job.fitting(room).min(quota).min(job.ready);
        ensure!(wanted > 0, "the queue in Leveret is at its length limit");
        let (packed, unloaded, confirmed) = Default::default();
        let mut round = Round { target, job, room, packed, unloaded, confirmed, refusal: None };
        round.fetch(connection, wanted)?;
        round.load();
        let Round { confirmed, refusal, room: left, .. } = round;
        match confirmed.last() {
            Some(last) if refusal.is_none() => connection.outbox.ack_up_to(*last),
            _ => confirmed.iter().for_each(|tag| connection.outbox.ack(*tag)),
        }
        // Its answer also shows that the acks have arrived.
        job.ready = connection.count_ready(&job.queue.name)?;
        on_moved(confirmed.len() as u64);
        refusal.map_or(Ok(()), Err)?;
        ensure!(!confirmed.is_empty() || job.ready == 0, "the source gives its messages to other consumers");
        (quota, room) = (quota.saturating_sub(confirmed.len() as u64), left);
    }
    Ok(())
}

impl Round<'_> {
    /// Nothing is acked meanwhile, so no more than `wanted` come.
    fn fetch(&mut self, connection: &mut Connection, wanted: u64) -> Result<()> {
        let (name, by_get) = (self.job.queue.name.clone(), self.job.by_get);
        let queue = name.as_bytes();
        if by_get {
            (0..wanted).for_each(|_| connection.outbox.method(&Method::BasicGet { queue, no_ack: false }));
        } else {
            connection.set_prefetch(wanted as u16)?;
            connection.outbox.method(&Method::BasicConsume {
                queue,
                consumer_tag: CONSUMER,
                no_local: false,
                no_ack: false,
                exclusive: false,
                no_wait: false,
                arguments: Table::new(),
            });
        }
        let (mut answered, mut heard, mut cancelled) = (0, Instant::now(), false);
        loop {
            while let Some(event) = connection.inbox.next_event()? {
                match event {
                    Event::Delivery { tag, body, envelope, .. } => {
                        answered += 1;
                        self.add(tag, &envelope.around(body));
                    }
                    Event::Reply(Method::BasicGetEmpty) => answered += 1,
                    Event::Reply(Method::BasicCancelOk { .. }) => return Ok(()),
                    Event::Reply(_) => {}
                    Event::Confirm { .. } => bail!("the source sent a confirm"),
                }
                heard = Instant::now();
            }
            if by_get && answered == wanted {
                return Ok(());
            }
            if !by_get && !cancelled && (answered == wanted || heard.elapsed() > QUIET) {
                connection.outbox.method(&Method::BasicCancel { consumer_tag: CONSUMER, no_wait: false });
                cancelled = true;
            }
            ensure!(heard.elapsed() < REPLY_LIMIT, "the source has been silent for {REPLY_LIMIT:?}");
            connection.flush()?;
            wait([&mut *connection], QUIET)?;
            if connection.is_readable() {
                heard = Instant::now();
            }
            connection.receive()?;
        }
    }

    fn add(&mut self, tag: u64, message: &Message<'_>) {
        if self.packed.len() + message.packed_len() > LOAD_BYTES {
            self.load();
        }
        let size = message.body.len() as u64;
        self.job.largest_body = self.job.largest_body.max(Some(size));
        message.pack(&mut self.packed);
        self.unloaded.push((tag, size));
    }

    fn load(&mut self) {
        if self.refusal.is_none() && !self.unloaded.is_empty() {
            self.refusal = self.try_load().err();
        }
        self.packed.clear();
        self.unloaded.clear();
    }

    fn try_load(&mut self) -> Result<()> {
        let loaded = self.target.load(&self.job.queue, &self.packed)?;
        let taken = self.unloaded.iter().enumerate().filter(|(at, _)| !loaded.refused.contains(at));
        self.confirmed.extend(taken.map(|(_, (tag, _))| tag));
        let first_refused = loaded.refused.first().and_then(|at| self.unloaded.get(*at));
        (self.room, self.job.needs_bytes) = (loaded.room, first_refused.map_or(0, |(_, size)| *size));
        ensure!(loaded.refused.is_empty(), "the queue in Leveret is at its length limit, or down");
        Ok(())
    }
}
