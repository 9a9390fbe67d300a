//! openraft's storage, state machine and network, and its settings.

mod log_store;
mod machine;
mod network;

use std::io;
use std::sync::Arc;

use leveret_proto::NodeId;
use leveret_storage::meta::DataFolder;
use openraft::type_config::alias;
use openraft::{EntryPayload, SnapshotPolicy};

use super::ledger::Request;
use super::state::Command;
use crate::transport::{Card, Transport};
use log_store::LogStore;
pub(super) use log_store::LogWriter;
pub(super) use machine::Audience;
use machine::Machine;
pub(super) use network::IncomingSnapshot;

openraft::declare_raft_types!(pub(super) Types: D = Request, R = (), NodeId = NodeId, Node = Card);

pub(super) type Raft = openraft::Raft<Types, Machine>;
pub(super) type Vote = alias::VoteOf<Types>;
pub(super) type LogId = alias::LogIdOf<Types>;
pub(super) type Membership = openraft::Membership<NodeId, Card>;
pub(super) type Entry = alias::EntryOf<Types>;
/// Its data is the JSON that the snapshot file holds.
type Snapshot = alias::SnapshotOf<Types, String>;

pub(super) async fn start(
    folder: DataFolder,
    transport: Arc<Transport>,
    audience: Arc<dyn Audience>,
) -> io::Result<(Raft, LogWriter)> {
    let node = folder.node();
    let open =
        move || io::Result::Ok((LogStore::open(&folder)?, Machine::open(folder.snapshot_file(), audience)?));
    let ((log, writer), machine) = blocking(open).await?;
    let config = settings().validate().map_err(io::Error::other)?;
    let raft = Raft::new(node, Arc::new(config), network::Network(transport), log, machine).await;
    Ok((raft.map_err(io::Error::other)?, writer))
}

fn settings() -> openraft::Config {
    openraft::Config {
        // These timers are the fallback. A dead leader is normally replaced by a takeover.
        election_timeout_min: 500,
        election_timeout_max: 900,
        enable_pre_vote: Some(true),
        // A restarted leader would campaign without a pre-vote, and depose its successor.
        enable_leader_restore: Some(false),
        // Lease renewals already cause heartbeats, so the periodic ones are mostly skipped.
        heartbeat_interval: 250,
        heartbeat_min_interval: Some(200),
        backoff: Some("10ms 20ms ...50ms".to_owned()),
        broadcast_submitted_on_append: Some(true),
        snapshot_policy: SnapshotPolicy::LogsSinceLast(5000),
        max_in_snapshot_log_to_keep: 1000,
        install_snapshot_timeout: 120_000,
        // Otherwise a follower that was restored from a backup makes the leader panic.
        allow_log_reversion: Some(true),
        ..openraft::Config::default()
    }
}

fn command_of(entry: &Entry) -> Option<&Command> {
    match &entry.payload {
        EntryPayload::Normal(request) => Some(&request.command),
        EntryPayload::Blank | EntryPayload::Membership(_) => None,
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use leveret_proto::QueueId;
    use openraft::storage::{IOFlushed, RaftLogStorage, RaftStateMachine};
    use openraft::testing::log::{StoreBuilder, Suite};
    use openraft::{RaftLogReader, RaftSnapshotBuilder, StorageError};
    use tempfile::TempDir;

    use super::*;
    use crate::metadata::ledger::Ledger;
    use crate::metadata::state::Changes;

    struct Fresh;

    impl Audience for Fresh {
        fn publish(&self, _: u64, _: &Ledger, _: Changes, _: &BTreeSet<NodeId>) {}
    }

    impl StoreBuilder<Types, LogStore, Machine, TempDir> for Fresh {
        async fn build(&self) -> Result<(TempDir, LogStore, Machine), StorageError<Types>> {
            let root = tempfile::tempdir().unwrap();
            let folder = DataFolder::open(root.path()).unwrap();
            let machine = Machine::open(folder.snapshot_file(), Arc::new(Fresh)).unwrap();
            Ok((root, LogStore::open(&folder).unwrap().0, machine))
        }
    }

    fn entry(index: u64, command: Command) -> Entry {
        let request = Request {
            origin: NodeId(1),
            boot: 1,
            sequence: index,
            floor: index,
            report: false,
            command: command.into(),
        };
        Entry {
            log_id: LogId::new(alias::LeaderIdOf::<Types> { term: 1, node_id: NodeId(1) }, index),
            payload: EntryPayload::Normal(request),
        }
    }

    fn deletion(queues: u64) -> Command {
        Command::DeleteQueues { queues: (0..queues).map(QueueId).collect() }
    }

    #[tokio::test]
    async fn batch_for_a_follower_ends_with_its_first_large_entry() {
        let (_root, mut log, _) = Fresh.build().await.unwrap();
        let entries = (0..).zip([1, 1, 500, 500, 1, 1]).map(|(index, queues)| entry(index, deletion(queues)));
        log.append(entries, IOFlushed::noop()).await.unwrap();
        let mut reader = log.get_log_reader().await;
        for (start, end, expected) in [(0, 6, 0..3), (0, 2, 0..2), (3, 6, 3..4), (4, 6, 4..6)] {
            let batch = reader.limited_get_log_entries(start, end).await.unwrap();
            assert!(batch.iter().map(|entry| entry.log_id.index).eq(expected), "from {start}");
        }
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn large_state_waits_longer_for_its_next_snapshot_also_after_a_restart() {
        let root = tempfile::tempdir().unwrap();
        let folder = DataFolder::open(root.path()).unwrap();
        let open = || Machine::open(folder.snapshot_file(), Arc::new(Fresh)).unwrap();
        let apply = async |machine: &mut Machine, index, command| {
            machine.apply(futures::stream::iter([Ok((entry(index, command), None))])).await.unwrap();
            machine.try_create_snapshot_builder(false).await
        };
        let (mut machine, large) = (open(), Command::AddVhost { name: "v".repeat(100_000).into() });
        apply(&mut machine, 0, large).await.unwrap().build_snapshot().await.unwrap();
        for mut machine in [machine, open()] {
            assert!(apply(&mut machine, 90, deletion(1)).await.is_none());
            assert!(machine.try_create_snapshot_builder(true).await.is_some());
            assert!(apply(&mut machine, 110, deletion(1)).await.is_some());
        }
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn storage_passes_the_openraft_suite() {
        Suite::test_all(Fresh).await.unwrap();
    }
}
