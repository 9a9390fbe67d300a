//! Raft, liveness and their connections run on a thread of their own, so that no load on the node's workers delays
//! them. Their tasks wake one another all the time, which on one thread takes no system call.

use std::io;
use std::sync::mpsc;
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::time::{sleep, timeout};
use tracing::warn;

const PULSE_INTERVAL: Duration = Duration::from_millis(250);
const WORKERS_PATIENCE: Duration = Duration::from_secs(1);

/// The runtime is of the multi-thread kind so that a long task can step aside with `block_in_place`.
pub fn start_thread(before_sleep: fn()) -> io::Result<Runtime> {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1).thread_name("metadata").on_thread_park(before_sleep).enable_all().build()
}

/// Stops this thread for as long as the workers hang. The node would look alive otherwise, and keep its queues.
pub(super) async fn hang_with(workers: Handle) {
    loop {
        sleep(PULSE_INTERVAL).await;
        let (pulse, heard) = mpsc::channel();
        if timeout(WORKERS_PATIENCE, workers.spawn(async move { pulse.send(()) })).await.is_err() {
            let _ = heard.recv();
            warn!("this node has stood still for over {WORKERS_PATIENCE:?}");
        }
    }
}
