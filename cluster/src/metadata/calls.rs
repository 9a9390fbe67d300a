//! The calls that nodes make to each other on their control sessions, and who answers them.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use leveret_proto::NodeId;
use openraft::raft::{AppendEntriesRequest, StreamAppendError, TransferLeaderRequest, VoteRequest};
use openraft::{LogIdOptionExt, ReadPolicy};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::lease::OTHERS_TERM;
use super::ledger::Request;
use super::node::Node;
use super::raft::{Types, Vote};
use crate::transport::{CallHandler, Card, Transport};

/// The pause after a failed call to the leader, unless a new leader cuts it short.
const RETRY_PAUSE: Duration = Duration::from_millis(20);
/// Bounds what a slow entry adds to the answer to a heartbeat.
const APPLY_PATIENCE: Duration = Duration::from_millis(20);

#[derive(Serialize, Deserialize)]
pub(super) enum Call {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    TransferLeader(TransferLeaderRequest<Types>),
    /// A snapshot is JSON, so its pieces are text.
    SnapshotPiece {
        offset: usize,
        text: String,
    },
    InstallSnapshot {
        vote: Vote,
        length: usize,
    },
    Write(Request),
    /// Answers with a count of entries that includes all that were committed when the call was made.
    ReadIndex,
    WaitForApplied(u64),
    /// Asks the leader to list a node as described.
    Admit {
        node: NodeId,
        card: Card,
    },
    /// `Admit` for the caller, through any member.
    Join(Card),
    /// Answers with the end of this node's log, if it too suspects the given node.
    Suspects(NodeId),
    /// Answers with the time since the given node last called.
    Silence(NodeId),
    /// Asks the leader to remove a member.
    Expel(NodeId),
    LogEnd,
    /// Has a node make these the only voters, without a majority.
    Usurp(BTreeSet<NodeId>),
}

impl Call {
    pub fn encode(&self) -> Result<Bytes, String> {
        serde_json::to_vec(self).map(Bytes::from).map_err(|error| error.to_string())
    }

    pub async fn send<T: DeserializeOwned>(
        &self,
        transport: &Arc<Transport>,
        to: NodeId,
    ) -> Result<T, String> {
        let reply = transport.peer(to).call(transport, self.encode()?).await;
        decode_reply(&reply.map_err(|failure| failure.to_string())?)
    }
}

pub(super) fn decode_reply<T: DeserializeOwned>(reply: &[u8]) -> Result<T, String> {
    serde_json::from_slice(reply).map_err(|error| format!("unreadable reply: {error}"))?
}

fn reply<T: Serialize>(result: Result<T, impl Display>) -> Bytes {
    // Without a body, the caller reports an unreadable reply.
    serde_json::to_vec(&result.map_err(|error| error.to_string())).unwrap_or_default().into()
}

impl CallHandler for Node {
    fn answer(self: Arc<Self>, from: NodeId, call: Bytes) -> BoxFuture<'static, Bytes> {
        let refusal = match serde_json::from_slice(&call) {
            // A lost majority that comes back could otherwise overwrite the log of the rebuilt cluster.
            Ok(call)
                if !matches!(call, Call::Expel(node) if node == from)
                    && self.replica.progress.borrow().forgotten.contains(&from) =>
            {
                "this node was removed from the cluster; reset it before it joins again".to_owned()
            }
            Ok(call) => return self.execute(from, call),
            Err(error) => format!("unreadable call: {error}"),
        };
        Box::pin(std::future::ready(reply::<()>(Err(refusal))))
    }
}

impl Node {
    fn execute(self: Arc<Self>, from: NodeId, call: Call) -> BoxFuture<'static, Bytes> {
        Box::pin(async move {
            let raft = &self.raft;
            match call {
                Call::Append(request) => self.append(from, request).await,
                Call::Vote(request) => reply(raft.vote(request).await),
                Call::PreVote(request) => reply(raft.pre_vote(request).await),
                Call::TransferLeader(request) => reply(raft.handle_transfer_leader(request).await),
                Call::SnapshotPiece { offset, text } => {
                    reply(self.incoming_snapshot.add(from, offset, &text))
                }
                Call::InstallSnapshot { vote, length } => {
                    reply(self.incoming_snapshot.install(raft, from, vote, length).await)
                }
                Call::Write(request) => reply(raft.client_write(request).await.map(drop)),
                // Never a lease read: a takeover does not wait for the old leader's lease to end.
                Call::ReadIndex => {
                    reply(raft.get_read_log_id(ReadPolicy::ReadIndex).await.map(|(read, _)| read.index() + 1))
                }
                Call::WaitForApplied(count) => reply(
                    timeout(OTHERS_TERM, self.replica.wait_for(|progress| progress.applied >= count)).await,
                ),
                Call::Admit { node, card } => reply(self.admit(node, card).await),
                Call::Join(card) => {
                    reply(self.ask_leader::<Result<(), String>>(Call::Admit { node: from, card }).await)
                }
                Call::Silence(node) => reply(Ok::<_, String>(self.transport.peer(node).silence())),
                Call::Expel(node) => reply(self.expel(node).await),
                Call::LogEnd => reply(Ok::<_, String>(self.log_end().await)),
                Call::Usurp(survivors) => reply(self.usurp(survivors).await),
                Call::Suspects(node) => reply(self.second_suspicion(node).await),
            }
        })
    }

    /// A call that only brings a commit is answered once that is applied, so that the leader hears of both in
    /// one frame.
    async fn append(&self, from: NodeId, request: AppendEntriesRequest<Types>) -> Bytes {
        let (leader, count) =
            (self.transport.peer(from), request.leader_commit.min(request.prev_log_id).next_index());
        let held =
            (request.entries.is_empty() && count > self.replica.applied()).then(|| leader.hold_reply());
        let result = self.raft.append_entries(request).await;
        if held.is_some() && matches!(result, Ok(Ok(_))) {
            let _ =
                timeout(APPLY_PATIENCE, self.replica.wait_for(|progress| progress.applied >= count)).await;
        }
        reply(result.map(|appended| appended.map_err(StreamAppendError::<Types>::from)))
    }

    pub(super) async fn ask<T: DeserializeOwned>(&self, node: NodeId, call: &Call) -> Result<T, String> {
        call.send(&self.transport, node).await
    }

    /// The node may be this one.
    pub(super) async fn ask_any<T: DeserializeOwned>(
        self: &Arc<Self>,
        node: NodeId,
        call: Call,
    ) -> Result<T, String> {
        if node == self.id {
            decode_reply(&self.clone().execute(node, call).await)
        } else {
            self.ask(node, &call).await
        }
    }

    /// Gives up as soon as the leader changes, since a frozen one never answers.
    pub(super) async fn ask_leader<T: DeserializeOwned>(self: &Arc<Self>, call: Call) -> Result<T, String> {
        let (leader, vote) = self.leadership();
        let leader = leader.ok_or("the cluster has no Raft leader")?;
        tokio::select! {
            biased;
            result = self.ask_any(leader, call) => result,
            () = self.leadership_leaves((Some(leader), vote)) => Err("the Raft leader changed".to_owned()),
        }
    }

    /// `ask_leader` for a loop: a failure returns only when it is worth trying again.
    pub(super) async fn ask_leader_paced<T: DeserializeOwned>(
        self: &Arc<Self>,
        call: Call,
    ) -> Result<T, String> {
        let before = self.leadership();
        let error = match self.ask_leader(call).await {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        let pause = if before.0.is_some() { RETRY_PAUSE } else { OTHERS_TERM };
        let _ = timeout(pause, self.leadership_leaves(before)).await;
        Err(error)
    }
}
