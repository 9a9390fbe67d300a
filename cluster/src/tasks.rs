//! Background tasks that stop together.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinSet;

pub(crate) struct Tasks {
    pub runtime: Handle,
    running: Mutex<JoinSet<()>>,
    stopped: watch::Sender<bool>,
}

impl Tasks {
    pub fn new(runtime: Handle) -> Arc<Self> {
        Arc::new(Self { runtime, running: Mutex::default(), stopped: watch::Sender::default() })
    }

    /// Does nothing once stopped.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn_on(&self.runtime, task);
    }

    pub fn spawn_on(&self, runtime: &Handle, task: impl Future<Output = ()> + Send + 'static) {
        let mut running = lock(&self.running);
        while running.try_join_next().is_some() {}
        if !*self.stopped.borrow() {
            running.spawn_on(task, runtime);
        }
    }

    /// For work that runs in tasks that a library spawned.
    pub fn stopped(&self) -> impl Future<Output = ()> + Send + use<> {
        let mut stopped = self.stopped.subscribe();
        async move { drop(stopped.wait_for(|&stopped| stopped).await) }
    }

    pub async fn stop(&self) {
        self.stopped.send_replace(true);
        let mut running = std::mem::take(&mut *lock(&self.running));
        running.shutdown().await;
    }
}

/// A panic ends the process, so poisoning has nothing to add.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
