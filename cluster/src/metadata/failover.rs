//! Acts on the liveness rules: the leader marks suspects down, and the others replace a suspect leader.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use leveret_proto::NodeId;
use openraft::raft::TransferLeaderRequest;
use tokio::time::{sleep, timeout};

use super::calls::Call;
use super::lease;
use super::node::{Node, View};
use super::raft::LogId;
use super::state::Command;
use crate::liveness::{Detector, Sighting, TICK, is_majority};

/// The detector is not fed while a `NodeDown` is being committed, so that wait is bounded.
const COMMIT_PATIENCE: Duration = Duration::from_millis(500);

impl Node {
    pub(super) async fn watch_peers(self: Arc<Self>) {
        let mut detector = Detector::new(self.id, lease::now());
        let mut views = self.view.subscribe();
        let mut lease_log = LeaseLog::default();
        loop {
            let view = views.borrow_and_update().clone();
            let sightings = view.cards.keys().filter(|&&node| node != self.id).map(|&node| {
                let peer = self.transport.peer(node);
                (node, Sighting { replies: peer.replies(), refusal: peer.refusal() })
            });
            detector.observe(lease::now(), sightings.collect(), &view.voters);
            let suspects = detector.suspects();
            let suspect_leader = view.leader.filter(|leader| suspects.contains(leader));
            self.suspects.send_if_modified(|old| std::mem::replace(old, suspects) != *old);
            lease_log.note(&self);

            let next_look = sleep(TICK);
            if view.leader == Some(self.id) {
                let _ = timeout(COMMIT_PATIENCE, self.mark_down(&detector)).await;
            } else if let Some(leader) = suspect_leader.filter(|_| view.voters.contains(&self.id)) {
                tokio::select! {
                    _ = timeout(TICK, self.take_over(&view, leader)) => {}
                    () = self.leadership_leaves((view.leader, view.vote)) => {}
                }
            }
            tokio::select! {
                () = next_look => {}
                () = self.transport.contact_changed.notified() => {}
                _ = views.changed() => {}
            }
        }
    }

    async fn mark_down(&self, detector: &Detector) {
        let members = self.replica.progress.borrow().members.clone();
        let decrees = members.iter().filter(|(_, member)| member.up).filter_map(|(&node, member)| {
            tracing::warn!("marking node {} down: {}", member.name, detector.verdict(node)?);
            Some(self.decree(Command::NodeDown { node, boot: member.boot }))
        });
        join_all(decrees.collect::<Vec<_>>()).await;
    }

    /// Followers refuse to vote until the leader's lease has ended, unless the leader hands over. So once
    /// a majority suspects it, the one with the longest log acts as if it had. That is safe because no
    /// read relies on the leader's lease. Should this fail, Raft's own election timer still runs.
    async fn take_over(&self, view: &View, leader: NodeId) {
        let Some(vote) = view.vote else { return };
        let others = view.voters.iter().filter(|&&voter| voter != self.id && voter != leader);
        let mut answers: FuturesUnordered<_> =
            others
                .map(|&voter| async move {
                    (self.ask::<Option<LogId>>(voter, &Call::Suspects(leader)).await, voter)
                })
                .collect();
        let rank = (self.log_end().await, self.id);
        let mut suspecting = 1;
        while !is_majority(suspecting, &view.voters) {
            match answers.next().await {
                Some((Ok(log_end), voter)) if (log_end, voter) > rank => return,
                Some((Ok(_), _)) => suspecting += 1,
                Some((Err(_), _)) => {}
                None => return,
            }
        }
        tracing::info!("a majority has lost node {}, which led the metadata: taking over", view.name(leader));
        let _ = self.raft.handle_transfer_leader(TransferLeaderRequest::new(vote, self.id, None)).await;
        self.leadership_leaves((view.leader, view.vote)).await;
    }

    /// Waits a moment, since the nodes do not all notice a death at the same instant.
    pub(super) async fn second_suspicion(&self, node: NodeId) -> Result<Option<LogId>, &'static str> {
        let mut suspects = self.suspects.subscribe();
        let shared = timeout(TICK, suspects.wait_for(|suspects| suspects.contains(&node))).await.is_ok();
        if shared { Ok(self.log_end().await) } else { Err("not suspected here") }
    }

    /// Asked of Raft itself, since its metrics may lag behind the dead leader's last entries.
    pub(super) async fn log_end(&self) -> Option<LogId> {
        self.raft.with_raft_state(|state| state.log_ids.last().copied()).await.ok()?
    }
}

/// Tells the operator when this node stops routing and when it resumes.
#[derive(Default)]
struct LeaseLog {
    held: Option<bool>,
}

impl LeaseLog {
    fn note(&mut self, node: &Node) {
        let held = node.replica.lease.is_held();
        match (self.held, held) {
            (None, false) => return,
            (Some(true), false) if *node.replica.up.borrow() && !node.replica.lease.is_surrendered() => {
                tracing::warn!("this node is out of touch with a majority of the cluster, and stops routing");
            }
            (Some(false), true) => tracing::info!("this node is in touch with the cluster, and routes again"),
            _ => {}
        }
        self.held = Some(held);
    }
}
