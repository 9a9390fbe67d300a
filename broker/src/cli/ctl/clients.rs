//! The verbs for connections, channels and consumers.

use std::time::Duration;

use serde_json::{Value, json};
use ureq::http::Method;

use super::failure::{self, Failure, Result};
use super::output::{Cell, Column, choose, escaped, field, items, text};
use super::{Options, Session};

/// Scripts pass Erlang's process ids from one verb to the next, so a name is given that form.
fn pid(node: &Value, name: &Value) -> Cell {
    let number = u128::from_be_bytes(md5::compute(text(name)).0) >> 80;
    (&json!(format!("<{}.0.{number}.0>", text(node)))).into()
}

macro_rules! fields {
    ($($name:literal)*; $($column:expr),* $(,)?) => { &[$(field!($name),)* $($column),*] };
}

const CONNECTIONS: &[Column] = fields![
    "name" "node" "user" "vhost" "state" "host" "port" "peer_host" "peer_port" "channels" "protocol" "auth_mechanism"
    "timeout" "frame_max" "channel_max" "connected_at" "recv_oct" "recv_cnt" "send_oct" "send_cnt" "send_pend" "ssl"
    "ssl_protocol" "ssl_cipher" "peer_cert_subject" "peer_cert_issuer" "peer_cert_validity";
    ("pid", |connection| pid(&connection["node"], &connection["name"])),
    ("client_properties", |connection| Cell::arguments(&connection["client_properties"])),
];

const CHANNELS: &[Column] = fields![
    "name" "node" "number" "user" "vhost" "state" "transactional" "confirm" "consumer_count" "messages_unacknowledged"
    "messages_uncommitted" "acks_uncommitted" "messages_unconfirmed" "prefetch_count" "global_prefetch_count";
    ("pid", |channel| pid(&channel["node"], &channel["name"])),
    ("connection", |channel| pid(&channel["node"], &channel["connection_details"]["name"])),
];

const CONSUMERS: &[Column] = fields![
    "consumer_tag" "ack_required" "prefetch_count" "active" "activity_status";
    field!("queue_name", "queue", "name"),
    ("channel_pid", |consumer| pid(&consumer["channel_details"]["node"], &consumer["channel_details"]["name"])),
    ("arguments", |consumer| Cell::arguments(&consumer["arguments"])),
];

pub fn list_connections(session: &Session, arguments: &[&str]) -> Result {
    let columns = choose(CONNECTIONS, arguments, &["user,peer_host,peer_port,state"])?;
    session.say("Listing connections ...")?;
    session.table(&columns, &session.fetch("connections")?)
}

pub fn list_channels(session: &Session, arguments: &[&str]) -> Result {
    let columns = choose(CHANNELS, arguments, &["pid,user,consumer_count,messages_unacknowledged"])?;
    session.say("Listing channels ...")?;
    session.table(&columns, &session.fetch("channels")?)
}

pub fn list_consumers(session: &Session, arguments: &[&str]) -> Result {
    let usual = "queue_name,channel_pid,consumer_tag,ack_required,prefetch_count,active,arguments";
    let columns = choose(CONSUMERS, arguments, &[usual])?;
    session.say(format_args!("Listing consumers in vhost {} ...", session.options.vhost))?;
    session.table(&columns, &session.fetch_in_vhost("consumers")?)
}

fn close(session: &Session, path: &[&str], reason: &str) -> Result {
    session.call_with(Method::DELETE, path, "", &[("x-reason", &escaped(reason))], "").map(drop)
}

pub fn close_connection(session: &Session, arguments: &[&str]) -> Result {
    let (wanted, reason) = (arguments[0], arguments[1]);
    session.say(format_args!("Closing connection {wanted}, reason: {reason}..."))?;
    let all = session.fetch("connections")?;
    match items(&all)
        .find(|found| found["name"] == wanted || pid(&found["node"], &found["name"]).text == wanted)
    {
        Some(found) => close(session, &["connections", &text(&found["name"])], reason),
        // It may have closed since it was listed.
        None if wanted.starts_with('<') && wanted.ends_with('>') => Ok(()),
        None => Err(Failure::error(
            failure::UNAVAILABLE,
            format_args!("no connection has the pid or name {wanted}"),
        )),
    }
}

pub fn close_all_connections(session: &Session, arguments: &[&str]) -> Result {
    let (reason, Options { vhost, global, limit, per_connection_delay, .. }) =
        (arguments[0], session.options);
    let (field, wanted) = if *global { ("node", session.node_name()?) } else { ("vhost", vhost.clone()) };
    let place = if *global { "to node" } else { "in vhost" };
    session.say(format_args!("Closing all connections {place} {wanted}, reason: {reason}..."))?;
    let all = session.fetch("connections")?;
    let limit = limit.filter(|limit| *limit > 0).unwrap_or(usize::MAX);
    let chosen: Vec<_> = items(&all).filter(|connection| connection[field] == wanted).take(limit).collect();
    let bar = session.progress(Some(chosen.len() as u64), "Closing");
    for connection in &chosen {
        close(session, &["connections", &text(&connection["name"])], reason)?;
        std::thread::sleep(Duration::from_millis(*per_connection_delay));
        bar.inc(1);
    }
    drop(bar);
    session.result(format!("Closed {} connections", chosen.len()))
}

pub fn close_all_user_connections(session: &Session, arguments: &[&str]) -> Result {
    let (user, reason) = (arguments[0], arguments[1]);
    session.say(format_args!("Closing connections of user {user}, reason: {reason}..."))?;
    close(session, &["connections", "username", user], reason)
}
