//! This node's copy of the metadata, as the rest of the node sees it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use imbl::{OrdMap, OrdSet};
use leveret_proto::NodeId;
use tokio::sync::watch;

use super::Observer;
use super::lease::{self, Lease, OTHERS_TERM};
use super::ledger::Ledger;
use super::proposals::Proposals;
use super::raft::Audience;
use super::state::{Changes, Member, State};
use crate::transport::Transport;

/// How far this node has got, replayed history included.
#[derive(Default)]
pub(super) struct Progress {
    /// A count of entries, so one more than the last index.
    pub applied: u64,
    pub founded: bool,
    /// Whether this boot's `NodeUp` has been applied, and with it all history.
    pub current: bool,
    pub members: OrdMap<NodeId, Member>,
    pub forgotten: OrdSet<NodeId>,
    applied_at: Duration,
    absent: BTreeMap<NodeId, Absence>,
}

#[derive(Clone, Copy)]
struct Absence {
    since_count: u64,
    seen_at: Duration,
}

/// A node that may be routing.
#[derive(Debug, PartialEq)]
pub(super) struct Router {
    pub node: NodeId,
    /// Once it has applied this many entries, it need not be waited for.
    pub needs: u64,
    pub lease_left: Duration,
}

impl Progress {
    /// The other nodes that may still route without the first `count` entries.
    pub fn routers(&self, this: NodeId, count: u64, now: Duration) -> Vec<Router> {
        let up = self
            .members
            .iter()
            .filter(|(_, member)| member.up)
            .map(|(&node, _)| (node, count, self.applied_at));
        // A node that has seen itself down routes again only after a `NodeUp`, which comes after `count`.
        let absent = self
            .absent
            .iter()
            .map(|(&node, absence)| (node, count.min(absence.since_count), absence.seen_at));
        up.chain(absent)
            .map(|(node, needs, since)| Router {
                node,
                needs,
                lease_left: (since + OTHERS_TERM).saturating_sub(now),
            })
            .filter(|router| router.node != this && !router.lease_left.is_zero())
            .collect()
    }

    fn advance(&mut self, applied: u64, ledger: &Ledger, now: Duration) {
        (self.applied, self.applied_at, self.founded) = (applied, now, ledger.is_founded());
        self.members = ledger.state.members.clone();
        self.forgotten = ledger.state.forgotten.clone();
        self.absent.retain(|node, absence| ledger.absent.get(node) == Some(&absence.since_count));
        for (&node, &since_count) in &ledger.absent {
            self.absent.entry(node).or_insert(Absence { since_count, seen_at: now });
        }
    }
}

pub(super) struct Replica {
    pub state: ArcSwap<State>,
    pub changed: watch::Sender<()>,
    pub roster_changed: watch::Sender<()>,
    pub progress: watch::Sender<Progress>,
    /// Whether the visible state has this node up in this boot.
    pub up: watch::Sender<bool>,
    pub lease: Lease,
    pub proposals: Proposals,
    observer: Arc<dyn Observer>,
    transport: Arc<Transport>,
}

impl Replica {
    pub fn new(observer: Arc<dyn Observer>, transport: Arc<Transport>) -> Self {
        Self {
            state: ArcSwap::default(),
            changed: watch::Sender::default(),
            roster_changed: watch::Sender::default(),
            progress: watch::Sender::default(),
            up: watch::Sender::default(),
            lease: Lease::default(),
            proposals: Proposals::default(),
            observer,
            transport,
        }
    }

    /// Covers at least the state that is visible at the time of the call.
    pub fn applied(&self) -> u64 {
        self.progress.borrow().applied
    }

    pub async fn wait_for(&self, condition: impl FnMut(&Progress) -> bool) {
        let _ = self.progress.subscribe().wait_for(condition).await;
    }
}

impl Audience for Replica {
    fn publish(&self, applied: u64, ledger: &Ledger, changes: Changes, report_to: &BTreeSet<NodeId>) {
        let (this, boot) = (self.transport.identity.node, self.transport.identity.boot);
        let members = &ledger.state.members;
        let own = members.get(&this).filter(|member| member.boot == boot);
        let up = own.is_some_and(|member| member.up);
        let (was_current, before) = {
            let progress = self.progress.borrow();
            (progress.current, progress.members.clone())
        };
        // Only this boot can have proposed its own `NodeUp`, so all history lies before it.
        let current = was_current || own.is_some();

        let state = current.then(|| Arc::new(ledger.state.clone()));
        let changes = if was_current { changes } else { Changes::everything() };
        let new_roster =
            changes.vhosts || !before.ptr_eq(members) || !self.state.load().users.ptr_eq(&ledger.state.users);
        if let Some(state) = &state {
            self.observer.applied(state, &changes);
        }
        // Under the one lock, so that a barrier covers any state that its caller has seen.
        self.progress.send_modify(|progress| {
            if let Some(state) = state {
                self.state.store(state);
            }
            self.lease.set_up(up);
            progress.advance(applied, ledger, lease::now());
            progress.current = current;
        });

        self.transport.set_applied(applied);
        for &origin in report_to.iter().filter(|&&origin| origin != this) {
            self.transport.peer(origin).report_applied(&self.transport);
        }
        if current && !before.ptr_eq(members) {
            let linkable = members.iter().filter(|(_, member)| up && member.up);
            self.transport.set_linkable(linkable.map(|(&node, member)| (node, member.boot)).collect());
            self.up.send_replace(up);
            if was_current {
                log_members(&before, members);
            }
        }
        if let Some(outcomes) = ledger.outcomes(this, boot) {
            self.proposals.resolve(outcomes, applied);
        }
        if current {
            self.changed.send_replace(());
            self.roster_changed.send_if_modified(|()| new_roster);
        }
    }
}

fn log_members(before: &OrdMap<NodeId, Member>, after: &OrdMap<NodeId, Member>) {
    for (node, member) in after {
        match before.get(node) {
            Some(old) if (old.up, old.boot) == (member.up, member.boot) => {}
            _ if !member.up => tracing::warn!("node {} is down", member.name),
            Some(old) if old.boot != member.boot => {
                tracing::info!("node {} is up after a restart", member.name)
            }
            Some(_) => tracing::info!("node {} is up again", member.name),
            None => tracing::info!("node {} has joined", member.name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn member_that_is_down_is_waited_for_until_its_lease_has_ended() {
        let (this, other) = (NodeId(1), NodeId(2));
        let mut ledger = Ledger::default();
        ledger.absent.insert(other, 5);
        let mut progress = Progress::default();
        progress.advance(5, &ledger, Duration::ZERO);
        let later = Duration::from_secs(1);
        progress.advance(9, &ledger, later);

        let expected = Router { node: other, needs: 5, lease_left: OTHERS_TERM - later };
        assert_eq!(progress.routers(this, 9, later), [expected]);
        assert_eq!(progress.routers(this, 9, OTHERS_TERM), []);

        ledger.absent.insert(other, 11);
        progress.advance(12, &ledger, OTHERS_TERM);
        assert_eq!(progress.routers(this, 12, OTHERS_TERM).len(), 1, "it was up in between");
    }
}
