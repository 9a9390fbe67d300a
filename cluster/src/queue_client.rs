//! One node's use of one queue, wherever its leader is. Keeps requests until they are answered and
//! knows what the node's consumers hold, so that clients ride through a change of leader. Pure.

use std::collections::BTreeMap;

use leveret_proto::{
    ConsumerId, IdSet,
    queue::{
        Attach, Delivery, FromClient, Got, Holding, Reply, Request, Steer, Subscription, Weight, frame::Body,
        from_client, reply::Answer, request::Kind, steer, to_client,
    },
};

use crate::{
    context::{Context, Event, Failure, Port, Token},
    metadata::state::Queue,
};

/// Longer than any failover takes.
pub const UNREACHABLE_AFTER_MS: u64 = 5000;
/// For a leader that can be reached but gets nothing done.
const SILENT_AFTER_MS: u64 = 30_000;

#[derive(Default)]
pub struct QueueClient {
    /// The session with the present leader.
    stream: Option<u64>,
    pending: BTreeMap<u64, Pending>,
    holders: BTreeMap<ConsumerId, Holder>,
}

struct Pending {
    kind: Kind,
    port: Port,
    token: Option<Token>,
    since_ms: u64,
    sent: bool,
}

struct Holder {
    port: Port,
    ids: IdSet,
    weight: Weight,
    subscription: Option<Subscription>,
    claims: bool,
}

fn send(queue: &Queue, stream: u64, kind: from_client::Kind, context: &mut Context) {
    context.send(queue.placement.leader, queue, stream, Body::FromClient(FromClient { kind: Some(kind) }));
}

/// Tells a new leader that this node's consumers hold nothing.
pub fn answer_roll_call(queue: &Queue, context: &mut Context) {
    send(queue, 0, from_client::Kind::Attach(Attach { boot: context.boot, holdings: Vec::new() }), context);
}

impl Pending {
    fn send(&mut self, queue: &Queue, stream: u64, (sequence, floor): (u64, u64), context: &mut Context) {
        if let Kind::Publish(publish) = &mut self.kind {
            publish.floor = floor;
            if !self.sent {
                publish.first_epoch = queue.placement.epoch;
            }
        }
        self.sent = true;
        send(
            queue,
            stream,
            from_client::Kind::Request(Request { sequence, kind: Some(self.kind.clone()) }),
            context,
        );
    }

    fn finish(&self, result: Result<Answer, Failure>, context: &mut Context) {
        if let Some(token) = self.token {
            context.out.events.push((self.port, Event::Replied(token, result)));
        }
    }
}

impl QueueClient {
    pub fn request(
        &mut self,
        queue: &Queue,
        kind: Kind,
        (port, token): (Port, Option<Token>),
        context: &mut Context,
    ) {
        match &kind {
            // Whatever a later attach does not claim is requeued, so these count from now.
            Kind::Settle(settle) if settle.disposition().requeues() => {
                self.let_go(settle.consumer, &settle.ids, settle.weight);
            }
            Kind::Release(consumer) => drop(self.holders.remove(consumer)),
            _ => {}
        }
        let sequence = context.serial();
        let floor = self.pending.first_key_value().map_or(sequence, |(first, _)| *first);
        let mut pending = Pending { kind, port, token, since_ms: context.now.ms, sent: false };
        if let Some(stream) = self.stream {
            pending.send(queue, stream, (sequence, floor), context);
        }
        self.pending.insert(sequence, pending);
    }

    pub fn steer(&mut self, queue: &Queue, steer: Steer, context: &mut Context) {
        let Some(holder) = self.holders.get_mut(&steer.consumer) else { return };
        if let (Some(steer::Kind::Gated(gated)), Some(subscription)) = (steer.kind, &mut holder.subscription)
        {
            subscription.gated = gated;
        }
        if let Some(stream) = self.stream {
            send(queue, stream, from_client::Kind::Steer(steer), context);
        }
    }

    /// The next `advance` starts a new session if it can.
    pub fn detach(&mut self) {
        self.stream = None;
    }

    pub fn leader_changed(&mut self, context: &mut Context) {
        self.detach();
        self.tell_consumers(Event::FailedOver, context);
    }

    pub fn handle(&mut self, stream: u64, message: to_client::Kind, context: &mut Context) {
        if self.stream != Some(stream) {
            return;
        }
        let (consumer, event) = match message {
            to_client::Kind::Reply(reply) => return self.replied(reply, context),
            to_client::Kind::Detached(_) => return self.detach(),
            to_client::Kind::Wants(demand) => (demand.consumer, Event::Wants(demand.consumer, demand.count)),
            to_client::Kind::Spent(consumer) => (consumer, Event::Spent(consumer)),
            to_client::Kind::Delivery(delivery) => {
                self.hold(&delivery);
                (delivery.consumer, Event::Delivered(delivery))
            }
        };
        context.out.events.extend(self.holders.get(&consumer).map(|holder| (holder.port, event)));
    }

