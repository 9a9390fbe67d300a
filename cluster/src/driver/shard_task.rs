//! The loop around one shard: take all waiting inputs, then carry out their effects in batches.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use leveret_proto::NodeId;
use leveret_storage::{Reader, Recovered};
use rustc_hash::FxHashMap;
use tokio::{
    sync::{Semaphore, mpsc, oneshot},
    time::{Instant, sleep, sleep_until},
};
use tracing::{debug, error};

use super::{
    Cluster,
    journal_thread::Job,
    outlet::Outlet,
    pacer::{PUBLISHES_PER_TURN, Pacer},
};
use crate::{
    context::{Context, DeadLetters, Effects, Memory, Now, Read},
    figures::QueueReport,
    metadata::state::Command,
    shard::{Input, Shard},
    transport::LinkSender,
};

const INPUTS_PER_TURN: usize = 256;
/// A thread for each of thousands of reads would take the cores from the workers.
const READS_AT_ONCE: usize = 16;
const STEPS_PER_ENTRY: usize = 1024;
const IDLE: Duration = Duration::from_secs(3600);

pub enum Message {
    Input(Input),
    LinkUp(NodeId, LinkSender),
    Report(oneshot::Sender<Vec<QueueReport>>),
    Stop(oneshot::Sender<()>),
}

pub struct ShardTask {
    index: usize,
    cluster: Cluster,
    reader: Reader,
    reading: Arc<Semaphore>,
    dead_letters: mpsc::UnboundedSender<DeadLetters>,
    /// A link's sender comes with its `LinkUp`, so nothing meant for an earlier link is sent on it.
    links: FxHashMap<NodeId, Outlet>,
    started: Instant,
}

impl ShardTask {
    pub fn new(
        index: usize,
        cluster: Cluster,
        reader: Reader,
        dead_letters: mpsc::UnboundedSender<DeadLetters>,
    ) -> Self {
        let reading = Semaphore::new(READS_AT_ONCE).into();
        Self {
            index,
            cluster,
            reader,
            reading,
            dead_letters,
            links: FxHashMap::default(),
            started: Instant::now(),
        }
    }

    pub async fn run(
        mut self,
        budget: Memory,
        recovered: Vec<Recovered>,
        mut inbox: mpsc::UnboundedReceiver<Message>,
    ) {
        let mut shard =
            Shard::new(Context::new(self.cluster.node, self.cluster.boot, budget, self.now()), recovered);
        let (mut messages, mut timer) = (Vec::new(), std::pin::pin!(sleep_until(self.started)));
        let mut pacer = Pacer::default();
        loop {
            if !pacer.is_empty() {
                // The last turn's frames and events leave meanwhile.
                tokio::task::yield_now().await;
            }
            tokio::select! {
                biased;
                _ = inbox.recv_many(&mut messages, INPUTS_PER_TURN) => {}
                () = &mut timer => timer.as_mut().reset(Instant::now() + IDLE),
                () = std::future::ready(()), if !pacer.is_empty() => {}
            }
            shard.begin_turn(self.now());
            let (mut stop, mut reporting) = (None, Vec::new());
            for message in messages.drain(..) {
                let input = match message {
                    Message::Input(Input::Commands(port, commands)) => {
                        pacer.admit(port, commands, |input| shard.handle(input));
                        continue;
                    }
                    Message::Input(input) => input,
                    Message::LinkUp(node, sender) => {
                        self.links.insert(node, Outlet::new(sender, self.index as u32));
                        Input::LinkUp(node)
                    }
                    Message::Report(asker) => {
                        reporting.push(asker);
                        continue;
                    }
                    Message::Stop(done) => {
                        stop = Some(done);
                        pacer.release(usize::MAX, |input| shard.handle(input));
                        Input::Stop
                    }
                };
                shard.handle(input);
            }
            pacer.release(PUBLISHES_PER_TURN, |input| shard.handle(input));
            self.carry_out(shard.finish_turn());
            reporting.into_iter().for_each(|asker| drop(asker.send(shard.reports())));
            if let Some(done) = stop {
                _ = done.send(());
            }
            let deadline = shard.next_deadline().map(|ms| self.started + Duration::from_millis(ms));
            if let Some(deadline) = deadline.filter(|deadline| *deadline < timer.deadline()) {
                timer.as_mut().reset(deadline);
            }
        }
    }

    fn now(&self) -> Now {
        let unix = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Now { ms: self.started.elapsed().as_millis() as u64, unix_ms: unix.as_millis() as u64 }
    }

    fn carry_out(&mut self, effects: Effects) {
        let Effects { frames, records, sync, reads, events, dead_letters, steps, deletions } = effects;
        if !records.is_empty() || sync.is_some() {
            self.cluster.journal.submit(Job::Write { shard: self.index, records, sync });
        }
        for (port, events) in grouped(events) {
            self.cluster.switchboard.announce(port, events);
        }
        for (node, frames) in grouped(frames) {
            if let Some(outlet) = self.links.get_mut(&node) {
                outlet.send(frames);
            }
        }
        reads.into_iter().for_each(|read| self.read(read));
        dead_letters.into_iter().for_each(|letters| drop(self.dead_letters.send(letters)));
        steps
            .chunks(STEPS_PER_ENTRY)
            .for_each(|steps| self.propose(Command::Place { steps: steps.to_vec() }));
        deletions
            .chunks(STEPS_PER_ENTRY)
            .for_each(|queues| self.propose(Command::DeleteQueues { queues: queues.to_vec() }));
    }

    /// The shard asks again if nothing comes of it.
    fn propose(&self, command: Command) {
        let metadata = self.cluster.metadata.clone();
        self.cluster.tasks.spawn(async move {
            if let Err(error) = metadata.propose(command).await {
                debug!(%error, "a change to a queue was not committed");
            }
        });
    }

    fn read(&self, read: Read) {
        let (index, reader, reading, switchboard) =
            (self.index, self.reader.clone(), self.reading.clone(), self.cluster.switchboard.clone());
        self.cluster.tasks.spawn(async move {
            loop {
                let (reader, Read { queue, ids, max_bytes, .. }) = (reader.clone(), read.clone());
                let turn = reading.acquire().await;
                match tokio::task::spawn_blocking(move || reader.read(queue, &ids, max_bytes)).await {
                    Ok(Ok(loaded)) => return switchboard.tell(index, Input::Loaded(read, loaded)),
                    Ok(Err(error)) => error!(%error, "cannot read the journal: trying again"),
                    Err(_) => return,
                }
                drop(turn);
                sleep(Duration::from_secs(1)).await;
            }
        });
    }
}

/// Keeps the order within each key.
fn grouped<K: Copy + Eq + std::hash::Hash, V>(items: Vec<(K, V)>) -> FxHashMap<K, Vec<V>> {
    let mut sizes = FxHashMap::<K, usize>::default();
    items.iter().for_each(|(key, _)| *sizes.entry(*key).or_default() += 1);
    let mut groups: FxHashMap<_, _> =
        sizes.into_iter().map(|(key, size)| (key, Vec::with_capacity(size))).collect();
    items.into_iter().for_each(|(key, item)| groups.entry(key).or_default().push(item));
    groups
}
