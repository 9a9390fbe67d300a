//! One node's part in the Raft group: starts its pieces, follows Raft's view and stops again.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use leveret_proto::NodeId;
use openraft::async_runtime::WatchReceiver;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::timeout;

use super::raft::{self, IncomingSnapshot, LogWriter, Raft, Vote};
use super::replica::Replica;
use super::state::Command;
use super::thread::hang_with;
use super::{Config, MemberStatus, Observer, Status};
use crate::liveness::is_majority;
use crate::tasks::Tasks;
use crate::transport::{Card, Identity, LinkHandler, Transport};

/// The most that each step of a clean stop may take.
const FAREWELL_STEP: Duration = Duration::from_millis(700);

const RESUME_TRIES: u32 = 3;
const RESUME_PATIENCE: Duration = Duration::from_millis(200);

/// The part of Raft's metrics that changes rarely.
#[derive(Clone, Default, PartialEq)]
pub(super) struct View {
    pub leader: Option<NodeId>,
    pub vote: Option<Vote>,
    pub cards: BTreeMap<NodeId, Card>,
    pub voters: BTreeSet<NodeId>,
}

impl View {
    pub fn name(&self, node: NodeId) -> String {
        self.cards.get(&node).map_or_else(|| node.to_string(), |card| card.name.clone())
    }
}

type Leadership = (Option<NodeId>, Option<Vote>);

pub(super) struct Node {
    pub id: NodeId,
    pub raft: Raft,
    pub transport: Arc<Transport>,
    pub replica: Arc<Replica>,
    pub tasks: Arc<Tasks>,
    pub view: watch::Sender<View>,
    pub suspects: watch::Sender<BTreeSet<NodeId>>,
    /// No node routes without this many entries.
    pub settled: AtomicU64,
    /// Raft changes its membership one step at a time.
    pub admissions: tokio::sync::Mutex<()>,
    pub incoming_snapshot: IncomingSnapshot,
    failure: watch::Sender<Option<String>>,
    log_writer: LogWriter,
}

impl Node {
    pub async fn start(
        config: Config,
        observer: Arc<dyn Observer>,
        links: Arc<dyn LinkHandler>,
        workers: Handle,
    ) -> io::Result<Arc<Self>> {
        let Config { node_name, traits, folder, listener, advertise, peers, secret, found, dial_overrides } =
            config;
        let secret = secret.map_or_else(|| rand::random::<[u8; 32]>().to_vec(), String::into_bytes);
        let identity = Identity::load(&folder, Card { name: node_name, address: advertise })?;
        let tasks = Tasks::new(Handle::current());
        let transport =
            Transport::new(identity, &secret, dial_overrides, links, tasks.clone(), workers.clone())?;
        let replica = Arc::new(Replica::new(observer, transport.clone()));
        let (raft, log_writer) = raft::start(folder, transport.clone(), replica.clone()).await?;
        let node = Arc::new(Self {
            id: transport.identity.node,
            raft,
            transport,
            replica,
            tasks,
            view: watch::Sender::default(),
            suspects: watch::Sender::default(),
            settled: AtomicU64::new(0),
            admissions: tokio::sync::Mutex::default(),
            incoming_snapshot: IncomingSnapshot::default(),
            failure: watch::Sender::default(),
            log_writer,
        });
        node.transport.serve(listener, node.clone())?;
        node.tasks.spawn(hang_with(workers));
        if node.raft.metrics().borrow_watched().vote.leader_id.node_id == node.id {
            node.tasks.spawn(node.clone().resume_leading());
        }
        node.tasks.spawn(node.clone().follow_raft());
        node.tasks.spawn(node.clone().greet_strangers(peers.clone()));
        node.tasks.spawn(node.clone().stay_up(peers, found, traits));
        node.tasks.spawn(node.clone().keep_lease());
        node.tasks.spawn(node.clone().watch_peers());
        Ok(node)
    }

