//! Serves the AMQP doors, and tells all connections when something has changed for them.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use leveret_cluster::Cluster;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, timeout},
};
use tracing::{info, warn};

use super::{budget::Budget, opening};
use crate::{
    alarms::Raised,
    auth::Gatekeeper,
    config::Settings,
    definitions::policies::{CLUSTER_NAME, global_parameter},
    door::{Door, Lobby},
    host::Host,
    lock,
    quota::Quotas,
    registry::Registry,
};

/// Clients' work is held for this long, which outlasts an election, before they are sent elsewhere.
const LEASE_PATIENCE: Duration = Duration::from_secs(5);
const LEASE_CHECK: Duration = Duration::from_millis(500);

/// Sent again, unchanged, when a user or a vhost has changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Open,
    CutOff,
    Draining,
    Stopping,
}

/// What all of a node's connections use.
pub struct Shared {
    pub cluster: Cluster,
    pub node_name: Arc<str>,
    pub settings: Arc<Settings>,
    pub gatekeeper: Arc<Gatekeeper>,
    pub registry: Arc<Registry>,
    pub quotas: Arc<Quotas>,
    pub budget: Arc<Budget>,
    pub alarm: watch::Receiver<Raised>,
    pub service: watch::Sender<Service>,
}

impl Shared {
    /// What `set_cluster_name` has said beats the settings.
    pub fn cluster_name(&self) -> String {
        let metadata = &self.cluster.metadata;
        let set = global_parameter(&metadata.state(), CLUSTER_NAME)
            .and_then(|name| name.as_str().map(String::from));
        set.or_else(|| self.settings.cluster_name.clone())
            .unwrap_or_else(|| format!("leveret-{:x}", metadata.status().cluster.unwrap_or(0)))
    }
}

#[derive(Clone)]
pub struct Listener {
    pub shared: Arc<Shared>,
    tasks: Arc<Mutex<JoinSet<()>>>,
}

impl Listener {
    pub fn start(
        host: &Host,
        cluster: Cluster,
        registry: Arc<Registry>,
        quotas: Arc<Quotas>,
        doors: Vec<Door>,
    ) -> Self {
        let (service, alarms) = (watch::Sender::new(Service::Open), &host.alarms);
        let shared = Arc::new(Shared {
            cluster,
            node_name: host.name.as_str().into(),
            settings: host.settings.clone(),
            gatekeeper: host.gatekeeper.clone(),
            registry,
            quotas,
            budget: Budget::new(alarms.resources().mem_limit),
            alarm: alarms.anywhere(),
            service: service.clone(),
        });
        let stopping = || {
            let mut service = service.subscribe();
            async move { drop(service.wait_for(|service| *service == Service::Stopping).await) }
        };
        let (mut tasks, lobby) = (JoinSet::new(), Lobby::new(false));
        for door in doors {
            let shared = shared.clone();
            let serve = |stream, origin, place| opening::serve(shared, stream, origin, place);
            tasks.spawn(door.serve(lobby.clone(), stopping(), serve));
        }
        let (stopping, supervised) = (stopping(), shared.clone());
        tasks.spawn(async move {
            tokio::select! {
                () = supervise(&supervised) => {}
                () = stopping => {}
            }
        });
        Self { shared, tasks: Arc::new(tasks.into()) }
    }

    pub fn is_open(&self) -> bool {
        *self.shared.service.borrow() == Service::Open
    }

    /// Returns when the listeners are closed and no connection is left.
    pub async fn stop(&self) {
        self.shared.service.send_replace(Service::Stopping);
        let tasks = std::mem::take(&mut *lock(&self.tasks));
        tasks.join_all().await;
    }
}

async fn supervise(shared: &Shared) {
    let announce = |next| {
        shared.service.send_if_modified(|now| {
            *now != Service::Stopping && {
                *now = next;
                true
            }
        });
    };
    let metadata = &shared.cluster.metadata;
    metadata.wait_for_lease().await;
    info!("ready to serve clients");
    let (mut changed, mut known, mut leased) = (metadata.roster_changed(), metadata.state(), Instant::now());
    loop {
        drop(timeout(LEASE_CHECK, changed.changed()).await);
        if metadata.has_lease() {
            leased = Instant::now();
        } else if timeout(
            LEASE_PATIENCE.saturating_sub(leased.elapsed()).max(2 * LEASE_CHECK),
            metadata.wait_for_lease(),
        )
        .await
        .is_err()
        {
            warn!("cut off from the cluster's majority: closing all client connections");
            announce(Service::CutOff);
            metadata.wait_for_lease().await;
            info!("back in touch with the cluster's majority: serving clients again");
        }
        let state = metadata.state();
        let draining = state.members.get(&shared.cluster.node).is_some_and(|member| member.draining);
        let due = if draining { Service::Draining } else { Service::Open };
        let is_news = *shared.service.borrow() != due;
        if is_news || !state.users.ptr_eq(&known.users) || state.vhosts.keys().ne(known.vhosts.keys()) {
            announce(due);
        }
        shared.registry.forget_deleted_vhosts(&state);
        known = state;
    }
}
