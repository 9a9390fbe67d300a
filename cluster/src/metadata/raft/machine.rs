//! Applies committed entries to the ledger, and keeps its snapshot in a file.

use std::collections::BTreeSet;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use futures::{Stream, TryStreamExt};
use leveret_proto::NodeId;
use leveret_storage::meta::CheckedFile;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, StoredMembershipOf};
use openraft::{EntryPayload, LogIdOptionExt, RaftSnapshotBuilder};
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

use super::{LogId, Snapshot, Types, blocking, command_of};
use crate::metadata::ledger::Ledger;
use crate::metadata::state::{Changes, Command};
use crate::tasks::lock;

const MOST_QUICK_ENTRIES: usize = 256;
/// A snapshot waits for an entry for each so many bytes of the last one. An entry's share of the cost then stays
/// the same however many definitions there are.
const SNAPSHOT_BYTES_PER_ENTRY: u64 = 1000;

/// Is shown the ledger after each batch of entries.
pub(in crate::metadata) trait Audience: Send + Sync + 'static {
    /// `report_to` are the nodes that wait to hear that these entries were applied.
    fn publish(&self, applied: u64, ledger: &Ledger, changes: Changes, report_to: &BTreeSet<NodeId>);
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Image {
    meta: SnapshotMetaOf<Types>,
    ledger: Ledger,
}

/// Reads the position of a snapshot without building its ledger.
pub(super) fn parse_snapshot(text: String) -> io::Result<Snapshot> {
    #[derive(Deserialize)]
    struct Heading {
        meta: SnapshotMetaOf<Types>,
    }
    let Heading { meta } = serde_json::from_str(&text)?;
    Ok(Snapshot { meta, snapshot: text })
}

struct SnapshotFile {
    file: CheckedFile,
    last: Option<LogId>,
    next_due: Arc<AtomicU64>,
}

impl SnapshotFile {
    fn note(&mut self, last: Option<LogId>, bytes: usize) {
        self.last = last;
        self.next_due.store(last.next_index() + bytes as u64 / SNAPSHOT_BYTES_PER_ENTRY, Ordering::Relaxed);
    }

    /// A snapshot that was being built while a newer one was installed must not replace it.
    fn save(&mut self, last: Option<LogId>, text: &str) -> io::Result<()> {
        if last >= self.last {
            self.file.replace(text.as_bytes())?;
            self.note(last, text.len());
        }
        Ok(())
    }
}

pub(in crate::metadata) struct Machine {
    image: Image,
    snapshot: Arc<Mutex<SnapshotFile>>,
    /// A count of entries. It is apart from the file, whose lock is held throughout a write.
    next_snapshot_due: Arc<AtomicU64>,
    audience: Arc<dyn Audience>,
}

impl Machine {
    pub fn open(file: CheckedFile, audience: Arc<dyn Audience>) -> io::Result<Self> {
        let (image, bytes): (Image, _) = match file.read()? {
            Some(bytes) => {
                (serde_json::from_slice(&bytes).map_err(|error| file.damaged(error))?, bytes.len())
            }
            None => Default::default(),
        };
        let next_snapshot_due = Arc::<AtomicU64>::default();
        let mut snapshot = SnapshotFile { file, last: None, next_due: next_snapshot_due.clone() };
        snapshot.note(image.meta.last_log_id, bytes);
        let machine = Self { image, snapshot: Arc::new(snapshot.into()), next_snapshot_due, audience };
        machine.publish(Changes::everything(), &BTreeSet::new());
        Ok(machine)
    }

    fn apply_all(&mut self, entries: Vec<EntryResponder<Types>>) {
        let (mut changes, mut report_to, mut responders) = (Changes::default(), BTreeSet::new(), Vec::new());
        for (entry, responder) in entries {
            let Image { meta, ledger } = &mut self.image;
            meta.last_log_id = Some(entry.log_id);
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(request) => {
                    ledger.apply(entry.log_id.index + 1, &request, &mut changes);
                    report_to.extend(request.report.then_some(request.origin));
                }
                EntryPayload::Membership(membership) => {
                    meta.last_membership = StoredMembershipOf::<Types>::new(Some(entry.log_id), membership);
                }
            }
            responders.extend(responder);
        }
        self.publish(changes, &report_to);
        responders.into_iter().for_each(|responder| responder.send(()));
    }

    fn publish(&self, changes: Changes, report_to: &BTreeSet<NodeId>) {
        self.audience.publish(
            self.image.meta.last_log_id.next_index(),
            &self.image.ledger,
            changes,
            report_to,
        );
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = String;
    type SnapshotBuilder = Builder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        Ok((self.image.meta.last_log_id, self.image.meta.last_membership.clone()))
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let entries: Vec<_> = entries.try_collect().await?;
        let is_quick = |command: &Command| command.is_quick_to_apply(&self.image.ledger.state);
        if entries.len() <= MOST_QUICK_ENTRIES
            && entries.iter().filter_map(|(entry, _)| command_of(entry)).all(is_quick)
        {
            self.apply_all(entries);
        } else {
            // Another thread answers the peers meanwhile.
            block_in_place(|| self.apply_all(entries));
        }
        Ok(())
    }

    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<Builder> {
        let is_due =
            self.image.meta.last_log_id.next_index() >= self.next_snapshot_due.load(Ordering::Relaxed);
        if force || is_due { Some(self.get_snapshot_builder().await) } else { None }
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        Builder { image: self.image.clone(), snapshot: self.snapshot.clone() }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, text: String) -> io::Result<()> {
        let (snapshot, last) = (self.snapshot.clone(), meta.last_log_id);
        self.image = blocking(move || {
            let image = serde_json::from_str(&text)?;
            lock(&snapshot).save(last, &text).map(|()| image)
        })
        .await?;
        tracing::info!("caught up with the cluster's metadata from a snapshot");
        block_in_place(|| self.publish(Changes::everything(), &BTreeSet::new()));
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let snapshot = self.snapshot.clone();
        blocking(move || {
            let bytes = lock(&snapshot).file.read()?;
            bytes.map(|bytes| parse_snapshot(String::from_utf8(bytes).map_err(io::Error::other)?)).transpose()
        })
        .await
    }
}

pub(in crate::metadata) struct Builder {
    image: Image,
    snapshot: Arc<Mutex<SnapshotFile>>,
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = String;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let (image, snapshot) = (self.image.clone(), self.snapshot.clone());
        blocking(move || {
            let text = serde_json::to_string(&image)?;
            lock(&snapshot).save(image.meta.last_log_id, &text)?;
            Ok(Snapshot { meta: image.meta, snapshot: text })
        })
        .await
    }
}