    /// After a restart of all nodes, this spares them an election time-out.
    async fn resume_leading(self: Arc<Self>) {
        let mut tries = 0;
        while tries < RESUME_TRIES
            && self.raft.as_leader().is_err()
            && !self.replica.progress.borrow().current
        {
            let voters = self.view.borrow().voters.clone();
            if is_majority(voters.iter().filter(|voter| self.is_connected(**voter)).count(), &voters) {
                tries += 1;
                let _ = self.raft.trigger().elect(true).await;
                let _ = timeout(
                    RESUME_PATIENCE,
                    self.view.subscribe().wait_for(|view| view.leader == Some(self.id)),
                )
                .await;
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    pub fn leadership(&self) -> Leadership {
        let view = self.view.borrow();
        (view.leader, view.vote)
    }

    pub async fn leadership_leaves(&self, known: Leadership) {
        let _ = self.view.subscribe().wait_for(|view| (view.leader, view.vote) != known).await;
    }

    pub fn is_connected(&self, node: NodeId) -> bool {
        node == self.id || self.transport.peer(node).is_connected()
    }

    async fn follow_raft(self: Arc<Self>) {
        let mut metrics = self.raft.server_metrics();
        let (mut known, mut announced) = (None, None);
        loop {
            let latest = {
                let metrics = metrics.borrow_watched();
                Some((metrics.current_leader, metrics.vote, metrics.membership_config.clone()))
            };
            if latest != known
                && let Some((leader, vote, stored)) = &latest
            {
                let cards = stored.membership().nodes().map(|(&id, card)| (id, card.clone())).collect();
                let view =
                    View { leader: *leader, vote: Some(*vote), cards, voters: stored.voter_ids().collect() };
                self.transport.set_members(&view.cards);
                if let Some(card) = leader.and_then(|leader| view.cards.get(&leader))
                    && announced.replace(*vote) != Some(*vote)
                    // The first view is the one from before the restart.
                    && known.is_some()
                {
                    tracing::info!("node {} leads the metadata", card.name);
                }
                self.view.send_replace(view);
                known = latest;
            }
            if metrics.changed().await.is_err() {
                break;
            }
        }
        if let Err(fatal) = self.raft.is_initialized().await {
            tracing::error!("the metadata store failed, so this node leaves the cluster: {fatal}");
            self.replica.lease.surrender();
            self.failure.send_replace(Some(fatal.to_string()));
            // With the listener closed, the others fail over at once.
            tokio::spawn(async move { self.tasks.stop().await });
        }
    }

    pub async fn failed(&self) -> String {
        let failure = self.failure.subscribe().wait_for(Option::is_some).await.map(|failure| failure.clone());
        failure.ok().flatten().unwrap_or_default()
    }

    pub fn status(&self) -> Status {
        let View { leader, cards, voters, .. } = self.view.borrow().clone();
        let describe = |(node, Card { name, address })| MemberStatus {
            node,
            name,
            address,
            voter: voters.contains(&node),
            connected: self.is_connected(node),
        };
        let mut members: Vec<_> = cards.into_iter().map(describe).collect();
        members.sort_by(|left, right| left.name.cmp(&right.name));
        Status { cluster: self.transport.identity.cluster().map(|founder| founder.0), leader, members }
    }

    /// Stops routing for good, and tells the others.
    pub async fn step_back(self: &Arc<Self>) {
        let stopping = self.replica.lease.is_surrendered();
        self.replica.lease.surrender();
        if !stopping {
            self.say_farewell().await;
        }
    }

    pub async fn shutdown(self: &Arc<Self>) {
        self.step_back().await;
        self.tasks.stop().await;
        self.transport.answer_queries(None);
        let _ = self.raft.shutdown().await;
        self.log_writer.ended().await;
    }

    async fn say_farewell(self: &Arc<Self>) {
        let view = self.view.borrow().clone();
        let others = view.cards.keys().filter(|&&node| node != self.id && self.is_connected(node));
        let others: Vec<_> = others.map(|&node| self.transport.peer(node)).collect();
        let voters = || others.iter().filter(|peer| view.voters.contains(&peer.id));
        if !is_majority(voters().count(), &view.voters) {
            return;
        }
        if view.leader == Some(self.id)
            && let Some(successor) = voters().max_by_key(|peer| peer.applied())
        {
            let _ = self.raft.trigger().transfer_leader(successor.id).await;
            let mut view = self.view.subscribe();
            let succeeded = view.wait_for(|view| view.leader.is_some_and(|leader| leader != self.id));
            let _ = timeout(FAREWELL_STEP, succeeded).await;
        }
        if !self.replica.progress.borrow().current {
            return;
        }
        let down = Command::NodeDown { node: self.id, boot: self.transport.identity.boot };
        if let Ok(Ok(_)) = timeout(FAREWELL_STEP, self.propose(down, false)).await {
            // A ping shows that this node has seen itself down, so nobody need wait out its lease.
            let pings = others.iter().map(|peer| peer.call(&self.transport, Bytes::new()));
            let _ = timeout(FAREWELL_STEP, join_all(pings)).await;
        }
    }
}
