//! Keeps the channel's entry in the registry current.

use super::{Channel, Mode, Phase};
use crate::{
    amqp::session::Session,
    registry::{Activity, ChannelFigures},
};

impl Channel {
    pub(super) fn list(&self, session: &Session) {
        let mut figures = ChannelFigures {
            state: match self.phase {
                Phase::Paused => Activity::Flow,
                Phase::Closing | Phase::Refused | Phase::Closed => Activity::Closing,
                Phase::Ready | Phase::Waiting | Phase::Committing => Activity::Running,
            },
            prefetch_count: self.consumer_prefetch,
            global_prefetch_count: self.gate.limit as u16,
            messages_unacknowledged: self.unacked.count(),
            message_stats: self.counts,
            ..ChannelFigures::default()
        };
        match &self.mode {
            Mode::Plain => {}
            Mode::Confirm(_) => (figures.confirm, figures.messages_unconfirmed) = (true, self.under_way),
            Mode::Transaction(transaction) => {
                figures.transactional = true;
                figures.messages_uncommitted = transaction.publishes.len() as u64;
                figures.acks_uncommitted = transaction.settled.len() as u64;
            }
        }
        session.registration.set_channel(self.id.number, figures);
    }

    pub fn unlist(&self, session: &Session) {
        session.registration.remove_channel(self.id.number, self.counts);
    }
}
