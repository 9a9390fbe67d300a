//! A queue as its leader runs it: order, consumers, expiry and limits. Pure.

mod browse;
mod census;
mod consumers;
mod dispatch;
mod duplicates;
mod groups;
mod head;
mod publish;
mod requests;
mod retries;
mod sessions;
mod settle;
mod wheel;

use std::{collections::VecDeque, sync::Arc};

use leveret_proto::{
    Epoch, IdRange, IdSet, NodeId,
    queue::{
        Fill, FromMirror, Reply, Seal, ToClient, change, frame::Body, reply::Answer, request, to_client,
    },
};
use leveret_storage::Loaded;
use tracing::{error, info, warn};

pub use self::consumers::DELIVERY_WINDOW_BYTES;
use self::{
    consumers::Consumers, dispatch::Asking, duplicates::Window, groups::Groups, head::SeenHead,
    requests::Question, retries::Retries, sessions::Sessions, wheel::Wheel,
};
use crate::{
    context::{Caller, Context, Purpose, Read},
    figures::Traffic,
    metadata::state::{Queue, State},
    replication::{Contents, Replicator},
};

/// A queue that has delivered nothing for this long gives up its cache.
const COLD_AFTER_MS: u64 = 2000;
/// Consumers that vanished with a node or a link may still come back.
const ABANDONED_AFTER_MS: u64 = 10_000;
const DELETE_AGAIN_MS: u64 = 1000;

pub struct Leader {
    queue: Arc<Queue>,
    copies: Replicator,
    phase: Phase,
    sessions: Sessions,
    consumers: Consumers,
    ready: IdSet,
    /// Ready or held messages that may have been delivered before.
    delivered: IdSet,
    /// Not ready until the change at this index is committed.
    staged: VecDeque<Staged>,
    /// Another node has asked for messages in this epoch.
    delivers_remotely: bool,
    /// The next index of each priority in use.
    next_ids: Vec<(u8, u64)>,
    /// Publishes first sent in an epoch before this one may have been delivered by an earlier leader.
    exact_from: Epoch,
    /// Requests that came while the queue could not act.
    postponed: VecDeque<(Caller, request::Kind)>,
    /// Each is sent once the change at its index is committed.
    replies: VecDeque<(u64, Caller, Answer)>,
    /// Each waits for the staged messages up to its index.
    questions: VecDeque<(u64, Caller, Question)>,
    /// Doomed messages that have not been handed to dead-lettering yet, oldest first.
    unburied: VecDeque<IdRange>,
    burying_bytes: usize,
    /// Questions wait for dead letters until then, so that a client that goes on to the target finds them there.
    burial_due_ms: Option<u64>,
    reading: bool,
    asking: Option<Asking>,
    seen_head: Option<SeenHead>,
    cold_at_ms: Option<u64>,
    used_ms: u64,
    traffic: Traffic,
    /// Held by an operator's move. One that is parked behind its group stays parked meanwhile.
    claimed: IdSet,
    retries: Retries,
    window: Option<Box<Window>>,
    groups: Option<Box<Groups>>,
    wheel: Option<Box<Wheel>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Waiting to hear that no mirror has newer data.
    Proving,
    Serving,
    /// Stopped for good in this epoch. Clients will resend to the next leader.
    Sealed,
    Deleting {
        propose_at_ms: u64,
    },
}

struct Staged {
    index: u64,
    ids: IdRange,
    bytes: u64,
    queued_at_ms: u64,
    /// A delayed message, which a stalling disk must not make late.
    due: bool,
}

impl Staged {
    fn is_deliverable(&self, copies: &Replicator) -> bool {
        self.index <= copies.committed || (self.due && copies.mirrors_have_received(self.index))
    }
}

