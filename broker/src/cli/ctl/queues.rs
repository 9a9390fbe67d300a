//! The verbs for queues.

use serde_json::{Value, json};
use ureq::http::Method;

use super::failure::{self, Failure, Result};
use super::output::{Cell, Column, choose, field, items, line, sections, text};
use super::{Options, Session};

/// Each with the field that it reads, so that the node works out no others.
macro_rules! columns {
    ($($name:literal $(= $field:literal $(by $read:expr)?)?,)*) => {
        const COLUMNS: &[Column] = &[$(columns!(@column $name $($field $(by $read)?)?)),*];
        const FIELDS: &[&[&str]] = &[$(&[$name $(, $field)?]),*];
    };
    (@column $name:literal $($field:literal)?) => { field!($name $(, $field)?) };
    (@column $name:literal $field:literal by $read:expr) => { ($name, |queue| $read(&queue[$field])) };
}

columns! {
    "name", "type", "state", "durable", "auto_delete", "exclusive", "policy", "operator_policy",
    "effective_policy_definition", "messages", "messages_ready", "messages_unacknowledged", "messages_persistent",
    "message_bytes", "message_bytes_ready", "message_bytes_unacknowledged", "message_bytes_persistent", "consumers",
    "members", "online", "copies_wanted", "copies_missing", "messages_delayed",
    "oldest_message_age_ms", "seconds_to_drain",
    "leader" = "node",
    // RabbitMQ's scripts ask for these too. They stay empty, as they do there for a queue that lacks them.
    "memory", "messages_ram", "messages_ready_ram", "messages_unacknowledged_ram", "message_bytes_ram", "disk_reads",
    "disk_writes", "consumer_utilisation", "consumer_capacity", "head_message_timestamp", "owner_pid",
    "exclusive_consumer_pid", "exclusive_consumer_tag",
    "mirrors" = "slave_nodes",
    "synchronised_mirrors" = "synchronised_slave_nodes",
    "arguments" = "arguments" by Cell::arguments,
    "pid" = "node" by |node| (&pid(node)).into(),
    "slave_pids" = "slave_nodes" by pids,
    "mirror_pids" = "slave_nodes" by pids,
    "synchronised_slave_pids" = "synchronised_slave_nodes" by pids,
    "synchronised_mirror_pids" = "synchronised_slave_nodes" by pids,
}

/// In the form of an Erlang process id, from which scripts cut the node's name.
fn pid(node: &Value) -> Value {
    format!("<{}.0.0.0>", text(node)).into()
}

fn pids(nodes: &Value) -> Cell {
    (&items(nodes).map(pid).collect::<Value>()).into()
}

fn list(session: &Session, columns: &[Column], [online, offline]: [bool; 2]) -> Result {
    let vhost = &session.options.vhost;
    let fields = FIELDS.iter().filter(|names| columns.iter().any(|(name, _)| *name == names[0]));
    let fields: Vec<_> = fields.filter_map(|names| names.last().copied()).collect();
    let rows = session.call(
        Method::GET,
        &["queues", vhost],
        &format!("columns=node,state,{}", fields.join(",")),
        "",
    )?;
    if rows.is_none() {
        // For this verb alone, `rabbitmqctl` succeeds all the same.
        eprintln!("{}", Failure::no_vhost(vhost).message);
    }
    let here = session.options.local.then(|| session.node_name()).transpose()?;
    let Value::Array(mut rows) = rows.unwrap_or_default() else { return session.table(columns, &json!([])) };
    rows.retain(|queue| online == offline || online == (queue["state"] == "running"));
    rows.retain(|queue| here.as_ref().is_none_or(|here| queue["node"] == *here));
    session.table(columns, &rows.into())
}

pub fn list_queues(session: &Session, arguments: &[&str]) -> Result {
    let (columns, Options { vhost, timeout, online, offline, .. }) =
        (choose(COLUMNS, arguments, &["name", "messages"])?, session.options);
    session.say(format_args!("Timeout: {timeout}.0 seconds ..."))?;
    session.say(format_args!("Listing queues for vhost {vhost} ..."))?;
    list(session, &columns, [*online, *offline])
}

pub fn list_unresponsive_queues(session: &Session, arguments: &[&str]) -> Result {
    let columns = choose(COLUMNS, arguments, &["name"])?;
    session.say(format_args!("Listing unresponsive queues for vhost {} ...", session.options.vhost))?;
    list(session, &columns, [false, true])
}

pub fn purge_queue(session: &Session, arguments: &[&str]) -> Result {
    let (name, vhost) = (arguments[0], &session.options.vhost);
    session.say(format_args!("Purging queue '{name}' in vhost '{vhost}' ..."))?;
    session.delete(&["queues", vhost, name, "contents"], "")?.then_some(()).ok_or_else(not_found)
}

pub fn not_found() -> Failure {
    Failure::new(failure::DATA, "Object (queue, stream, exchange, etc) was not found")
}

