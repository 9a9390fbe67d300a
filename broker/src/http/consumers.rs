//! `/api/consumers`, of every node.

use axum::extract::Path;
use leveret_cluster::metadata::state::Name;
use serde_json::{Value, json};

use super::{Caller, List, Listing, caller::Role, queues};
use crate::definitions::merged;
use crate::metrics::Question;
use crate::registry::ConsumerInfo;

/// Of one queue, by its vhost and name, or of all that the caller may see.
pub async fn gather(caller: &Caller, queue: Option<(Name, Name)>) -> Vec<Value> {
    let answers = caller.node.surveyor.ask_all::<Vec<ConsumerInfo>>(&Question::Consumers(queue)).await;
    let consumers: Vec<_> = (answers.into_iter())
        .flat_map(|(node, consumers)| consumers.into_iter().map(move |consumer| (node, consumer)))
        .filter(|(_, consumer)| caller.reaches(&consumer.terms.queue.vhost, Role::Monitoring))
        .collect();
    let taking_turns = |consumer: &ConsumerInfo| {
        let queue = caller.state.queue(&consumer.terms.queue.vhost, &consumer.terms.queue.name)?;
        queue.settings.single_active_consumer.then_some(queue.id)
    };
    let ids: Vec<_> = consumers.iter().filter_map(|(_, consumer)| taking_turns(consumer)).collect();
    let figures = queues::measure(caller, &ids).await;
    let describe = |(node, consumer): (_, ConsumerInfo)| {
        let active =
            taking_turns(&consumer).map(|id| figures.get(&id).and_then(|rated| rated.0.active_consumer));
        let status = match active {
            None => "up",
            Some(active) if active == Some((node, consumer.terms.id)) => "single_active",
            Some(_) => "waiting",
        };
        merged(json!(consumer), json!({"active": status != "waiting", "activity_status": status}))
    };
    consumers.into_iter().map(describe).collect()
}

pub async fn list(caller: Caller, listing: Listing) -> List {
    listing.of(gather(&caller, None).await)
}

pub async fn list_in_vhost(caller: Caller, listing: Listing, Path(vhost): Path<Name>) -> List {
    caller.vhost(&vhost)?;
    listing
        .of(gather(&caller, None).await.into_iter().filter(|consumer| consumer["queue"]["vhost"] == *vhost))
}
