//! The leader's view of one queue's copies. Decides when a change is safe to confirm, and which changes of
//! placement to ask for.

use std::collections::VecDeque;

use leveret_proto::{
    IdRange, IdSet, MessageId, NodeId, Position,
    queue::{
        Change, Empty, Fill, FromMirror, Open, Run, ToMirror, change, frame::Body, from_mirror, to_mirror,
    },
};
use tracing::warn;

use super::{Contents, sync::Fetcher};
use crate::{context::Context, figures::MirrorReport, metadata::state::Queue, placement::Step};

/// A dead node is reported sooner than this. What remains is a cut between two live ones.
const LINK_PATIENCE_MS: u64 = 1000;
const STALL_PATIENCE_MS: u64 = 10_000;
const READMIT_AFTER_MS: u64 = 10_000;
const PROPOSE_AGAIN_MS: u64 = 1000;

pub struct Replicator {
    pub contents: Contents,
    /// Every copy holds the changes up to this index.
    pub committed: u64,
    followers: Vec<Follower>,
    uncommitted: VecDeque<Uncommitted>,
    /// Where the copy stood on disk, until every mirror in sync has agreed that it has nothing newer.
    recovered: Option<Position>,
    /// The placement version that a proposal is out for, and when to repeat it.
    proposed: Option<(u64, u64)>,
    readmit_at_ms: u64,
    /// After a forced promotion: the ids that have been live here, so that a merge does not revive them.
    known: IdSet,
    merged: Vec<NodeId>,
}

struct Uncommitted {
    index: u64,
    stored: IdRange,
    /// Not a repeat or a repair.
    published: bool,
}

struct Follower {
    node: NodeId,
    since: u64,
    stream: Option<u64>,
    /// `None` until it has answered on this stream.
    holds: Option<u64>,
    received: u64,
    lacking: Option<u64>,
    whole: bool,
    ahead: bool,
    /// When it last made progress or had nothing to do.
    progress_ms: u64,
    fetcher: Fetcher,
}

impl Follower {
    fn new(node: NodeId, since: u64, progress_ms: u64) -> Self {
        let fetcher = Fetcher::default();
        Self {
            node,
            since,
            stream: None,
            holds: None,
            received: 0,
            lacking: None,
            whole: false,
            ahead: false,
            progress_ms,
            fetcher,
        }
    }

    fn send(&self, queue: &Queue, kind: to_mirror::Kind, context: &mut Context) {
        if let Some(stream) = self.stream {
            context.send(self.node, queue, stream, Body::ToMirror(ToMirror { kind: Some(kind) }));
        }
    }
}

impl Replicator {
    pub fn new(mut contents: Contents, queue: &Queue, context: &mut Context) -> Self {
        let epoch = queue.placement.epoch;
        let inherited =
            std::mem::replace(&mut contents.ledger.summary.position, Position { epoch, index: 0 });
        let recovered = (contents.unproven && epoch.0 > 1).then_some(inherited);
        contents.restart_indexes();
        let mut replicator = Self {
            known: if queue.placement.forced { contents.ledger.live.clone() } else { IdSet::default() },
            merged: Vec::new(),
            contents,
            committed: 0,
            followers: Vec::new(),
            uncommitted: VecDeque::new(),
            recovered,
            proposed: None,
            readmit_at_ms: 0,
        };
        replicator.placed(queue, context);
        replicator
    }

    pub fn into_contents(mut self) -> Contents {
        if let Some(recovered) = self.recovered {
            self.contents.ledger.summary.position = recovered;
        }
        self.contents
    }

    /// Whether the copy may be acted on.
    pub fn is_proven(&self) -> bool {
        self.recovered.is_none()
    }

    pub fn index(&self) -> u64 {
        self.contents.ledger.summary.position.index
    }

    /// The index and the messages of each new publish that is not committed yet.
    pub fn uncommitted(&self) -> impl Iterator<Item = (u64, IdRange)> {
        self.uncommitted.iter().filter(|change| change.published).map(|change| (change.index, change.stored))
    }

