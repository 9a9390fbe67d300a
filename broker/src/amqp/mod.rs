//! The AMQP 0-9-1 server. A socket task moves bytes, a connection sorts frames and events out to its
//! channels, and the channels speak to queues in batches.

mod admission;
mod budget;
mod channel;
mod confirms;
mod connection;
mod direct;
mod direct_reply;
mod errors;
mod handshake;
mod listener;
mod opening;
mod session;
mod socket;
mod topology;
mod trace;
mod unacked;
mod visitor;

pub use channel::parse_expiration;
pub use direct::Direct;
pub use handshake::Rules;
pub use listener::Listener;

/// For one transaction, and again for the messages that one connection has begun and not finished.
const MAX_PENDING_BYTES: usize = 512 << 20;

/// Runs work that copies this many bytes. If that takes long, the thread's other tasks move elsewhere.
fn copying<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes > leveret_proto::message::LARGE_BYTES { tokio::task::block_in_place(work) } else { work() }
}

/// `prefix` and 22 random characters, as RabbitMQ names queues and consumers.
fn generated_name(prefix: &str) -> String {
    use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
    format!("{prefix}{}", BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 16]>()))
}
