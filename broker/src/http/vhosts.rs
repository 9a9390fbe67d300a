//! `/api/vhosts`.

use axum::extract::{Path, Query};
use axum::{Json, http::StatusCode};
use leveret_cluster::metadata::state::{Command, Name, Permissions};
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::info;

use super::{Caller, Error, Outcome, View, caller::Role, check_name, put_status};

#[derive(Deserialize)]
pub struct PutOptions {
    /// `ctl` sets this to false: a vhost that it makes grants nothing.
    grant: Option<bool>,
}

fn describe(name: &str) -> Value {
    json!({"name": name, "description": "", "tags": [], "tracing": false, "default_queue_type": "classic"})
}

pub async fn list(caller: Caller) -> View {
    Ok(Json(caller.vhosts(Role::Monitoring).map(|(name, _)| describe(name)).collect()))
}

pub async fn show(caller: Caller, Path(name): Path<Name>) -> View {
    caller.require(Role::Administrator)?;
    caller.vhost(&name).map(|_| Json(describe(&name)))
}

#[derive(Deserialize)]
struct Body {
    default_queue_type: Option<String>,
}

pub async fn put(
    caller: Caller,
    Path(name): Path<Name>,
    Query(options): Query<PutOptions>,
    body: bytes::Bytes,
) -> Outcome {
    caller.require(Role::Administrator)?;
    check_name(&name)?;
    let kind = if body.is_empty() { None } else { super::parse::<Body>(&body)?.default_queue_type };
    if kind.is_some_and(|kind| !["classic", "undefined"].contains(&&*kind)) {
        return Err(Error::BadRequest("default_queue_type can only be classic".into()));
    }
    let existed = caller.state.vhosts.contains_key(&name);
    if !existed {
        caller.change(Command::AddVhost { name: name.clone() }).await?;
        info!(vhost = &*name, by = caller.name(), "vhost added");
        if let Some((user, _)) = caller.user.clone().filter(|_| options.grant != Some(false)) {
            let permissions = Some(Permissions::all());
            caller.change(Command::SetPermissions { vhost: name, user, permissions }).await?;
        }
    }
    Ok(put_status(existed))
}

pub async fn delete(caller: Caller, Path(name): Path<Name>) -> Outcome {
    caller.require(Role::Administrator)?;
    caller.change(Command::DeleteVhost { name: name.clone() }).await?;
    info!(vhost = &*name, by = caller.name(), "vhost deleted, with its queues");
    Ok(StatusCode::NO_CONTENT)
}
