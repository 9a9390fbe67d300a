//! A stopped node leaves its cluster, or joins another.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, anyhow, bail, ensure};
use leveret_cluster::metadata::{DataFolder, SetAside, state::Queue};
use tokio::time::timeout;

use crate::{
    host::{Host, Intent},
    node::Node,
};

const MAJORITY_PATIENCE: Duration = Duration::from_secs(15);
const NAMES_SHOWN: usize = 5;

/// `None` if there are none.
pub fn name_some<'a>(mut queues: impl Iterator<Item = &'a Queue>) -> Option<String> {
    let first = queues.by_ref().take(NAMES_SHOWN);
    let names: Vec<_> = first.map(|queue| format!("'{}' in vhost '{}'", queue.name, queue.vhost)).collect();
    let more = Some(queues.count()).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
    (!names.is_empty()).then(|| names.join(", ") + &more.unwrap_or_default())
}

async fn is_current(node: &Node) -> bool {
    timeout(MAJORITY_PATIENCE, node.cluster.metadata.wait_for_lease()).await.is_ok()
}

impl Host {
    /// Leaves the cluster and deletes all data. With `force`, the cluster is neither asked nor told.
    pub async fn reset(self: &Arc<Self>, force: bool) -> Result<()> {
        let host = self.clone();
        // In a task of its own, which a caller that gives up cannot cut short.
        tokio::spawn(async move {
            let mut intent = host.while_stopped().await?;
            if !force {
                host.visit(&intent, leave).await?;
            }
            intent.peers = host.settings.peers.clone();
            Ok(DataFolder::erase(&host.data_dir)?)
        })
        .await?
    }

    /// Returns with the node running in the cluster of the member at that address.
    pub async fn join(self: &Arc<Self>, address: String) -> Result<()> {
        let host = self.clone();
        tokio::spawn(async move {
            let mut intent = host.while_stopped().await?;
            let before = intent.peers.clone();
            ensure!(
                host.has_secret(),
                "this node has no cluster secret: set LEVERET_CLUSTER_SECRET and restart it"
            );
            let mut former = None;
            if !host.visit(&intent, async |node| is_member_with(node, &address).await).await? {
                former = Some(SetAside::new(&host.data_dir)?);
                intent.peers = vec![address.clone()];
            }
            if let Ok(node) = host.start(&mut intent).await
                && is_current(&node).await
                && !node.cluster.metadata.has_no_peers().await
            {
                return Ok(former.map_or(Ok(()), SetAside::discard)?);
            }
            host.stop().await;
            intent.peers = before;
            former.map_or(Ok(()), SetAside::restore)?;
            bail!("no cluster at {address} has taken this node in; the node's log says why")
        })
        .await?
    }

    /// Runs the node for one errand, with no clients.
    async fn visit<T>(&self, intent: &Intent, errand: impl AsyncFnOnce(&Node) -> Result<T>) -> Result<T> {
        let node = self.launch(intent, Vec::new()).await?;
        let outcome = errand(&node).await;
        node.shutdown().await;
        outcome
    }
}

async fn leave(node: &Node) -> Result<()> {
    let metadata = &node.cluster.metadata;
    if metadata.has_no_peers().await {
        return Ok(());
    }
    ensure!(
        is_current(node).await,
        "the cluster does not answer, so the node cannot leave it; force_reset does not ask"
    );
    if let Some(queues) = name_some(metadata.state().held_only_by(node.cluster.node, false)) {
        bail!("only this node has every message of {queues}. Use start_app, drain and rebalance first");
    }
    metadata.leave().await.map_err(|reason| anyhow!("cannot leave the cluster: {reason}"))
}

/// Fails unless the node is in that member's cluster already, or has nothing to lose.
async fn is_member_with(node: &Node, address: &str) -> Result<bool> {
    let metadata = &node.cluster.metadata;
    if !metadata.has_no_peers().await {
        let known = metadata.status().members.iter().any(|member| member.address == address);
        ensure!(known, "this node is in a cluster already: reset it first");
        return Ok(true);
    }
    if metadata.status().cluster.is_some() {
        ensure!(is_current(node).await, "this node cannot read its own data: reset it first");
        if let Some(queues) = name_some(metadata.state().queues.values().map(|queue| &**queue)) {
            bail!("joining would delete {queues}: reset the node first if that is wanted");
        }
    }
    Ok(false)
}
