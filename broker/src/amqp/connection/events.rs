//! What queues and the metadata have for a connection.

use std::collections::hash_map::Entry;

use futures::StreamExt;
use leveret_cluster::context::{Event, Failure, Token};
use leveret_proto::queue::{DirectReply, reply::Answer};

use super::Connection;
use crate::amqp::{
    channel::Channel,
    direct_reply,
    errors::Result,
    session::{ChannelId, Errand, Session},
};

impl Connection {
    /// Waits until queues or the metadata have something for this connection, and handles it. Safe to cancel.
    pub async fn progress(&mut self) {
        tokio::select! {
            biased;
            Some((id, outcome)) = self.session.operations.next() => {
                self.refresh();
                self.with_live_channel(id, |channel, session| channel.operation_done(outcome?, session));
            }
            events = self.session.client.events() => {
                // A consumer gets nothing that was published after it lost its right.
                let mut next = Some(events);
                while let Some(events) = next {
                    self.refresh();
                    events.into_iter().for_each(|event| self.event(event));
                    next = self.session.client.ready_events();
                }
            }
        }
    }

    fn with_live_channel(&mut self, id: ChannelId, act: impl FnOnce(&mut Channel, &mut Session) -> Result) {
        self.with_channel(
            id.number,
            |channel, session| if channel.is_live(id) { act(channel, session) } else { Ok(()) },
        );
    }

    fn event(&mut self, event: Event) {
        let consumer = match &event {
            Event::Replied(..) | Event::DirectReply(_) => None,
            Event::Delivered(delivery) => Some(delivery.consumer),
            Event::Wants(consumer, _)
            | Event::Spent(consumer)
            | Event::Cancelled(consumer)
            | Event::FailedOver(consumer) => Some(*consumer),
        };
        match (event, consumer.and_then(|consumer| self.session.holders.get(&consumer))) {
            (Event::Replied(token, result), _) => self.replied(token, result),
            (Event::DirectReply(reply), _) => self.direct_reply(reply),
            (event, Some(&number)) => self.with_channel(number, |channel, session| {
                channel.consumer_event(event, session);
                Ok(())
            }),
            (_, None) => {}
        }
    }

    fn replied(&mut self, token: Token, result: std::result::Result<Answer, Failure>) {
        let Entry::Occupied(mut entry) = self.session.errands.entry(token) else { return };
        if let (_, Errand::Publish(publishing)) = entry.get_mut() {
            publishing.accepted = match result {
                Ok(Answer::Done(accepted)) => publishing.accepted.min(accepted),
                Err(Failure::Deleted) => publishing.accepted,
                _ => 0,
            };
            publishing.unanswered -= 1;
            if publishing.unanswered > 0 {
                return;
            }
            self.session.unconfirmed_bytes -= publishing.bytes;
        }
        let (id, errand) = entry.remove();
        if let Errand::Quiet { bytes } = errand {
            self.session.unconfirmed_bytes -= bytes;
        }
        self.with_live_channel(id, |channel, session| channel.errand_done(errand, result, session));
    }

    fn direct_reply(&mut self, reply: DirectReply) {
        let taker = self.channels.values_mut().find(|channel| channel.takes_replies_at(&reply.address));
        match (reply.asker, taker) {
            (Some(asker), taker) => {
                let address = if taker.is_some() { reply.address } else { String::new() };
                direct_reply::send(
                    &self.session.visitor.cluster,
                    &asker,
                    DirectReply { address, ..DirectReply::default() },
                );
            }
            (None, Some(channel)) => channel.deliver_direct_reply(&reply.data, &mut self.session),
            (None, None) => {}
        }
    }
}
