//! Questions from one node's broker to another's. Both the question and the answer are JSON.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::future::join_all;
use leveret_cluster::Cluster;
use leveret_proto::NodeId;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{alarms::Raised, metrics::Question, node::Node, paced, quota::Account};

/// About the size of a queue's or a connection's figures in an answer.
const ITEM_BYTES: usize = 500;

#[derive(Serialize, Deserialize)]
pub enum Query {
    /// Tells of the asking node's alarms.
    Alarms(NodeId, Raised),
    /// Answered by a `Usage` for each.
    Usage(Vec<Account>),
    Figures(Question),
    /// Only in this boot, since a query can come twice.
    Restart(u64),
}

async fn answer(node: Node, query: Query) -> Bytes {
    match query {
        Query::Alarms(from, raised) => {
            node.alarms.hear(from, raised);
            encode(&())
        }
        Query::Figures(question) => node.surveyor.answer(question).await,
        Query::Restart(boot) => {
            if boot == node.cluster.boot {
                node.restart.notify_one();
            }
            encode(&())
        }
        Query::Usage(accounts) => encode(&node.quotas.usage(&accounts)),
    }
}

pub fn encode(value: &impl Serialize) -> Bytes {
    serde_json::to_vec(value).unwrap_or_default().into()
}

/// A query that this version does not know gets an empty answer, which the asker takes for none.
pub fn serve(node: &Node) {
    let asked = node.clone();
    node.cluster.answer_queries(Arc::new(move |query| {
        let node = asked.clone();
        Box::pin(async move {
            let Ok(query) = serde_json::from_slice(&query) else { return Bytes::new() };
            answer(node, query).await
        })
    }));
}

/// `None` if the node, which may be this one, gives no answer in time.
pub async fn ask<T: DeserializeOwned>(
    cluster: &Cluster,
    node: NodeId,
    query: &Query,
    patience: Duration,
) -> Option<T> {
    let answer = tokio::time::timeout(patience, cluster.query(node, encode(query))).await.ok()?.ok()?;
    paced(answer.len() / ITEM_BYTES, || serde_json::from_slice(&answer).ok())
}

/// Asks every other node that is up, all at once.
pub async fn ask_others<T: DeserializeOwned>(
    cluster: &Cluster,
    query: &Query,
    patience: Duration,
) -> Vec<Option<T>> {
    let state = cluster.metadata.state();
    let others = state.members.keys().filter(|node| **node != cluster.node && state.is_up(**node));
    join_all(others.map(|node| ask(cluster, *node, query, patience))).await
}
