//! The verbs for permissions and topic permissions.

use serde_json::json;

use super::failure::{Failure, Result};
use super::output::{Column, field, items, text};
use super::{Session, users};

const RIGHTS: [Column; 3] = [field!("configure"), field!("write"), field!("read")];
const TOPIC_RIGHTS: [Column; 3] = [field!("exchange"), field!("write"), field!("read")];

fn grant(session: &Session, vhost: &str, arguments: &[&str]) -> Result {
    let body = json!({"configure": arguments[1], "write": arguments[2], "read": arguments[3]});
    session.put(&["permissions", vhost, arguments[0]], "", body)
}

pub fn set_permissions(session: &Session, arguments: &[&str]) -> Result {
    let (name, vhost) = (arguments[0], &session.options.vhost);
    session.say(format_args!("Setting permissions for user \"{name}\" in vhost \"{vhost}\" ..."))?;
    users::find(session, name)?;
    grant(session, vhost, arguments)
}

pub fn set_permissions_globally(session: &Session, arguments: &[&str]) -> Result {
    session
        .say(format_args!("Setting permissions for user \"{}\" in all virtual hosts ...", arguments[0]))?;
    users::find(session, arguments[0])?;
    items(&session.fetch("vhosts")?).try_for_each(|vhost| grant(session, &text(&vhost["name"]), arguments))
}

pub fn clear_permissions(session: &Session, arguments: &[&str]) -> Result {
    let (name, vhost) = (arguments[0], &session.options.vhost);
    session.say(format_args!("Clearing permissions for user \"{name}\" in vhost \"{vhost}\" ..."))?;
    session.delete(&["permissions", vhost, name], "").map(drop)
}

fn list_in_vhost(session: &Session, resource: &str, rights: [Column; 3]) -> Result {
    let vhost = &session.options.vhost;
    session.say(format_args!("Listing {} for vhost \"{vhost}\" ...", resource.replace('-', " ")))?;
    let rows = session.get(&["vhosts", vhost, resource])?.ok_or_else(|| Failure::no_vhost(vhost))?;
    let user: Column = field!("user");
    session.table(&[&[user][..], &rights].concat(), &rows)
}

fn list_of_user(session: &Session, name: &str, resource: &str, rights: [Column; 3]) -> Result {
    session.say(format_args!("Listing {} for user \"{name}\" ...", resource.replace('-', " ")))?;
    users::find_to_list(session, name)?;
    let vhost: Column = field!("vhost");
    // Scripts know that `rabbitmqctl` leaves out this one header.
    session.table_with(
        resource == "permissions",
        &[&[vhost][..], &rights].concat(),
        &session.get(&["users", name, resource])?.unwrap_or_default(),
    )
}

pub fn list_permissions(session: &Session, _: &[&str]) -> Result {
    list_in_vhost(session, "permissions", RIGHTS)
}

pub fn list_user_permissions(session: &Session, arguments: &[&str]) -> Result {
    list_of_user(session, arguments[0], "permissions", RIGHTS)
}

pub fn list_topic_permissions(session: &Session, _: &[&str]) -> Result {
    list_in_vhost(session, "topic-permissions", TOPIC_RIGHTS)
}

pub fn list_user_topic_permissions(session: &Session, arguments: &[&str]) -> Result {
    list_of_user(session, arguments[0], "topic-permissions", TOPIC_RIGHTS)
}

pub fn set_topic_permissions(session: &Session, arguments: &[&str]) -> Result {
    let (name, exchange, vhost) = (arguments[0], arguments[1], &session.options.vhost);
    session.say(format_args!(
        "Setting topic permissions on \"{exchange}\" for user \"{name}\" in vhost \"{vhost}\" ..."
    ))?;
    users::find(session, name)?;
    let body = json!({"exchange": exchange, "write": arguments[2], "read": arguments[3]});
    session.put(&["topic-permissions", vhost, name], "", body)
}

pub fn clear_topic_permissions(session: &Session, arguments: &[&str]) -> Result {
    let (name, vhost) = (arguments[0], &session.options.vhost);
    let on = arguments.get(1).map(|exchange| format!(" on \"{exchange}\"")).unwrap_or_default();
    session
        .say(format_args!("Clearing topic permissions{on} for user \"{name}\" in vhost \"{vhost}\" ..."))?;
    session.delete(&[&["topic-permissions", vhost], arguments].concat(), "").map(drop)
}
