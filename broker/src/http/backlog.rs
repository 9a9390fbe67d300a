//! Browsing a queue, moving its messages, sending dead letters back, and loading another broker's messages.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::{Json, body::Body, extract::Path};
use bytes::Bytes;
use leveret_cluster::metadata::state::{Name, Queue};
use leveret_proto::amqp::Properties;
use leveret_proto::message::{Message, Messages};
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::info;

use super::messages::{MOST_BYTES, MOST_PROPERTY_BYTES, Presentation, check_no_alarm, describe_properties};
use super::{Caller, Error, LARGE_BODY_BYTES, View, caller::Role, decode, parse};
use crate::amqp::parse_expiration;
use crate::auth::Right;
use crate::backlog::{Backlog, Cursor, Destination, Filter, Found, Loaded, Progress};
use crate::definitions::merged;

const DEFAULT_SHOWN: u64 = 20;
const MOST_SHOWN: u64 = 500;

#[derive(Deserialize)]
struct Job {
    count: Option<u64>,
    #[serde(default)]
    offset: u64,
    cursor: Option<String>,
    routing_key: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, Value>,
    #[serde(default)]
    to: Vec<Name>,
}

fn find_shared(caller: &Caller, vhost: &Name, name: &Name) -> Result<Arc<Queue>, Error> {
    caller.vhost(vhost)?;
    let queue = caller.state.queue(vhost, name).ok_or(Error::NotFound)?;
    match queue.spec.owner {
        Some(_) => Err(Error::BadRequest(format!("queue '{name}' is exclusive to its connection"))),
        None => Ok(queue.clone()),
    }
}

async fn open(caller: &Caller, (vhost, name): (&Name, &Name), job: &Job) -> Result<(Backlog, Cursor), Error> {
    let queue = find_shared(caller, vhost, name)?;
    caller.require_right(Right::Read, vhost, name)?;
    let written = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let headers = job.headers.iter().map(|(name, value)| (name.clone(), written(value))).collect();
    let filter = Filter { routing_key: job.routing_key.clone(), headers };
    let mut backlog = Backlog::new(caller.node.cluster.clone(), queue, filter);
    let cursor = match &job.cursor {
        Some(text) => text.parse().map_err(|fault: &str| Error::BadRequest(fault.into()))?,
        None => backlog.start(job.offset).await.map_err(|stop| Error::Unavailable(stop.to_string()))?,
    };
    Ok((backlog, cursor))
}

fn describe(progress: &Progress) -> Value {
    let (next, left) =
        (progress.next.map(|next| next.to_string()), progress.next.map_or(0, |next| next.left));
    json!({"scanned": progress.scanned, "left": left, "next": next})
}

pub async fn browse(caller: Caller, Path((vhost, name)): Path<(Name, Name)>, body: Bytes) -> View {
    let body = parse(&body)?;
    let (job, presentation) = (decode::<Job>(&body)?, decode::<Presentation>(&body)?);
    let (mut backlog, cursor) = open(&caller, (&vhost, &name), &job).await?;
    let count = job.count.unwrap_or(DEFAULT_SHOWN);
    if !(1..=MOST_SHOWN).contains(&count) {
        return Err(Error::BadRequest(format!("count must be from 1 to {MOST_SHOWN}")));
    }
    let (mut shown, mut bytes) = (Vec::new(), 0);
    let show = |Found { message, queued_at_ms, unacked, redelivered }: Found| {
        let envelope = json!({
            "exchange": String::from_utf8_lossy(message.exchange),
            "routing_key": String::from_utf8_lossy(message.routing_key),
            "properties": describe_properties(message.properties),
            "redelivered": redelivered,
            "unacked": unacked,
            "queued_at": queued_at_ms,
        });
        let view = merged(envelope, presentation.describe_payload(message.body));
        bytes += view["payload"].as_str().map_or(0, str::len) + message.properties.len();
        shown.push(view);
        (shown.len() as u64) < count && bytes < MOST_BYTES
    };
    let progress =
        backlog.browse(cursor, count, show).await.map_err(|stop| Error::Unavailable(stop.to_string()))?;
    Ok(Json(merged(describe(&progress), json!({"messages": shown}))))
}

