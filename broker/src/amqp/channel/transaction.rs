//! `tx.commit` and `tx.rollback`.

use std::{collections::VecDeque, time::Instant};

use leveret_proto::queue::Disposition;

use super::{Channel, Mode, Phase, publish::Deferred};
use crate::amqp::{
    errors::{Result, refusal},
    session::Session,
    unacked::Taken,
};

const STEP_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// As any publisher goes, so that a large commit holds up no other client.
    WithinWindow,
    AtOnce,
}

#[derive(Default)]
pub struct Transaction {
    pub publishes: VecDeque<Deferred>,
    pub bytes: usize,
    /// The client has committed, and the rest has yet to be sent.
    committed: bool,
    pub settled: Vec<(Taken, Disposition)>,
}

impl Channel {
    fn transaction(&mut self) -> Result<&mut Transaction> {
        match &mut self.mode {
            Mode::Transaction(transaction) => Ok(transaction),
            _ => Err(refusal!(PreconditionFailed, "channel is not transactional")),
        }
    }

    pub(super) fn commit(&mut self, session: &mut Session) -> Result {
        self.transaction()?.committed = true;
        self.failed = false;
        self.await_all(Phase::Committing, session)
    }

    /// Whatever it leaves unsent, something is under way whose answer leads here again.
    pub(super) fn send_committed(&mut self, pace: Pace, session: &mut Session) {
        let mut rest = match &mut self.mode {
            Mode::Transaction(transaction) if transaction.committed => std::mem::take(transaction),
            _ => return,
        };
        while !rest.publishes.is_empty() {
            if pace == Pace::WithinWindow && self.under_way > 0 && session.is_window_full() {
                self.mode = Mode::Transaction(rest);
                return;
            }
            let mut bytes = 0;
            while let Some(deferred) = rest.publishes.pop_front_if(|_| bytes < STEP_BYTES) {
                bytes += self.send_deferred(&deferred, session);
            }
            session.send_publishes();
        }
        rest.settled.into_iter().for_each(|(taken, disposition)| self.settlements.add(taken, disposition));
        self.send_settlements(true, session);
    }

    pub(super) fn roll_back(&mut self) -> Result {
        let (settled, now) = (std::mem::take(self.transaction()?).settled, Instant::now());
        settled.into_iter().for_each(|(taken, _)| self.unacked.restore(taken, now));
        Ok(())
    }
}
