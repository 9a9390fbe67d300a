//! The verbs for policies and operator policies. Each change first asks what it will do.

use anyhow::Context;
use serde_json::{Value, json};
use ureq::http::Method;

use super::failure::{Failure, Result};
use super::output::{Cell, Column, escaped, field, line, printable};
use super::{Options, Session, parameters};
use crate::definitions::preview::{Effect, QueueEffect};

const POLICIES: &str = "policies";
const OPERATOR_POLICIES: &str = "operator-policies";
/// `--dry-run` names them all.
const MOST_NAMED: usize = 20;

const COLUMNS: &[Column] = &[
    field!("vhost"),
    field!("name"),
    field!("pattern"),
    field!("apply-to"),
    ("definition", |policy| Cell::encoded(&policy["definition"])),
    field!("priority"),
];

fn describe(queue: &QueueEffect) -> String {
    let QueueEffect { name, before, after, loses, gains } = queue;
    let [was, is] = [&before.policy, &after.policy].map(|policy| policy.as_deref().unwrap_or("(none)"));
    let mut changes = Vec::from_iter((was != is).then(|| format!("policy {was} -> {is}")));
    changes.extend(
        (before.copies != after.copies).then(|| format!("copies {} -> {}", before.copies, after.copies)),
    );
    for (what, nodes) in [("loses its copy on", loses), ("gains a copy on", gains)] {
        changes.extend((!nodes.is_empty()).then(|| format!("{what} {}", nodes.join(", "))));
    }
    let keys = [&before.definition, &after.definition]
        .into_iter()
        .filter_map(Value::as_object)
        .flat_map(|keys| keys.keys());
    for key in std::collections::BTreeSet::from_iter(keys)
        .into_iter()
        .filter(|key| !["ha-mode", "ha-params"].contains(&key.as_str()))
    {
        match (&before.definition[key], &after.definition[key]) {
            (was, is) if was == is => {}
            (_, Value::Null) if key.starts_with("ha-") && after.definition["ha-mode"].is_null() => {}
            (_, Value::Null) => changes.push(format!("no {key}")),
            (_, is) => changes.push(format!("{key} {is}")),
        }
    }
    escaped(&format!("  {name}: {}", changes.join("; ")))
}

fn show(session: &Session, effect: &Effect) -> Result {
    if session.wants_json() {
        return line(json!(effect));
    }
    let (losing, others): (Vec<_>, Vec<_>) = effect.queues.iter().partition(|queue| queue.takes_mirrors());
    let exchanges = effect.exchanges.iter().map(|exchange| {
        let [was, is] =
            [&exchange.before, &exchange.after].map(|policy| policy.as_deref().unwrap_or("(none)"));
        escaped(&format!("  {}: policy {was} -> {is}", exchange.name))
    });
    let outranked =
        effect.outranked.iter().map(|queue| escaped(&format!("  {}: keeps policy {}", queue.name, queue.by)));
    let groups: [(_, Vec<_>); 4] = [
        ("Queues that would lose mirrors", losing.into_iter().map(describe).collect()),
        ("Queues that would change", others.into_iter().map(describe).collect()),
        ("Exchanges that would change", exchanges.collect()),
        ("Queues that match, but where another policy wins", outranked.collect()),
    ];
    for (title, lines) in groups.iter().filter(|(_, lines)| !lines.is_empty()) {
        line(format_args!("{title} ({}):\n{}", lines.len(), lines.join("\n")))?;
    }
    let idle = effect.queues.is_empty() && effect.exchanges.is_empty();
    line(if idle {
        "Dry run: no queue or exchange would change."
    } else {
        "Dry run: nothing has been changed."
    })
}

/// Sets the policy, or clears it.
fn change(session: &Session, resource: &str, name: &str, policy: Option<Value>) -> Result {
    let (vhost, body) = (&*session.options.vhost, policy.as_ref().map(Value::to_string).unwrap_or_default());
    let effect = session.call(Method::POST, &[resource, vhost, name, "preview"], "", &body)?;
    let effect = effect
        .ok_or_else(|| if policy.is_some() { Failure::no_vhost(vhost) } else { parameters::missing() })?;
    let effect: Effect = serde_json::from_value(effect).context("cannot read the policy's effect")?;
    match policy {
        _ if session.options.dry_run => return show(session, &effect),
        Some(policy) => session.put(&[resource, vhost, name], "", policy)?,
        None => parameters::clear(session, &[resource, vhost, name])?,
    }
    let losing: Vec<_> = effect.queues.iter().filter(|queue| queue.takes_mirrors()).collect();
    if losing.is_empty() {
        return Ok(());
    }
    let mut lines = vec![format!("Warning: this takes mirrors from {} queue(s):", losing.len())];
    lines.extend(losing.iter().take(MOST_NAMED).map(|queue| describe(queue)));
    lines.extend((losing.len() > MOST_NAMED).then(|| format!("  and {} more", losing.len() - MOST_NAMED)));
    // Even a quiet run warns, but not amid its results.
    match session.is_quiet() {
        true => eprintln!("{}", printable(&lines.join("\n"))),
        false => line(lines.join("\n"))?,
    }
    Ok(())
}

fn set(session: &Session, resource: &str, noun: &str, arguments: &[&str]) -> Result {
    let (name, pattern, definition) = (arguments[0], arguments[1], arguments[2]);
    let Options { vhost, priority, apply_to, dry_run, .. } = session.options;
    let doing = if *dry_run { "Previewing" } else { "Setting" };
    session.say(format_args!(
        "{doing} {noun} \"{name}\" for pattern \"{pattern}\" to \"{definition}\" with priority \"{priority}\" \
         for vhost \"{vhost}\" ..."
    ))?;
    let (definition, apply_to) = (parameters::json(definition)?, apply_to.as_deref().unwrap_or("all"));
    let policy =
        json!({"pattern": pattern, "definition": definition, "priority": priority, "apply-to": apply_to});
    change(session, resource, name, Some(policy))
}

fn clear(session: &Session, resource: &str, noun: &str, name: &str) -> Result {
    let doing = if session.options.dry_run { "Previewing the removal of" } else { "Clearing" };
    session.say(format_args!("{doing} {noun} \"{name}\" on vhost \"{}\" ...", session.options.vhost))?;
    change(session, resource, name, None)
}

fn list(session: &Session, resource: &str, noun: &str) -> Result {
    session.say(format_args!("Listing {noun} for vhost \"{}\" ...", session.options.vhost))?;
    session.table(COLUMNS, &session.fetch_in_vhost(resource)?)
}

pub fn set_policy(session: &Session, arguments: &[&str]) -> Result {
    set(session, POLICIES, "policy", arguments)
}

pub fn clear_policy(session: &Session, arguments: &[&str]) -> Result {
    clear(session, POLICIES, "policy", arguments[0])
}

pub fn list_policies(session: &Session, _: &[&str]) -> Result {
    list(session, POLICIES, "policies")
}

pub fn set_operator_policy(session: &Session, arguments: &[&str]) -> Result {
    set(session, OPERATOR_POLICIES, "operator policy override", arguments)
}

pub fn clear_operator_policy(session: &Session, arguments: &[&str]) -> Result {
    clear(session, OPERATOR_POLICIES, "operator policy", arguments[0])
}

pub fn list_operator_policies(session: &Session, _: &[&str]) -> Result {
    list(session, OPERATOR_POLICIES, "operator policy overrides")
}
