//! `/api/policies` and `/api/operator-policies`. The router says which.

use axum::{Extension, Json, extract::Path, http::StatusCode};
use bytes::Bytes;
use leveret_cluster::metadata::state::{Changes, Name, Policy, PolicyKind, State, Vhost};
use tracing::{info, warn};

use super::{Caller, Error, List, Listing, Outcome, View, caller::Role, decode, parse, put_status};
use crate::definitions::policies::{PolicyBody, policies, policy_body, set_policy};
use crate::definitions::preview::{self, Effect};
use crate::definitions::{Fault, check_name};

type Kind = Extension<PolicyKind>;

pub fn invalid(fault: Fault) -> Error {
    Error::BadRequest(format!("Validation failed\n\n{fault}\n"))
}

fn editable<'a>(caller: &'a Caller, kind: PolicyKind, vhost: &str) -> Result<&'a Vhost, Error> {
    caller.require(if kind == PolicyKind::User { Role::Policymaker } else { Role::Administrator })?;
    caller.vhost(vhost)
}

fn read(caller: &Caller, kind: PolicyKind, body: &[u8]) -> Result<Policy, Error> {
    decode::<PolicyBody>(&parse(body)?)?
        .check(kind, &caller.state)
        .and_then(|checked| checked.undoubted())
        .map_err(invalid)
}

pub async fn list(caller: Caller, listing: Listing, Extension(kind): Kind) -> List {
    listing.of(caller.vhosts(Role::Administrator).flat_map(|(name, vhost)| policies(kind, name, vhost)))
}

pub async fn list_in_vhost(
    caller: Caller,
    listing: Listing,
    Extension(kind): Kind,
    Path(vhost): Path<Name>,
) -> List {
    listing.of(policies(kind, &vhost, caller.vhost(&vhost)?))
}

pub async fn show(caller: Caller, Extension(kind): Kind, Path((vhost, name)): Path<(Name, Name)>) -> View {
    caller.require(Role::Policymaker)?;
    policies(kind, &vhost, caller.vhost(&vhost)?)
        .find(|policy| policy["name"] == *name)
        .map(Json)
        .ok_or(Error::NotFound)
}

fn effect(
    state: &State,
    kind: PolicyKind,
    vhost: &Name,
    name: &Name,
    policy: Option<&Policy>,
) -> Result<Effect, Error> {
    tokio::task::block_in_place(|| {
        let (mut after, command) = (state.clone(), set_policy(kind, vhost, name, policy.cloned()));
        after.apply(&command, &mut Changes::default()).map_err(|_| Error::NotFound)?;
        Ok(preview::effect(state, &after, vhost, policy.map(|policy| (kind, name, policy))))
    })
}

/// Sets or clears a policy.
pub async fn change(
    caller: &Caller,
    kind: PolicyKind,
    vhost: &Name,
    name: &Name,
    policy: Option<Policy>,
) -> Outcome {
    let existed = editable(caller, kind, vhost)?.policies_of(kind).contains_key(name);
    check_name(name)?;
    let body = policy.as_ref().map(|policy| policy_body(policy).to_string());
    caller.change(set_policy(kind, vhost, name, policy)).await?;
    let news = if body.is_some() { "set" } else { "cleared" };
    info!(vhost = &**vhost, policy = &**name, ?kind, body, by = caller.name(), "policy {news}");
    let losses = preview::losses(&caller.state, &caller.node.cluster.metadata.state());
    if let Some(first) = losses.first() {
        warn!(policy = &**name, queues = losses.len(), first, "a change of policy has taken mirrors away");
    }
    Ok(if body.is_some() { put_status(existed) } else { StatusCode::NO_CONTENT })
}

pub async fn put(
    caller: Caller,
    Extension(kind): Kind,
    Path((vhost, name)): Path<(Name, Name)>,
    body: Bytes,
) -> Outcome {
    editable(&caller, kind, &vhost)?;
    change(&caller, kind, &vhost, &name, Some(read(&caller, kind, &body)?)).await
}

pub async fn delete(
    caller: Caller,
    Extension(kind): Kind,
    Path((vhost, name)): Path<(Name, Name)>,
) -> Outcome {
    change(&caller, kind, &vhost, &name, None).await
}

/// What a `PUT` of this body would do, or with no body a `DELETE`.
pub async fn preview(
    caller: Caller,
    Extension(kind): Kind,
    Path((vhost, name)): Path<(Name, Name)>,
    body: Bytes,
) -> Result<Json<Effect>, Error> {
    editable(&caller, kind, &vhost)?;
    let policy = (!body.is_empty()).then(|| read(&caller, kind, &body)).transpose()?;
    effect(&caller.state, kind, &vhost, &name, policy.as_ref()).map(Json)
}
