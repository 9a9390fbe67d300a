//! What clients ask of a queue's leader.

use leveret_proto::{
    ConsumerId, NodeId,
    queue::{
        Browse, Claim, Close, Disposition, Objection, Request, Subscribe, from_client, reply::Answer, request,
    },
};

use super::{Caller, DELETE_AGAIN_MS, Leader, Phase};
use crate::context::Context;

/// Requests whose answer depends on what is ready.
pub(super) enum Question {
    Browse(Browse),
    Claim(Claim),
    Get(ConsumerId),
    /// The consumer still gets what was published before it.
    Cancel(ConsumerId),
    Inspect,
    Purge,
    Close(Close),
}

impl Leader {
    pub fn handle_client(
        &mut self,
        (node, stream): (NodeId, u64),
        message: from_client::Kind,
        context: &mut Context,
    ) {
        match message {
            from_client::Kind::Attach(attach) => self.attach(node, stream, attach, context),
            _ if self.sessions.stream(node) != Some(stream) => self.detach(node, stream, context),
            from_client::Kind::Steer(steer) => self.consumers.steer(node, &steer),
            from_client::Kind::Request(Request { sequence, kind: Some(kind) }) => {
                self.request(Caller { node, stream, sequence }, kind, context);
            }
            from_client::Kind::Request(_) => {}
        }
    }

    pub(super) fn request(&mut self, caller: Caller, kind: request::Kind, context: &mut Context) {
        match self.phase {
            Phase::Proving => return self.postponed.push_back((caller, kind)),
            Phase::Sealed | Phase::Deleting { .. } => return,
            Phase::Serving => {}
        }
        context.asked |= !matches!(kind, request::Kind::Settle(_));
        if matches!(kind, request::Kind::Subscribe(_) | request::Kind::Get(_)) {
            self.expect_deliveries_to(caller.node, context);
        }
        let question = match kind {
            request::Kind::Publish(publish) => return self.publish(caller, publish, context),
            request::Kind::Settle(settle) => return self.settle(caller, &settle, context),
            request::Kind::Subscribe(subscribe) => return self.subscribe(caller, subscribe, context),
            request::Kind::Cancel(consumer) => Question::Cancel(consumer),
            request::Kind::Release(consumer) => return self.cancel(caller, consumer, true, context),
            request::Kind::Get(consumer) => {
                self.used_ms = context.now.ms;
                Question::Get(consumer)
            }
            request::Kind::Inspect(inspect) => {
                if inspect.renew {
                    self.used_ms = context.now.ms;
                }
                Question::Inspect
            }
            request::Kind::Browse(browse) => Question::Browse(browse),
            request::Kind::Claim(claim) => Question::Claim(claim),
            request::Kind::Purge(_) => Question::Purge,
            request::Kind::Close(close) => Question::Close(close),
        };
        self.questions.push_back((self.staged.back().map_or(0, |staged| staged.index), caller, question));
    }

    fn subscribe(
        &mut self,
        caller: Caller,
        Subscribe { consumer, subscription }: Subscribe,
        context: &mut Context,
    ) {
        if !self.consumers.admits(&subscription) {
            return self.reply(caller, Answer::Objection(Objection::ExclusiveUse.into()), context);
        }
        self.consumers.subscribe((caller.node, consumer), subscription);
        let summary = &mut self.copies.contents.ledger.summary;
        if self.queue.spec.auto_delete && !std::mem::replace(&mut summary.had_consumer, true) {
            self.record(None, false, context);
        }
        self.reply(caller, Answer::Done(0), context);
    }

    pub(super) fn cancel(
        &mut self,
        caller: Caller,
        consumer: ConsumerId,
        release: bool,
        context: &mut Context,
    ) {
        let key = (caller.node, consumer);
        let was_subscribed = self.consumers.cancel(key);
        if release {
            let held = self.consumers.remove(key);
            self.requeue(&held.ids, held.weight, Disposition::Requeue, context);
        }
        if was_subscribed {
            self.used_ms = context.now.ms;
            if self.queue.spec.auto_delete && self.consumers.count() == 0 && self.sessions.are_complete() {
                // The deletion will be the caller's answer.
                self.phase = Phase::Deleting { propose_at_ms: 0 };
                return;
            }
        }
        self.reply(caller, Answer::Done(0), context);
    }

    pub(super) fn close(&mut self, close: Close, context: &Context) -> Answer {
        if close.if_empty && self.ready_count() + self.retries.waiting.len() > 0 {
            Answer::Objection(Objection::NotEmpty.into())
        } else if close.if_unused && self.consumers.count() > 0 {
            Answer::Objection(Objection::InUse.into())
        } else {
            // The caller deletes it. This is for when the caller dies first.
            self.phase = Phase::Deleting { propose_at_ms: context.now.ms + DELETE_AGAIN_MS };
            Answer::Done(self.ready_count())
        }
    }
}
