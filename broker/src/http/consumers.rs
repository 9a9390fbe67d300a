//! `/api/consumers`, of every node.

use axum::extract::Path;
use leveret_cluster::metadata::state::Name;
use serde_json::{Value, json};

use super::{Caller, List, Listing, caller::Role, queues};
use crate::definitions::merged;
use crate::metrics::Question;
use crate::registry::ConsumerInfo;

/// Of one queue, by its vhost and name, or of all that the caller may see, each with its status.
async fn gather(
    caller: &Caller,
    queue: Option<(Name, Name)>,
    chosen: impl Fn(&ConsumerInfo) -> bool,
) -> Vec<(ConsumerInfo, &'static str)> {
    let answers = caller.node.surveyor.ask_all::<Vec<ConsumerInfo>>(&Question::Consumers(queue)).await;
    let consumers: Vec<_> = (answers.into_iter())
        .flat_map(|(node, consumers)| consumers.into_iter().map(move |consumer| (node, consumer)))
        .filter(|(_, consumer)| {
            caller.reaches(&consumer.terms.queue.vhost, Role::Monitoring) && chosen(consumer)
        })
        .collect();
    let taking_turns = |consumer: &ConsumerInfo| {
        let queue = caller.state.queue(&consumer.terms.queue.vhost, &consumer.terms.queue.name)?;
        queue.settings.single_active_consumer.then_some(queue.id)
    };
    let ids: Vec<_> = consumers.iter().filter_map(|(_, consumer)| taking_turns(consumer)).collect();
    let figures = queues::measure(caller, &ids).await;
    let with_status = |(node, consumer): (_, ConsumerInfo)| {
        let active =
            taking_turns(&consumer).map(|id| figures.get(&id).and_then(|rated| rated.0.active_consumer));
        let status = match active {
            None => "up",
            Some(active) if active == Some((node, consumer.terms.id)) => "single_active",
            Some(_) => "waiting",
        };
        (consumer, status)
    };
    consumers.into_iter().map(with_status).collect()
}

fn describe((consumer, status): (ConsumerInfo, &str)) -> Value {
    merged(json!(consumer), json!({"active": status != "waiting", "activity_status": status}))
}

pub async fn of_queue(caller: &Caller, vhost: Name, name: Name) -> Vec<Value> {
    gather(caller, Some((vhost, name)), |_| true).await.into_iter().map(describe).collect()
}

pub async fn of_channel(caller: &Caller, name: &str) -> Vec<Value> {
    let found = gather(caller, None, |consumer| consumer.channel_details.name == name).await;
    found.into_iter().map(describe).collect()
}

pub async fn list(caller: Caller, listing: Listing) -> List {
    listing.describing(gather(&caller, None, |_| true).await, describe)
}

pub async fn list_in_vhost(caller: Caller, listing: Listing, Path(vhost): Path<Name>) -> List {
    caller.vhost(&vhost)?;
    listing.describing(gather(&caller, None, |consumer| consumer.terms.queue.vhost == vhost).await, describe)
}
