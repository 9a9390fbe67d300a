//! `/api/permissions` and `/api/topic-permissions`, and the lists of them by vhost and by user.

use axum::{Json, extract::Path, http::StatusCode};
use bytes::Bytes;
use leveret_cluster::metadata::state::{Command, Name, Refusal};
use serde::Deserialize;
use serde_json::Value;
use tracing::info;

use super::{Caller, Error, List, Listing, Outcome, View, caller::Role, decode, parse, put_status};
use crate::definitions::access::{permissions, topic_permissions};

/// As much of these as the path has.
#[derive(Deserialize)]
pub struct Selection {
    vhost: Option<Name>,
    user: Option<Name>,
    exchange: Option<Name>,
}

impl Selection {
    fn missing(&self, caller: &Caller) -> Option<Refusal> {
        let user = self.user.clone().filter(|name| !caller.state.users.contains_key(name));
        let vhost = self.vhost.clone().filter(|name| !caller.state.vhosts.contains_key(name));
        user.map(Refusal::NoUser).or(vhost.map(Refusal::NoVhost))
    }

    fn of(&self, caller: &Caller, all: impl Iterator<Item = Value>) -> Result<Vec<Value>, Error> {
        caller.require(Role::Administrator)?;
        if self.missing(caller).is_some() {
            return Err(Error::NotFound);
        }
        let fields = [("vhost", &self.vhost), ("user", &self.user), ("exchange", &self.exchange)];
        let has = |found: &Value| {
            fields.iter().all(|(field, name)| name.as_ref().is_none_or(|name| found[field] == **name))
        };
        Ok(all.filter(has).collect())
    }

    /// The vhost and the user of a `PUT`.
    fn pair(&self, caller: &Caller) -> Result<(Name, Name), Error> {
        caller.require(Role::Administrator)?;
        match self.missing(caller) {
            Some(missing) => Err(Error::BadRequest(missing.to_string())),
            None => self.vhost.clone().zip(self.user.clone()).ok_or(Error::NotFound),
        }
    }
}

pub async fn list(caller: Caller, listing: Listing, Path(selection): Path<Selection>) -> List {
    listing.of(selection.of(&caller, permissions(&caller.state))?)
}

pub async fn show(caller: Caller, Path(selection): Path<Selection>) -> View {
    selection.of(&caller, permissions(&caller.state))?.pop().map(Json).ok_or(Error::NotFound)
}

pub async fn put(caller: Caller, Path(selection): Path<Selection>, body: Bytes) -> Outcome {
    let (vhost, user) = selection.pair(&caller)?;
    let existed = !selection.of(&caller, permissions(&caller.state))?.is_empty();
    let permissions = Some(decode(&parse(&body)?)?);
    caller.change(Command::SetPermissions { vhost: vhost.clone(), user: user.clone(), permissions }).await?;
    info!(vhost = &*vhost, user = &*user, by = caller.name(), "permissions set");
    Ok(put_status(existed))
}

pub async fn delete(caller: Caller, Path(selection): Path<Selection>) -> Outcome {
    selection.of(&caller, permissions(&caller.state))?.pop().ok_or(Error::NotFound)?;
    let (vhost, user) = selection.pair(&caller)?;
    caller
        .change(Command::SetPermissions { vhost: vhost.clone(), user: user.clone(), permissions: None })
        .await?;
    info!(vhost = &*vhost, user = &*user, by = caller.name(), "permissions cleared");
    Ok(StatusCode::NO_CONTENT)
}

pub async fn list_topics(caller: Caller, listing: Listing, Path(selection): Path<Selection>) -> List {
    listing.of(selection.of(&caller, topic_permissions(&caller.state))?)
}

fn some_topics(caller: &Caller, selection: &Selection) -> Result<Vec<Value>, Error> {
    Some(selection.of(caller, topic_permissions(&caller.state))?)
        .filter(|found| !found.is_empty())
        .ok_or(Error::NotFound)
}

pub async fn show_topics(caller: Caller, Path(selection): Path<Selection>) -> View {
    Ok(Json(some_topics(&caller, &selection)?.into()))
}

pub async fn put_topic(caller: Caller, Path(selection): Path<Selection>, body: Bytes) -> Outcome {
    let ((vhost, user), body) = (selection.pair(&caller)?, parse(&body)?);
    let exchange: Name =
        body["exchange"].as_str().ok_or(Error::BadRequest("exchange is missing".into()))?.into();
    let existed = caller
        .state
        .users
        .get(&user)
        .and_then(|user| user.topic_permissions_for(&vhost, &exchange))
        .is_some();
    let permissions = Some(decode(&body)?);
    let (vhost_name, user_name) = (vhost.clone(), user.clone());
    caller.change(Command::SetTopicPermissions { vhost, user, exchange, permissions }).await?;
    info!(vhost = &*vhost_name, user = &*user_name, by = caller.name(), "topic permissions set");
    Ok(put_status(existed))
}

pub async fn delete_topics(caller: Caller, Path(selection): Path<Selection>) -> Outcome {
    let (found, (vhost, user)) = (some_topics(&caller, &selection)?, selection.pair(&caller)?);
    let clear = |found: &Value| Command::SetTopicPermissions {
        vhost: vhost.clone(),
        user: user.clone(),
        exchange: found["exchange"].as_str().unwrap_or_default().into(),
        permissions: None,
    };
    caller.change(Command::Batch { commands: found.iter().map(clear).collect() }).await?;
    info!(vhost = &*vhost, user = &*user, by = caller.name(), "topic permissions cleared");
    Ok(StatusCode::NO_CONTENT)
}
