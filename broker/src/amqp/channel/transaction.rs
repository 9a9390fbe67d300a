//! `tx.commit` and `tx.rollback`.

use std::time::Instant;

use leveret_proto::queue::Disposition;

use super::{Channel, Mode, Phase, publish::Deferred};
use crate::amqp::{
    errors::{Result, refusal},
    session::Session,
    unacked::Taken,
};

#[derive(Default)]
pub struct Transaction {
    pub publishes: Vec<Deferred>,
    pub bytes: usize,
    pub settled: Vec<(Taken, Disposition)>,
}

impl Channel {
    fn take_transaction(&mut self) -> Result<Transaction> {
        match &mut self.mode {
            Mode::Transaction(transaction) => Ok(std::mem::take(transaction)),
            _ => Err(refusal!(PreconditionFailed, "channel is not transactional")),
        }
    }

    pub(super) fn commit(&mut self, session: &mut Session) -> Result {
        let Transaction { publishes, settled, .. } = self.take_transaction()?;
        self.failed = false;
        publishes.into_iter().for_each(|deferred| self.send_deferred(&deferred, session));
        session.send_publishes();
        settled.into_iter().for_each(|(taken, disposition)| self.settlements.add(taken, disposition));
        self.send_settlements(true, session);
        self.await_all(Phase::Committing, session)
    }

    pub(super) fn roll_back(&mut self) -> Result {
        let (settled, now) = (self.take_transaction()?.settled, Instant::now());
        settled.into_iter().for_each(|(taken, _)| self.unacked.restore(taken, now));
        Ok(())
    }
}
