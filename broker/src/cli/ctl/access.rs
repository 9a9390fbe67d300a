//! The verbs for vhosts, users and permissions.

use std::io::IsTerminal;

use serde_json::{Value, json};

use super::Session;
use super::failure::{self, Failure, Result};
use super::output::{Column, choose, field};

pub fn add_vhost(session: &Session, arguments: &[&str]) -> Result {
    session.say(format_args!("Adding vhost \"{}\" ...", arguments[0]))?;
    session.put(&["vhosts", arguments[0]], "grant=false", json!({}))
}

pub fn delete_vhost(session: &Session, arguments: &[&str]) -> Result {
    let name = arguments[0];
    session.say(format_args!("Deleting vhost \"{name}\" ..."))?;
    session.delete(&["vhosts", name], "")?.then_some(()).ok_or_else(|| Failure::no_vhost(name))
}

pub fn list_vhosts(session: &Session, arguments: &[&str]) -> Result {
    const COLUMNS: &[Column] = &[
        field!("name"),
        field!("tracing"),
        field!("description"),
        field!("tags"),
        field!("default_queue_type"),
    ];
    let columns = choose(COLUMNS, arguments, &["name"])?;
    session.say("Listing vhosts ...")?;
    session.table(&columns, &session.fetch("vhosts")?)
}

fn password(arguments: &[&str]) -> Result<String> {
    if let Some(password) = arguments.get(1) {
        return Ok((*password).to_owned());
    }
    if std::io::stdin().is_terminal() {
        eprint!("Password: ");
    }
    let line = std::io::stdin().lines().next().and_then(|line| line.ok()).filter(|line| !line.is_empty());
    line.ok_or_else(|| Failure::error(failure::DATA, "Password is not provided via argument or stdin"))
}

pub fn add_user(session: &Session, arguments: &[&str]) -> Result {
    let name = arguments[0];
    session.say(format_args!("Adding user \"{name}\" ..."))?;
    let added =
        session.put(&["users", name], "replace=false", json!({"password": password(arguments)?, "tags": []}));
    added.map_err(|failed| match failed.code {
        failure::SOFTWARE => Failure::error(failed.code, format_args!("User \"{name}\" already exists")),
        _ => failed,
    })?;
    session.say("Done. The user can reach no virtual host until set_permissions grants one.")
}

pub fn delete_user(session: &Session, arguments: &[&str]) -> Result {
    session.say(format_args!("Deleting user \"{}\" ...", arguments[0]))?;
    session.delete(&["users", arguments[0]], "").map(drop)
}

fn user(session: &Session, name: &str) -> Result<Value> {
    let missing = || Failure::error(failure::NO_USER, format_args!("User \"{name}\" does not exist"));
    session.get(&["users", name])?.filter(Value::is_object).ok_or_else(missing)
}

pub fn change_password(session: &Session, arguments: &[&str]) -> Result {
    let name = arguments[0];
    session.say(format_args!("Changing password for user \"{name}\" ..."))?;
    let body = json!({"password": password(arguments)?, "tags": user(session, name)?["tags"]});
    session.put(&["users", name], "", body)
}

pub fn set_user_tags(session: &Session, arguments: &[&str]) -> Result {
    let (name, tags) = (arguments[0], &arguments[1..]);
    session.say(format_args!("Setting tags for user \"{name}\" to [{}] ...", tags.join(", ")))?;
    let mut user = user(session, name)?;
    user["tags"] = tags.into();
    session.put(&["users", name], "", user)
}

pub fn list_users(session: &Session, _: &[&str]) -> Result {
    session.say("Listing users ...")?;
    session.table(&[field!("user", "name"), field!("tags")], &session.fetch("users")?)
}

pub fn set_permissions(session: &Session, arguments: &[&str]) -> Result {
    let (name, vhost) = (arguments[0], &session.options.vhost);
    session.say(format_args!("Setting permissions for user \"{name}\" in vhost \"{vhost}\" ..."))?;
    user(session, name)?;
    let body = json!({"configure": arguments[1], "write": arguments[2], "read": arguments[3]});
    session.put(&["permissions", vhost, name], "", body)
}

pub fn clear_permissions(session: &Session, arguments: &[&str]) -> Result {
    let (name, vhost) = (arguments[0], &session.options.vhost);
    session.say(format_args!("Clearing permissions for user \"{name}\" in vhost \"{vhost}\" ..."))?;
    session.delete(&["permissions", vhost, name], "").map(drop)
}

pub fn list_permissions(session: &Session, _: &[&str]) -> Result {
    let vhost = &session.options.vhost;
    session.say(format_args!("Listing permissions for vhost \"{vhost}\" ..."))?;
    let rows = session.get(&["vhosts", vhost, "permissions"])?.ok_or_else(|| Failure::no_vhost(vhost))?;
    session.table(&[field!("user"), field!("configure"), field!("write"), field!("read")], &rows)
}
