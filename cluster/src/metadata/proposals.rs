//! Getting a command into the log. The outcome is read from this node's own copy of the ledger, so it
//! does not matter which attempt, under which leader, was the one that counted.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use openraft::ReadPolicy;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::Error;
use super::calls::Call;
use super::ledger::Request;
use super::node::Node;
use super::state::{Command, Refusal};
use crate::tasks::lock;

const DEADLINE: Duration = Duration::from_secs(5);

/// On success, a count of entries that includes the command.
type Outcome = Result<u64, Refusal>;

#[derive(Default)]
pub(super) struct Proposals(Mutex<Waiting>);

#[derive(Default)]
struct Waiting {
    next_sequence: u64,
    callers: BTreeMap<u64, oneshot::Sender<Outcome>>,
}

/// A caller's place among those who wait, given up when dropped.
struct Ticket<'a> {
    proposals: &'a Proposals,
    sequence: u64,
    floor: u64,
    outcome: oneshot::Receiver<Outcome>,
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        lock(&self.proposals.0).callers.remove(&self.sequence);
    }
}

impl Proposals {
    fn ticket(&self) -> Ticket<'_> {
        let mut waiting = lock(&self.0);
        let sequence = waiting.next_sequence;
        waiting.next_sequence += 1;
        let (caller, outcome) = oneshot::channel();
        waiting.callers.insert(sequence, caller);
        let floor = waiting.callers.keys().next().copied().unwrap_or(sequence);
        Ticket { proposals: self, sequence, floor, outcome }
    }

    pub fn resolve(&self, outcomes: &BTreeMap<u64, Result<(), Refusal>>, applied: u64) {
        let mut waiting = lock(&self.0);
        for (sequence, caller) in
            waiting.callers.extract_if(.., |sequence, _| outcomes.contains_key(sequence))
        {
            let _ = caller.send(outcomes[&sequence].clone().map(|()| applied));
        }
    }
}

impl Node {
    pub(super) async fn propose_when_current(
        self: &Arc<Self>,
        command: Command,
        report: bool,
    ) -> Result<u64, Error> {
        timeout(DEADLINE, self.replica.wait_for(|progress| progress.current))
            .await
            .map_err(|_| Error::Unavailable)?;
        self.propose(command, report).await
    }

    pub(super) async fn propose(self: &Arc<Self>, command: Command, report: bool) -> Result<u64, Error> {
        let mut ticket = self.replica.proposals.ticket();
        let request = self.request(&ticket, command, report);
        let submit = async {
            while self.ask_leader_paced::<()>(Call::Write(request.clone())).await.is_err() {}
            std::future::pending().await
        };
        tokio::select! {
            biased;
            outcome = &mut ticket.outcome => outcome.map_err(|_| Error::Unavailable)?.map_err(Error::Refused),
            () = submit => Err(Error::Unavailable),
            () = tokio::time::sleep(DEADLINE) => Err(Error::Unavailable),
            () = self.tasks.stopped() => Err(Error::Unavailable),
        }
    }

    /// For a judgement that only the leader may make: it is never forwarded.
    pub(super) async fn decree(&self, command: Command) {
        let ticket = self.replica.proposals.ticket();
        let request = self.request(&ticket, command, false);
        // A new leader refuses writes until a majority has answered it, which a read waits for.
        if self.raft.client_write(request.clone()).await.is_err()
            && self.raft.get_read_log_id(ReadPolicy::ReadIndex).await.is_ok()
        {
            let _ = self.raft.client_write(request).await;
        }
    }

    fn request(&self, ticket: &Ticket, command: Command, report: bool) -> Request {
        let (origin, boot) = (self.id, self.transport.identity.boot);
        Request {
            origin,
            boot,
            sequence: ticket.sequence,
            floor: ticket.floor,
            report,
            command: command.into(),
        }
    }
}