    /// The lowest message that this copy lacks, while a mirror may still supply it.
    pub fn next_repair(&self, queue: &Queue) -> Option<MessageId> {
        let missing = &self.contents.missing;
        let may_supply = |follower: &Follower| {
            follower.stream.is_some()
                && !queue.placement.shunned.contains(&follower.node)
                && !follower.fetcher.is_done_with(missing)
        };
        missing.first_range().filter(|_| self.followers.iter().any(may_supply)).map(IdRange::first)
    }

    pub fn reports(&self) -> Vec<MirrorReport> {
        let report = |follower: &Follower| {
            let unacknowledged = self.uncommitted().filter(|(index, _)| follower.holds < Some(*index));
            let lag = unacknowledged.map(|(_, ids)| ids.count).sum();
            MirrorReport { node: follower.node, lag, lacking: follower.lacking }
        };
        self.followers.iter().map(report).collect()
    }

    /// Asks the mirrors to say what they have received, without waiting for their disks.
    pub fn poll(&self, queue: &Queue, context: &mut Context) {
        self.followers
            .iter()
            .for_each(|follower| follower.send(queue, to_mirror::Kind::Poll(Empty {}), context));
    }

    pub fn mirrors_have_received(&self, index: u64) -> bool {
        self.followers.iter().all(|follower| follower.received >= index)
    }

    pub fn is_mirrored(&self) -> bool {
        !self.followers.is_empty()
    }

    /// A mirror is waited for from the commit that adds it to the commit that removes it: until then it
    /// can be elected, or is about to be declared in sync.
    pub fn placed(&mut self, queue: &Queue, context: &Context) {
        let mirrors = &queue.placement.mirrors;
        self.followers.retain(|known| {
            mirrors.iter().any(|mirror| (mirror.node, mirror.since) == (known.node, known.since))
        });
        for mirror in mirrors {
            if !self.followers.iter().any(|known| known.node == mirror.node) {
                self.followers.push(Follower::new(mirror.node, mirror.since, context.now.ms));
            }
        }
        self.readmit_at_ms = context.now.ms + READMIT_AFTER_MS;
    }

    pub fn link_changed(&mut self, node: NodeId) {
        for follower in self.followers.iter_mut().filter(|follower| follower.node == node) {
            *follower = Follower::new(node, follower.since, follower.progress_ms);
        }
    }

    /// Applies a change here and sends it to the mirrors, with the ledger's summary as the caller has left it.
    /// Returns its index.
    pub fn record(
        &mut self,
        queue: &Queue,
        kind: Option<change::Kind>,
        durable: bool,
        wanted_soon: bool,
        context: &mut Context,
    ) -> u64 {
        let (before, mut summary) = (self.index(), self.contents.ledger.summary);
        summary.position.index = before + 1;
        if durable {
            summary.last_durable = summary.position;
        }
        let published = matches!(&kind, Some(change::Kind::Store(store)) if store.origin.is_some());
        let uncommitted = |stored| Uncommitted { index: before + 1, stored, published };
        match &kind {
            Some(change::Kind::Store(store)) => self.uncommitted.push_back(uncommitted(store.run.ids)),
            Some(change::Kind::Owe(ids)) => self.uncommitted.extend(ids.ranges().map(uncommitted)),
            _ => {}
        }
        let change = Change { summary, durable, kind };
        for follower in &mut self.followers {
            if follower.holds == Some(before) {
                follower.progress_ms = context.now.ms;
            }
            follower.send(queue, to_mirror::Kind::Change(change.clone()), context);
        }
        self.contents.apply(change, wanted_soon, context);
        before + 1
    }

