//! The verbs for limits and parameters.

use anyhow::{Context, anyhow};
use serde_json::{Value, json};

use super::failure::{self, Failure, Result};
use super::output::{Cell, Column, field, items};
use super::{Session, users};
use crate::definitions::access::Limited;
use crate::definitions::policies::VHOST_LIMITS;

const VALUE: Column = ("value", |parameter| Cell::encoded(&parameter["value"]));

pub fn json(argument: &str) -> Result<Value> {
    Ok(serde_json::from_str(argument).context("Could not parse JSON document")?)
}

pub fn clear(session: &Session, path: &[&str]) -> Result {
    session.delete(path, "")?.then_some(()).ok_or_else(missing)
}

pub fn missing() -> Failure {
    Failure::error(failure::UNAVAILABLE, "Parameter does not exist")
}

pub fn set_vhost_limits(session: &Session, arguments: &[&str]) -> Result {
    let (limits, vhost) = (arguments[0], &session.options.vhost);
    session.say(format_args!("Setting vhost limits to \"{limits}\" for vhost \"{vhost}\" ..."))?;
    session.put(&["parameters", VHOST_LIMITS, vhost, "limits"], "", json!({"value": json(limits)?}))
}

pub fn clear_vhost_limits(session: &Session, _: &[&str]) -> Result {
    session.say(format_args!("Clearing vhost \"{}\" limits ...", session.options.vhost))?;
    clear(session, &["parameters", VHOST_LIMITS, &session.options.vhost, "limits"])
}

fn list_limits(session: &Session, of: Limited, owner: Column, name: Option<&str>) -> Result {
    let (noun, resource) = (of.noun(), format!("{}-limits", of.noun()));
    let Some(name) = name else {
        session.say(format_args!("Listing limits for all {noun}s ..."))?;
        return session.table(&[owner, ("limits", VALUE.1)], &session.fetch(&resource)?);
    };
    session.say(format_args!("Listing limits for {noun} \"{name}\" ..."))?;
    let rows = session.get(&[&resource, name])?.ok_or_else(|| Failure::no_vhost(name))?;
    // Ansible relies on each of these.
    let none = if matches!(of, Limited::User) { "{}" } else { "" };
    session.result(items(&rows).next().map_or(none.into(), |row| row["value"].to_string()))
}

pub fn list_vhost_limits(session: &Session, _: &[&str]) -> Result {
    let name = (!session.options.global).then_some(&*session.options.vhost);
    list_limits(session, Limited::Vhost, field!("vhost"), name)
}

pub fn set_user_limits(session: &Session, arguments: &[&str]) -> Result {
    let (name, limits) = (arguments[0], arguments[1]);
    session.say(format_args!("Setting user limits to \"{limits}\" for user \"{name}\" ..."))?;
    let limits = Limited::User.parse(json(limits)?).map_err(|fault| anyhow!(fault))?;
    users::find(session, name)?;
    limits.0.iter().try_for_each(|(limit, value)| {
        session.put(&["user-limits", name, limit.name()], "", json!({"value": value}))
    })
}

pub fn clear_user_limits(session: &Session, arguments: &[&str]) -> Result {
    let (name, limit) = (arguments[0], arguments[1]);
    let (what, limits) = match limit {
        "all" => ("all limits".into(), Limited::User.kinds().map(|limit| limit.name()).to_vec()),
        _ => (format!("\"{limit}\" limit"), vec![limit]),
    };
    session.say(format_args!("Clearing {what} for user \"{name}\" ..."))?;
    users::find(session, name)?;
    limits.iter().try_for_each(|limit| session.delete(&["user-limits", name, limit], "").map(drop))
}

pub fn list_user_limits(session: &Session, _: &[&str]) -> Result {
    let name = (!session.options.global).then(|| session.options.user.as_deref().unwrap_or("guest"));
    name.map(|name| users::find_to_list(session, name)).transpose()?;
    list_limits(session, Limited::User, field!("user"), name)
}

pub fn set_parameter(session: &Session, arguments: &[&str]) -> Result {
    let (component, name, value, vhost) = (arguments[0], arguments[1], arguments[2], &session.options.vhost);
    session.say(format_args!(
        "Setting runtime parameter \"{name}\" for component \"{component}\" to \"{value}\" in vhost \"{vhost}\" ..."
    ))?;
    session.put(&["parameters", component, vhost, name], "", json!({"value": json(value)?}))
}

pub fn clear_parameter(session: &Session, arguments: &[&str]) -> Result {
    let (component, name, vhost) = (arguments[0], arguments[1], &session.options.vhost);
    session.say(format_args!(
        "Clearing runtime parameter \"{name}\" for component \"{component}\" on vhost \"{vhost}\" ..."
    ))?;
    clear(session, &["parameters", component, vhost, name])
}

pub fn list_parameters(session: &Session, _: &[&str]) -> Result {
    let vhost = &session.options.vhost;
    session.say(format_args!("Listing runtime parameters for vhost \"{vhost}\" ..."))?;
    session.fetch_in_vhost("vhost-limits")?;
    let rows = items(&session.fetch("parameters")?).filter(|row| row["vhost"] == *vhost).cloned().collect();
    session.table(&[field!("component"), field!("name"), VALUE], &rows)
}

pub fn set_global_parameter(session: &Session, arguments: &[&str]) -> Result {
    let (name, value) = (arguments[0], arguments[1]);
    session.say(format_args!("Setting global runtime parameter \"{name}\" to \"{value}\" ..."))?;
    session.put(&["global-parameters", name], "", json!({"value": json(value)?}))
}

pub fn clear_global_parameter(session: &Session, arguments: &[&str]) -> Result {
    session.say(format_args!("Clearing global runtime parameter \"{}\" ...", arguments[0]))?;
    clear(session, &["global-parameters", arguments[0]])
}

pub fn list_global_parameters(session: &Session, _: &[&str]) -> Result {
    session.say("Listing global runtime parameters ...")?;
    session.table(&[field!("name"), VALUE], &session.fetch("global-parameters")?)
}

pub fn set_cluster_name(session: &Session, arguments: &[&str]) -> Result {
    session.say(format_args!("Setting cluster name to {} ...", arguments[0]))?;
    session.put(&["cluster-name"], "", json!({"name": arguments[0]}))
}
