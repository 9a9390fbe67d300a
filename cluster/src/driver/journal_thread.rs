//! Group commit: whatever arrives during one sync is the next batch.

use std::{
    io,
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use leveret_proto::{QueueId, journal::record, message::LARGE_BYTES};
use leveret_storage::{Intake, Journal};
use tokio::sync::{oneshot, watch};

use super::{relay::Relay, switchboard::Switchboard};
use crate::{context::Ticket, shard::Input, tasks::lock};

/// Records that nobody waits for, such as acks, are synced after this long at the latest.
const REST_AFTER: Duration = Duration::from_millis(200);
const PIECE_BYTES: usize = LARGE_BYTES / 2;

pub enum Job {
    Write { shard: usize, records: Vec<(QueueId, record::Kind)>, sync: Option<Ticket> },
    Stop(oneshot::Sender<()>),
}

#[derive(Clone)]
pub struct JournalThread {
    jobs: mpsc::Sender<Job>,
    failure: watch::Receiver<Option<String>>,
}

impl JournalThread {
    pub fn spawn(journal: Journal, switchboard: Arc<Switchboard>) -> io::Result<Self> {
        let ((jobs, inbox), (report, failure)) = (mpsc::channel(), watch::channel(None));
        let relay = Relay::spawn(switchboard.clone())?;
        std::thread::Builder::new().name("journal".into()).spawn(move || {
            if let Err(error) = run(journal, &inbox, &switchboard, &relay) {
                report.send_replace(Some(format!("cannot write the journal: {error}")));
            }
        })?;
        Ok(Self { jobs, failure })
    }

    /// After a failure nothing is written, and so nothing more is confirmed.
    pub fn submit(&self, job: Job) {
        drop(self.jobs.send(job));
    }

    pub async fn stop(&self) {
        let (done, stopped) = oneshot::channel();
        self.submit(Job::Stop(done));
        drop(stopped.await);
    }

    pub fn has_failed(&self) -> bool {
        self.failure.borrow().is_some()
    }

    pub async fn failed(&self) -> String {
        let cause = self.failure.clone().wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone());
        cause.unwrap_or_else(|| "the journal has stopped".into())
    }
}

fn run(
    mut journal: Journal,
    inbox: &mpsc::Receiver<Job>,
    switchboard: &Switchboard,
    relay: &Relay,
) -> io::Result<()> {
    // Each shard's last ticket, and whether it has yet to be reported.
    let mut tickets = vec![(Ticket(0), false); switchboard.shard_count()];
    let mut intake = Intake::new(PIECE_BYTES);
    let (mut rest_at, mut busy, mut stop) = (Some(Instant::now()), false, None);
    loop {
        let first = match rest_at {
            _ if busy => inbox.recv_timeout(Duration::ZERO),
            Some(at) => inbox.recv_timeout(at.saturating_duration_since(Instant::now())),
            None => inbox.recv().map_err(RecvTimeoutError::from),
        };
        if let Err(RecvTimeoutError::Disconnected) = first {
            return journal.rest();
        }
        let wrote = busy || first.is_ok();
        for job in first.into_iter().chain(inbox.try_iter()) {
            match job {
                Job::Write { shard, records, sync } => {
                    intake.admit(tickets[shard].0, records);
                    tickets[shard] = sync.map_or(tickets[shard], |ticket| (ticket, true));
                }
                Job::Stop(done) => stop = Some(done),
            }
        }
        for (queue, _) in intake.held_back() {
            tickets[switchboard.shard_of(*queue)].1 = true;
        }
        let batch = intake.advance(&mut journal)?;
        journal.append(batch)?;
        if let Some(done) = stop.take_if(|_| intake.held_back().is_empty()) {
            journal.rest()?;
            drop(journal);
            _ = done.send(());
            return Ok(());
        }
        if tickets.iter().any(|(_, due)| *due) {
            let began = Instant::now();
            journal.sync()?;
            for (shard, (ticket, due)) in tickets.iter_mut().enumerate() {
                if std::mem::take(due) {
                    let own =
                        intake.held_back().iter().filter(|(queue, _)| switchboard.shard_of(*queue) == shard);
                    relay.tell(shard, Input::Synced(*ticket, own.copied().collect()));
                }
            }
            let (ended, mut vitals) = (Instant::now(), lock(&switchboard.vitals));
            vitals.disk_syncs += 1;
            vitals.disk_sync_microseconds += (ended - began).as_micros() as u64;
            rest_at = Some(ended + REST_AFTER);
        } else if rest_at.take_if(|at| *at <= Instant::now()).is_some() {
            journal.rest()?;
        } else if wrote {
            rest_at.get_or_insert_with(|| Instant::now() + REST_AFTER);
        }
        busy = journal.maintain()? || !intake.held_back().is_empty();
    }
}
