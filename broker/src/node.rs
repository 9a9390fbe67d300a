//! One running node: its part in the cluster, and the AMQP listener and dead-lettering on top of that.

use leveret_cluster::{Cluster, StartError, metadata};
use tokio::{net::TcpListener, task::AbortHandle};

use crate::{amqp::Listener, dead_letter};

/// Cheap to clone.
#[derive(Clone)]
pub struct Node {
    pub cluster: Cluster,
    amqp: Listener,
    dead_lettering: AbortHandle,
}

impl Node {
    /// Returns once the disk is read. Clients are let in when the node has joined its cluster.
    pub async fn start(config: metadata::Config, amqp: TcpListener) -> Result<Self, StartError> {
        let (cluster, dead_letters) = Cluster::start(config).await?;
        let dead_lettering = tokio::spawn(dead_letter::run(cluster.clone(), dead_letters)).abort_handle();
        Ok(Self { amqp: Listener::start(cluster.clone(), amqp), cluster, dead_lettering })
    }

    /// Whether the node has joined, is current and accepts AMQP clients.
    pub async fn is_ready(&self) -> bool {
        self.cluster.metadata.has_lease() && self.amqp.is_open()
    }

    /// Closes the clients' connections, hands queues over and leaves the cluster.
    pub async fn shutdown(&self) {
        self.amqp.stop().await;
        self.cluster.shutdown().await;
        self.dead_lettering.abort();
    }
}
