//! The methods that are rare beside publishes and acks.

use leveret_proto::amqp::Method;

use super::{Channel, Mode, Phase, consume, transaction::Transaction};
use crate::amqp::{
    confirms::Confirms,
    errors::{Result, refusal},
    session::Session,
    topology,
};

impl Channel {
    pub(super) fn other_method(&mut self, method: Method<'_>, session: &mut Session) -> Result {
        let reply = match method {
            Method::ChannelOpen => return Err(refusal!(ChannelError, "second 'channel.open' seen")),
            Method::ChannelClose { .. } => {
                self.release(session);
                return self.await_all(Phase::Closing, session);
            }
            Method::ChannelCloseOk => return Ok(()),
            Method::ChannelFlow { active: true } => Method::ChannelFlowOk { active: true },
            Method::ChannelFlow { active: false } => return Err(refusal!(NotImplemented, "active=false")),
            Method::AccessRequest { .. } => Method::AccessRequestOk,
            Method::BasicQos { prefetch_size: 0, prefetch_count, global } => {
                self.set_prefetch(prefetch_count, global, session);
                Method::BasicQosOk
            }
            Method::BasicQos { prefetch_size, .. } => {
                return Err(refusal!(NotImplemented, "prefetch_size!=0 ({prefetch_size})"));
            }
            Method::BasicConsume { queue, consumer_tag, no_ack, exclusive, no_wait, arguments, .. } => {
                return self.consume(
                    queue,
                    consumer_tag,
                    consume::Options { no_ack, exclusive, no_wait, arguments },
                    session,
                );
            }
            Method::BasicCancel { consumer_tag, no_wait } => {
                return self.cancel(consumer_tag, no_wait, session);
            }
            // Some clients answer the broker's `basic.cancel`.
            Method::BasicCancelOk { .. } => return Ok(()),
            Method::BasicGet { queue, no_ack } => return self.get(queue, no_ack, session),
            Method::BasicRecover { requeue: false } | Method::BasicRecoverAsync { requeue: false } => {
                return Err(refusal!(NotImplemented, "requeue=false"));
            }
            Method::BasicRecoverAsync { .. } => {
                self.recover(session);
                return Ok(());
            }
            Method::BasicRecover { .. } => {
                self.recover(session);
                Method::BasicRecoverOk
            }
            Method::ConfirmSelect { no_wait } => {
                match self.mode {
                    Mode::Transaction(_) => {
                        return Err(refusal!(PreconditionFailed, "cannot switch from tx to confirm mode"));
                    }
                    Mode::Plain => self.mode = Mode::Confirm(Confirms::default()),
                    Mode::Confirm(_) => {}
                }
                if no_wait {
                    return Ok(());
                }
                Method::ConfirmSelectOk
            }
            Method::TxSelect => {
                match self.mode {
                    Mode::Confirm(_) => {
                        return Err(refusal!(PreconditionFailed, "cannot switch from confirm to tx mode"));
                    }
                    Mode::Plain => self.mode = Mode::Transaction(Transaction::default()),
                    Mode::Transaction(_) => {}
                }
                Method::TxSelectOk
            }
            Method::TxCommit => return self.commit(session),
            Method::TxRollback => {
                self.roll_back()?;
                Method::TxRollbackOk
            }
            method => {
                let operation = topology::start(method, &self.last_queue, session)?;
                self.operate(operation, session);
                return Ok(());
            }
        };
        self.send(&reply, session);
        Ok(())
    }
}
