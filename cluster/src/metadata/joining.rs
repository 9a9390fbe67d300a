//! How a node comes to be up: it founds a cluster or is admitted to one, then commits its own `NodeUp`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use leveret_proto::NodeId;
use tokio::time::{Instant, timeout};

use super::admission::MAX_VOTERS;
use super::calls::{Call, decode_reply};
use super::node::Node;
use super::raft::Membership;
use super::state::{Command, Traits};
use crate::transport::{Backoff, Card};

/// Nodes that start together need a moment to find each other, which is not worth a warning.
const QUIET_START: Duration = Duration::from_secs(2);
const ATTEMPT_PATIENCE: Duration = Duration::from_secs(15);

/// Who answered at each listed address, in order of address, or why nobody did.
type Answers = BTreeMap<String, Result<(NodeId, Card), String>>;

/// The first members, if this node is to found the cluster; otherwise what it waits for.
///
/// Only the node at the first address founds, and only when every listed peer has said that it is
/// empty. With any weaker rule, two wiped nodes could found a second cluster beside the first.
fn founders(this: NodeId, answers: &Answers) -> Result<BTreeMap<NodeId, Card>, String> {
    let mut members = BTreeMap::new();
    for (address, answer) in answers {
        let (node, card) =
            answer.clone().map_err(|reason| format!("waiting for the peer {address}: {reason}"))?;
        members.insert(node, card);
    }
    let mut names = BTreeSet::new();
    if let Some(card) = members.values().find(|card| !names.insert(&card.name)) {
        return Err(format!("two peers are named {}; give each node its own name", card.name));
    }
    match answers.first_key_value() {
        Some((address, Ok((first, _)))) if *first != this => {
            Err(format!("waiting for {address} to found the cluster"))
        }
        _ => Ok(members),
    }
}

impl Node {
    pub(super) async fn stay_up(self: Arc<Self>, peers: Vec<String>, found: Command, traits: Traits) {
        let mut up = self.replica.up.subscribe();
        loop {
            let quiet_until = Instant::now() + QUIET_START;
            let mut backoff = Backoff::default();
            while !self.replica.lease.is_surrendered() {
                let leadership = self.leadership();
                let attempt = timeout(ATTEMPT_PATIENCE, self.come_up(&peers, &found, &traits)).await;
                match attempt.unwrap_or_else(|_| Err("the cluster does not answer".to_owned())) {
                    Ok(()) => break,
                    Err(_) if Instant::now() < quiet_until => {}
                    Err(reason) => self.transport.complain(format!("this node is not up yet: {reason}")),
                }
                tokio::select! {
                    () = backoff.pause() => {}
                    () = self.leadership_leaves(leadership) => {}
                }
            }
            let _ = up.wait_for(|up| !up).await;
            if self.replica.lease.is_surrendered() {
                return;
            }
            tracing::warn!("the cluster marked this node down while it was running; rejoining");
        }
    }

    /// A folder that already has a cluster never looks for another. Calling the listed peers that are
    /// not its members makes both sides log it if they are in a different one.
    pub(super) async fn greet_strangers(self: Arc<Self>, mut peers: Vec<String>) {
        let _ = self.replica.up.subscribe().wait_for(|&up| up).await;
        peers.retain(|address| self.view.borrow().cards.values().all(|card| card.address != *address));
        join_all(peers.iter().map(|address| self.transport.introduce(address, Bytes::new()))).await;
    }

    async fn come_up(
        self: &Arc<Self>,
        peers: &[String],
        found: &Command,
        traits: &Traits,
    ) -> Result<(), String> {
        let identity = &self.transport.identity;
        let leadership = self.leadership();
        match self
            .ask_leader::<Result<(), String>>(Call::Admit { node: self.id, card: identity.card.clone() })
            .await
        {
            Ok(admitted) => admitted?,
            Err(reason) => tokio::select! {
                outcome = self.approach(peers, reason) => outcome?,
                () = self.leadership_leaves(leadership) => return Err("the Raft leader changed".to_owned()),
            },
        }
        self.renew_lease().await?;
        if !self.replica.progress.borrow().founded {
            self.propose(found.clone(), false).await.map_err(|error| error.to_string())?;
        }
        if self.replica.lease.is_surrendered() {
            return Ok(());
        }
        let name = &identity.card.name;
        let command = Command::NodeUp {
            node: self.id,
            name: name.as_str().into(),
            boot: identity.boot,
            traits: Some(traits.clone()),
        };
        self.propose(command, false).await.map_err(|error| error.to_string())?;
        if !*self.replica.up.borrow() {
            return Err("it was marked down again at once".to_owned());
        }
        tracing::info!("node {name} is up, in a cluster of {}", self.view.borrow().cards.len());
        Ok(())
    }

