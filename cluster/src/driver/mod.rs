//! Runs the pure shards on tokio, and joins them to the journal, the links and the metadata.

mod client;
pub mod history;
mod journal_thread;
mod outlet;
mod pacer;
mod relay;
mod report;
mod shard_task;
mod switchboard;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
pub use client::Client;
use leveret_proto::{
    NodeId, QueueId,
    queue::{DirectReply, Run, reply::Answer, request},
};
use leveret_storage::{Journal, JournalError, disk::Folder};
use tokio::{
    runtime::Handle,
    sync::{mpsc, oneshot},
    time::{sleep, timeout},
};
use tracing::warn;

use self::{
    journal_thread::JournalThread,
    shard_task::{Message, ShardTask},
    switchboard::Switchboard,
};
use crate::{
    context::{DeadLetters, Event, Failure, Memory, Token},
    figures::{QueueReport, Vitals},
    metadata::{self, Metadata, state::Command},
    shard::Input,
    tasks::{Tasks, lock},
    transport::QueryHandler,
};

const MEMORY_BUDGET: Memory = Memory { cached: 32 << 20, pinned: 64 << 20 };
/// Until then the node may only be frozen, and its transient queues whole.
const ORPHANS_AFTER: Duration = Duration::from_secs(10);
const HAND_OVER_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Journal(#[from] JournalError),
    #[error(transparent)]
    Metadata(#[from] metadata::StartError),
}

/// This node's part in the cluster. Cheap to clone.
#[derive(Clone)]
pub struct Cluster {
    pub node: NodeId,
    pub boot: u64,
    pub metadata: Metadata,
    switchboard: Arc<Switchboard>,
    journal: JournalThread,
    tasks: Arc<Tasks>,
}

impl Cluster {
    /// Returns once the disk is read. The node joins its peers in the background.
    /// Each of the dead letters is to be published and then reported to `buried`.
    pub async fn start(
        config: metadata::Config,
        metadata_thread: &Handle,
    ) -> Result<(Self, mpsc::UnboundedReceiver<DeadLetters>), StartError> {
        let (node, boot, path) = (config.folder.node(), config.folder.boot(), config.folder.journal_path());
        let open =
            move || Journal::open(Arc::new(Folder::create(&path)?), Journal::FILE_BYTES, rand::random());
        let (journal, mut recovered) =
            tokio::task::spawn_blocking(open).await.expect("a panic stops the node")?;
        // The other workers are left to connections and links.
        let workers = Handle::current();
        let shards = workers.metrics().num_workers().div_ceil(2);
        let (switchboard, inboxes) = Switchboard::new(node, shards);
        let metadata =
            Metadata::start(config, metadata_thread, switchboard.clone(), switchboard.clone()).await?;
        let reader = journal.reader();
        let journal = JournalThread::spawn(journal, switchboard.clone()).map_err(JournalError::from)?;
        let cluster = Self { node, boot, metadata, switchboard, journal, tasks: Tasks::new(workers) };
        let (dead_letters, dead_letter_inbox) = mpsc::unbounded_channel();
        let budget = Memory { cached: MEMORY_BUDGET.cached / shards, pinned: MEMORY_BUDGET.pinned / shards };
        for (index, inbox) in inboxes.into_iter().enumerate() {
            let own =
                recovered.extract_if(.., |copy| cluster.switchboard.shard_of(copy.queue) == index).collect();
            let task = ShardTask::new(index, cluster.clone(), reader.clone(), dead_letters.clone());
            cluster.tasks.spawn(task.run(budget, own, inbox));
        }
        cluster.tasks.spawn(drop_orphans(cluster.metadata.clone()));
        Ok((cluster, dead_letter_inbox))
    }

    pub fn client(&self) -> Client {
        Client::new(self.switchboard.clone())
    }

    /// One request, apart from any other client's.
    pub async fn ask(&self, queue: QueueId, kind: request::Kind) -> Result<Answer, Failure> {
        let mut client = self.client();
        client.request(queue, kind, Some(Token(0)));
        client.flush();
        match client.events().await.pop() {
            Some(Event::Replied(_, result)) => result,
            _ => Err(Failure::Unavailable),
        }
    }

    /// Every queue that this node leads. Asks no other node, and waits for no disk.
    pub async fn queue_reports(&self) -> Vec<QueueReport> {
        let mut reports = Vec::new();
        for shard in 0..self.switchboard.shard_count() {
            let (sender, answer) = oneshot::channel();
            self.switchboard.send(shard, Message::Report(sender));
            reports.extend(answer.await.unwrap_or_default());
        }
        reports
    }

    /// Newest first.
    pub fn history(&self) -> Vec<history::Event> {
        lock(&self.switchboard.history).0.iter().cloned().collect()
    }

    pub fn vitals(&self) -> Vitals {
        let Vitals { failovers, disk_syncs, disk_sync_microseconds, .. } = *lock(&self.switchboard.vitals);
        Vitals { failovers, disk_syncs, disk_sync_microseconds, ..self.metadata.vitals() }
    }

    /// The handler is dropped at `shutdown`. A query may reach it twice.
    pub fn answer_queries(&self, handler: QueryHandler) {
        self.metadata.transport().answer_queries(Some(handler));
    }

    /// Asks the handler of a node, which may be this one. The caller brings the time-out.
    pub async fn query(&self, node: NodeId, query: Bytes) -> Result<Bytes, String> {
        self.metadata.transport().query(node, query).await.map_err(|failure| failure.to_string())
    }

    pub fn buried(&self, queue: QueueId, run: Run) {
        self.switchboard.tell(self.switchboard.shard_of(queue), Input::Buried(queue, run));
    }

    /// Nothing confirms it: it is lost if its consumer or the link is gone.
    pub fn send_direct_reply(&self, node: NodeId, reply: DirectReply) {
        self.switchboard.send_direct_reply(node, reply);
    }

    /// Resolves, with the cause, when this node can no longer keep its promises and has to stop.
    pub async fn failed(&self) -> String {
        tokio::select! {
            cause = self.metadata.failed() => cause,
            cause = self.journal.failed() => cause,
        }
    }

    /// Hands over the queues that have a mirror in sync, syncs the journal and leaves the cluster.
    pub async fn shutdown(&self) {
        let others_up =
            self.metadata.state().members.iter().any(|(node, member)| *node != self.node && member.up);
        let healthy = self.metadata.has_lease() && !self.journal.has_failed();
        if others_up && healthy && timeout(HAND_OVER_PATIENCE, self.hand_over()).await.is_err() {
            warn!("stopping before all queues were handed over: the rest will fail over");
        }
        for shard in 0..self.switchboard.shard_count() {
            let (done, stopped) = oneshot::channel();
            self.switchboard.send(shard, Message::Stop(done));
            drop(stopped.await);
        }
        self.tasks.stop().await;
        tokio::join!(self.metadata.shutdown(), self.journal.stop());
    }

    async fn hand_over(&self) {
        let mut changed = self.metadata.changed();
        drop(self.metadata.propose(Command::Drain { node: self.node, boot: self.boot }).await);
        let moving = |queue: &Arc<metadata::state::Queue>| {
            let placement = &queue.placement;
            placement.leader == self.node && placement.successor.is_some()
        };
        while self.metadata.state().queues.values().any(moving) && changed.changed().await.is_ok() {}
    }
}

/// Every node does this. The first to propose it leaves the others nothing to do.
async fn drop_orphans(metadata: Metadata) {
    let (mut changed, mut down_since) = (metadata.roster_changed(), HashMap::new());
    loop {
        let state = metadata.state();
        down_since.retain(|node, _| !state.is_up(*node));
        let mut waiting = false;
        for (&node, _) in state.members.iter().filter(|(_, member)| !member.up) {
            let Some(since) = *down_since.entry(node).or_insert_with(|| Some(Instant::now())) else {
                continue;
            };
            let has_orphans = || {
                state
                    .queues
                    .values()
                    .any(|queue| queue.lifelines().any(|other| other == node) && state.is_orphan(queue))
            };
            if since.elapsed() < ORPHANS_AFTER {
                waiting = true;
            } else if has_orphans() {
                warn!(
                    node = &*state.node_name(node),
                    "deleting the transient queues of a node that stays down"
                );
                waiting |= metadata.propose(Command::DropOrphans { node }).await.is_err();
            } else {
                down_since.insert(node, None);
            }
        }
        tokio::select! {
            _ = changed.changed() => {}
            () = sleep(Duration::from_secs(1)), if waiting => {}
        }
    }
}
