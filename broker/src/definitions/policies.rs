//! Policies, and the parameters as which RabbitMQ keeps operator policies and vhost limits.

use leveret_cluster::metadata::state::{
    ApplyTo, Command, Name, Pattern, Policy, PolicyKind, State, Vhost, settings,
};
use leveret_cluster::placement::{Copies, names_node};
use leveret_proto::amqp::Table;
use serde::Deserialize;
use serde_json::{Value, json};

use super::access::Limited;
use super::{Fault, decode, merged};

pub const OPERATOR_POLICY: &str = "operator_policy";
pub const VHOST_LIMITS: &str = "vhost-limits";
pub const CLUSTER_NAME: &str = "cluster_name";
/// Policy keys of RabbitMQ's plugins and streams, by how they begin.
const FOREIGN_KEYS: [&str; 6] =
    ["federation-", "stream-", "max-age", "initial-cluster-size", "shards-per-node", "routing-key"];

#[derive(Deserialize)]
pub struct PolicyBody {
    pattern: String,
    #[serde(deserialize_with = "super::table")]
    definition: Table,
    #[serde(default, deserialize_with = "super::integer")]
    priority: i64,
    #[serde(default, rename = "apply-to")]
    apply_to: ApplyTo,
}

/// A valid policy, and what is doubtful about it in this cluster.
pub struct Checked {
    pub policy: Policy,
    pub doubt: Option<String>,
}

impl PolicyBody {
    pub fn check(self, kind: PolicyKind, state: &State) -> Result<Checked, Fault> {
        let Self { pattern, definition, priority, apply_to } = self;
        let pattern = Pattern::new(&pattern)?;
        for key in definition.iter().map(|(key, _)| String::from_utf8_lossy(key)) {
            if FOREIGN_KEYS.iter().any(|start| key.starts_with(start)) {
                return Err(Fault::Unsupported(format!("the policy key {key}")));
            }
        }
        let copies = match kind {
            PolicyKind::User => settings::check_policy(&definition)?,
            PolicyKind::Operator => settings::check_operator_policy(&definition)?,
        };
        let mut members: Vec<_> = state.members.values().map(|member| &*member.name).collect();
        members.sort_unstable();
        let is_member = |name: &Name| members.iter().any(|member| names_node(name, member));
        let doubt = matches!(copies, Some(Copies::Nodes(names)) if !names.iter().any(is_member))
            .then(|| format!("ha-params names no node of this cluster, which has {}", members.join(", ")));
        Ok(Checked { policy: Policy { pattern, apply_to, priority, definition }, doubt })
    }
}

impl Checked {
    pub fn undoubted(self) -> Result<Policy, Fault> {
        self.doubt.map_or(Ok(self.policy), |doubt| Err(doubt.into()))
    }
}

pub fn set_policy(kind: PolicyKind, vhost: &Name, name: &Name, policy: Option<Policy>) -> Command {
    let (vhost, name) = (vhost.clone(), name.clone());
    match kind {
        PolicyKind::User => Command::SetPolicy { vhost, name, policy },
        PolicyKind::Operator => Command::SetOperatorPolicy { vhost, name, policy },
    }
}

pub fn policy_body(policy: &Policy) -> Value {
    json!({
        "pattern": policy.pattern,
        "apply-to": policy.apply_to,
        "definition": policy.definition.to_json(),
        "priority": policy.priority,
    })
}

pub fn policies<'a>(kind: PolicyKind, home: &'a str, vhost: &'a Vhost) -> impl Iterator<Item = Value> + 'a {
    let all = vhost.policies_of(kind).iter();
    all.map(move |(name, policy)| merged(json!({"vhost": home, "name": name}), policy_body(policy)))
}

pub fn parameters<'a>(home: &'a str, vhost: &'a Vhost) -> impl Iterator<Item = Value> + 'a {
    let limits = (!vhost.limits.0.is_empty()).then(|| (VHOST_LIMITS, "limits", json!(vhost.limits)));
    let policies =
        vhost.operator_policies.iter().map(|(name, policy)| (OPERATOR_POLICY, &**name, policy_body(policy)));
    limits.into_iter().chain(policies).map(
        move |(component, name, value)| json!({"vhost": home, "component": component, "name": name, "value": value}),
    )
}

pub enum Parameter {
    Limits(Vec<Command>),
    OperatorPolicy(Checked),
}

impl Parameter {
    pub fn check(
        component: &str,
        vhost: &Name,
        name: &str,
        value: Value,
        state: &State,
    ) -> Result<Self, Fault> {
        match component {
            VHOST_LIMITS if name == "limits" => {
                Ok(Self::Limits(Limited::Vhost.replace(vhost, &Limited::Vhost.parse(value)?)))
            }
            VHOST_LIMITS => Err(format!("the one parameter of {VHOST_LIMITS} is called limits").into()),
            OPERATOR_POLICY => {
                Ok(Self::OperatorPolicy(decode::<PolicyBody>(&value)?.check(PolicyKind::Operator, state)?))
            }
            _ => Err(Fault::Unsupported(format!("the component {component}"))),
        }
    }
}

pub fn global_parameter(state: &State, name: &str) -> Option<Value> {
    serde_json::from_str(state.global_parameters.get(name)?).ok()
}

pub fn global_parameters(state: &State) -> impl Iterator<Item = Value> {
    state.global_parameters.keys().map(|name| json!({"name": name, "value": global_parameter(state, name)}))
}

pub fn set_global_parameter(name: &Name, value: &Value) -> Result<Command, Fault> {
    super::check_name(name)?;
    if &**name == CLUSTER_NAME && value.as_str().is_none_or(|name| super::check_name(name).is_err()) {
        return Err(format!("{CLUSTER_NAME} must be a string of 1 to 255 bytes").into());
    }
    Ok(Command::SetGlobalParameter { name: name.clone(), value: Some(value.to_string().into()) })
}