    /// For a node that cannot reach a leader: asks the listed peers to have it admitted, or founds the
    /// cluster if all are empty. Meeting them also tells members that have moved where the others are.
    async fn approach(&self, peers: &[String], mut reason: String) -> Result<(), String> {
        let identity = &self.transport.identity;
        let this = (self.id, identity.card.clone());
        let mut answers = Answers::new();
        let mut probes = FuturesUnordered::new();
        for address in if peers.is_empty() { std::slice::from_ref(&identity.card.address) } else { peers } {
            if *address == identity.card.address {
                answers.insert(address.clone(), Ok(this.clone()));
            } else {
                probes.push(async move { (address, self.transport.introduce(address, Bytes::new()).await) });
            }
        }

        let mut cluster_exists = false;
        while let Some((address, probe)) = probes.next().await {
            let hello = probe.map(|(hello, _)| hello).map_err(|failure| failure.to_string());
            if hello.as_ref().is_ok_and(|hello| hello.cluster != 0 && hello.node != self.id.0) {
                cluster_exists = true;
                match self.join_through(address).await {
                    Ok(admitted) => return admitted,
                    Err(error) => reason = error,
                }
            }
            let answer =
                hello.map(|hello| (NodeId(hello.node), Card { name: hello.name, address: hello.address }));
            answers.insert(address.clone(), answer);
        }
        // A founder that crashed before its first entry has its own id for a cluster, and tries again.
        let is_empty = identity.cluster().is_none_or(|founder| founder == self.id)
            && self.raft.is_initialized().await.is_ok_and(|initialized| !initialized);
        if cluster_exists || !is_empty {
            return Err(reason);
        }
        self.found(founders(self.id, &answers)?).await?;
        Err("the new cluster is electing its Raft leader".to_owned())
    }

    async fn join_through(&self, address: &str) -> Result<Result<(), String>, String> {
        let call = Call::Join(self.transport.identity.card.clone()).encode()?;
        decode_reply(&self.transport.introduce(address, call).await.map_err(|failure| failure.to_string())?.1)
    }

    /// All the first members vote from the first entry on, so the founder never serves alone.
    async fn found(&self, members: BTreeMap<NodeId, Card>) -> Result<(), String> {
        if !self.transport.identity.enter(self.id).map_err(|error| error.to_string())? {
            return Err("another node has founded the cluster".to_owned());
        }
        let names: BTreeSet<_> = members.values().map(|card| card.name.as_str()).collect();
        tracing::info!("founding a new cluster of {}", Vec::from_iter(names).join(", "));
        let others = members.keys().copied().filter(|&node| node != self.id);
        let voters = std::iter::once(self.id).chain(others).take(MAX_VOTERS).collect();
        let membership = Membership::new(vec![voters], members).map_err(|error| error.to_string())?;
        self.raft.initialize(membership).await.map_err(|error| error.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answers(names: [Option<&str>; 3]) -> Answers {
        let answer = |(id, name): (u64, Option<&str>)| {
            let address = format!("host{id}:1");
            let card = name.map(|name| (NodeId(id), Card { name: name.into(), address: address.clone() }));
            (address, card.ok_or("silent".to_owned()))
        };
        (1..).zip(names).map(answer).collect()
    }

    #[test]
    fn only_the_first_peer_founds_and_only_when_all_have_answered() {
        let all = answers([Some("a"), Some("b"), Some("c")]);
        assert_eq!(founders(NodeId(1), &all).unwrap().len(), 3);
        assert!(founders(NodeId(2), &all).is_err());
        assert!(founders(NodeId(9), &all).is_err());
        assert!(founders(NodeId(1), &answers([Some("a"), Some("b"), None])).unwrap_err().contains("host3:1"));
    }

    #[test]
    fn peers_with_one_name_found_nothing() {
        assert!(
            founders(NodeId(1), &answers([Some("a"), Some("b"), Some("a")])).unwrap_err().contains("named a")
        );
    }
}
