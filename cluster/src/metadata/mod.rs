//! The cluster's definitions and members, agreed through one Raft group and held in memory on every node.
//!
//! `state` says what the entries mean. Everything else here gets them agreed, applied and seen.

mod admission;
mod calls;
mod failover;
mod joining;
mod lease;
mod ledger;
mod node;
mod proposals;
mod raft;
mod removal;
mod replica;
pub mod state;
mod thread;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use leveret_proto::NodeId;
pub use leveret_storage::meta::{DataFolder, FolderError, SetAside};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::figures::Vitals;
use crate::transport::{LinkHandler, Transport};
use node::Node;
use state::{Changes, Command, Refusal, State, Traits};
pub use thread::start_thread;

pub const MIN_SECRET_CHARACTERS: usize = 32;

pub struct Config {
    pub node_name: String,
    pub traits: Traits,
    /// The metadata keeps its clone, and so the lock, until `shutdown` returns.
    pub folder: DataFolder,
    pub listener: std::net::TcpListener,
    /// The `host:port` at which the other nodes reach `listener`.
    pub advertise: String,
    /// The first members, this one included; or, for a later node, any members.
    pub peers: Vec<String>,
    /// Required with peers. A node that has none accepts no peer.
    pub secret: Option<String>,
    /// The first entry of a new cluster.
    pub found: Command,
    /// Where to dial instead, by a peer's advertised address or by its name.
    pub dial_overrides: HashMap<String, String>,
}

/// Follows the state as it changes.
pub trait Observer: Send + Sync + 'static {
    /// Called in order, before `Metadata::state` returns this state, and must not block.
    ///
    /// Replayed history is skipped: the first call comes once this node is up in its present boot, and
    /// has `Changes::everything()`.
    fn applied(&self, state: &Arc<State>, changes: &Changes);
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("a node with peers needs a cluster secret")]
    NoSecret,
    #[error("the cluster secret must have {MIN_SECRET_CHARACTERS} characters or more")]
    ShortSecret,
    #[error("'{0}' is not a cluster address: expected HOST:PORT")]
    BadAddress(String),
    #[error("other nodes cannot dial {0}: advertise an address that they can reach")]
    WildcardAddress(String),
    #[error("cannot start the metadata store: {0}")]
    Io(#[from] io::Error),
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Refused(Refusal),
    /// The command may still take effect later, but at most once.
    #[error("a majority of the cluster's nodes cannot be reached")]
    Unavailable,
}

/// The Raft group as this node sees it.
#[derive(Clone, Debug)]
pub struct Status {
    /// `None` until this node has founded or entered a cluster.
    pub cluster: Option<u64>,
    pub leader: Option<NodeId>,
    /// In order of name.
    pub members: Vec<MemberStatus>,
}

#[derive(Clone, Debug)]
pub struct MemberStatus {
    pub node: NodeId,
    pub name: String,
    pub address: String,
    /// Otherwise a learner.
    pub voter: bool,
    /// Whether this node has a control session to it. True of itself.
    pub connected: bool,
}

/// A handle to this node's metadata. Its tasks run until `shutdown`, or until their runtime ends.
#[derive(Clone)]
pub struct Metadata(Arc<Node>);

impl Metadata {
    /// Returns once the log is open. Forming or joining the cluster goes on in the background.
    /// `thread` is from `start_thread`. Data links and queries stay on the caller's runtime.
    pub async fn start(
        config: Config,
        thread: &Handle,
        observer: Arc<dyn Observer>,
        links: Arc<dyn LinkHandler>,
    ) -> Result<Self, StartError> {
        config.check()?;
        let start = thread.spawn(Node::start(config, observer, links, Handle::current()));
        Ok(Self(AbortOnDropHandle::new(start).await.map_err(io::Error::from)??))
    }

    /// Takes no lock. Empty until the observer's first call.
    pub fn state(&self) -> Arc<State> {
        self.0.replica.state.load_full()
    }

    /// Ticks after each new state has become visible.
    pub fn changed(&self) -> watch::Receiver<()> {
        self.0.replica.changed.subscribe()
    }

    /// Like `changed`, but only for members, users and which vhosts there are.
    pub fn roster_changed(&self) -> watch::Receiver<()> {
        self.0.replica.roster_changed.subscribe()
    }

