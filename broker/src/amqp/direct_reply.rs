//! Direct reply-to: a pseudo-queue whose name says which connection, on which node, takes the reply.

use std::time::Duration;

use leveret_cluster::{
    Cluster,
    context::{Event, Port},
};
use leveret_proto::{NodeId, queue::DirectReply};

use super::generated_name;

pub const PSEUDO_QUEUE: &str = "amq.rabbitmq.reply-to";
const PROBE_PATIENCE: Duration = Duration::from_secs(1);

/// The random part keeps others from guessing it.
pub fn new_address(node: NodeId, port: Port) -> String {
    generated_name(&format!("{PSEUDO_QUEUE}.{node}.{}.", port.0))
}

pub fn is_address(name: &[u8]) -> bool {
    name.strip_prefix(PSEUDO_QUEUE.as_bytes()).is_some_and(|rest| rest.starts_with(b"."))
}

pub fn send(cluster: &Cluster, address: &str, reply: DirectReply) {
    let mut numbers =
        address.strip_prefix(PSEUDO_QUEUE).unwrap_or_default().split('.').skip(1).map(str::parse);
    if let (Some(Ok(node)), Some(Ok(port))) = (numbers.next(), numbers.next()) {
        cluster.send_direct_reply(NodeId(node), DirectReply { port, ..reply });
    }
}

/// Whether a consumer waits at the address. Its connection echoes the address if so.
pub async fn exists(cluster: &Cluster, address: &str) -> bool {
    let mut client = cluster.client();
    let asker = Some(new_address(cluster.node, client.port()));
    send(cluster, address, DirectReply { address: address.to_owned(), asker, ..DirectReply::default() });
    let answer = tokio::time::timeout(PROBE_PATIENCE, client.events()).await.unwrap_or_default();
    matches!(&answer[..], [Event::DirectReply(echo)] if echo.address == address)
}
