//! openraft's storage, state machine and network, and its settings.

mod log_store;
mod machine;
mod network;

use std::io;
use std::sync::Arc;

use leveret_proto::NodeId;
use leveret_storage::meta::DataFolder;
use openraft::SnapshotPolicy;
use openraft::type_config::alias;

use super::ledger::Request;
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

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use openraft::StorageError;
    use openraft::testing::log::{StoreBuilder, Suite};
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

    #[tokio::test(flavor = "multi_thread")]
    async fn storage_passes_the_openraft_suite() {
        Suite::test_all(Fresh).await.unwrap();
    }
}
