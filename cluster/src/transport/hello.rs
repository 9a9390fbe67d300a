//! Who is calling whom: every request and response names its sender, its cluster and its receiver.

use std::collections::HashMap;
use std::io;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use leveret_proto::NodeId;
use leveret_proto::control::Hello;
use leveret_storage::meta::{CheckedFile, DataFolder};
use prost::Message;
use tonic::metadata::{MetadataMap, MetadataValue};

use super::Card;
use crate::tasks::lock;

const PROTOCOL: u32 = 2;
const HEADER: &str = "leveret-hello-bin";
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(30);
const MAX_COMPLAINTS: usize = 256;

pub(crate) struct Identity {
    pub node: NodeId,
    pub boot: u64,
    pub card: Card,
    cluster: AtomicU64,
    cluster_file: Mutex<CheckedFile>,
}

impl Identity {
    pub fn load(folder: &DataFolder, card: Card) -> io::Result<Self> {
        let file = folder.cluster_file();
        let cluster = match file.read()? {
            Some(bytes) => u64::from_le_bytes(bytes.try_into().map_err(|_| file.damaged("wrong length"))?),
            None => 0,
        };
        let (node, boot) = (folder.node(), folder.boot());
        Ok(Self { node, boot, card, cluster: cluster.into(), cluster_file: Mutex::new(file) })
    }

    /// A cluster goes by the id of its founder.
    pub fn cluster(&self) -> Option<NodeId> {
        Some(NodeId(self.cluster.load(Ordering::Acquire))).filter(|founder| founder.0 != 0)
    }

    /// Binds an empty node to a cluster for good, and says whether this node now belongs to that one.
    /// It blocks for one sync, once in a data folder's life.
    pub fn enter(&self, cluster: NodeId) -> io::Result<bool> {
        let file = lock(&self.cluster_file);
        if self.cluster().is_none() {
            file.replace(&cluster.0.to_le_bytes())?;
            self.cluster.store(cluster.0, Ordering::Release);
        }
        Ok(self.cluster() == Some(cluster))
    }

    fn hello(&self, to: Option<NodeId>) -> Hello {
        Hello {
            protocol: PROTOCOL,
            cluster: self.cluster.load(Ordering::Acquire),
            node: self.node.0,
            boot: self.boot,
            name: self.card.name.clone(),
            address: self.card.address.clone(),
            to: to.map_or(0, |to| to.0),
        }
    }

    pub(super) fn sign(&self, headers: &mut MetadataMap, to: Option<NodeId>) {
        headers.insert_bin(HEADER, MetadataValue::from_bytes(&self.hello(to).encode_to_vec()));
    }

    pub(super) fn verify(&self, headers: &MetadataMap) -> Result<Hello, String> {
        let bytes = headers.get_bin(HEADER).and_then(|value| value.to_bytes().ok());
        let theirs =
            bytes.and_then(|bytes| Hello::decode(bytes).ok()).ok_or("the peer did not say who it is")?;
        check(&self.hello(None), &theirs).map(|()| theirs)
    }
}

/// The reasons read the same in the logs of both sides.
fn check(ours: &Hello, theirs: &Hello) -> Result<(), String> {
    let (us, them) = (&ours.name, &theirs.name);
    if ours.protocol != theirs.protocol {
        Err(format!("{us} speaks peer protocol {} and {them} speaks {}", ours.protocol, theirs.protocol))
    } else if ours.cluster != theirs.cluster && ours.cluster != 0 && theirs.cluster != 0 {
        Err(format!("{us} and {them} belong to different clusters"))
    } else if theirs.to != 0 && theirs.to != ours.node {
        Err(format!("{us} at {} does not have the data folder that {them} expects there", ours.address))
    } else {
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct Complaints {
    logged_at: Mutex<HashMap<String, Instant>>,
}

impl Complaints {
    pub fn log(&self, complaint: String) {
        let mut logged_at = lock(&self.logged_at);
        logged_at.retain(|_, at| at.elapsed() < COMPLAINT_INTERVAL);
        if logged_at.len() < MAX_COMPLAINTS && !logged_at.contains_key(&complaint) {
            tracing::warn!(target: "leveret_cluster", "{complaint}");
            logged_at.insert(complaint, Instant::now());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn call_for_another_protocol_cluster_or_member_is_refused() {
        let ours = Hello { protocol: PROTOCOL, cluster: 5, node: 1, ..Hello::default() };
        let theirs = || Hello { node: 2, to: 1, ..ours.clone() };
        assert_eq!(check(&ours, &theirs()), Ok(()));
        assert_eq!(check(&ours, &Hello { cluster: 0, to: 0, ..theirs() }), Ok(()));
        assert!(check(&ours, &Hello { protocol: 99, ..theirs() }).unwrap_err().contains("protocol"));
        assert!(check(&ours, &Hello { cluster: 6, ..theirs() }).unwrap_err().contains("different clusters"));
        assert!(check(&ours, &Hello { to: 3, ..theirs() }).unwrap_err().contains("data folder"));
    }
}
