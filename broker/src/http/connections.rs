//! `/api/connections` and `/api/channels`, of every node. Without the monitoring tag, users see only their own.

use std::collections::HashSet;

use axum::Json;
use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode};
use leveret_cluster::metadata::state::Name;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tracing::info;

use super::{Caller, Error, List, Listing, Outcome, View, caller::Role, consumers};
use crate::definitions::merged;
use crate::metrics::{Question, Rated, counters};
use crate::registry::{ChannelInfo, ConnectionInfo};

async fn gather<T: DeserializeOwned>(
    caller: &Caller,
    question: Question,
    chosen: impl Fn(&T) -> bool,
) -> Vec<Rated<T>> {
    let answers = caller.node.surveyor.ask_all::<Vec<Rated<T>>>(&question).await;
    answers.into_values().flatten().filter(|Rated(item, _)| chosen(item)).collect()
}

async fn connections(
    caller: &Caller,
    chosen: impl Fn(&ConnectionInfo) -> bool,
) -> Vec<Rated<ConnectionInfo>> {
    let chosen = |found: &ConnectionInfo| caller.is_or_has(&found.user, Role::Monitoring) && chosen(found);
    gather(caller, Question::Connections, chosen).await
}

fn describe(Rated(connection, rates): Rated<ConnectionInfo>) -> Value {
    let octets = rates.describe(counters::octets(connection.traffic.recv_oct, connection.traffic.send_oct));
    merged(merged(json!(connection), json!({"protocol": "AMQP 0-9-1", "type": "network"})), octets)
}

async fn channels(caller: &Caller, chosen: impl Fn(&ChannelInfo) -> bool) -> Vec<Rated<ChannelInfo>> {
    let chosen = |found: &ChannelInfo| caller.is_or_has(&found.user, Role::Monitoring) && chosen(found);
    gather(caller, Question::Channels, chosen).await
}

fn describe_channel(Rated(channel, rates): Rated<ChannelInfo>) -> Value {
    let mut described = json!(channel);
    described["message_stats"] = rates.describe(counters::messages(&channel.figures.message_stats));
    described
}

async fn find(caller: &Caller, name: &str) -> Result<Rated<ConnectionInfo>, Error> {
    connections(caller, |connection| connection.name == name).await.pop().ok_or(Error::NotFound)
}

pub async fn list(caller: Caller, listing: Listing) -> List {
    listing.describing(connections(&caller, |_| true).await, describe)
}

pub async fn list_in_vhost(caller: Caller, listing: Listing, Path(vhost): Path<Name>) -> List {
    caller.vhost(&vhost)?;
    listing.describing(connections(&caller, |connection| connection.vhost == vhost).await, describe)
}

pub async fn list_of_user(caller: Caller, listing: Listing, Path(user): Path<Name>) -> List {
    caller.require_unless_own(&user, Role::Monitoring)?;
    listing.describing(connections(&caller, |connection| connection.user == user).await, describe)
}

pub async fn show(caller: Caller, listing: Listing, Path(name): Path<String>) -> View {
    Ok(Json(listing.project(describe(find(&caller, &name).await?))))
}

async fn close_all(caller: &Caller, connections: &[Rated<ConnectionInfo>], headers: &HeaderMap) -> Outcome {
    let reason = headers.get("x-reason").map(|reason| String::from_utf8_lossy(reason.as_bytes()));
    let reason = reason.map_or("Closed via management plugin".into(), String::from);
    let names: HashSet<_> = connections.iter().map(|Rated(connection, _)| connection.name.clone()).collect();
    let members = caller.state.members.iter();
    let nodes = members.filter(|(_, member)| {
        connections.iter().any(|Rated(connection, _)| *connection.node == *member.name)
    });
    let nodes: Vec<_> = nodes.map(|(node, _)| *node).collect();
    info!(count = names.len(), ?reason, by = caller.name(), "closing connections");
    let answers = caller.node.surveyor.ask::<usize>(nodes.clone(), &Question::Close { names, reason }).await;
    match nodes.into_iter().find(|node| !answers.contains_key(node)) {
        Some(node) => {
            Err(Error::Unavailable(format!("node {} has not answered", caller.state.node_name(node))))
        }
        None => Ok(StatusCode::NO_CONTENT),
    }
}

pub async fn close(caller: Caller, Path(name): Path<String>, headers: HeaderMap) -> Outcome {
    let connection = find(&caller, &name).await?;
    caller.require_unless_own(&connection.0.user, Role::Administrator)?;
    close_all(&caller, &[connection], &headers).await
}

pub async fn close_of_user(caller: Caller, Path(user): Path<Name>, headers: HeaderMap) -> Outcome {
    caller.require_unless_own(&user, Role::Administrator)?;
    close_all(&caller, &connections(&caller, |connection| connection.user == user).await, &headers).await
}

pub async fn list_channels(caller: Caller, listing: Listing) -> List {
    listing.describing(channels(&caller, |_| true).await, describe_channel)
}

pub async fn list_channels_in_vhost(caller: Caller, listing: Listing, Path(vhost): Path<Name>) -> List {
    caller.vhost(&vhost)?;
    listing.describing(channels(&caller, |channel| channel.vhost == vhost).await, describe_channel)
}

pub async fn list_channels_of(caller: Caller, listing: Listing, Path(name): Path<String>) -> List {
    find(&caller, &name).await?;
    listing.describing(
        channels(&caller, |channel| channel.connection_details.name == name).await,
        describe_channel,
    )
}

pub async fn show_channel(caller: Caller, listing: Listing, Path(name): Path<String>) -> View {
    let found = channels(&caller, |channel| channel.name == name).await.pop().ok_or(Error::NotFound)?;
    let mut channel = describe_channel(found);
    channel["consumer_details"] = consumers::of_channel(&caller, &name).await.into();
    Ok(Json(listing.project(channel)))
}
