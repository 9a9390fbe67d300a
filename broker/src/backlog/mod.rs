//! Looks through a queue, and moves its messages to other queues. Each call does a bounded step and gives a
//! cursor, so a long job has no state here and can be dropped between any two steps.

mod cursor;
mod load;
mod selection;

use std::{sync::Arc, time::Duration};

use leveret_cluster::{
    Client, Cluster,
    context::{Event, Token},
    metadata::state::Queue,
};
use leveret_proto::{
    ConsumerId, IdRange, IdSet, MessageId, QueueId,
    message::Message,
    queue::{Browse, Claim, Disposition, Page, Run, Settle, Weight, reply::Answer, request::Kind},
};
use tokio::time::Instant;

pub use self::{
    cursor::Cursor,
    load::{Loaded, Room},
    selection::{Destination, Filter},
};

const STEP: Duration = Duration::from_secs(1);
const PAGE_MESSAGES: u64 = 4096;

#[derive(Debug, thiserror::Error)]
pub enum Stop {
    #[error("the queue is down or gone")]
    Source,
    #[error("queue '{0}' is full, down or gone; what it has not taken stays where it was")]
    Target(String),
}

/// A message as browsing finds it.
pub struct Found<'a> {
    pub message: Message<'a>,
    pub queued_at_ms: u64,
    pub unacked: bool,
    pub redelivered: bool,
}

#[derive(Default)]
pub struct Progress {
    pub scanned: u64,
    pub moved: u64,
    /// They match, but a consumer holds them or they have nowhere to go.
    pub skipped: u64,
    /// `None` at the end.
    pub next: Option<Cursor>,
}

pub struct Backlog {
    cluster: Cluster,
    queue: Arc<Queue>,
    filter: Filter,
    client: Client,
    holder: ConsumerId,
}

fn messages(page: &Page) -> impl Iterator<Item = (MessageId, &Run, Message<'_>)> {
    page.runs
        .iter()
        .flat_map(|run| run.ids.ids().zip(run.messages()).map(move |(id, message)| (id, run, message)))
}

impl Backlog {
    pub fn new(cluster: Cluster, queue: Arc<Queue>, filter: Filter) -> Self {
        let client = cluster.client();
        Self { holder: client.new_consumer_id(), cluster, queue, filter, client }
    }

    /// A job ends after as many messages as the queue has now, or it might chase its own dead letters for ever.
    pub async fn start(&mut self, skip: u64) -> Result<Cursor, Stop> {
        let page = self.page(IdRange::default(), skip, 1).await?;
        let from = page.runs.first().map(|run| run.ids).or(page.next).unwrap_or_default().first();
        Ok(Cursor { from, left: page.total.saturating_sub(skip) })
    }

    /// Shows the messages that match, until `show` wants no more.
    pub async fn browse(
        &mut self,
        cursor: Cursor,
        most: u64,
        mut show: impl FnMut(Found) -> bool,
    ) -> Result<Progress, Stop> {
        let (mut progress, started) =
            (Progress { next: Some(cursor), ..Progress::default() }, Instant::now());
        while let Some(page) = self.next_page(&mut progress, most, started).await? {
            for (id, run, message) in messages(&page) {
                progress.pass(id);
                let (unacked, redelivered) = (page.unacked.contains(id), page.delivered.contains(id));
                let found = Found {
                    message,
                    queued_at_ms: run.queued_at_ms,
                    unacked,
                    redelivered: redelivered && !unacked,
                };
                if self.filter.matches(&message) && !show(found) {
                    return Ok(progress);
                }
            }
            progress.finish_page(&page);
        }
        Ok(progress)
    }

    /// A message leaves the queue only once its target has confirmed it.
    pub async fn move_to(
        mut self,
        destination: Destination,
        cursor: Cursor,
        most: u64,
    ) -> (Progress, Option<Stop>) {
        let (mut progress, started) =
            (Progress { next: Some(cursor), ..Progress::default() }, Instant::now());
        let steps = async {
            while let Some(wanted @ 1..) = most.checked_sub(progress.moved)
                && let Some(page) = self.next_page(&mut progress, wanted, started).await?
            {
                self.move_page(&page, &destination, wanted, &mut progress).await?;
            }
            Ok(())
        };
        let stop = steps.await.err();
        self.client.request(self.queue.id, Kind::Release(self.holder), None);
        (progress, stop)
    }

