//! `/api/parameters`, `/api/global-parameters` and `/api/cluster-name`.

use axum::{Json, extract::Path, http::StatusCode};
use bytes::Bytes;
use leveret_cluster::metadata::state::{Command, Limits, Name, PolicyKind};
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::info;

use super::policies::{self, invalid};
use super::{Caller, Error, List, Listing, Outcome, View, caller::Role, decode, parse, put_status};
use crate::definitions::access::Limited;
use crate::definitions::policies::{
    CLUSTER_NAME, OPERATOR_POLICY, Parameter, global_parameters, parameters, set_global_parameter,
};

#[derive(Deserialize)]
pub struct Selection {
    component: Option<String>,
    vhost: Option<Name>,
    name: Option<String>,
}

#[derive(Deserialize)]
struct Body {
    value: Value,
}

fn select(caller: &Caller, Selection { component, vhost, name }: &Selection) -> Result<Vec<Value>, Error> {
    caller.require(Role::Policymaker)?;
    let vhosts = match vhost {
        Some(vhost) => vec![(vhost, caller.vhost(vhost)?)],
        None => caller.vhosts(Role::Administrator).collect(),
    };
    let has = |field: &Value, wanted: &Option<String>| wanted.as_ref().is_none_or(|wanted| field == wanted);
    let all = vhosts.into_iter().flat_map(|(name, vhost)| parameters(name, vhost));
    Ok(all.filter(|found| has(&found["component"], component) && has(&found["name"], name)).collect())
}

fn find(caller: &Caller, (component, vhost, name): &(String, Name, Name)) -> Result<Option<Value>, Error> {
    let selection = Selection {
        component: Some(component.clone()),
        vhost: Some(vhost.clone()),
        name: Some(name.to_string()),
    };
    Ok(select(caller, &selection)?.pop())
}

pub async fn list(caller: Caller, listing: Listing, Path(selection): Path<Selection>) -> List {
    listing.of(select(&caller, &selection)?)
}

pub async fn show(caller: Caller, Path(path): Path<(String, Name, Name)>) -> View {
    find(&caller, &path)?.map(Json).ok_or(Error::NotFound)
}

/// Both components bound what a policymaker may do, so only an administrator sets them.
pub async fn put(caller: Caller, Path(path): Path<(String, Name, Name)>, body: Bytes) -> Outcome {
    caller.require(Role::Administrator)?;
    let (existed, (component, vhost, name)) = (find(&caller, &path)?.is_some(), &path);
    let Body { value } = decode(&parse(&body)?)?;
    match Parameter::check(component, vhost, name, value, &caller.state).map_err(invalid)? {
        Parameter::OperatorPolicy(checked) => {
            policies::change(
                &caller,
                PolicyKind::Operator,
                vhost,
                name,
                Some(checked.undoubted().map_err(invalid)?),
            )
            .await
        }
        Parameter::Limits(commands) => {
            caller.change(Command::Batch { commands }).await?;
            info!(vhost = &**vhost, by = caller.name(), "limits set");
            Ok(put_status(existed))
        }
    }
}

pub async fn delete(caller: Caller, Path(path): Path<(String, Name, Name)>) -> Outcome {
    caller.require(Role::Administrator)?;
    find(&caller, &path)?.ok_or(Error::NotFound)?;
    let (component, vhost, name) = &path;
    if component == OPERATOR_POLICY {
        return policies::change(&caller, PolicyKind::Operator, vhost, name, None).await;
    }
    caller.change(Command::Batch { commands: Limited::Vhost.replace(vhost, &Limits::default()) }).await?;
    info!(vhost = &**vhost, by = caller.name(), "limits cleared");
    Ok(StatusCode::NO_CONTENT)
}

pub async fn list_global(caller: Caller, listing: Listing) -> List {
    caller.require(Role::Policymaker)?;
    listing.of(global_parameters(&caller.state))
}

pub async fn show_global(caller: Caller, Path(name): Path<String>) -> View {
    caller.require(Role::Policymaker)?;
    global_parameters(&caller.state).find(|found| found["name"] == name).map(Json).ok_or(Error::NotFound)
}

async fn set_global(caller: &Caller, name: &Name, value: &Value) -> Outcome {
    caller.change(set_global_parameter(name, value)?).await?;
    info!(parameter = &**name, by = caller.name(), "global parameter set");
    Ok(put_status(caller.state.global_parameters.contains_key(name)))
}

pub async fn put_global(caller: Caller, Path(name): Path<Name>, body: Bytes) -> Outcome {
    caller.require(Role::Policymaker)?;
    set_global(&caller, &name, &decode::<Body>(&parse(&body)?)?.value).await
}

pub async fn delete_global(caller: Caller, Path(name): Path<Name>) -> Outcome {
    caller.require(Role::Policymaker)?;
    caller.state.global_parameters.get(&name).ok_or(Error::NotFound)?;
    caller.change(Command::SetGlobalParameter { name: name.clone(), value: None }).await?;
    info!(parameter = &*name, by = caller.name(), "global parameter cleared");
    Ok(StatusCode::NO_CONTENT)
}

pub async fn cluster_name(caller: Caller) -> View {
    Ok(Json(json!({"name": caller.node.cluster_name()})))
}

pub async fn put_cluster_name(caller: Caller, body: Bytes) -> Outcome {
    caller.require(Role::Administrator)?;
    set_global(&caller, &CLUSTER_NAME.into(), &parse(&body)?["name"]).await?;
    Ok(StatusCode::NO_CONTENT)
}
