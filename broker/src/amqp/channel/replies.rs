//! The channel's direct reply-to consumer.

use leveret_proto::{
    amqp::Method,
    message::{Message, Messages},
};

use super::{Channel, consume::Options};
use crate::amqp::{
    direct_reply,
    errors::{Result, refusal},
    session::Session,
};

const MAX_UNREAD_BYTES: usize = 128 << 20;

impl Channel {
    pub(super) fn consume_replies(
        &mut self,
        tag: String,
        options: &Options,
        session: &mut Session,
    ) -> Result {
        if self.reply_consumer.is_some() {
            return Err(refusal!(PreconditionFailed, "reply consumer already set"));
        }
        if !options.no_ack {
            return Err(refusal!(PreconditionFailed, "reply consumer cannot acknowledge"));
        }
        if !options.no_wait {
            self.send(&Method::BasicConsumeOk { consumer_tag: tag.as_bytes() }, session);
        }
        self.reply_consumer =
            Some((tag, direct_reply::new_address(session.visitor.cluster.node, session.client.port())));
        Ok(())
    }

    pub fn takes_replies_at(&self, address: &str) -> bool {
        self.reply_consumer.as_ref().is_some_and(|(_, own)| own == address)
    }

    pub fn deliver_direct_reply(&mut self, packed: &[u8], session: &mut Session) {
        let (Some((tag, _)), Some(message)) = (&self.reply_consumer, Messages(packed).next()) else { return };
        // There is no queue to hold replies for a client that does not read.
        if session.output.unwritten().len() > MAX_UNREAD_BYTES {
            return;
        }
        self.last_tag += 1;
        let (consumer_tag, Message { exchange, routing_key, .. }) = (tag.as_bytes(), message);
        let delivery = Method::BasicDeliver {
            consumer_tag,
            delivery_tag: self.last_tag,
            redelivered: false,
            exchange,
            routing_key,
        };
        self.counts.deliver_no_ack += 1;
        session.send_with(self.id.number, &delivery, &message);
    }
}
