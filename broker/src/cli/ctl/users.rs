//! The verbs for users.

use std::io::IsTerminal;

use serde_json::{Value, json};

use super::Session;
use super::failure::{self, Failure, Result};
use super::output::field;
use crate::auth;

fn password(given: Option<&&str>) -> Result<String> {
    if let Some(password) = given {
        return Ok((*password).to_owned());
    }
    if std::io::stdin().is_terminal() {
        eprint!("Password: ");
    }
    let line = std::io::stdin().lines().next().and_then(|line| line.ok()).filter(|line| !line.is_empty());
    line.ok_or_else(|| Failure::error(failure::DATA, "Password is not provided via argument or stdin"))
}

pub fn find(session: &Session, name: &str) -> Result<Value> {
    let missing = || Failure::error(failure::NO_USER, format_args!("User \"{name}\" does not exist"));
    session.get(&["users", name])?.filter(Value::is_object).ok_or_else(missing)
}

/// `rabbitmqctl`'s listings have another exit code for a missing user.
pub fn find_to_list(session: &Session, name: &str) -> Result<Value> {
    find(session, name).map_err(|failed| match failed.code {
        failure::NO_USER => Failure { code: failure::UNAVAILABLE, ..failed },
        _ => failed,
    })
}

pub fn add_user(session: &Session, arguments: &[&str]) -> Result {
    let name = arguments[0];
    session.say(format_args!("Adding user \"{name}\" ..."))?;
    let field = if session.options.pre_hashed_password { "password_hash" } else { "password" };
    let added = session.put(
        &["users", name],
        "replace=false",
        json!({field: password(arguments.get(1))?, "tags": []}),
    );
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

fn set_password(session: &Session, name: &str, password: &str) -> Result {
    session.put(&["users", name], "", json!({"password": password, "tags": find(session, name)?["tags"]}))
}

pub fn change_password(session: &Session, arguments: &[&str]) -> Result {
    session.say(format_args!("Changing password for user \"{}\" ...", arguments[0]))?;
    set_password(session, arguments[0], &password(arguments.get(1))?)
}

pub fn clear_password(session: &Session, arguments: &[&str]) -> Result {
    session.say(format_args!("Clearing password for user \"{}\" ...", arguments[0]))?;
    set_password(session, arguments[0], "")
}

pub fn authenticate_user(session: &Session, arguments: &[&str]) -> Result {
    let name = arguments[0];
    session.say(format_args!("Authenticating user \"{name}\" ..."))?;
    let body = json!({"password": password(arguments.get(1))?});
    if session.post(&["users", name, "authenticate"], "", &body.to_string())?["valid"] == true {
        return session.result("Success");
    }
    let cause =
        format_args!("Error: failed to authenticate user \"{name}\"\nuser '{name}' - invalid credentials");
    Err(Failure::error(failure::DATA, cause))
}

pub fn hash_password(session: &Session, arguments: &[&str]) -> Result {
    session.result(auth::hash_password(password(arguments.first())?.as_bytes()))
}

pub fn set_user_tags(session: &Session, arguments: &[&str]) -> Result {
    let (name, tags) = (arguments[0], &arguments[1..]);
    session.say(format_args!("Setting tags for user \"{name}\" to [{}] ...", tags.join(", ")))?;
    let mut user = find(session, name)?;
    user["tags"] = tags.into();
    session.put(&["users", name], "", user)
}

pub fn list_users(session: &Session, _: &[&str]) -> Result {
    session.say("Listing users ...")?;
    session.table(&[field!("user", "name"), field!("tags")], &session.fetch("users")?)
}
