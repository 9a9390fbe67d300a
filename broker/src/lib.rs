//! Decides which queues a message goes to, and faces clients and operators. Calls `cluster` and `proto`.

pub mod alarms;
mod amqp;
pub mod auth;
mod backlog;
mod batcher;
pub mod cli;
pub mod config;
mod dead_letter;
mod definitions;
pub mod door;
pub mod host;
pub mod http;
mod membership;
pub mod metrics;
pub mod node;
mod queries;
mod quota;
pub mod registry;
mod routing;

/// Runs work on this many items. If that takes long, the thread's other tasks move elsewhere.
pub(crate) fn paced<T>(items: usize, work: impl FnOnce() -> T) -> T {
    if items > 500 { tokio::task::block_in_place(work) } else { work() }
}

/// A panic ends the process, so poisoning has nothing to add.
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
