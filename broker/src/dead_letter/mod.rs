//! Publishes dead letters, and delayed messages that are due. One leaves its queue only when all its targets have confirmed it.

mod delayed;
mod letter;

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use leveret_cluster::{
    Cluster,
    context::{DeadLetters, Event, Failure, Token},
    metadata::state::{Overflow, Queue},
};
use leveret_proto::{
    QueueId,
    message::Messages,
    queue::{Publish, reply::Answer, request},
};
use tokio::sync::mpsc;
use tracing::warn;

use crate::batcher::Batcher;

const RETRY_AFTER: Duration = Duration::from_secs(1);

/// Each queue's letters go in order, and a queue whose target is stuck holds up no other.
pub async fn run(cluster: Cluster, mut inbox: mpsc::UnboundedReceiver<DeadLetters>) {
    let (mut waiting, mut running) = (HashMap::<QueueId, Vec<DeadLetters>>::new(), FuturesUnordered::new());
    loop {
        tokio::select! {
            Some(letters) = inbox.recv() => match waiting.get_mut(&letters.queue.id) {
                Some(later) => later.push(letters),
                None => {
                    waiting.insert(letters.queue.id, Vec::new());
                    running.push(bury(&cluster, vec![letters]));
                }
            },
            Some(queue) = running.next() => {
                if let Some(later) = waiting.remove(&queue).filter(|later| !later.is_empty()) {
                    waiting.insert(queue, Vec::new());
                    running.push(bury(&cluster, later));
                }
            }
            else => return,
        }
    }
}

async fn bury(cluster: &Cluster, all: Vec<DeadLetters>) -> QueueId {
    let source = all[all.len() - 1].queue.clone();
    cluster.metadata.wait_for_lease().await;
    let (state, mut batcher) = (cluster.metadata.state(), Batcher::default());
    let now = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    for letters in &all {
        for message in letters.run.messages() {
            match &source.settings.delays_for {
                Some(exchange) => delayed::send(&state, (&source.vhost, exchange), &message, &mut batcher),
                None => letter::send(&state, &letters.queue, (letters.reason, now), &message, &mut batcher),
            }
        }
    }
    let mut unconfirmed = Vec::new();
    for mut group in batcher.drain() {
        let publish = group.take_publish();
        unconfirmed.extend(group.targets.queues.iter().map(|target| (target.queue, publish.clone())));
    }
    if source.settings.delays_for.is_some() {
        let refused = publish(cluster, unconfirmed).await;
        unconfirmed =
            refused.iter().map(|(target, rest)| (source.id, delayed::for_later(*target, rest))).collect();
    }
    for attempt in 0.. {
        unconfirmed = publish(cluster, unconfirmed).await;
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
    }
    all.into_iter().for_each(|letters| cluster.buried(source.id, letters.run));
    source.id
}

fn still_leads(cluster: &Cluster, queue: &Arc<Queue>) -> bool {
    cluster
        .metadata
        .state()
        .queues
        .get(&queue.id)
        .is_some_and(|now| now.placement.epoch == queue.placement.epoch)
}

/// Returns what has to be tried again.
async fn publish(cluster: &Cluster, mut publishes: Vec<(QueueId, Publish)>) -> Vec<(QueueId, Publish)> {
    let mut client = cluster.client();
    for (at, (queue, publish)) in publishes.iter().enumerate() {
        client.request(*queue, request::Kind::Publish(publish.clone()), Some(Token(at as u64)));
    }
    client.flush();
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