    /// Returns messages that the leader lacked and a mirror has supplied.
    pub fn handle(
        &mut self,
        queue: &Queue,
        (node, stream): (NodeId, u64),
        FromMirror { kind, lacking }: FromMirror,
        context: &mut Context,
    ) -> Vec<Run> {
        let follower =
            self.followers.iter_mut().find(|known| (known.node, known.stream) == (node, Some(stream)));
        let (Some(follower), Some(kind)) = (follower, kind) else { return Vec::new() };
        follower.lacking = lacking.or(follower.lacking);
        match kind {
            from_mirror::Kind::Holds(index) => {
                (follower.holds, follower.progress_ms) = (Some(index), context.now.ms)
            }
            from_mirror::Kind::Received(index) => follower.received = index,
            from_mirror::Kind::Whole(_) => follower.whole = true,
            from_mirror::Kind::Ahead(_) => follower.ahead = true,
            from_mirror::Kind::Offer(ids) => {
                let new = ids.without(&self.known).without(&self.contents.ledger.live);
                warn!(
                    vhost = &*queue.vhost,
                    queue = &*queue.name,
                    messages = new.len(),
                    "taking over messages that the forced promotion had left behind"
                );
                self.known.insert_all(&new);
                self.contents.ledger.live.insert_all(&new);
                self.contents.missing.insert_all(&new);
                self.merged.push(node);
                // Every mirror has to learn of the new ids.
                queue.placement.mirrors.iter().for_each(|mirror| self.link_changed(mirror.node));
            }
            from_mirror::Kind::Lost(_) => self.link_changed(node),
            from_mirror::Kind::Fetch(ids) => {
                if let Some(fill) = self.contents.serve(&ids, (node, stream), context) {
                    follower.send(queue, to_mirror::Kind::Fill(fill), context);
                }
            }
            from_mirror::Kind::Fill(fill) => {
                follower.fetcher.answered(&fill);
                return self.contents.lacked_parts(&fill.runs);
            }
        }
        Vec::new()
    }

    /// Completes a mirror's fetch.
    pub fn send_fill(&self, queue: &Queue, (node, stream): (NodeId, u64), fill: Fill, context: &mut Context) {
        if let Some(follower) =
            self.followers.iter().find(|known| (known.node, known.stream) == (node, Some(stream)))
        {
            follower.send(queue, to_mirror::Kind::Fill(fill), context);
        }
    }

    /// Opens streams, repairs, and moves `committed`.
    pub fn advance(&mut self, queue: &Queue, context: &mut Context) {
        let is_synced = |node| queue.placement.mirror(node).is_some_and(|mirror| mirror.synced);
        if self.followers.iter().all(|follower| follower.holds.is_some() || !is_synced(follower.node)) {
            (self.recovered, self.contents.unproven) = (None, false);
        }
        for follower in &mut self.followers {
            // A copy that is not proven must not make a joining mirror drop anything.
            let may_open = self.recovered.is_none() || is_synced(follower.node);
            if follower.stream.is_none() && may_open && context.link_down_since(follower.node).is_none() {
                follower.stream = Some(context.serial());
                let owed = self.uncommitted.iter().map(|change| change.stored).collect();
                let ledger = self.contents.ledger.image();
                let merge = queue.placement.forced && !self.merged.contains(&follower.node);
                follower.send(
                    queue,
                    to_mirror::Kind::Open(Open { ledger, owed, recovered: self.recovered, merge }.into()),
                    context,
                );
            }
            if follower.holds.is_some()
                && self.recovered.is_none()
                && let Some(ids) = follower.fetcher.ask(&self.contents.missing)
            {
                if follower.holds == Some(self.contents.ledger.summary.position.index) {
                    follower.progress_ms = context.now.ms;
                }
                follower.send(queue, to_mirror::Kind::Fetch(ids), context);
            }
        }
        let mirrored = self.followers.iter().map(|follower| follower.holds.unwrap_or(0));
        self.committed = self.committed.max(mirrored.fold(self.contents.holds(context), u64::min));
        while self.uncommitted.pop_front_if(|change| change.index <= self.committed).is_some() {}
    }

