//! Decides which queues a message goes to, and faces clients and operators. Calls `cluster` and `proto`.

mod amqp;
pub mod auth;
mod batcher;
pub mod cli;
pub mod config;
mod dead_letter;
pub mod http;
pub mod node;
mod routing;
