//! Publishes dead letters, and delayed messages that are due. One leaves its queue only when all its targets have confirmed it.

mod delayed;
mod letter;
mod turns;

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use leveret_cluster::{
    Client, Cluster,
    context::{DeadLetters, Event, Failure, Token},
    metadata::state::{Overflow, Queue, State},
};
use leveret_proto::{
    QueueId,
    message::Messages,
    queue::{Publish, reply::Answer, request},
};
use tokio::sync::mpsc;
use tracing::warn;

use self::turns::Turns;
use crate::batcher::Batcher;

const RETRY_AFTER: Duration = Duration::from_secs(1);

type Publishes = Vec<(QueueId, Publish)>;

/// Each queue's letters go in order, and a queue whose target is stuck holds up no other.
pub async fn run(cluster: Cluster, mut inbox: mpsc::UnboundedReceiver<DeadLetters>) {
    let (mut turns, mut arrived, mut running) = (Turns::default(), Vec::new(), FuturesUnordered::new());
    loop {
        tokio::select! {
            1.. = inbox.recv_many(&mut arrived, usize::MAX) => arrived.drain(..).for_each(|new| turns.add(new)),
            Some(queue) = running.next() => turns.finished(queue),
            () = cluster.metadata.wait_for_lease(), if turns.can_start() => {
                running.extend(turns.start().map(|letters| bury(&cluster, letters)));
            }
            else => return,
        }
    }
}

/// Publishes before it returns, so that calls keep their order. The future sees the letters confirmed.
fn bury(cluster: &Cluster, all: Vec<DeadLetters>) -> impl Future<Output = QueueId> {
    let source = all[all.len() - 1].queue.clone();
    let first_attempt = publish(cluster, route(&cluster.metadata.state(), &all));
    async move {
        let mut unconfirmed = first_attempt.await;
        if source.settings.delays_for.is_some() && !unconfirmed.is_empty() {
            let for_later = |(target, rest): &_| (source.id, delayed::for_later(*target, rest));
            unconfirmed = publish(cluster, unconfirmed.iter().map(for_later).collect()).await;
        }
        for attempt in 0.. {
            let Some((target, _)) = unconfirmed.first() else { break };
            if !still_leads(cluster, &source) {
                // The next leader has these letters too.
                return source.id;
            }
            if let Some(target) = cluster.metadata.state().queues.get(target).filter(|_| attempt == 0) {
                let (vhost, queue, target) = (&*source.vhost, &*source.name, &*target.name);
                warn!(vhost, queue, target, "dead letters are waiting, since their target is full or down");
            }
            tokio::time::sleep(RETRY_AFTER).await;
            unconfirmed = publish(cluster, unconfirmed).await;
        }
        all.into_iter().for_each(|letters| cluster.buried(source.id, letters.run));
        source.id
    }
}

fn route(state: &State, all: &[DeadLetters]) -> Publishes {
    let mut batcher = Batcher::default();
    let now = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    for DeadLetters { queue, reason, run } in all {
        for message in run.messages() {
            match &queue.settings.delays_for {
                Some(exchange) => delayed::send(state, (&queue.vhost, exchange), &message, &mut batcher),
                None => letter::send(state, queue, (*reason, now), &message, &mut batcher),
            }
        }
    }
    let (mut publishes, due) = (Vec::new(), all[0].queue.settings.delays_for.is_some().then_some(true));
    for mut group in batcher.drain() {
        let publish = Publish { due, ..group.take_publish() };
        publishes.extend(group.targets.queues.iter().map(|target| (target.queue, publish.clone())));
    }
    publishes
}

fn still_leads(cluster: &Cluster, queue: &Arc<Queue>) -> bool {
    cluster
        .metadata
        .state()
        .queues
        .get(&queue.id)
        .is_some_and(|now| now.placement.epoch == queue.placement.epoch)
}

/// Sends at once. The future gives what has to be tried again.
fn publish(cluster: &Cluster, publishes: Publishes) -> impl Future<Output = Publishes> {
    let mut client = cluster.client();
    for (at, (queue, publish)) in publishes.iter().enumerate() {
        client.request(*queue, request::Kind::Publish(publish.clone()), Some(Token(at as u64)));
    }
    client.flush();
    refused(cluster, client, publishes)
}

async fn refused(cluster: &Cluster, mut client: Client, mut publishes: Publishes) -> Publishes {
    let mut unanswered = publishes.len();
    while unanswered > 0 {
        for event in client.events().await {
            let Event::Replied(Token(at), result) = event else { continue };
            let (queue, publish) = &mut publishes[at as usize];
            let state = cluster.metadata.state();
            let passes_on = state
                .queues
                .get(queue)
                .is_some_and(|queue| queue.settings.overflow == Overflow::RejectPublishDlx);
            let taken = match result {
                Ok(Answer::Done(accepted)) if !passes_on => accepted as u32,
                Ok(_) | Err(Failure::Deleted) => publish.count,
                Err(Failure::Unavailable) => 0,
            };
            let bytes = Messages(&publish.data)
                .take(taken as usize)
                .map(|message| message.packed_len())
                .sum::<usize>();
            (publish.data, publish.count) =
                (publish.data.slice(bytes..), publish.count.saturating_sub(taken));
            unanswered -= 1;
        }
    }
    publishes.retain(|(_, publish)| publish.count > 0);
    publishes
}
