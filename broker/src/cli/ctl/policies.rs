//! The verbs for policies.

use anyhow::Context;
use serde_json::{Value, json};

use super::Session;
use super::failure::{self, Failure, Result};
use super::output::{Column, field};

const COLUMNS: &[Column] = &[
    field!("vhost"),
    field!("name"),
    field!("pattern"),
    field!("apply-to"),
    ("definition", |policy| (&Value::from(policy["definition"].to_string())).into()),
    field!("priority"),
];

pub fn set_policy(session: &Session, arguments: &[&str]) -> Result {
    let (name, pattern, definition) = (arguments[0], arguments[1], arguments[2]);
    let super::Options { vhost, priority, apply_to, .. } = session.options;
    session.say(format_args!(
        "Setting policy \"{name}\" for pattern \"{pattern}\" to \"{definition}\" with priority \"{priority}\" \
         for vhost \"{vhost}\" ..."
    ))?;
    let definition: Value = serde_json::from_str(definition).context("Could not parse JSON document")?;
    let body =
        json!({"pattern": pattern, "definition": definition, "priority": priority, "apply-to": apply_to});
    session.put(&["policies", vhost, name], "", body)
}

pub fn clear_policy(session: &Session, arguments: &[&str]) -> Result {
    let (name, vhost) = (arguments[0], &session.options.vhost);
    session.say(format_args!("Clearing policy \"{name}\" on vhost \"{vhost}\" ..."))?;
    let missing = || Failure::error(failure::UNAVAILABLE, "Parameter does not exist");
    session.delete(&["policies", vhost, name], "")?.then_some(()).ok_or_else(missing)
}

pub fn list_policies(session: &Session, _: &[&str]) -> Result {
    let vhost = &session.options.vhost;
    session.say(format_args!("Listing policies for vhost \"{vhost}\" ..."))?;
    session.table(COLUMNS, &session.get(&["policies", vhost])?.ok_or_else(|| Failure::no_vhost(vhost))?)
}
