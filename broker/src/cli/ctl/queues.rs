//! The verbs for queues.

use serde_json::{Value, json};

use super::Session;
use super::failure::{self, Failure, Result};
use super::output::{Cell, Column, choose, field, items, line};

const COLUMNS: &[Column] = &[
    field!("name"),
    field!("messages"),
    field!("messages_ready"),
    field!("messages_unacknowledged"),
    field!("message_bytes"),
    field!("consumers"),
    field!("leader", "node"),
    field!("mirrors", "slave_nodes"),
    field!("synchronised_mirrors", "synchronised_slave_nodes"),
    field!("policy"),
    field!("effective_policy_definition"),
    field!("state"),
    field!("type"),
    field!("durable"),
    field!("auto_delete"),
    field!("exclusive"),
    ("arguments", arguments),
    ("pid", |queue| (&pid(&queue["node"])).into()),
    ("slave_pids", |queue| pids(&queue["slave_nodes"])),
    ("mirror_pids", |queue| pids(&queue["slave_nodes"])),
    ("synchronised_slave_pids", |queue| pids(&queue["synchronised_slave_nodes"])),
    ("synchronised_mirror_pids", |queue| pids(&queue["synchronised_slave_nodes"])),
];

/// In the form of an Erlang process id, from which scripts cut the node's name.
fn pid(node: &Value) -> Value {
    format!("<{}.0.0.0>", node.as_str().unwrap_or_default()).into()
}

fn pids(nodes: &Value) -> Cell {
    (&items(nodes).map(pid).collect::<Value>()).into()
}

fn arguments(queue: &Value) -> Cell {
    let entries = || queue["arguments"].as_object().into_iter().flatten();
    let kind = |value: &Value| match value {
        Value::Null => "void",
        Value::Bool(_) => "bool",
        Value::Number(number) if number.is_f64() => "double",
        Value::Number(_) => "long",
        Value::String(_) => "longstr",
        Value::Array(_) => "array",
        Value::Object(_) => "table",
    };
    let pairs: Vec<_> = entries().map(|(key, value)| format!("{{{},{value}}}", json!(key))).collect();
    let json = entries().map(|(key, value)| json!([key, kind(value), value])).collect();
    Cell { text: format!("[{}]", pairs.join(",")), json }
}

pub fn list_queues(session: &Session, arguments: &[&str]) -> Result {
    let (columns, vhost) = (choose(COLUMNS, arguments, &["name", "messages"])?, &session.options.vhost);
    session.say(format_args!("Timeout: {}.0 seconds ...", session.options.timeout))?;
    session.say(format_args!("Listing queues for vhost {vhost} ..."))?;
    let rows = session.get(&["queues", vhost])?;
    if rows.is_none() {
        // For this verb alone, `rabbitmqctl` succeeds all the same.
        eprintln!("{}", Failure::no_vhost(vhost).message);
    }
    session.table(&columns, &rows.unwrap_or_default())
}

pub fn delete_queue(session: &Session, arguments: &[&str]) -> Result {
    let (name, super::Options { vhost, if_empty, if_unused, .. }) = (arguments[0], session.options);
    session.say(format_args!("Deleting queue '{name}' on vhost '{vhost}' ..."))?;
    let (path, missing) = (["queues", vhost, name], || Failure::error(failure::USAGE, "Queue not found"));
    let queue = session.get(&path)?.ok_or_else(missing)?;
    session
        .delete(&path, &format!("if-empty={if_empty}&if-unused={if_unused}"))?
        .then_some(())
        .ok_or_else(missing)?;
    match queue["messages_ready"].as_u64() {
        ready if session.wants_json() => line(json!({"result": "ok", "value": ready})),
        Some(ready) => line(format_args!("Queue was successfully deleted with {ready} ready messages")),
        None => line("Queue was successfully deleted while it was down"),
    }
}