pub async fn move_messages(caller: Caller, Path((vhost, name)): Path<(Name, Name)>, body: Bytes) -> View {
    caller.vhost(&vhost)?;
    let job = decode::<Job>(&parse(&body)?)?;
    let find = |target: &Name| match caller.state.queue(&vhost, target) {
        _ if *target == name => Err(Error::BadRequest("a queue cannot be its own target".into())),
        queue => queue.cloned().ok_or_else(|| Error::BadRequest(format!("there is no queue '{target}'"))),
    };
    let targets = job.to.iter().map(find).collect::<Result<Vec<_>, _>>()?;
    if targets.is_empty() {
        return Err(Error::BadRequest("to must name a queue or several".into()));
    }
    step(&caller, (&vhost, &name), &job, Destination::Queues(targets)).await
}

pub async fn redrive(caller: Caller, Path((vhost, name)): Path<(Name, Name)>, body: Bytes) -> View {
    step(&caller, (&vhost, &name), &decode(&parse(&body)?)?, Destination::Origin).await
}

async fn step(caller: &Caller, (vhost, name): (&Name, &Name), job: &Job, destination: Destination) -> View {
    let (backlog, cursor) = open(caller, (vhost, name), job).await?;
    // What a client would need to publish to any queue by its name.
    caller.require_right(Right::Write, vhost, "amq.default")?;
    check_no_alarm(caller)?;
    // In a task of its own: if the caller hangs up, what has been claimed is still settled or released.
    let moving = tokio::spawn(backlog.move_to(destination, cursor, job.count.unwrap_or(u64::MAX)));
    let (progress, stop) = moving.await.map_err(|_| Error::Unavailable("the node is stopping".into()))?;
    info!(vhost = &**vhost, queue = &**name, moved = progress.moved, by = caller.name(), "messages moved");
    match stop {
        Some(stop) => Err(Error::Unavailable(format!("after {} messages: {stop}", progress.moved))),
        None => Ok(Json(merged(
            describe(&progress),
            json!({"moved": progress.moved, "skipped": progress.skipped}),
        ))),
    }
}

/// For administrators alone, since a message keeps its `user_id`, its exchange and its routing key unchecked.
pub async fn load(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
    body: Body,
) -> Result<Json<Loaded>, Error> {
    caller.require(Role::Administrator)?;
    let largest = caller.api.host.settings.rules.max_message_bytes as usize;
    let most = largest + LARGE_BODY_BYTES;
    let packed = axum::body::to_bytes(body, most).await;
    let packed =
        packed.map_err(|cause| Error::BadRequest(format!("a load may have {most} bytes: {cause}")))?;
    let queue = find_shared(&caller, &vhost, &name)?;
    check_no_alarm(&caller)?;
    if Messages(&packed).map(|message| message.packed_len()).sum::<usize>() != packed.len() {
        return Err(Error::BadRequest("the body is not a series of packed messages".into()));
    }
    let messages = Messages(&packed).map(|message| admit(message, largest)).collect::<Result<_, _>>()?;
    let mut backlog = Backlog::new(caller.node.cluster.clone(), queue, Filter::default());
    backlog.load(messages).await.map(Json).map_err(|stop| Error::Unavailable(stop.to_string()))
}

fn admit(message: Message<'_>, largest: usize) -> Result<Message<'_>, Error> {
    let refuse = |fault: String| Error::BadRequest(format!("a message has {fault}"));
    let properties =
        Properties::parse(message.properties).map_err(|cause| refuse(format!("bad properties: {cause}")))?;
    if message.body.len() > largest {
        return Err(refuse(format!("{} bytes, and max_message_size is {largest}", message.body.len())));
    }
    if message.properties.len() > MOST_PROPERTY_BYTES {
        return Err(refuse(format!("more than {} KiB of properties", MOST_PROPERTY_BYTES >> 10)));
    }
    let ttl_ms = properties.expiration.map(parse_expiration).transpose()?;
    Ok(Message { hidden_keys: &[], ttl_ms, ..message })
}
