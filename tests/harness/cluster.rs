//! Nodes `n1`, `n2`, ... on ports and in a folder of their own.

use std::net::Ipv4Addr;
use std::ops::{Index, IndexMut};

use rustix::process::Signal;
use tempfile::TempDir;

use super::{Node, Ports, SECRET, Turn};

pub const TWO_COPIES: &str = r#"{"ha-mode":"exactly","ha-params":2}"#;

/// Indexed by a node's name. Dropping it kills the nodes, and prints their logs if the test failed.
pub struct Cluster {
    pub nodes: Vec<Node>,
    pub folder: TempDir,
    pub ports: Ports,
    _turn: Turn,
}

impl Cluster {
    /// With no node started yet.
    pub fn plan(size: usize) -> Self {
        let (_turn, ports, folder) = (Turn::take(), Ports::claim(), tempfile::tempdir().unwrap());
        let node = |index: usize| {
            let addresses = [0, 1, 2].map(|kind| (Ipv4Addr::LOCALHOST, ports.get(3 * index + kind)).into());
            let mut node = Node::new(format!("n{}", index + 1), folder.path().into(), addresses);
            // Several shards on some nodes and one on the others, whatever the machine.
            node.variables
                .push(("TOKIO_WORKER_THREADS", if index.is_multiple_of(2) { "6" } else { "2" }.into()));
            node
        };
        let mut cluster = Self { nodes: (0..size).map(node).collect(), folder, ports, _turn };
        if size > 1 {
            cluster.list_peers(size);
        }
        cluster
    }

    /// Makes the first nodes the founders. The others join them.
    pub fn list_peers(&mut self, founders: usize) {
        let peers: Vec<_> = self.nodes[..founders].iter().map(|node| node.cluster.to_string()).collect();
        for node in &mut self.nodes {
            node.variables.push(("LEVERET_PEERS", peers.join(",")));
            node.variables.push(("LEVERET_CLUSTER_SECRET", SECRET.into()));
        }
    }

    #[track_caller]
    pub fn start(size: usize) -> Self {
        let mut cluster = Self::plan(size);
        cluster.start_all();
        cluster
    }

    /// Three nodes that keep two copies of every queue.
    #[track_caller]
    pub fn mirrored() -> Self {
        let cluster = Self::start(3);
        cluster["n1"].set_policy("ha", "", TWO_COPIES);
        cluster
    }

    #[track_caller]
    pub fn start_all(&mut self) {
        self.nodes.iter_mut().for_each(Node::spawn);
        self.nodes.iter_mut().for_each(Node::await_ready);
    }

    /// All at the same moment.
    pub fn kill_all(&mut self) {
        self.nodes.iter_mut().for_each(Node::freeze);
        self.nodes.iter_mut().for_each(|node| node.signal(Signal::KILL));
        self.nodes.iter_mut().for_each(Node::kill);
    }

    pub fn names(&self) -> Vec<String> {
        self.nodes.iter().map(|node| node.name.clone()).collect()
    }
}

impl<Name: AsRef<str>> Index<Name> for Cluster {
    type Output = Node;

    fn index(&self, name: Name) -> &Node {
        self.nodes.iter().find(|node| node.name == name.as_ref()).expect("no such node")
    }
}

impl<Name: AsRef<str>> IndexMut<Name> for Cluster {
    fn index_mut(&mut self, name: Name) -> &mut Node {
        self.nodes.iter_mut().find(|node| node.name == name.as_ref()).expect("no such node")
    }
}