impl Leader {
    pub fn new(contents: Contents, queue: Arc<Queue>, state: &State, context: &mut Context) -> Self {
        let (epoch, restarted) = (queue.placement.epoch, contents.unproven);
        let copies = Replicator::new(contents, &queue, context);
        let ledger = &copies.contents.ledger;
        let mut ready = copies.contents.held().without(&ledger.doomed);
        if queue.placement.forced {
            let (vhost, name, lacking) = (&*queue.vhost, &*queue.name, copies.contents.missing.len());
            warn!(
                vhost,
                queue = name,
                lacking,
                kept = ready.len(),
                "promoted by force, although not in sync: what is lacking is lost unless a former copy returns"
            );
        }
        let seal = ledger.seal.as_ref().filter(|seal| seal.epoch.0 + 1 == epoch.0);
        let delivered = seal.map_or_else(|| ready.clone(), |seal| ready.among(&seal.delivered));
        let mut retries = Retries::default();
        retries.resume(&ledger.deferred, &mut ready, context.now.unix_ms);
        let mut leader = Self {
            claimed: IdSet::default(),
            retries,
            window: (!ledger.keys.is_empty()).then(|| Window::new(ledger).into()),
            groups: None,
            wheel: queue.settings.delays_for.as_ref().map(|_| Box::default()),
            phase: Phase::Proving,
            sessions: Sessions::new(&queue, state, context),
            consumers: Consumers::new(queue.settings.single_active_consumer),
            delivered,
            // A restart forgets transient publishes, so a seal from disk does not vouch for resends.
            exact_from: seal.filter(|_| !restarted).map_or(epoch, |seal| seal.epoch),
            unburied: ledger.doomed.ranges().collect(),
            ready,
            staged: VecDeque::new(),
            delivers_remotely: false,
            next_ids: Vec::new(),
            postponed: VecDeque::new(),
            replies: VecDeque::new(),
            questions: VecDeque::new(),
            burying_bytes: 0,
            burial_due_ms: None,
            reading: false,
            asking: None,
            seen_head: None,
            cold_at_ms: None,
            used_ms: context.now.ms,
            traffic: Traffic::default(),
            copies,
            queue,
        };
        leader.regroup();
        leader
    }

    pub fn into_contents(self) -> Contents {
        self.copies.into_contents()
    }

    /// The settings or the placement have changed, within this epoch.
    pub fn update(&mut self, queue: Arc<Queue>, context: &mut Context) {
        if queue.settings.expires_ms != self.queue.settings.expires_ms {
            self.used_ms = context.now.ms;
        }
        self.copies.placed(&queue, context);
        self.queue = queue;
        self.regroup();
    }

    pub fn members_changed(&mut self, state: &State, context: &mut Context) {
        for node in self.sessions.of_dead_nodes(state) {
            self.end_session(node, context);
        }
    }

    pub fn link_changed(&mut self, node: NodeId, context: &Context) {
        self.copies.link_changed(node);
        self.sessions.link_changed(node, context);
        // The client will ask again, if it is still the same one.
        self.postponed.retain(|(caller, _)| caller.node != node);
        self.replies.retain(|(_, caller, _)| caller.node != node);
        self.questions.retain(|(_, caller, _)| caller.node != node);
    }

    pub fn handle_mirror(&mut self, from: (NodeId, u64), message: FromMirror, context: &mut Context) {
        for run in self.copies.handle(&self.queue, from, message, context) {
            if matches!(self.phase, Phase::Serving) {
                self.store_again(run, context);
            }
        }
    }

    /// Stops for good, and tells the next leader exactly which messages have been delivered.
    pub fn seal(&mut self, context: &mut Context) {
        if self.phase == Phase::Serving {
            self.phase = Phase::Sealed;
            let mut seal = Seal { epoch: self.queue.placement.epoch, delivered: self.delivered.clone() };
            // Nothing is known of their past, and the next leader may have them.
            seal.delivered.insert_all(&self.copies.contents.missing);
            self.record(Some(change::Kind::Seal(seal)), false, context);
        }
    }

    pub fn loaded(&mut self, read: &Read, loaded: Loaded, context: &mut Context) {
        let damaged = self.copies.contents.mark_damaged(read, &loaded);
        if !damaged.is_empty() {
            let (vhost, queue, messages) = (&*self.queue.vhost, &*self.queue.name, damaged.len());
            error!(
                vhost,
                queue, messages, "messages cannot be read from disk: only a mirror can supply them"
            );
            self.ready.remove_all(&damaged);
        }
        match read.purpose {
            Purpose::Browse(caller) => self.send_page(caller, &loaded, context),
            Purpose::Fill(node, stream) => {
                self.copies.send_fill(
                    &self.queue,
                    (node, stream),
                    Fill { runs: loaded.runs, absent: loaded.absent },
                    context,
                );
            }
            Purpose::Head => self.head_loaded(&loaded, context),
        }
    }

