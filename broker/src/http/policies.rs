//! `/api/policies`.

use axum::{Json, extract::Path, http::StatusCode};
use bytes::Bytes;
use leveret_cluster::metadata::state::{ApplyTo, Command, Name, Pattern, Policy, State, Vhost, settings};
use leveret_cluster::placement::{Copies, names_node};
use leveret_proto::amqp::Table;
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::info;

use super::{Caller, Error, Outcome, View, caller::Role, check_name, parse, put_status};

#[derive(Deserialize)]
struct Body {
    pattern: String,
    definition: Value,
    #[serde(default)]
    priority: i64,
    #[serde(default, rename = "apply-to")]
    apply_to: ApplyTo,
}

impl Body {
    fn into_policy(self, state: &State) -> Result<Policy, String> {
        let pattern = Pattern::new(&self.pattern)?;
        let definition =
            Table::from_json(&self.definition).map_err(|cause| format!("definition: {cause}"))?;
        let mut members: Vec<_> = state.members.values().map(|member| &*member.name).collect();
        members.sort();
        if let Some(Copies::Nodes(names)) = settings::check_policy(&definition)?
            && !names.iter().any(|name| members.iter().any(|member| names_node(name, member)))
        {
            return Err(format!("ha-params names no node of this cluster, which has {}", members.join(", ")));
        }
        Ok(Policy { pattern, apply_to: self.apply_to, priority: self.priority, definition })
    }
}

fn describe(vhost: &str, name: &str, policy: &Policy) -> Value {
    json!({
        "vhost": vhost,
        "name": name,
        "pattern": policy.pattern,
        "apply-to": policy.apply_to,
        "definition": policy.definition.to_json(),
        "priority": policy.priority,
    })
}

fn describe_all<'a>(name: &'a str, vhost: &'a Vhost) -> impl Iterator<Item = Value> + 'a {
    vhost.policies.iter().map(move |(policy_name, policy)| describe(name, policy_name, policy))
}

pub async fn list(caller: Caller) -> View {
    Ok(Json(caller.vhosts(Role::Administrator).flat_map(|(name, vhost)| describe_all(name, vhost)).collect()))
}

pub async fn list_in_vhost(caller: Caller, Path(vhost): Path<Name>) -> View {
    Ok(Json(describe_all(&vhost, caller.vhost(&vhost)?).collect()))
}

pub async fn show(caller: Caller, Path((vhost, name)): Path<(Name, Name)>) -> View {
    caller.require(Role::Policymaker)?;
    let policy = caller.vhost(&vhost)?.policies.get(&name).ok_or(Error::NotFound)?;
    Ok(Json(describe(&vhost, &name, policy)))
}

pub async fn put(caller: Caller, Path((vhost, name)): Path<(Name, Name)>, body: Bytes) -> Outcome {
    caller.require(Role::Policymaker)?;
    let existed = caller.vhost(&vhost)?.policies.contains_key(&name);
    check_name(&name)?;
    let policy = parse::<Body>(&body)?.into_policy(&caller.state);
    let policy = policy.map_err(|cause| Error::BadRequest(format!("Validation failed\n\n{cause}\n")))?;
    let (pattern, definition) = (policy.pattern.clone(), policy.definition.to_json());
    caller
        .change(Command::SetPolicy { vhost: vhost.clone(), name: name.clone(), policy: Some(policy) })
        .await?;
    info!(vhost = &*vhost, policy = &*name, pattern = pattern.as_str(), %definition, by = caller.name(), "policy set");
    Ok(put_status(existed))
}

pub async fn delete(caller: Caller, Path((vhost, name)): Path<(Name, Name)>) -> Outcome {
    caller.require(Role::Policymaker)?;
    caller.vhost(&vhost)?;
    caller.change(Command::SetPolicy { vhost: vhost.clone(), name: name.clone(), policy: None }).await?;
    info!(vhost = &*vhost, policy = &*name, by = caller.name(), "policy cleared");
    Ok(StatusCode::NO_CONTENT)
}