pub fn delete_queue(session: &Session, arguments: &[&str]) -> Result {
    let (name, Options { vhost, if_empty, if_unused, .. }) = (arguments[0], session.options);
    session.say(format_args!("Deleting queue '{name}' on vhost '{vhost}' ..."))?;
    let (path, missing) = (["queues", vhost, name], || Failure::error(failure::USAGE, "Queue not found"));
    let queue = session.get(&path)?.ok_or_else(missing)?;
    session
        .delete(&path, &format!("if-empty={if_empty}&if-unused={if_unused}"))?
        .then_some(())
        .ok_or_else(missing)?;
    match queue["messages_ready"].as_u64() {
        ready if session.wants_json() => session.result(ready),
        Some(ready) => line(format_args!("Queue was successfully deleted with {ready} ready messages")),
        None => line("Queue was successfully deleted while it was down"),
    }
}

fn describe_copy(copy: &Value) -> String {
    let condition = match (&*text(&copy["role"]), copy["progress"].as_f64()) {
        _ if copy["up"] == false => "its node is down".into(),
        ("leader", _) => return format!("{}: leader", text(&copy["node"])),
        ("retained", _) => "kept until the queue has all its copies again".into(),
        _ if copy["in_sync"] == true => "in sync".into(),
        (_, Some(_)) if copy["syncing"] == false => {
            format!("not in sync, lacks {} messages", copy["lacking"])
        }
        (_, Some(progress)) => {
            format!("syncing, {}% done, {} messages to go", (progress * 100.0).floor(), copy["lacking"])
        }
        (_, None) => "not in sync".into(),
    };
    format!("{}: {}, {condition}", text(&copy["node"]), text(&copy["role"]))
}

fn describe_policy(policy: &Value) -> String {
    format!(
        "{} {}: {}, priority {}, pattern {}, {}",
        if policy["operator"] == true { "operator policy" } else { "policy" },
        text(&policy["name"]),
        if policy["applies"] == true { "applies" } else { "matches but is outranked" },
        policy["priority"],
        text(&policy["pattern"]),
        policy["definition"],
    )
}

pub fn explain_queue(session: &Session, arguments: &[&str]) -> Result {
    let (name, vhost) = (arguments[0], &session.options.vhost);
    let queue = session.get(&["queues", vhost, name])?.ok_or_else(not_found)?;
    if session.wants_json() {
        return line(queue);
    }
    let mut state = vec![match queue["down_reason"].as_str() {
        Some(reason) => format!("Down: {reason}"),
        None => format!(
            "Running, with {} messages ready, {} unacknowledged and {} consumers",
            queue["messages_ready"], queue["messages_unacknowledged"], queue["consumers"]
        ),
    }];
    let durability = if queue["durable"] == true { "durable" } else { "transient" };
    let exclusive = if queue["exclusive"] == true { ", exclusive and so never mirrored" } else { "" };
    state.push(format!("Type: {}, {durability}{exclusive}", text(&queue["type"])));
    state.push(format!("Arguments: {}", queue["arguments"]));
    if let Some(age_ms) = queue["oldest_message_age_ms"].as_u64() {
        let spoken = |seconds| humantime::format_duration(std::time::Duration::from_secs(seconds));
        let outlook =
            queue["seconds_to_drain"].as_u64().map(|seconds| format!("empty in {}", spoken(seconds)));
        let outlook = outlook.as_deref().unwrap_or("not draining");
        state.push(format!("Next message: queued {} ago; {outlook}", spoken(age_ms / 1000)));
    }
    for (field, meaning) in [
        ("messages_delayed", "wait for a retry"),
        ("messages_dying", "wait for their dead-letter target"),
        ("messages_damaged", "are damaged"),
    ] {
        state.extend(
            queue[field]
                .as_u64()
                .filter(|count| *count > 0)
                .map(|count| format!("{count} messages {meaning}")),
        );
    }
    let mut policies: Vec<_> = items(&queue["matching_policies"]).map(describe_policy).collect();
    policies.extend(
        (!policies.is_empty()).then(|| format!("In effect: {}", queue["effective_policy_definition"])),
    );
    let mut copies: Vec<_> = items(&queue["copies"]).map(describe_copy).collect();
    copies.push(format!("Wanted: {}, missing: {}", queue["copies_wanted"], queue["copies_missing"]));
    if queue["effective_policy_definition"]["ha-sync-mode"] == "manual" && queue["copies_missing"] != 0 {
        copies.push(
            "ha-sync-mode is manual, so a new mirror fetches older messages only after sync_queue".into(),
        );
    }
    session.say(format_args!("Explaining queue '{name}' in vhost '{vhost}' ..."))?;
    sections([("State", state), ("Policies", policies), ("Copies", copies)])
}

pub fn quorum_status(session: &Session, arguments: &[&str]) -> Result {
    let queue = session.get(&["queues", &session.options.vhost, arguments[0]])?.ok_or_else(not_found)?;
    session.say(format_args!("Status of the copies of queue {} ...", arguments[0]))?;
    let columns: [Column; 6] =
        [field!("node"), field!("role"), field!("up"), field!("in_sync"), field!("lag"), field!("lacking")];
    session.table(&columns, &queue["copies"])
}