    /// Does all that can be done now. Returns when to call again if nothing happens before.
    pub fn advance(&mut self, context: &mut Context) -> Option<u64> {
        self.copies.advance(&self.queue, context);
        if self.phase == Phase::Proving && self.copies.is_proven() {
            self.phase = Phase::Serving;
            for (caller, kind) in std::mem::take(&mut self.postponed) {
                if self.sessions.stream(caller.node) == Some(caller.stream) {
                    self.request(caller, kind, context);
                }
            }
        }
        for node in self.sessions.expire(context) {
            self.end_session(node, context);
        }
        let mut tidy_ms = None;
        if self.phase == Phase::Serving {
            self.serve(context);
            tidy_ms = self.forget_lapsed_keys(context);
        }
        let is_quiet = |wheel: &Wheel| wheel.may_hand_over(self.burying_bytes > 0, context.now.unix_ms);
        if self.queue.placement.successor.is_some() && self.wheel.as_deref().is_none_or(is_quiet) {
            self.seal(context);
        }
        self.copies.advance(&self.queue, context);
        while let Some((_, caller, answer)) =
            self.replies.pop_front_if(|(index, ..)| *index <= self.copies.committed)
        {
            self.reply(caller, answer, context);
        }
        if self.phase == Phase::Serving
            && (self.is_wheel_due()
                || self.staged.front().is_some_and(|staged| staged.is_deliverable(&self.copies)))
        {
            context.woken.push(self.queue.id);
        }
        if self.cold_at_ms.take_if(|at| *at <= context.now.ms).is_some() {
            self.copies.contents.shrink(context);
        }
        let handing_over = self.phase == Phase::Sealed && !context.stopping;
        let serving = self.phase == Phase::Serving;
        let head_expiry =
            self.seen_head.filter(|_| serving && self.asking.is_none()).and_then(|head| head.expires_at_ms);
        let wheel_ms = self.wheel.as_ref().and_then(|wheel| wheel.wake_ms);
        let unix_deadlines = [head_expiry, tidy_ms, wheel_ms, self.retries.next_due_ms()];
        let unix_deadline = unix_deadlines.into_iter().flatten().min().filter(|_| serving);
        let deadlines = [
            self.copies.propose(&self.queue, handing_over, context),
            self.delete_when_due(context),
            self.sessions.next_deadline(),
            unix_deadline.map(|at| context.now.ms + at.saturating_sub(context.now.unix_ms)),
            self.asking.filter(|_| serving).map(|asking| asking.until_ms),
            self.burial_due_ms.filter(|at| *at > context.now.ms && !self.questions.is_empty()),
            self.cold_at_ms,
        ];
        deadlines.into_iter().flatten().min()
    }

    fn delete_when_due(&mut self, context: &mut Context) -> Option<u64> {
        let (now, queue) = (context.now.ms, &self.queue);
        if self.phase == Phase::Serving && self.consumers.count() == 0 && self.sessions.are_complete() {
            let abandoned = self.copies.contents.ledger.summary.had_consumer.then_some(ABANDONED_AFTER_MS);
            let due_ms = self.used_ms + queue.settings.expires_ms.into_iter().chain(abandoned).min()?;
            if due_ms > now {
                return Some(due_ms);
            }
            let (vhost, name, messages) = (&*queue.vhost, &*queue.name, self.ready.len());
            info!(
                vhost,
                queue = name,
                messages,
                unused_ms = now - self.used_ms,
                "deleting the queue, which is unused"
            );
            self.phase = Phase::Deleting { propose_at_ms: now };
        }
        let Phase::Deleting { propose_at_ms } = &mut self.phase else { return None };
        if *propose_at_ms <= now {
            context.out.deletions.push(queue.id);
            *propose_at_ms = now + DELETE_AGAIN_MS;
        }
        Some(*propose_at_ms)
    }

    fn record(&mut self, kind: Option<change::Kind>, durable: bool, context: &mut Context) -> u64 {
        if let (Some(change::Kind::Settle(ids)), Some(window)) = (&kind, &mut self.window) {
            window.note_settled(ids);
        }
        self.copies.record(&self.queue, kind, durable, false, context)
    }

    fn reply(&self, caller: Caller, answer: Answer, context: &mut Context) {
        let reply = Reply { sequence: caller.sequence, answer: Some(answer) };
        self.send_on(caller.node, caller.stream, to_client::Kind::Reply(reply), context);
    }

    fn reply_when_committed(&mut self, caller: Caller, answer: Answer) {
        self.replies.push_back((self.copies.index(), caller, answer));
    }

    fn send(&self, node: NodeId, kind: to_client::Kind, context: &mut Context) {
        if let Some(stream) = self.sessions.stream(node) {
            self.send_on(node, stream, kind, context);
        }
    }

    fn send_on(&self, node: NodeId, stream: u64, kind: to_client::Kind, context: &mut Context) {
        context.send(node, &self.queue, stream, Body::ToClient(ToClient { kind: Some(kind) }));
    }
}
