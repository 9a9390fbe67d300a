//! `/api/permissions`, and the lists of them by vhost and by user.

use axum::{Json, extract::Path, http::StatusCode};
use bytes::Bytes;
use leveret_cluster::metadata::state::{Command, Name, Permissions, Refusal};
use serde_json::{Value, json};
use tracing::info;

use super::{Caller, Error, Outcome, View, caller::Role, parse, put_status};

/// Those of one vhost and one user, where these are given.
fn select(caller: &Caller, vhost: Option<&Name>, user: Option<&Name>) -> Result<Vec<Value>, Error> {
    caller.require(Role::Administrator)?;
    let state = &caller.state;
    if vhost.is_some_and(|name| !state.vhosts.contains_key(name))
        || user.is_some_and(|name| !state.users.contains_key(name))
    {
        return Err(Error::NotFound);
    }
    let mut selected = Vec::new();
    for (name, found) in state.users.iter().filter(|(name, _)| user.is_none_or(|user| user == *name)) {
        let granted = found.permissions.iter().filter(|(name, _)| vhost.is_none_or(|vhost| vhost == *name));
        selected.extend(granted.map(|(vhost, Permissions { configure, write, read })| {
            json!({"user": name, "vhost": vhost, "configure": configure, "write": write, "read": read})
        }));
    }
    Ok(selected)
}

pub async fn list(caller: Caller) -> View {
    Ok(Json(select(&caller, None, None)?.into()))
}

pub async fn list_in_vhost(caller: Caller, Path(vhost): Path<Name>) -> View {
    Ok(Json(select(&caller, Some(&vhost), None)?.into()))
}

pub async fn list_of_user(caller: Caller, Path(user): Path<Name>) -> View {
    Ok(Json(select(&caller, None, Some(&user))?.into()))
}

pub async fn show(caller: Caller, Path((vhost, user)): Path<(Name, Name)>) -> View {
    select(&caller, Some(&vhost), Some(&user))?.pop().map(Json).ok_or(Error::NotFound)
}

pub async fn put(caller: Caller, Path((vhost, user)): Path<(Name, Name)>, body: Bytes) -> Outcome {
    let existed = match select(&caller, Some(&vhost), Some(&user)) {
        Err(Error::NotFound) => {
            let has_user = caller.state.users.contains_key(&user);
            let missing = if has_user { Refusal::NoVhost(vhost) } else { Refusal::NoUser(user) };
            return Err(Error::BadRequest(missing.to_string()));
        }
        selected => !selected?.is_empty(),
    };
    let permissions = Some(parse(&body)?);
    caller.change(Command::SetPermissions { vhost: vhost.clone(), user: user.clone(), permissions }).await?;
    info!(vhost = &*vhost, user = &*user, by = caller.name(), "permissions set");
    Ok(put_status(existed))
}

pub async fn delete(caller: Caller, Path((vhost, user)): Path<(Name, Name)>) -> Outcome {
    select(&caller, Some(&vhost), Some(&user))?.pop().ok_or(Error::NotFound)?;
    caller
        .change(Command::SetPermissions { vhost: vhost.clone(), user: user.clone(), permissions: None })
        .await?;
    info!(vhost = &*vhost, user = &*user, by = caller.name(), "permissions cleared");
    Ok(StatusCode::NO_CONTENT)
}
