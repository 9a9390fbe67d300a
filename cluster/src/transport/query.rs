//! Questions from one node's broker to another's, such as for its connections. They have a connection of
//! their own, since a large answer must delay neither Raft nor messages.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use leveret_proto::NodeId;
use leveret_proto::control::control_client::ControlClient;
use tonic::transport::Channel;

use super::{Card, Failure, MAX_MESSAGE_BYTES, Purpose, Transport};
use crate::tasks::lock;

/// Gives the answer to a query.
pub type QueryHandler = Arc<dyn Fn(Bytes) -> BoxFuture<'static, Bytes> + Send + Sync>;

impl Transport {
    /// `None` also ends a handler's hold on whatever it has captured.
    pub fn answer_queries(&self, handler: Option<QueryHandler>) {
        *lock(&self.queries) = handler;
    }

    pub(super) async fn answer_query(&self, query: Bytes) -> Result<Bytes, Failure> {
        let handler = lock(&self.queries).clone();
        Ok(handler.ok_or(Failure::Unreachable("the node is starting or stopping".into()))?(query).await)
    }

    pub async fn query(self: &Arc<Self>, node: NodeId, query: Bytes) -> Result<Bytes, Failure> {
        if node == self.identity.node {
            return self.answer_query(query).await;
        }
        let peer = self.peer(node);
        let card = peer.card().ok_or(Failure::Unreachable("it is not a member".into()))?;
        let known = lock(&peer.query_channel).clone();
        // A kept connection may have ended with the peer's last boot.
        if let Some(channel) = known
            && let Ok(answer) = self.query_on(channel, (node, &card), query.clone()).await
        {
            return Ok(answer);
        }
        let channel = self.dial(&card, Purpose::Other).await?;
        *lock(&peer.query_channel) = Some(channel.clone());
        self.query_on(channel, (node, &card), query).await
    }

    async fn query_on(
        &self,
        channel: Channel,
        (node, card): (NodeId, &Card),
        query: Bytes,
    ) -> Result<Bytes, Failure> {
        let mut client = ControlClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let response = client.query(self.request(Some(node), self.frame(0, query))).await;
        Ok(self.response(card, response)?.1.body)
    }
}
