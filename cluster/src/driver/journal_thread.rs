//! Group commit: whatever arrives during one sync is the next batch.

use std::{
    io,
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use leveret_proto::{QueueId, journal::record};
use leveret_storage::Journal;
use tokio::sync::{oneshot, watch};

use super::switchboard::Switchboard;
use crate::{context::Ticket, shard::Input};

/// Records that nobody waits for, such as acks, are synced after this long at the latest.
const REST_AFTER: Duration = Duration::from_millis(200);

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
        std::thread::Builder::new().name("journal".into()).spawn(move || {
            if let Err(error) = run(journal, &inbox, &switchboard) {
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

fn run(mut journal: Journal, inbox: &mpsc::Receiver<Job>, switchboard: &Switchboard) -> io::Result<()> {
    let mut tickets = vec![None; switchboard.shard_count()];
    let mut rest_at = Some(Instant::now());
    let mut housekeeping = false;
    loop {
        let first = match rest_at {
            _ if housekeeping => inbox.recv_timeout(Duration::ZERO),
            Some(at) => inbox.recv_timeout(at.saturating_duration_since(Instant::now())),
            None => inbox.recv().map_err(RecvTimeoutError::from),
        };
        if let Err(RecvTimeoutError::Disconnected) = first {
            return journal.rest();
        }
        let (mut batch, mut stop) = (Vec::new(), None);
        for job in first.into_iter().chain(inbox.try_iter()) {
            match job {
                Job::Write { shard, records, sync } => {
                    batch.push(records);
                    tickets[shard] = sync.or(tickets[shard]);
                }
                Job::Stop(done) => stop = Some(done),
            }
        }
        let wrote = housekeeping || !batch.is_empty();
        journal.append(batch.into_iter().flatten())?;
        if let Some(done) = stop {
            journal.rest()?;
            drop(journal);
            _ = done.send(());
            return Ok(());
        }
        if tickets.iter().any(Option::is_some) {
            journal.sync()?;
            for (shard, ticket) in tickets.iter_mut().enumerate() {
                ticket.take().inspect(|ticket| switchboard.tell(shard, Input::Synced(*ticket)));
            }
            rest_at = Some(Instant::now() + REST_AFTER);
        } else if rest_at.take_if(|at| *at <= Instant::now()).is_some() {
            journal.rest()?;
        } else if wrote {
            rest_at.get_or_insert_with(|| Instant::now() + REST_AFTER);
        }
        housekeeping = journal.maintain()?;
    }
}
