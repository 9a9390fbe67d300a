//! Decides which queues a message goes to, and faces clients and operators. Calls `cluster` and `proto`.

pub mod auth;
pub mod cli;
pub mod config;
pub mod http;
pub mod node;
