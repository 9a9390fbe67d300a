//! One direction of dialling between two nodes, which a test can cut.

use std::net::{Ipv4Addr, SocketAddr};

use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::watch;

use super::Cluster;

/// While it is cut it passes nothing on and refuses nothing, like a broken cable.
pub struct Proxy {
    open: watch::Sender<bool>,
    _runtime: Runtime,
}

impl Proxy {
    /// Makes `from` dial `to` through a new proxy, from its next start.
    pub fn between(cluster: &mut Cluster, from: &str, to: &str) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_io().build();
        let runtime = runtime.unwrap();
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).unwrap();
        let target = cluster[to].cluster;
        cluster[from].flags.push(format!("--dial={target}={}", listener.local_addr().unwrap()));
        let (open, watched) = watch::channel(true);
        runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(relay(socket, target, watched.clone()));
            }
        });
        Self { open, _runtime: runtime }
    }

    pub fn cut(&self) {
        self.open.send_replace(false);
    }

    pub fn heal(&self) {
        self.open.send_replace(true);
    }
}

async fn relay(mut near: TcpStream, target: SocketAddr, mut open: watch::Receiver<bool>) {
    let copying = async {
        let mut far = TcpStream::connect(target).await?;
        near.set_nodelay(true)?;
        far.set_nodelay(true)?;
        tokio::io::copy_bidirectional(&mut near, &mut far).await
    };
    tokio::pin!(copying);
    while open.wait_for(|open| *open).await.is_ok() {
        tokio::select! {
            _ = &mut copying => return,
            _ = open.wait_for(|open| !*open) => {}
        }
    }
}
