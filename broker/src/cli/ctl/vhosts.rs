//! The verbs for virtual hosts.

use serde_json::{Value, json};

use super::failure::{Failure, Result};
use super::output::{Cell, Column, choose, field, text};
use super::{Options, Session};

fn details(options: &Options) -> Value {
    json!({"description": options.description, "tags": options.tags, "default_queue_type": options.default_queue_type})
}

fn update(session: &Session, name: &str, body: Value) -> Result {
    session.get(&["policies", name])?.ok_or_else(|| Failure::no_vhost(name))?;
    session.put(&["vhosts", name], "grant=false", body)
}

pub fn add_vhost(session: &Session, arguments: &[&str]) -> Result {
    session.say(format_args!("Adding vhost \"{}\" ...", arguments[0]))?;
    session.put(&["vhosts", arguments[0]], "grant=false", details(session.options))
}

pub fn update_vhost_metadata(session: &Session, arguments: &[&str]) -> Result {
    session.say(format_args!("Updating metadata of vhost \"{}\" ...", arguments[0]))?;
    update(session, arguments[0], details(session.options))
}

pub fn set_vhost_tags(session: &Session, arguments: &[&str]) -> Result {
    let (name, tags) = (arguments[0], &arguments[1..]);
    session.say(format_args!("Setting tags for virtual host \"{name}\" to [{}] ...", tags.join(", ")))?;
    update(session, name, json!({"tags": tags}))
}

pub fn delete_vhost(session: &Session, arguments: &[&str]) -> Result {
    let name = arguments[0];
    session.say(format_args!("Deleting vhost \"{name}\" ..."))?;
    session.delete(&["vhosts", name], "")?.then_some(()).ok_or_else(|| Failure::no_vhost(name))
}

fn cluster_state(vhost: &Value) -> Cell {
    let states = vhost["cluster_state"].as_object().into_iter().flatten();
    let pairs: Vec<_> = states.map(|(node, state)| format!("{{{node}, {}}}", text(state))).collect();
    Cell { text: format!("[{}]", pairs.join(", ")), json: vhost["cluster_state"].clone() }
}

pub fn list_vhosts(session: &Session, arguments: &[&str]) -> Result {
    const COLUMNS: &[Column] = &[
        field!("name"),
        field!("tracing"),
        field!("description"),
        field!("tags"),
        field!("default_queue_type"),
        ("cluster_state", cluster_state),
    ];
    let columns = choose(COLUMNS, arguments, &["name"])?;
    session.say("Listing vhosts ...")?;
    session.table(&columns, &session.fetch("vhosts")?)
}

fn trace(session: &Session, tracing: bool, doing: &str, done: &str) -> Result {
    let vhost = &session.options.vhost;
    session.say(format_args!("{doing} tracing for vhost \"{vhost}\" ..."))?;
    update(session, vhost, json!({"tracing": tracing}))?;
    session.result(format!("Trace {done} for vhost {vhost}"))
}

pub fn trace_on(session: &Session, _: &[&str]) -> Result {
    trace(session, true, "Starting", "enabled")
}

pub fn trace_off(session: &Session, _: &[&str]) -> Result {
    trace(session, false, "Stopping", "disabled")
}
