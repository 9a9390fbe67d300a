//! The routing lease, and the wait that it bounds.
//!
//! A node routes only within `TERM` of sending a read-index request whose result it has applied. So
//! `TERM` after an entry was committed, every node has applied that entry or has stopped routing.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use leveret_proto::NodeId;
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::calls::Call;
use super::node::Node;

/// Outlasts one renewal interval, a second of a leader's silence and an election.
const TERM: Duration = Duration::from_millis(1800);
const RENEWAL_INTERVAL: Duration = Duration::from_millis(300);
/// `TERM` on another node's clock, which may run up to 1% slower.
pub(super) const OTHERS_TERM: Duration = Duration::from_millis(1820);

/// A node that is well has applied a change long before this.
const PROMPT: Duration = Duration::from_millis(100);

/// A clock that runs on while the process is stopped or the machine is suspended.
pub(super) fn now() -> Duration {
    #[cfg(target_os = "linux")]
    let time = clock_gettime(ClockId::Boottime);
    #[cfg(not(target_os = "linux"))]
    let time = clock_gettime(ClockId::Monotonic);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[derive(Default)]
pub(super) struct Lease {
    ends_at_nanoseconds: AtomicU64,
    /// Whether the visible state has this node up in this boot.
    up: AtomicBool,
    surrendered: AtomicBool,
    improved: Notify,
}

impl Lease {
    pub fn is_held(&self) -> bool {
        // The end is read first: a renewal may have applied this node's own `NodeDown`.
        let ends_at = Duration::from_nanos(self.ends_at_nanoseconds.load(Ordering::Acquire));
        now() < ends_at && self.up.load(Ordering::Acquire) && !self.is_surrendered()
    }

    pub async fn wait(&self) {
        loop {
            let improved = self.improved.notified();
            if self.is_held() {
                return;
            }
            improved.await;
        }
    }

    pub fn set_up(&self, up: bool) {
        if self.up.swap(up, Ordering::AcqRel) != up {
            self.improved.notify_waiters();
        }
    }

    pub fn surrender(&self) {
        self.surrendered.store(true, Ordering::Release);
    }

    pub fn is_surrendered(&self) -> bool {
        self.surrendered.load(Ordering::Acquire)
    }

    fn renew(&self, asked_at: Duration) {
        self.ends_at_nanoseconds.fetch_max((asked_at + TERM).as_nanos() as u64, Ordering::AcqRel);
        self.improved.notify_waiters();
    }
}

impl Node {
    pub(super) async fn keep_lease(self: Arc<Self>) {
        loop {
            if let Ok(Ok(())) = timeout(TERM, self.renew_lease()).await {
                sleep(RENEWAL_INTERVAL).await;
            }
        }
    }

    pub(super) async fn renew_lease(self: &Arc<Self>) -> Result<(), String> {
        let asked_at = now();
        let count = self.ask_leader_paced(Call::ReadIndex).await?;
        self.replica.wait_for(|progress| progress.applied >= count).await;
        self.replica.lease.renew(asked_at);
        Ok(())
    }

    /// Waits until no node routes without the first `count` entries. Peers report by themselves when they
    /// have applied a change; for other entries they must be asked.
    pub(super) async fn wait_for_routers(&self, count: u64, ask: bool) {
        if self.settled.load(Ordering::Acquire) >= count {
            return;
        }
        let waits = self.replica.progress.borrow().routers(self.id, count, now());
        let routers: &BTreeSet<_> = &waits.iter().map(|router| router.node).collect();
        join_all(waits.into_iter().map(|router| async move {
            let peer = self.transport.peer(router.node);
            if peer.applied() >= router.needs {
                return;
            }
            let asked = async {
                if ask {
                    // Every reply carries the sender's progress, and so does the next ping if this fails.
                    let _ = self.ask::<()>(router.node, &Call::WaitForApplied(router.needs)).await;
                }
                std::future::pending().await
            };
            tokio::select! {
                () = peer.wait_for_applied(router.needs) => {}
                () = sleep(router.lease_left) => {}
                () = asked => {}
                () = self.outlast_silent(router.node, routers) => {}
            }
        }))
        .await;
        self.settled.fetch_max(count, Ordering::AcqRel);
    }

    /// A renewal takes a call to another node: to the leader or, by the leader, to a voter. One that begins
    /// from now on sees the change. So if every other node answers, the lease dates from the last such call.
    async fn outlast_silent(&self, silent: NodeId, routers: &BTreeSet<NodeId>) {
        sleep(PROMPT).await;
        let mut others: BTreeSet<_> = self.view.borrow().cards.keys().chain(routers).copied().collect();
        others.retain(|node| ![silent, self.id].contains(node));
        let (call, own) = (Call::Silence(silent), self.transport.peer(silent).silence());
        match try_join_all(others.iter().map(|node| self.ask::<Duration>(*node, &call))).await {
            Ok(silences) => {
                sleep(OTHERS_TERM.saturating_sub(silences.into_iter().fold(own, Duration::min))).await
            }
            Err(_) => std::future::pending().await,
        }
    }
}
