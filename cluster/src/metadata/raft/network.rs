//! Raft's messages as control calls. They have no time-outs of their own: a silent session breaks.

use std::sync::{Arc, Mutex};

use leveret_proto::NodeId;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendResult, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;

use super::machine::parse_snapshot;
use super::{Raft, Snapshot, Types, Vote, blocking};
use crate::metadata::calls::Call;
use crate::tasks::lock;
use crate::transport::{Card, Transport};

/// Small enough that heartbeats and pings get their turn in between.
const SNAPSHOT_PIECE_BYTES: usize = 256 << 10;

pub(super) struct Network(pub Arc<Transport>);

impl RaftNetworkFactory<Types> for Network {
    type Network = Client;

    async fn new_client(&mut self, target: NodeId, _: &Card) -> Client {
        Client { transport: self.0.clone(), target }
    }
}

pub(super) struct Client {
    transport: Arc<Transport>,
    target: NodeId,
}

impl Client {
    async fn call<T: DeserializeOwned>(&self, call: Call) -> Result<T, Unreachable<Types>> {
        call.send(&self.transport, self.target).await.map_err(Unreachable::from_string)
    }

    async fn send_snapshot(
        &self,
        vote: Vote,
        text: &str,
    ) -> Result<SnapshotResponse<Types>, Unreachable<Types>> {
        // Failing would make Raft read the whole snapshot again, for as long as the peer is away.
        self.transport.peer(self.target).wait_for_connection().await;
        let mut offset = 0;
        while offset < text.len() {
            let end = text.floor_char_boundary(offset + SNAPSHOT_PIECE_BYTES);
            self.call::<()>(Call::SnapshotPiece { offset, text: text[offset..end].to_owned() }).await?;
            offset = end;
        }
        self.call(Call::InstallSnapshot { vote, length: text.len() }).await
    }
}

impl RaftNetworkV2<Types> for Client {
    type SnapshotData = String;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        Ok(self.call::<StreamAppendResult<Types>>(Call::Append(request)).await?.map_err(Into::into))
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call(Call::Vote(request)).await?)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call(Call::PreVote(request)).await?)
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        Ok(self.call(Call::TransferLeader(request)).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            sent = self.send_snapshot(vote, &snapshot.snapshot) => Ok(sent?),
            closed = cancel => Err(closed.into()),
        }
    }
}

/// The pieces of a snapshot so far, and their sender. A new transfer displaces an unfinished one.
#[derive(Default)]
pub(in crate::metadata) struct IncomingSnapshot(Mutex<Option<(NodeId, String)>>);

impl IncomingSnapshot {
    pub fn add(&self, from: NodeId, offset: usize, piece: &str) -> Result<(), &'static str> {
        let mut incoming = lock(&self.0);
        match &mut *incoming {
            _ if offset == 0 => *incoming = Some((from, piece.to_owned())),
            Some((sender, text)) if (*sender, text.len()) == (from, offset) => text.push_str(piece),
            _ => return Err("a piece of the snapshot is missing"),
        }
        Ok(())
    }

    pub async fn install(
        &self,
        raft: &Raft,
        from: NodeId,
        vote: Vote,
        length: usize,
    ) -> Result<SnapshotResponse<Types>, String> {
        let whole = lock(&self.0).take_if(|(sender, text)| (*sender, text.len()) == (from, length));
        let (_, text) = whole.ok_or("the snapshot is incomplete")?;
        let snapshot = blocking(|| parse_snapshot(text)).await.map_err(|error| error.to_string())?;
        raft.install_full_snapshot(vote, snapshot).await.map_err(|fatal| fatal.to_string())
    }
}
