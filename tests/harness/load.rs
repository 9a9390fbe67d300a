//! A publisher that runs through a fault, and knows what it was promised.

use std::collections::{BTreeSet, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::{Client, Wait, eventually, number};

/// Enough that some publishes are always unconfirmed.
const WINDOW: usize = 20;

#[derive(Default)]
struct Shared {
    stop: AtomicBool,
    acks: AtomicU64,
}

pub struct Load {
    shared: Arc<Shared>,
    thread: JoinHandle<Tally>,
}

#[derive(Debug, Default)]
pub struct Tally {
    pub sent: u64,
    pub acked: BTreeSet<u64>,
    pub nacked: u64,
    /// What ended the channel. lapin also ends it at a second answer to one publish.
    pub error: Option<lapin::Error>,
}

impl Load {
    /// Returns once the first messages are confirmed.
    #[track_caller]
    pub fn start(client: Client, queue: &str) -> Self {
        Self::through(client, "", queue, 64)
    }

    #[track_caller]
    pub fn through(client: Client, exchange: &str, key: &str, size: usize) -> Self {
        let shared = Arc::<Shared>::default();
        let (weak, exchange, key) = (Arc::downgrade(&shared), exchange.to_owned(), key.to_owned());
        let thread = thread::spawn(move || {
            let mut tally = Tally::default();
            tally.error = publish(&client, (&exchange, &key), size, &weak, &mut tally).err();
            tally
        });
        let load = Self { shared, thread };
        load.await_progress();
        load
    }

    pub fn acks(&self) -> u64 {
        self.shared.acks.load(Relaxed)
    }

    pub fn has_ended(&self) -> bool {
        self.thread.is_finished()
    }

    /// Waits until messages that are not yet sent have been confirmed.
    #[track_caller]
    pub fn await_progress(&self) {
        let goal = self.acks() + 3 * WINDOW as u64;
        eventually("publishes are confirmed", || self.acks() >= goal || self.has_ended());
        assert!(!self.has_ended(), "the publisher lost its channel");
    }

    /// Waits for every answer, or for the end of the channel.
    pub fn finish(self) -> Tally {
        self.shared.stop.store(true, Relaxed);
        self.thread.join().expect("a publish was never answered")
    }

    /// For a publisher that must not have noticed anything.
    #[track_caller]
    pub fn finish_unharmed(self) -> Tally {
        self.await_progress();
        let tally = self.finish();
        assert_eq!((&tally.error, tally.nacked), (&None, 0), "the publisher's error and nacks");
        tally
    }
}

fn publish(
    client: &Client,
    (exchange, key): (&str, &str),
    size: usize,
    shared: &Weak<Shared>,
    tally: &mut Tally,
) -> lapin::Result<()> {
    let mut unconfirmed = VecDeque::new();
    while let Some(shared) = shared.upgrade() {
        while unconfirmed.len() < WINDOW && !shared.stop.load(Relaxed) {
            tally.sent += 1;
            unconfirmed.push_back((tally.sent - 1, client.send_number(exchange, key, tally.sent - 1, size)?));
        }
        let Some((number, confirm)) = unconfirmed.pop_front() else { break };
        if confirm.wait()?.is_ack() {
            tally.acked.insert(number);
            shared.acks.fetch_add(1, Relaxed);
        } else {
            tally.nacked += 1;
        }
        // The pace leaves the cores to the nodes.
        thread::sleep(Duration::from_millis(2));
    }
    Ok(())
}

impl Tally {
    /// Drains the queue, which must hold every confirmed message, once and in order.
    #[track_caller]
    pub fn verify(&self, client: &Client, queue: &str) {
        let found: Vec<_> = client.drain(queue).iter().map(number).collect();
        let disorder = found.windows(2).find(|pair| pair[0] >= pair[1]);
        assert_eq!(disorder, None, "{queue} repeats or reorders messages");
        assert!(found.last().is_none_or(|last| *last < self.sent), "{queue} holds what was never sent");
        let lost: Vec<_> = self.acked.iter().filter(|number| found.binary_search(number).is_err()).collect();
        assert!(lost.is_empty(), "{queue} lost {} confirmed messages, from {} on", lost.len(), lost[0]);
    }
}
