//! `/api/queues`.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use axum::extract::{Path, Query};
use axum::{Json, http::StatusCode};
use bytes::Bytes;
use leveret_cluster::context::Failure;
use leveret_cluster::figures::QueueReport;
use leveret_cluster::metadata::state::{Command, Name, Queue, State, Vhost};
use leveret_cluster::placement::names_node;
use leveret_proto::queue::{Close, Empty, Objection, reply::Answer, request};
use leveret_proto::{QueueId, amqp::Method};
use serde::Deserialize;
use tracing::info;

use super::listing::Row;
use super::queue_view::{self, QueueView};
use super::{
    Caller, Error, List, Listing, Outcome, View, caller::Role, consumers, decode, put_status, with_defaults,
};
use crate::auth::Right;
use crate::definitions::{check_name, topology::QueueBody};
use crate::metrics::{Question, Rated};

/// A queue that has just been made or moved may not have its leader running yet.
const ATTEMPTS: usize = 4;
const PAUSE: Duration = Duration::from_millis(25);
/// Past this many it is cheaper to ask for all.
const MOST_NAMED: usize = 2000;

type Figures = HashMap<QueueId, Rated<QueueReport>>;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Conditions {
    #[serde(default)]
    if_empty: bool,
    #[serde(default)]
    if_unused: bool,
}

fn views<'a>(
    state: &'a State,
    ids: impl IntoIterator<Item = QueueId>,
    figures: &'a Figures,
) -> Vec<QueueView<'a>> {
    let view = |id| Some(QueueView { state, queue: state.queues.get(&id)?, figures: figures.get(&id) });
    ids.into_iter().filter_map(view).collect()
}

/// From the leaders that answer.
pub async fn measure(caller: &Caller, ids: &[QueueId]) -> Figures {
    let (mut figures, mut silent) = (Figures::with_capacity(ids.len()), BTreeSet::new());
    for attempt in 0..ATTEMPTS {
        let state = caller.node.cluster.metadata.state();
        let lacking = ids.iter().filter(|id| !figures.contains_key(id)).filter_map(|id| state.queues.get(id));
        let (lacking, leaders): (Vec<_>, BTreeSet<_>) = lacking
            .map(|queue| (queue.id, queue.placement.leader))
            .filter(|(_, leader)| state.is_up(*leader) && !silent.contains(leader))
            .unzip();
        if lacking.is_empty() {
            break;
        } else if attempt > 0 {
            tokio::time::sleep(PAUSE).await;
        }
        let question = Question::Queues((lacking.len() <= MOST_NAMED).then(|| HashSet::from_iter(lacking)));
        let answers = caller.node.surveyor.ask::<Vec<Rated<QueueReport>>>(leaders.clone(), &question).await;
        silent.extend(leaders.into_iter().filter(|leader| !answers.contains_key(leader)));
        figures.extend(answers.into_values().flatten().map(|rated| (rated.0.queue, rated)));
    }
    figures
}

async fn list_of(caller: &Caller, listing: &Listing, vhosts: Vec<&Vhost>) -> List {
    let mut ids: Vec<_> = vhosts.iter().flat_map(|vhost| vhost.queues.values().copied()).collect();
    // Unless the order depends on figures, only those of the page are needed.
    let mut heading = None;
    if listing.sorts_by().is_none_or(queue_view::is_static) {
        let none = Figures::new();
        let mut rows = views(&caller.state, ids, &none);
        heading = Some(listing.arrange(&mut rows)?);
        ids = rows.iter().map(|row| row.queue.id).collect();
    }
    let figures = measure(caller, &ids).await;
    // A queue may have moved or gone while its leader was asked.
    let state = caller.node.cluster.metadata.state();
    let rows = views(&state, ids, &figures);
    match heading {
        Some(heading) => Ok(listing.render(heading, rows.into_iter())),
        None => listing.of(rows),
    }
}

pub fn find<'a>(caller: &'a Caller, vhost: &str, name: &str) -> Result<&'a Queue, Error> {
    caller.vhost(vhost)?;
    Ok(caller.state.queue(vhost, name).ok_or(Error::NotFound)?)
}

pub async fn list(caller: Caller, listing: Listing) -> List {
    list_of(&caller, &listing, caller.vhosts(Role::Monitoring).map(|(_, vhost)| vhost).collect()).await
}

/// The plain list has the details too. A vhost may have this path's name.
pub async fn list_detailed(caller: Caller, listing: Listing) -> List {
    match caller.vhost("detailed") {
        Ok(vhost) => list_of(&caller, &listing, vec![vhost]).await,
        Err(_) => list(caller, listing).await,
    }
}

