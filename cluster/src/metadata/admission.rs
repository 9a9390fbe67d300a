//! How the Raft leader takes a node in: a new one, one that moved, or one that replaces its wiped self.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use leveret_proto::NodeId;
use openraft::ChangeMembers;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::calls::Call;
use super::node::Node;
use super::raft::Membership;
use crate::transport::Card;

pub(super) const MAX_VOTERS: usize = 5;
/// The applicant asks again if it takes longer to catch up.
const CATCH_UP_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Debug, PartialEq)]
enum Step {
    List,
    Vote(BTreeSet<NodeId>),
    Remove(BTreeSet<NodeId>),
}

/// The next change that an applicant needs, or why it is refused. Any leader can carry on from any step.
fn next_step(
    membership: &Membership,
    (node, card): (NodeId, &Card),
    is_running: impl Fn(NodeId) -> bool,
) -> Result<Option<Step>, String> {
    let namesakes = membership.nodes().filter(|(id, other)| **id != node && other.name == card.name);
    let namesakes: BTreeSet<_> = namesakes.map(|(&id, _)| id).collect();
    let listed = membership.get_node(&node);
    if namesakes.iter().any(|&id| is_running(id)) {
        return Err(format!("another running node is named {}; give each node its own name", card.name));
    }
    if let Some(listed) = listed.filter(|listed| listed.name != card.name && !namesakes.is_empty()) {
        return Err(format!(
            "the data folder of {} cannot take the name of the member {}",
            listed.name, card.name
        ));
    }
    if listed != Some(card) {
        return Ok(Some(Step::List));
    }
    let voters = match membership.get_joint_config().as_slice() {
        [voters] => voters,
        joint => return Ok(joint.last().cloned().map(Step::Vote)),
    };
    let mut wanted = voters - &namesakes;
    if wanted.len() < MAX_VOTERS {
        wanted.insert(node);
    }
    Ok(if wanted != *voters {
        Some(Step::Vote(wanted))
    } else {
        (!namesakes.is_empty()).then_some(Step::Remove(namesakes))
    })
}

impl Node {
    /// The outer error may pass by itself; the inner one needs an operator.
    pub(super) async fn admit(
        self: &Arc<Self>,
        node: NodeId,
        card: Card,
    ) -> Result<Result<(), String>, String> {
        // In a task of its own, so that a broken connection does not leave a change half made.
        let (sender, outcome) = oneshot::channel();
        let this = self.clone();
        self.tasks.spawn(async move { drop(sender.send(this.take_steps(node, &card).await)) });
        let outcome = outcome.await.map_err(|_| "the Raft leader is stopping")?;
        if let Ok(Err(refusal)) = &outcome {
            self.transport.complain(format!("refused a node that asked to join: {refusal}"));
        }
        outcome
    }

    async fn take_steps(&self, node: NodeId, card: &Card) -> Result<Result<(), String>, String> {
        let mut turn = None;
        loop {
            self.raft.as_leader().map_err(|_| "the Raft leader changed")?;
            let stored = self.raft.with_raft_state(|state| state.membership_state.effective().clone()).await;
            let stored = stored.map_err(|fatal| fatal.to_string())?;
            let step = match next_step(stored.membership(), (node, card), |id| self.is_connected(id)) {
                Ok(Some(step)) => step,
                // A node that the leader cannot reach would be marked down again at once.
                Ok(None) => return self.reach(node, card).await.map(Ok),
                Err(refusal) => return Ok(Err(refusal)),
            };
            if turn.is_none() {
                turn = Some(self.admissions.lock().await);
                continue;
            }
            let Card { name, address } = card;
            let (change, news) = match step {
                Step::List => {
                    (ChangeMembers::SetNodes([(node, card.clone())].into()), format!("is at {address}"))
                }
                Step::Vote(voters) => {
                    self.reach(node, card).await?;
                    self.wait_for_catch_up(node, card).await?;
                    let news = format!("has caught up; the metadata has {} voters", voters.len());
                    (ChangeMembers::ReplaceAllVoters(voters), news)
                }
                Step::Remove(namesakes) => (
                    ChangeMembers::RemoveNodes(namesakes),
                    "has a new data folder, and replaces its old self".into(),
                ),
            };
            self.raft.change_membership(change, true).await.map_err(|error| error.to_string())?;
            tracing::info!("node {name} {news}");
        }
    }

    async fn reach(&self, node: NodeId, card: &Card) -> Result<(), String> {
        if node != self.id && self.transport.peer(node).call(&self.transport, Bytes::new()).await.is_err() {
            return Err(format!("the Raft leader cannot reach {} at {}", card.name, card.address));
        }
        Ok(())
    }

    /// A voter that lags would hold up every commit that needs it.
    async fn wait_for_catch_up(&self, node: NodeId, card: &Card) -> Result<(), String> {
        if node == self.id {
            return Ok(());
        }
        let (peer, count) = (self.transport.peer(node), self.replica.applied());
        let reported = async {
            let _ = self.ask::<()>(node, &Call::WaitForApplied(count)).await;
            peer.wait_for_applied(count).await;
        };
        timeout(CATCH_UP_PATIENCE, reported).await.map_err(|_| format!("{} is still catching up", card.name))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn card(name: u64) -> Card {
        Card { name: format!("n{name}"), address: format!("host{name}:1") }
    }

    fn ids(ids: &[u64]) -> BTreeSet<NodeId> {
        ids.iter().copied().map(NodeId).collect()
    }

    /// Node 13 has the name of node 3.
    fn step(voters: &[&[u64]], learners: &[u64], node: u64, running: bool) -> Result<Option<Step>, String> {
        let all = voters.iter().copied().flatten().chain(learners);
        let cards: BTreeMap<_, _> = all.map(|&id| (NodeId(id), card(id % 10))).collect();
        let membership = Membership::new(voters.iter().map(|set| ids(set)).collect(), cards).unwrap();
        next_step(&membership, (NodeId(node), &card(node % 10)), |_| running)
    }

    #[test]
    fn wiped_node_learns_then_takes_the_vote_of_its_old_self() {
        assert_eq!(step(&[&[1, 2, 3]], &[], 13, false), Ok(Some(Step::List)));
        assert_eq!(step(&[&[1, 2, 3]], &[13], 13, false), Ok(Some(Step::Vote(ids(&[1, 2, 13])))));
        assert_eq!(step(&[&[1, 2, 3], &[1, 2, 13]], &[], 13, false), Ok(Some(Step::Vote(ids(&[1, 2, 13])))));
        assert_eq!(step(&[&[1, 2, 13]], &[3], 13, false), Ok(Some(Step::Remove(ids(&[3])))));
        assert_eq!(step(&[&[1, 2, 13]], &[], 13, false), Ok(None));
    }

    #[test]
    fn name_of_a_running_node_is_refused() {
        assert!(step(&[&[1, 2, 3]], &[], 13, true).unwrap_err().contains("named n3"));
    }

    #[test]
    fn sixth_node_stays_a_learner() {
        assert_eq!(step(&[&[1, 2, 3, 4, 5]], &[6], 6, true), Ok(None));
    }
}