    /// Proposes the change of placement that is due, if any. Returns when to look again.
    pub fn propose(&mut self, queue: &Queue, sealed: bool, context: &mut Context) -> Option<u64> {
        let (now, version) = (context.now.ms, queue.placement.version);
        let (due_ms, step) = self.steps(queue, sealed, context).min_by_key(|(due_ms, _)| *due_ms)?;
        let due_ms = due_ms
            .max(self.proposed.filter(|(out_for, _)| *out_for == version).map_or(0, |(_, again)| again));
        if due_ms > now {
            return Some(due_ms);
        }
        if let Step::Shun(_) | Step::YieldTo { .. } = step {
            warn!(
                vhost = &*queue.vhost,
                queue = &*queue.name,
                "{}",
                match step {
                    Step::Shun(_) => "a mirror is out of reach or has stalled: asking to replace it",
                    _ => "this node's disk hangs or has lost writes: asking a mirror to lead",
                }
            );
        }
        context.out.steps.push((queue.id, version, step));
        self.proposed = Some((version, now + PROPOSE_AGAIN_MS));
        Some(now + PROPOSE_AGAIN_MS)
    }

    /// Whether some other copy may still have a message that this one lacks.
    fn needs_salvage(&self, queue: &Queue) -> bool {
        let (placement, missing) = (&queue.placement, &self.contents.missing);
        let lacking =
            !self.contents.ledger.transient.covers(missing) || (placement.forced && placement.salvaging);
        let exhausted =
            |follower: &Follower| follower.holds.is_some() && follower.fetcher.is_done_with(missing);
        // A new leader learns of the damage that was known before only when a mirror asks for those messages.
        let unchecked = placement.salvaging && self.followers.iter().any(|follower| !follower.whole);
        unchecked || (lacking && !(placement.retained.is_empty() && self.followers.iter().all(exhausted)))
    }

    /// Each step that will be called for unless something happens, and when.
    fn steps(&self, queue: &Queue, sealed: bool, context: &Context) -> impl Iterator<Item = (u64, Step)> {
        let placement = &queue.placement;
        let for_followers = self.followers.iter().filter_map(move |follower| {
            let node = follower.node;
            let awaited = follower.holds.unwrap_or(0) < self.index()
                || (self.recovered.is_some() && follower.holds.is_none())
                || !follower.fetcher.is_done_with(&self.contents.missing);
            if follower.ahead {
                Some((0, Step::YieldTo { node, hung: false }))
            } else if follower.whole && placement.mirror(node).is_some_and(|mirror| !mirror.synced) {
                Some((0, Step::Synced(node)))
            } else if awaited && !placement.shunned.contains(&node) {
                let cut = context
                    .link_down_since(node)
                    .map(|since| since.max(follower.progress_ms) + LINK_PATIENCE_MS);
                Some((cut.unwrap_or(follower.progress_ms + STALL_PATIENCE_MS), Step::Shun(node)))
            } else {
                None
            }
        });
        let reachable = placement.shunned.iter().filter(|node| context.link_down_since(**node).is_none());
        let heir =
            placement.mirrors.iter().find(|mirror| mirror.synced && self.contents.ticket() > context.synced);
        let hung_disk = heir.map(|heir| {
            (context.disk_progress_ms + STALL_PATIENCE_MS, Step::YieldTo { node: heir.node, hung: true })
        });
        let hand_over = (sealed && self.committed == self.index()).then_some((0, Step::HandOver));
        // It comes first, so that no other step can cost a copy that is still needed.
        let salvaging = Some(self.needs_salvage(queue)).filter(|needed| *needed != placement.salvaging);
        (salvaging.map(|needed| (0, Step::Salvaging(needed))).into_iter().chain(for_followers))
            .chain(reachable.map(|node| (self.readmit_at_ms, Step::Readmit(*node))))
            .chain(hung_disk)
            .chain(hand_over)
    }
}