pub async fn list_in_vhost(caller: Caller, listing: Listing, Path(vhost): Path<Name>) -> List {
    list_of(&caller, &listing, vec![caller.vhost(&vhost)?]).await
}

pub async fn show(caller: Caller, listing: Listing, Path((vhost, name)): Path<(Name, Name)>) -> View {
    let ids = [find(&caller, &vhost, &name)?.id];
    let figures = measure(&caller, &ids).await;
    let consumers = match figures.get(&ids[0]) {
        Some(Rated(report, _)) if report.consumers > 0 => consumers::of_queue(&caller, vhost, name).await,
        _ => Vec::new(),
    };
    let state = caller.node.cluster.metadata.state();
    let view = views(&state, ids, &figures).pop().ok_or(Error::NotFound)?;
    let policies = view.matching_policies();
    let mut described = view.whole();
    let tag = |field: &str, value: serde_json::Value| {
        consumers
            .iter()
            .find(|consumer| consumer[field] == value)
            .map(|consumer| consumer["consumer_tag"].clone())
    };
    described["exclusive_consumer_tag"] = tag("exclusive", true.into()).into();
    described["single_active_consumer_tag"] = tag("activity_status", "single_active".into()).into();
    described["consumer_details"] = consumers.into();
    described["matching_policies"] = policies;
    Ok(Json(listing.project(described)))
}

pub async fn put(caller: Caller, Path((vhost, name)): Path<(Name, Name)>, body: Bytes) -> Outcome {
    let default_kind = caller.vhost(&vhost)?.details.default_queue_type.as_deref();
    check_name(&name)?;
    let body = with_defaults(serde_json::json!({"durable": false}), &body)?;
    let spec = decode::<QueueBody>(&body)?.into_spec(default_kind);
    let mut channel = caller.channel(&vhost).await?;
    if let Some(node) = body["node"].as_str() {
        let member =
            caller.state.members.iter().find(|(_, member)| member.up && names_node(node, &member.name));
        channel
            .declare_on(*member.ok_or_else(|| Error::BadRequest(format!("no node '{node}' is running")))?.0);
    }
    let declare = Method::QueueDeclare {
        queue: name.as_bytes(),
        passive: false,
        durable: spec.durable,
        exclusive: false,
        auto_delete: spec.auto_delete,
        no_wait: false,
        arguments: spec.arguments,
    };
    channel.call(&declare).await?;
    Ok(put_status(caller.state.queue(&vhost, &name).is_some()))
}

pub async fn delete(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
    Query(Conditions { if_empty, if_unused }): Query<Conditions>,
) -> Outcome {
    let queue = find(&caller, &vhost, &name)?;
    caller.require_right(Right::Configure, &vhost, &name)?;
    // Only the leader can check the conditions and refuse further messages in one step.
    if (if_empty || if_unused)
        && let Some(Answer::Objection(objection)) =
            ask(&caller, queue, request::Kind::Close(Close { if_empty, if_unused })).await?
    {
        let fault = if objection == Objection::NotEmpty as i32 { "not empty" } else { "in use" };
        return Err(Error::BadRequest(format!("queue '{name}' in vhost '{vhost}' {fault}")));
    }
    caller.change(Command::DeleteQueues { queues: vec![queue.id] }).await?;
    info!(vhost = &*vhost, queue = &*name, by = caller.name(), "queue deleted");
    Ok(StatusCode::NO_CONTENT)
}

pub async fn purge(caller: Caller, Path((vhost, name)): Path<(Name, Name)>) -> Outcome {
    let queue = find(&caller, &vhost, &name)?;
    caller.require_right(Right::Read, &vhost, &name)?;
    if queue.spec.owner.is_some() && caller.require(Role::Administrator).is_err() {
        return Err(Error::BadRequest(format!(
            "queue '{name}' in vhost '{vhost}' is exclusive to a connection"
        )));
    }
    ask(&caller, queue, request::Kind::Purge(Empty {})).await?.ok_or(Error::NotFound)?;
    info!(vhost = &*vhost, queue = &*name, by = caller.name(), "queue purged");
    Ok(StatusCode::NO_CONTENT)
}

/// `None` if the queue has been deleted meanwhile.
async fn ask(caller: &Caller, queue: &Queue, request: request::Kind) -> Result<Option<Answer>, Error> {
    let down = || Error::Unavailable(format!("queue '{}' in vhost '{}' is down", queue.name, queue.vhost));
    if !caller.state.is_up(queue.placement.leader) {
        return Err(down());
    }
    match caller.node.cluster.ask(queue.id, request).await {
        Ok(answer) => Ok(Some(answer)),
        Err(Failure::Deleted) => Ok(None),
        Err(Failure::Unavailable) => Err(down()),
    }
}
