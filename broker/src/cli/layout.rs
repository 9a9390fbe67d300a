//! The folder and ports of a cluster that runs on one machine.

use std::fs::{self, File, TryLockError};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

const LAYOUT_FILE: &str = "nodes.json";
const LOCK_FILE: &str = "running.lock";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    pub amqp: SocketAddr,
    pub http: SocketAddr,
    pub cluster: SocketAddr,
}

impl Node {
    pub fn listeners(&self) -> [(&'static str, SocketAddr); 3] {
        [("amqp", self.amqp), ("http", self.http), ("cluster", self.cluster)]
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    pub folder: PathBuf,
    pub nodes: Vec<Node>,
}

impl Layout {
    /// `first` holds the first node's AMQP, HTTP and cluster ports. The other nodes count up from them.
    pub fn new(folder: PathBuf, count: u16, first: [u16; 3]) -> Result<Self> {
        ensure!(
            first.iter().all(|&port| port > 0 && port.checked_add(count).is_some()),
            "a port is out of range"
        );
        let apart =
            [(0, 1), (0, 2), (1, 2)].iter().all(|&(one, other)| first[one].abs_diff(first[other]) >= count);
        ensure!(apart, "the AMQP, HTTP and cluster ports must be {count} or more apart, one for each node");
        let node = |index| {
            let [amqp, http, cluster] =
                first.map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port + index)));
            Node { name: format!("n{}", index + 1), amqp, http, cluster }
        };
        Ok(Self { folder, nodes: (0..count).map(node).collect() })
    }

    /// Uses `3 * count` ports in a row.
    pub fn from_port(folder: PathBuf, count: u16, first: u16) -> Result<Self> {
        Self::new(folder, count, [0, 1, 2].map(|kind| first.saturating_add(kind * count)))
    }

    /// Stays below the ports of outgoing connections, one of which could take a killed node's port.
    pub fn on_free_ports(folder: &Path, count: u16) -> Result<Self> {
        let is_free =
            |node: &Node| node.listeners().iter().all(|(_, address)| TcpListener::bind(address).is_ok());
        (0..100)
            .filter_map(|_| Self::from_port(folder.into(), count, rand::random_range(10_000..15_000)).ok())
            .find(|layout| layout.nodes.iter().all(is_free))
            .context("found no free ports between 10000 and 15000")
    }

    /// The layout that last ran in `folder`.
    pub fn load(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(LAYOUT_FILE);
        if !path.exists() {
            return Ok(None);
        }
        let read = || anyhow::Ok(serde_json::from_slice(&fs::read(&path)?)?);
        let nodes = read().with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Some(Self { folder: folder.into(), nodes }))
    }

    /// The layout of the cluster that runs in `folder` now.
    pub fn running(folder: &Path) -> Result<Option<Self>> {
        match File::open(folder.join(LOCK_FILE)).map(|file| file.try_lock_shared()) {
            Ok(Err(TryLockError::WouldBlock)) => Self::load(folder),
            _ => Ok(None),
        }
    }

    /// Marks the folder as running for as long as the returned file is open.
    pub fn lock(&self) -> Result<File> {
        let folder = self.folder.display();
        let file = fs::create_dir_all(&self.folder)
            .and_then(|()| File::create(self.folder.join(LOCK_FILE)))
            .with_context(|| format!("cannot write to {folder}"))?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("a cluster already runs in {folder}"),
            locked => locked.map(|()| file).with_context(|| format!("cannot lock {folder}")),
        }
    }

    pub fn save(&self) -> Result<()> {
        let draft = self.folder.join("nodes.draft");
        fs::write(&draft, serde_json::to_vec_pretty(&self.nodes)?)?;
        Ok(fs::rename(draft, self.folder.join(LAYOUT_FILE))?)
    }

    pub fn index_of(&self, name: &str) -> Result<usize> {
        let position = self.nodes.iter().position(|node| node.name == name);
        position
            .with_context(|| format!("there is no node {name}; the nodes are n1 to n{}", self.nodes.len()))
    }

    /// The value of `--peers`.
    pub fn peers(&self) -> String {
        self.nodes.iter().map(|node| node.cluster.to_string()).collect::<Vec<_>>().join(",")
    }

    pub fn data_dir(&self, node: usize) -> PathBuf {
        self.folder.join(&self.nodes[node].name)
    }

    /// A file about a node, such as its `log` or `pid`, beside its data.
    pub fn file(&self, node: usize, extension: &str) -> PathBuf {
        self.data_dir(node).with_extension(extension)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cluster_is_found_only_while_it_holds_the_lock() {
        let folder = tempfile::tempdir().unwrap();
        let layout = Layout::new(folder.path().into(), 3, [5672, 15672, 25672]).unwrap();
        let lock = layout.lock().unwrap();
        layout.save().unwrap();
        assert_eq!(Layout::running(folder.path()).unwrap().as_ref(), Some(&layout));
        assert!(layout.lock().is_err());
        lock.unlock().unwrap();
        assert_eq!(Layout::running(folder.path()).unwrap(), None);
    }

    #[test]
    fn ports_that_overlap_or_overflow_are_refused() {
        assert!(Layout::new(PathBuf::new(), 3, [5672, 5674, 25672]).is_err());
        assert!(Layout::new(PathBuf::new(), 3, [5672, 15672, 65534]).is_err());
    }
}
