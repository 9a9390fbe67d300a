//! One running node: its part in the cluster, and the AMQP listeners and dead-lettering on top of that.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use anyhow::Result;
use leveret_cluster::{Cluster, metadata, metadata::state::Name};
use leveret_proto::amqp::AmqpError;
use tokio::task::JoinSet;

use crate::{
    alarms::Alarms,
    amqp::{Direct, Listener},
    dead_letter,
    door::Door,
    host::Host,
    lock,
    metrics::Surveyor,
    queries,
    quota::Quotas,
    registry::Registry,
};

/// Cheap to clone.
#[derive(Clone)]
pub struct Node {
    pub cluster: Cluster,
    pub registry: Arc<Registry>,
    /// The process's: they outlast the node.
    pub alarms: Arc<Alarms>,
    /// All of the process's, by RabbitMQ's name for the protocol.
    pub listeners: Arc<[(&'static str, SocketAddr)]>,
    pub(crate) quotas: Arc<Quotas>,
    pub surveyor: Arc<Surveyor>,
    /// Asks the host to stop this node and start it again.
    pub(crate) restart: Arc<tokio::sync::Notify>,
    amqp: Listener,
    tasks: Arc<Mutex<JoinSet<()>>>,
}

impl Node {
    /// Returns once the disk is read. Clients are let in when the node has joined its cluster.
    pub async fn start(host: &Host, config: metadata::Config, doors: Vec<Door>) -> Result<Self> {
        let mut listeners = vec![("clustering", config.listener.local_addr()?)];
        for door in &doors {
            listeners
                .push((if door.tls.is_some() { "amqp/ssl" } else { "amqp" }, door.listener.local_addr()?));
        }
        listeners.extend(lock(&host.web_listeners).iter());
        let described: Vec<_> =
            listeners.iter().map(|(protocol, address)| format!("{protocol} on {address}")).collect();
        tracing::info!("listening for {}", described.join(", "));
        let (cluster, dead_letters) = Cluster::start(config, &host.metadata_thread).await?;
        let (registry, quotas) = (Arc::<Registry>::default(), Arc::<Quotas>::default());
        let listeners = Arc::<[_]>::from(listeners);
        let node = Self {
            surveyor: Surveyor::new(
                cluster.clone(),
                registry.clone(),
                host.alarms.clone(),
                listeners.clone(),
            ),
            amqp: Listener::start(host, cluster.clone(), registry.clone(), quotas.clone(), doors),
            cluster,
            registry,
            quotas,
            alarms: host.alarms.clone(),
            listeners,
            restart: Arc::default(),
            tasks: Arc::default(),
        };
        node.spawn(dead_letter::run(node.cluster.clone(), dead_letters));
        node.spawn(node.alarms.clone().spread(node.cluster.clone()));
        node.spawn(node.surveyor.clone().keep_sampling());
        queries::serve(&node);
        Ok(node)
    }

    pub fn cluster_name(&self) -> String {
        self.amqp.shared.cluster_name()
    }

    pub(crate) async fn connect(
        &self,
        user: Name,
        vhost: Name,
        peer: SocketAddr,
    ) -> Result<Direct, AmqpError> {
        Direct::open(self.amqp.shared.clone(), user, vhost, peer).await
    }

    /// The task ends with the node.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        lock(&self.tasks).spawn(task);
    }

    /// Whether the node has joined, is current and accepts AMQP clients.
    pub fn is_ready(&self) -> bool {
        self.cluster.metadata.has_lease() && self.amqp.is_open()
    }

    /// Closes the clients' connections, hands queues over and leaves the cluster.
    pub(crate) async fn shutdown(&self) {
        self.amqp.stop().await;
        self.cluster.shutdown().await;
        let mut tasks = std::mem::take(&mut *lock(&self.tasks));
        tasks.shutdown().await;
    }
}
