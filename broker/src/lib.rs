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

/// A panic ends the process, so poisoning has nothing to add.
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
