//! A TCP relay that can fall silent or drop its connections.

use std::sync::LazyLock;

use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap());

pub struct Proxy {
    pub address: String,
    silent: watch::Sender<bool>,
    resets: watch::Sender<()>,
}

impl Proxy {
    pub fn to(target: String) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (silent, silence) = watch::channel(false);
        let (resets, reset) = watch::channel(());
        RUNTIME.spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let (target, mut silence, mut reset) = (target.clone(), silence.clone(), reset.clone());
                reset.mark_unchanged();
                tokio::spawn(async move {
                    let Ok(mut far) = TcpStream::connect(target).await else { return };
                    let _ = (near.set_nodelay(true), far.set_nodelay(true));
                    tokio::select! {
                        biased;
                        _ = silence.wait_for(|&silent| silent) => {}
                        _ = reset.changed() => return,
                        _ = tokio::io::copy_bidirectional(&mut near, &mut far) => return,
                    }
                    let _ = silence.wait_for(|&silent| !silent).await;
                });
            }
        });
        Self { address, silent, resets }
    }

    pub fn set_silent(&self, silent: bool) {
        self.silent.send_replace(silent);
    }

    pub fn reset(&self) {
        self.resets.send_replace(());
    }
}
