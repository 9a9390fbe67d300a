//! Accepts connections, and tells all of them when the node can no longer serve them.

use std::time::Duration;

use leveret_cluster::Cluster;
use tokio::{
    net::TcpListener,
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tracing::{info, warn};

use super::socket;

/// Clients' work is held for this long, which outlasts an election, before they are sent elsewhere.
const LEASE_PATIENCE: Duration = Duration::from_secs(5);
const LEASE_CHECK: Duration = Duration::from_millis(500);
const STOP_PATIENCE: Duration = Duration::from_secs(3);

/// Sent again, unchanged, when a user or a vhost has gone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Open,
    CutOff,
    Stopping,
}

#[derive(Clone)]
pub struct Listener(watch::Sender<Service>);

impl Listener {
    pub fn start(cluster: Cluster, listener: TcpListener) -> Self {
        let this = Self(watch::Sender::new(Service::Open));
        let (service, mut stopping) = (this.0.clone(), this.0.subscribe());
        tokio::spawn(async move {
            tokio::select! {
                () = accept(&cluster, &listener, &service) => {}
                () = supervise(&cluster, &service) => {}
                _ = stopping.wait_for(|service| *service == Service::Stopping) => {}
            }
        });
        this
    }

    pub fn is_open(&self) -> bool {
        *self.0.borrow() == Service::Open
    }

    pub async fn stop(&self) {
        self.0.send_replace(Service::Stopping);
        drop(timeout(STOP_PATIENCE, self.0.closed()).await);
    }
}

async fn accept(cluster: &Cluster, listener: &TcpListener, service: &watch::Sender<Service>) {
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => {
                drop(tokio::spawn(socket::serve(cluster.clone(), stream, peer, service.subscribe())))
            }
            Err(error) => {
                warn!(%error, "cannot accept an AMQP connection");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn supervise(cluster: &Cluster, service: &watch::Sender<Service>) {
    let announce = |next| {
        service.send_if_modified(|now| {
            *now != Service::Stopping && {
                *now = next;
                true
            }
        });
    };
    let metadata = &cluster.metadata;
    metadata.wait_for_lease().await;
    let (mut changed, mut known, mut leased) = (metadata.changed(), metadata.state(), Instant::now());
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
            announce(Service::Open);
        }
        let state = metadata.state();
        if !state.users.ptr_eq(&known.users) || state.vhosts.keys().ne(known.vhosts.keys()) {
            announce(Service::Open);
        }
        known = state;
    }
}
