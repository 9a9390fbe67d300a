//! The verbs for where a queue's copies are.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use ureq::http::Method;

use super::Session;
use super::failure::{self, Failure, Result};
use super::output::{Column, field, items, text};
use super::queues::not_found;

fn act(session: &Session, name: &str, action: Value) -> Result<Value> {
    let path = ["queues", &session.options.vhost, name, "actions"];
    session.call(Method::POST, &path, "", &action.to_string())?.ok_or_else(not_found)
}

fn look(session: &Session, name: &str) -> Result<Value> {
    session.get(&["queues", &session.options.vhost, name])?.ok_or_else(not_found)
}

/// How many messages its mirrors have yet to fetch. At least 1 while any is not in sync.
fn lacking(queue: &Value) -> u64 {
    let joining = items(&queue["copies"]).filter(|copy| copy["role"] == "mirror" && copy["in_sync"] == false);
    joining.map(|copy| copy["lacking"].as_u64().unwrap_or(0).max(1)).sum()
}

pub fn sync_queue(session: &Session, arguments: &[&str]) -> Result {
    let name = arguments[0];
    session.say(format_args!("Synchronising queue '{name}' in vhost '{}' ...", session.options.vhost))?;
    act(session, name, json!({"action": "sync"}))?;
    session.follow("Syncing", || Ok(Some(lacking(&look(session, name)?))))
}

pub fn cancel_sync_queue(session: &Session, arguments: &[&str]) -> Result {
    session.say(format_args!(
        "Stopping synchronising queue '{}' in vhost '{}' ...",
        arguments[0], session.options.vhost
    ))?;
    act(session, arguments[0], json!({"action": "cancel_sync"})).map(drop)
}

pub fn move_queue(session: &Session, arguments: &[&str]) -> Result {
    let (name, node) = (arguments[0], arguments[1]);
    session.say(format_args!("Moving queue '{name}' in vhost '{}' to {node} ...", session.options.vhost))?;
    act(session, name, json!({"action": "move", "node": node}))?;
    session.follow("Moving", || {
        let queue = look(session, name)?;
        Ok(Some(if queue["moving_to"].is_null() { 0 } else { lacking(&queue) + 1 }))
    })?;
    let leader = text(&look(session, name)?["node"]);
    if leveret_cluster::placement::names_node(node, &leader) {
        return Ok(());
    }
    Err(Failure::error(
        failure::UNAVAILABLE,
        format_args!("{node} dropped out, and the queue is on {leader}"),
    ))
}

pub fn force_promote(session: &Session, arguments: &[&str]) -> Result {
    let outlook = act(session, arguments[0], json!({"action": "promote"}))?;
    // Not even --quiet hides this.
    eprintln!("Confirmed messages may be missing: {}", super::output::printable(&text(&outlook["missing"])));
    session.require_force()?;
    let done = act(session, arguments[0], json!({"action": "promote", "force": true}))?;
    session.say(format_args!("Queue '{}' is now led by {}.", arguments[0], text(&done["node"])))
}

pub fn rebalance(session: &Session, arguments: &[&str]) -> Result {
    const MOVES: &[Column] = &[field!("vhost"), field!("name"), field!("from"), field!("to")];
    const LOADS: &[Column] = &[field!("name"), field!("leads"), field!("copies")];
    if arguments.first().is_some_and(|kind| !["all", "classic", "quorum"].contains(kind)) {
        return Err(Failure::usage("the type must be all, classic or quorum"));
    }
    let options = session.options;
    let [vhosts, queues] = [&options.vhost_pattern, &options.queue_pattern]
        .map(|text| utf8_percent_encode(text, NON_ALPHANUMERIC));
    let kind = arguments.first().unwrap_or(&"all");
    let query =
        format!("vhost_pattern={vhosts}&queue_pattern={queues}&type={kind}&dry_run={}", options.dry_run);
    session.say("Re-balancing leaders and mirrors of queues ...")?;
    let plan = session.post(&["rebalance", "queues"], &query, "")?;
    if options.dry_run {
        return session.table(MOVES, &plan["moves"]);
    }
    session.follow("Moving queues", || Ok(session.fetch("cluster")?["moving"].as_u64()))?;
    session.table(LOADS, &session.fetch("cluster")?["nodes"])
}

pub use rebalance as post_upgrade;