    async fn move_page(
        &mut self,
        page: &Page,
        destination: &Destination,
        most: u64,
        progress: &mut Progress,
    ) -> Result<(), Stop> {
        self.cluster.metadata.wait_for_lease().await;
        let (state, mut chosen) = (self.cluster.metadata.state(), Vec::new());
        for (id, run, message) in messages(page) {
            if chosen.len() as u64 == most {
                break;
            }
            progress.pass(id);
            if self.filter.matches(&message) {
                progress.skipped += 1;
                let route = destination
                    .choose(&state, &self.queue, id, &message)
                    .filter(|_| !page.unacked.contains(id));
                chosen.extend(route.map(|route| {
                    (id, Weight::of(run.persistent, message.body.len() as u64), message, route)
                }));
            }
        }
        if (chosen.len() as u64) < most {
            progress.finish_page(page);
        }
        let total = |all: &mut dyn Iterator<Item = (MessageId, Weight)>| {
            all.fold((IdSet::default(), Weight::default()), |(mut ids, mut sum), (id, weight)| {
                ids.insert(IdRange::one(id));
                sum += weight;
                (ids, sum)
            })
        };
        let (ids, weight) = total(&mut chosen.iter().map(|(id, weight, ..)| (*id, *weight)));
        let Answer::Claimed(claimed) =
            self.ask(Kind::Claim(Claim { consumer: self.holder, ids, weight })).await?
        else {
            return Err(Stop::Source);
        };

        chosen.retain(|(id, ..)| claimed.ids.contains(*id));
        let parcels = chosen.iter().map(|(_, _, message, route)| {
            (route.queue, Message { exchange: route.exchange, routing_key: route.key, ..*message })
        });
        let confirmed = self.put(&parcels.collect::<Vec<_>>()).await;
        let (taken, refused): (Vec<_>, Vec<_>) = chosen.iter().zip(confirmed).partition(|(_, taken)| *taken);
        let refusing = refused.first().map(|((.., route), _)| route.queue.name.to_string());
        let (ids, weight) = total(&mut taken.iter().map(|((id, weight, ..), _)| (*id, *weight)));
        let (count, disposition) = (ids.len(), Disposition::Ack.into());
        self.ask(Kind::Settle(Settle { consumer: self.holder, ids, weight, disposition, durable: true }))
            .await?;
        (progress.moved, progress.skipped) = (progress.moved + count, progress.skipped - count);
        refusing.map_or(Ok(()), |name| Err(Stop::Target(name)))
    }

    /// `None` when the step or the job is over.
    async fn next_page(
        &mut self,
        progress: &mut Progress,
        wanted: u64,
        started: Instant,
    ) -> Result<Option<Page>, Stop> {
        progress.next.take_if(|cursor| cursor.left == 0);
        let Some(cursor) = progress.next.filter(|_| started.elapsed() < STEP) else { return Ok(None) };
        let most = if self.filter.is_empty() { wanted } else { u64::MAX }.min(cursor.left).min(PAGE_MESSAGES);
        self.page(IdRange::one(cursor.from), 0, most).await.map(Some)
    }

    async fn page(&mut self, from: IdRange, skip: u64, most: u64) -> Result<Page, Stop> {
        match self.ask(Kind::Browse(Browse { from, skip, most })).await? {
            Answer::Page(page) => Ok(*page),
            _ => Err(Stop::Source),
        }
    }

    async fn ask(&mut self, kind: Kind) -> Result<Answer, Stop> {
        self.ask_all(vec![(self.queue.id, kind)]).await.pop().flatten().ok_or(Stop::Source)
    }

    async fn ask_all(&mut self, requests: Vec<(QueueId, Kind)>) -> Vec<Option<Answer>> {
        let (mut answers, mut unanswered) = (vec![None; requests.len()], requests.len());
        (0..).zip(requests).for_each(|(at, (queue, kind))| self.client.request(queue, kind, Some(Token(at))));
        self.client.flush();
        while unanswered > 0 {
            for event in self.client.events().await {
                if let Event::Replied(Token(at), answer) = event {
                    (answers[at as usize], unanswered) = (answer.ok(), unanswered - 1);
                }
            }
        }
        answers
    }
}

impl Progress {
    fn pass(&mut self, id: MessageId) {
        self.scanned += 1;
        let after =
            |cursor: Cursor| Cursor { from: IdRange::one(id).end(), left: cursor.left.saturating_sub(1) };
        self.next = self.next.map(after).filter(|cursor| cursor.left > 0);
    }

    /// The page may end with messages that could not be read.
    fn finish_page(&mut self, page: &Page) {
        self.next = self.next.zip(page.next).map(|(cursor, next)| Cursor { from: next.first(), ..cursor });
    }
}
