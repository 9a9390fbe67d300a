//! What lasts as long as the process: the settings, the alarms, and a node that can stop and start again.

use std::{io::Read, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use leveret_cluster::metadata::{self, DataFolder, MIN_SECRET_CHARACTERS, state::Command};
use tokio::{
    runtime::Handle,
    sync::{Mutex, MutexGuard, watch},
};
use tracing::{error, info, warn};

use crate::{
    alarms::{Alarms, allocator},
    auth::{self, Gatekeeper},
    config::{self, Listen, Secret, Settings},
    door::{self, Door, Tls},
    lock,
    node::Node,
};

const PROBE_BYTES: u64 = 16 << 20;
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

pub struct Host {
    pub name: String,
    pub data_dir: PathBuf,
    pub settings: Arc<Settings>,
    pub alarms: Arc<Alarms>,
    pub gatekeeper: Arc<Gatekeeper>,
    pub(crate) metadata_thread: tokio::runtime::Handle,
    secret: Option<String>,
    tls: Option<Arc<Tls>>,
    https_tls: Option<Arc<Tls>>,
    /// Those that stay open while the node is stopped.
    pub(crate) web_listeners: std::sync::Mutex<Vec<(&'static str, SocketAddr)>>,
    node: watch::Sender<Option<Node>>,
    /// Held throughout a start or a stop.
    intent: Mutex<Intent>,
}

pub(crate) struct Intent {
    pub peers: Vec<String>,
    /// Why the node has stopped by itself, until it is started or stopped on purpose.
    failure: Option<String>,
}

impl Host {
    /// Reads the secret and the certificates, and starts nothing.
    pub fn new(settings: Settings, metadata_thread: tokio::runtime::Handle) -> Result<Arc<Self>> {
        let data_dir = settings.data_dir.clone().map_or_else(config::default_data_dir, Ok)?;
        let secret = settings.secret.as_ref().map(Secret::read).transpose()?;
        ensure!(
            secret
                .as_ref()
                .map_or(settings.peers.is_empty(), |secret| secret.chars().count() >= MIN_SECRET_CHARACTERS),
            "a cluster needs a secret of {MIN_SECRET_CHARACTERS} characters or more, the same on every node: \
             set LEVERET_CLUSTER_SECRET or --cluster-secret-file"
        );
        let mut https_tls = settings.https_tls.clone();
        if https_tls.certificate.is_none() {
            (https_tls.certificate, https_tls.key) =
                (settings.tls.certificate.clone(), settings.tls.key.clone());
            https_tls.authorities = https_tls.authorities.or(settings.tls.authorities.clone());
        }
        let host = Self {
            name: settings.node_name.clone().unwrap_or_else(config::host_name),
            alarms: Alarms::new(settings.watermarks, data_dir.clone()).into(),
            data_dir,
            gatekeeper: Gatekeeper::new(settings.loopback_users.clone()).into(),
            metadata_thread,
            secret,
            tls: (!settings.amqp_tls.is_empty())
                .then(|| Tls::load("ssl_options", &settings.tls))
                .transpose()?,
            https_tls: settings.https.map(|_| Tls::load("management.ssl", &https_tls)).transpose()?,
            web_listeners: Default::default(),
            node: watch::Sender::new(None),
            intent: Mutex::new(Intent { peers: settings.peers.clone(), failure: None }),
            settings: settings.into(),
        };
        Ok(host.into())
    }

    /// A listener that stays open while the node is stopped. Call it before the node starts.
    pub fn open_web_door(&self, protocol: &'static str, at: &Listen, setting: &str) -> Result<Door> {
        let listener = door::listen(self.settings.address(at), setting)?;
        lock(&self.web_listeners).push((protocol, listener.local_addr()?));
        let tls = self.https_tls.clone().filter(|_| protocol == "https");
        Ok(Door { listener, tls, proxied: false, patience: self.settings.tls_handshake_timeout })
    }

    /// `None` while it is stopped. Keep it no longer than a request takes: it pins a stopped node's memory.
    pub fn node(&self) -> Option<Node> {
        self.node.borrow().clone()
    }

    /// Starts the node unless it runs, and returns once its disk is read. `peers` replace those of the
    /// settings until the process ends.
    pub async fn start_app(self: &Arc<Self>, peers: Option<Vec<String>>) -> Result<Node> {
        let host = self.clone();
        // In a task of its own, which a caller that gives up cannot cut short.
        let start = tokio::spawn(async move {
            let mut intent = host.intent.lock().await;
            if let Some(peers) = peers {
                intent.peers = peers;
            }
            host.start(&mut intent).await
        });
        start.await?
    }

    /// Closes the clients, hands queues over, and releases the data folder and all listeners but HTTP's.
    /// Returns the cause if the node had failed before.
    pub async fn stop_app(self: &Arc<Self>) -> Option<String> {
        let host = self.clone();
        let stop = tokio::spawn(async move {
            let mut intent = host.intent.lock().await;
            host.stop().await;
            intent.failure.take()
        });
        stop.await.unwrap_or_default()
    }

    pub(crate) async fn start(&self, intent: &mut Intent) -> Result<Node> {
        if let Some(node) = self.node() {
            return Ok(node);
        }
        let settings = &self.settings;
        let plain = settings.amqp.values().map(|at| (at, None, "--amqp-listen"));
        let secure = settings.amqp_tls.values().map(|at| (at, self.tls.clone(), "--amqps-listen"));
        let mut doors = Vec::new();
        for (at, tls, setting) in plain.chain(secure) {
            let listener = door::listen(settings.address(at), setting)?;
            doors.push(Door {
                listener,
                tls,
                proxied: settings.proxy_protocol,
                patience: settings.tls_handshake_timeout,
            });
        }
        let node = self.launch(intent, doors).await?;
        self.node.send_replace(Some(node.clone()));
        intent.failure = None;
        Ok(node)
    }

    pub(crate) async fn launch(&self, intent: &Intent, doors: Vec<Door>) -> Result<Node> {
        let (settings, folder) = (&self.settings, DataFolder::open(&self.data_dir)?);
        let listener = door::listen(settings.address(&settings.cluster), "--cluster-listen")?.into_std()?;
        let cluster = listener.local_addr()?;
        let config = metadata::Config {
            node_name: self.name.clone(),
            traits: settings.traits.clone(),
            folder,
            listener,
            advertise: settings.advertise.clone().unwrap_or_else(|| cluster.to_string()),
            peers: intent.peers.clone(),
            secret: self.secret.clone(),
            found: Command::Found {
                user: settings.default_user.as_str().into(),
                password_hash: auth::hash_password(settings.default_password.as_bytes()),
                vhost: settings.default_vhost.as_str().into(),
            },
            dial_overrides: settings.dial.clone(),
        };
        Node::start(self, config, doors).await
    }

    /// Keeps the node stopped until the guard is dropped.
    pub(crate) async fn while_stopped(&self) -> Result<MutexGuard<'_, Intent>> {
        let intent = self.intent.lock().await;
        ensure!(self.node().is_none(), "the node is running: use stop_app first");
        Ok(intent)
    }

    pub(crate) fn has_secret(&self) -> bool {
        self.secret.is_some()
    }

    pub(crate) async fn stop(&self) {
        if let Some(node) = self.node.send_replace(None) {
            node.shutdown().await;
            drop(node);
            allocator::return_free_memory(&Handle::current());
            info!("stopped");
        }
    }

    /// Stops a node whose disk has failed, and starts it again once the disk takes writes. Also carries
    /// out restarts. Never returns.
    pub async fn supervise(&self) {
        let mut nodes = self.node.subscribe();
        loop {
            let node = nodes.borrow_and_update().clone();
            let ending = async move {
                let node = node?;
                tokio::select! {
                    cause = node.cluster.failed() => Some(Some(cause)),
                    () = node.restart.notified() => Some(None),
                }
            };
            let cause = tokio::select! {
                biased;
                _ = nodes.changed() => continue,
                Some(cause) = ending => cause,
            };
            let mut intent = self.intent.lock().await;
            if nodes.has_changed().unwrap_or(true) {
                continue;
            }
            let Some(cause) = cause else {
                self.stop().await;
                if let Err(error) = self.start(&mut intent).await {
                    error!("cannot start again: {error:#}");
                }
                continue;
            };
            error!(cause, "stopping, since this node can no longer keep its data safe");
            self.stop().await;
            intent.failure = Some(cause);
            drop(intent);
            self.recover().await;
        }
    }

    /// Meanwhile the health check fails, and the node's mirrored queues are served by the other nodes.
    async fn recover(&self) {
        warn!("waiting until {} MiB can be written to the data folder", PROBE_BYTES >> 20);
        loop {
            tokio::time::sleep(PROBE_INTERVAL).await;
            let writable = self.probe_disk().await.is_ok();
            let mut intent = self.intent.lock().await;
            if intent.failure.is_none() {
                return;
            }
            if writable {
                info!("the disk takes writes again: recovering");
                match self.start(&mut intent).await.context("cannot start again") {
                    Ok(_) => return,
                    Err(error) => error!("{error:#}"),
                }
            }
        }
    }

    async fn probe_disk(&self) -> std::io::Result<()> {
        let folder = self.data_dir.clone();
        let probe = move || {
            let mut file = tempfile::tempfile_in(folder)?;
            std::io::copy(&mut std::io::repeat(1).take(PROBE_BYTES), &mut file)?;
            file.sync_data()
        };
        tokio::task::spawn_blocking(probe).await?
    }
}