    fn replied(&mut self, Reply { sequence, answer }: Reply, context: &mut Context) {
        let (Some(pending), Some(answer)) = (self.pending.remove(&sequence), answer) else { return };
        match (&pending.kind, &answer) {
            (Kind::Subscribe(subscribe), Answer::Done(_)) => {
                self.holder(subscribe.consumer, pending.port).subscription = Some(subscribe.subscription);
            }
            (Kind::Get(consumer), Answer::Got(Got { delivery: Some(delivery), .. })) => {
                self.holder(*consumer, pending.port);
                self.hold(delivery);
            }
            (_, Answer::Claimed(claim)) if !claim.ids.is_empty() => {
                let holder = self.holder(claim.consumer, pending.port);
                holder.ids.insert_all(&claim.ids);
                holder.weight += claim.weight;
                holder.claims = true;
            }
            (Kind::Cancel(consumer), _) => {
                self.holder(*consumer, pending.port).subscription = None;
                self.let_go(*consumer, &IdSet::default(), Weight::default());
            }
            (Kind::Release(consumer), _) => drop(self.holders.remove(consumer)),
            (Kind::Settle(settle), _) if !settle.disposition().requeues() => {
                self.let_go(settle.consumer, &settle.ids, settle.weight);
            }
            _ => {}
        }
        pending.finish(Ok(answer), context);
    }

    fn holder(&mut self, consumer: ConsumerId, port: Port) -> &mut Holder {
        let new = || Holder {
            port,
            ids: IdSet::default(),
            weight: Weight::default(),
            subscription: None,
            claims: false,
        };
        self.holders.entry(consumer).or_insert_with(new)
    }

    fn hold(&mut self, delivery: &Delivery) {
        if let Some(holder) = self.holders.get_mut(&delivery.consumer) {
            holder.ids.insert(delivery.run.ids);
            holder.weight += delivery.run.weight();
        }
    }

    fn let_go(&mut self, consumer: ConsumerId, ids: &IdSet, weight: Weight) {
        let Some(holder) = self.holders.get_mut(&consumer) else { return };
        holder.ids.remove_all(ids);
        holder.weight -= weight;
        if holder.ids.is_empty() && holder.subscription.is_none() {
            self.holders.remove(&consumer);
        }
    }

    /// Attaches or gives up, as the link allows. Returns when to call again.
    pub fn advance(&mut self, queue: &Queue, context: &mut Context) -> Option<u64> {
        let leader = queue.placement.leader;
        let oldest_ms = self.pending.first_key_value().map(|(_, oldest)| oldest.since_ms);
        let silent_at = oldest_ms.map(|since| since + SILENT_AFTER_MS);
        // The link to a node that is up may be about to return, so a new request gets its own full wait.
        let asked_ms = oldest_ms.filter(|_| context.up.contains(&leader));
        let unreachable_at = context
            .link_down_since(leader)
            .map(|since| since.max(asked_ms.unwrap_or(0)) + UNREACHABLE_AFTER_MS);
        let deadline = silent_at.into_iter().chain(unreachable_at).min();
        let overdue = deadline.is_some_and(|at| at <= context.now.ms);
        if overdue {
            let is_young = |pending: &Pending| pending.since_ms + UNREACHABLE_AFTER_MS > context.now.ms;
            let young =
                self.pending.extract_if(.., |_, pending| asked_ms.is_some() && is_young(pending)).collect();
            self.fail(Failure::Unavailable, context);
            self.pending = young;
            if !self.pending.is_empty() {
                return self.advance(queue, context);
            }
        }
        if self.stream.is_none() && unreachable_at.is_none() {
            self.attach(queue, context);
        }
        deadline.filter(|_| !overdue)
    }

    fn attach(&mut self, queue: &Queue, context: &mut Context) {
        let stream = *self.stream.insert(context.serial());
        let holdings = self.holders.iter().map(|(&consumer, holder)| Holding {
            consumer,
            ids: holder.ids.clone(),
            weight: holder.weight,
            subscription: holder.subscription,
            claimed: holder.claims.then_some(true),
        });
        let attach = Attach { boot: context.boot, holdings: holdings.collect() };
        send(queue, stream, from_client::Kind::Attach(attach), context);
        self.tell_consumers(Event::Spent, context);
        // The attach has done the requeues. Sent again, they could hit a later delivery.
        let is_requeue =
            |kind: &Kind| matches!(kind, Kind::Settle(settle) if settle.disposition().requeues());
        for (_, requeue) in self.pending.extract_if(.., |_, pending| is_requeue(&pending.kind)) {
            requeue.finish(Ok(Answer::Done(0)), context);
        }
        let floor = self.pending.first_key_value().map_or(0, |(first, _)| *first);
        for (sequence, pending) in &mut self.pending {
            pending.send(queue, stream, (*sequence, floor), context);
        }
    }

    /// Answers every request and cancels every consumer.
    pub fn fail(&mut self, failure: Failure, context: &mut Context) {
        std::mem::take(&mut self.pending)
            .into_values()
            .for_each(|pending| pending.finish(Err(failure), context));
        self.tell_consumers(Event::Cancelled, context);
        *self = Self::default();
    }

    fn tell_consumers(&self, event: fn(ConsumerId) -> Event, context: &mut Context) {
        let subscribed = self.holders.iter().filter(|(_, holder)| holder.subscription.is_some());
        context.out.events.extend(subscribed.map(|(consumer, holder)| (holder.port, event(*consumer))));
    }
}
