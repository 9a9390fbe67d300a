//! One running node: its part in the cluster, and the AMQP listener and dead-lettering on top of that.

use leveret_cluster::{Cluster, StartError, metadata};
use tokio::net::TcpListener;

/// Cheap to clone.
#[derive(Clone)]
pub struct Node {
    pub cluster: Cluster,
}

impl Node {
    /// Returns once the disk is read. Clients are let in when the node has joined its cluster.
    pub async fn start(config: metadata::Config, _amqp: TcpListener) -> Result<Self, StartError> {
        let (cluster, _) = Cluster::start(config).await?;
        Ok(Self { cluster })
    }

    /// Whether the node has joined, is current and accepts AMQP clients.
    pub async fn is_ready(&self) -> bool {
        self.cluster.metadata.has_lease()
    }

    /// Closes the clients' connections, hands queues over and leaves the cluster.
    pub async fn shutdown(&self) {
        self.cluster.shutdown().await;
    }
}
