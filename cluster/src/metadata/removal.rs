//! Taking members out of the cluster: one at a time by a majority, or a lost majority by force.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use leveret_proto::NodeId;
use openraft::raft::AppendEntriesRequest;
use openraft::vote::RaftLeaderId;
use openraft::{ChangeMembers, EntryPayload};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::admission::MAX_VOTERS;
use super::calls::Call;
use super::node::Node;
use super::raft::{Entry, LogId, Membership, Vote};
use super::state::Command;
use crate::liveness::is_majority;

const PATIENCE: Duration = Duration::from_secs(15);
/// Above any term that the survivors can have reached while they had no majority.
const TERMS_AHEAD: u64 = 1 << 20;

impl Node {
    /// Safe to repeat, so it is, until it has worked.
    pub(super) async fn forget(self: &Arc<Self>, node: NodeId) -> Result<(), String> {
        let mut reason = "the cluster does not answer".to_owned();
        let attempts = async {
            while let Err(error) = self.ask_leader_paced::<()>(Call::Expel(node)).await {
                reason = error;
            }
        };
        timeout(PATIENCE, attempts).await.map_err(|_| reason)
    }

    pub(super) async fn expel(self: &Arc<Self>, node: NodeId) -> Result<(), String> {
        // In a task of its own, so that a broken connection does not leave a change half made.
        let ((sender, outcome), this) = (oneshot::channel(), self.clone());
        self.tasks.spawn(async move { drop(sender.send(this.take_out(node).await)) });
        outcome.await.map_err(|_| "the Raft leader is stopping")?
    }

    /// Its vote goes first: a forgotten node is not listened to, and the change may need its answer.
    async fn take_out(self: &Arc<Self>, node: NodeId) -> Result<(), String> {
        let _turn = self.admissions.lock().await;
        let stored = self.raft.with_raft_state(|state| state.membership_state.effective().clone()).await;
        let stored = stored.map_err(|fatal| fatal.to_string())?;
        let change = async |change| {
            self.raft.change_membership(change, true).await.map(drop).map_err(|error| error.to_string())
        };
        let mut voters: BTreeSet<_> = stored.voter_ids().collect();
        if voters.remove(&node) {
            let learners =
                stored.membership().non_write_voter_ids().filter(|learner| self.is_connected(*learner));
            voters.extend(learners.take(MAX_VOTERS.saturating_sub(voters.len())));
            change(ChangeMembers::ReplaceAllVoters(voters)).await?;
        }
        self.propose(Command::Forget { node }, false).await.map_err(|error| error.to_string())?;
        if let Some(card) = stored.membership().get_node(&node) {
            change(ChangeMembers::RemoveNodes([node].into())).await?;
            tracing::warn!("node {} is no longer a member", card.name);
        }
        Ok(())
    }

    /// Makes the other nodes the whole cluster. They must all be in reach, and none of the lost ones.
    pub(super) async fn rebuild(self: &Arc<Self>, named: BTreeSet<NodeId>) -> Result<(), String> {
        let view = self.view.borrow().clone();
        let (survivors, lost): (BTreeSet<_>, BTreeSet<_>) =
            view.cards.keys().partition(|node| self.is_connected(**node));
        if is_majority(survivors.intersection(&view.voters).count(), &view.voters) {
            return Err("a majority of the voters can be reached, so the cluster needs no rebuild".into());
        }
        if lost != named {
            let names: Vec<_> = lost.iter().map(|node| view.name(*node)).collect();
            return Err(format!("the nodes out of reach are not those named, but {}", names.join(", ")));
        }
        let ends = survivors.iter().map(async |&node| {
            let end: Option<LogId> = self.ask_any(node, Call::LogEnd).await?;
            Ok::<_, String>((end, node))
        });
        let ends = join_all(ends).await.into_iter().collect::<Result<Vec<_>, _>>()?;
        // The longest log has every entry that any survivor can have acted on.
        let (_, best) = ends.into_iter().max().ok_or("this node is in no cluster")?;
        self.ask_any::<()>(best, Call::Usurp(survivors)).await?;
        for node in lost {
            self.forget(node).await?;
        }
        Ok(())
    }

    /// Appends a membership in which only the survivors vote, as if a leader had sent it.
    pub(super) async fn usurp(&self, survivors: BTreeSet<NodeId>) -> Result<(), String> {
        let view = self.view.borrow().clone();
        let others = survivors.into_iter().filter(|node| *node != self.id);
        let voters = std::iter::once(self.id).chain(others).take(MAX_VOTERS).collect();
        let membership = Membership::new(vec![voters], view.cards).map_err(|error| error.to_string())?;
        let (last, term) = (self.log_end().await, view.vote.map_or(0, |vote| vote.leader_id.term));
        let vote = Vote::new_committed(term + TERMS_AHEAD, NodeId(0));
        let log_id = LogId::new(vote.leader_id.to_committed(), last.map_or(0, |last| last.index + 1));
        let entries = vec![Entry { log_id, payload: EntryPayload::Membership(membership) }];
        tracing::warn!("rebuilding the cluster from the nodes that are left, as an operator has asked");
        let request = AppendEntriesRequest { vote, prev_log_id: last, entries, leader_commit: None };
        let appended = self.raft.append_entries(request).await.map_err(|fatal| fatal.to_string())?;
        appended.map_err(|refusal| format!("the log has changed meanwhile: {refusal:?}"))?;
        self.raft.trigger().elect(false).await.map_err(|fatal| fatal.to_string())
    }
}
