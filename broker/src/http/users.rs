//! `/api/users` and `/api/whoami`.

use axum::extract::{Path, Query};
use axum::{Json, http::StatusCode};
use bytes::Bytes;
use leveret_cluster::metadata::state::{Command, Name};
use serde::Deserialize;
use serde_json::json;
use tracing::info;

use super::{Caller, Error, List, Listing, Outcome, View, caller::Role, decode, parse, put_status};
use crate::auth;
use crate::definitions::access::{UserBody, describe_user};
use crate::definitions::check_name;

#[derive(Deserialize)]
pub struct PutOptions {
    /// With false, a user who exists already is a conflict.
    replace: Option<bool>,
}

#[derive(Deserialize)]
struct Doomed {
    users: Vec<Name>,
}

pub async fn who_am_i(caller: Caller) -> View {
    let tags = caller.user.as_ref().map_or(json!(["administrator"]), |(_, user)| json!(user.tags));
    Ok(Json(json!({"name": caller.name(), "tags": tags, "is_internal_user": true})))
}

pub async fn list(caller: Caller, listing: Listing) -> List {
    caller.require(Role::Administrator)?;
    listing.of(caller.state.users.iter().map(|(name, user)| describe_user(name, user)))
}

pub async fn list_without_permissions(caller: Caller, listing: Listing) -> List {
    caller.require(Role::Administrator)?;
    let idle = caller.state.users.iter().filter(|(_, user)| user.permissions.is_empty());
    listing.of(idle.map(|(name, user)| describe_user(name, user)))
}

pub async fn show(caller: Caller, Path(name): Path<Name>) -> View {
    caller.require(Role::Administrator)?;
    caller.state.users.get(&name).map(|user| Json(describe_user(&name, user))).ok_or(Error::NotFound)
}

pub async fn put(
    caller: Caller,
    Path(name): Path<Name>,
    Query(options): Query<PutOptions>,
    body: Bytes,
) -> Outcome {
    caller.require(Role::Administrator)?;
    check_name(&name)?;
    let user = decode::<UserBody>(&parse(&body)?)?.into_user()?;
    let tags = user.tags.join(",");
    caller
        .change(Command::PutUser { name: name.clone(), user, replace: options.replace != Some(false) })
        .await?;
    info!(user = &*name, tags, by = caller.name(), "user set");
    Ok(put_status(caller.state.users.contains_key(&name)))
}

pub async fn delete(caller: Caller, Path(name): Path<Name>) -> Outcome {
    caller.require(Role::Administrator)?;
    caller.change(Command::DeleteUser { name: name.clone() }).await?;
    info!(user = &*name, by = caller.name(), "user deleted");
    Ok(StatusCode::NO_CONTENT)
}

pub async fn delete_many(caller: Caller, body: Bytes) -> Outcome {
    caller.require(Role::Administrator)?;
    let Doomed { users } = decode(&parse(&body)?)?;
    let users: Vec<_> = caller.state.users.keys().filter(|name| users.contains(name)).collect();
    let commands = users.iter().map(|&name| Command::DeleteUser { name: name.clone() }).collect();
    caller.change(Command::Batch { commands }).await?;
    info!(?users, by = caller.name(), "users deleted");
    Ok(StatusCode::NO_CONTENT)
}

/// Whether the password is this user's, wherever they may log in from.
pub async fn authenticate(caller: Caller, Path(name): Path<Name>, body: Bytes) -> View {
    caller.require(Role::Administrator)?;
    let body = parse(&body)?;
    let password = body["password"].as_str().ok_or(Error::BadRequest("password is missing".into()))?;
    let valid = auth::has_password(caller.state.users.get(&name).map(|user| &**user), password.as_bytes());
    Ok(Json(json!({"valid": valid})))
}