    /// Commits a command, exactly once, and returns when this node has applied it.
    pub async fn propose(&self, command: Command) -> Result<(), Error> {
        let node = self.0.clone();
        self.on_own_thread(async move { node.propose_when_current(command, false).await.map(drop) }).await
    }

    /// Like `propose`, and on success also waits until every node that still routes has applied it.
    pub async fn change(&self, command: Command) -> Result<(), Error> {
        let node = self.0.clone();
        self.on_own_thread(async move {
            let applied = node.propose_when_current(command, true).await?;
            node.wait_for_routers(applied, false).await;
            Ok(())
        })
        .await
    }

    /// The caller's thread is then woken once, and not at each step.
    async fn on_own_thread(
        &self,
        work: impl Future<Output = Result<(), Error>> + Send + 'static,
    ) -> Result<(), Error> {
        AbortOnDropHandle::new(self.0.tasks.runtime.spawn(work)).await.unwrap_or(Err(Error::Unavailable))
    }

    /// Waits until every node that still routes has applied all that this one has.
    pub async fn barrier(&self) {
        self.0.wait_for_routers(self.0.replica.applied(), true).await;
    }

    /// Whether this node may route now. Ask this first, then read `state`.
    pub fn has_lease(&self) -> bool {
        self.0.replica.lease.is_held()
    }

    pub async fn wait_for_lease(&self) {
        self.0.replica.lease.wait().await;
    }

    pub(crate) fn transport(&self) -> &Arc<Transport> {
        &self.0.transport
    }

    /// The Raft group's part of the node's vitals.
    pub(crate) fn vitals(&self) -> Vitals {
        let (leader, vote) = self.0.leadership();
        Vitals {
            raft_term: vote.map_or(0, |vote| vote.leader_id.term),
            raft_applied: self.0.replica.applied(),
            raft_leader: leader == Some(self.0.id),
            ..Vitals::default()
        }
    }

    pub fn status(&self) -> Status {
        self.0.status()
    }

    /// Whether this node is in no cluster, or in one of its own.
    pub async fn has_no_peers(&self) -> bool {
        let members = self.0.raft.with_raft_state(|state| state.membership_state.effective().nodes().count());
        members.await.is_ok_and(|count| count <= 1)
    }

    /// Removes a member that is down, for good. Queues that only it had stay down.
    pub async fn forget(&self, node: NodeId) -> Result<(), String> {
        self.0.forget(node).await
    }

    /// Removes this node. Only `shutdown` may follow.
    pub async fn leave(&self) -> Result<(), String> {
        self.0.step_back().await;
        self.0.forget(self.0.id).await
    }

    /// For when a majority is lost for good: forgets these, which must be just those out of reach.
    pub async fn rebuild(&self, lost: impl IntoIterator<Item = NodeId>) -> Result<(), String> {
        self.0.rebuild(lost.into_iter().collect()).await
    }

    /// Resolves, with the cause, if the log or a snapshot cannot be written. The node has then left
    /// the cluster, and only a new start brings it back.
    pub async fn failed(&self) -> String {
        self.0.failed().await
    }

    /// Gives up the lease, hands over the Raft leadership, commits this node's `NodeDown` if a majority
    /// remains, and closes the links, the listener and the log.
    pub async fn shutdown(&self) {
        self.0.shutdown().await;
    }
}

impl Config {
    fn check(&self) -> Result<(), StartError> {
        match &self.secret {
            None if !self.peers.is_empty() => return Err(StartError::NoSecret),
            Some(secret) if secret.chars().count() < MIN_SECRET_CHARACTERS => {
                return Err(StartError::ShortSecret);
            }
            _ => {}
        }
        for address in self.peers.iter().chain([&self.advertise]).chain(self.dial_overrides.values()) {
            if !address
                .rsplit_once(':')
                .is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok())
            {
                return Err(StartError::BadAddress(address.clone()));
            }
        }
        let wildcard =
            self.advertise.parse().is_ok_and(|address: std::net::SocketAddr| address.ip().is_unspecified());
        if wildcard && !self.peers.is_empty() {
            return Err(StartError::WildcardAddress(self.advertise.clone()));
        }
        Ok(())
    }
}
