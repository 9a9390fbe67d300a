//! Vhosts, users, permissions and limits.

use base64::prelude::{BASE64_STANDARD, Engine};
use leveret_cluster::metadata::state::{
    Command, HashAlgorithm, Limit, Limits, Name, Permissions, State, User, Vhost, VhostDetails,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Fault, from_pairs, merged};
use crate::auth;

const ALGORITHM_PREFIX: &str = "rabbit_password_hashing_";
const ALGORITHMS: [(&str, HashAlgorithm); 3] =
    [("sha256", HashAlgorithm::Sha256), ("sha512", HashAlgorithm::Sha512), ("md5", HashAlgorithm::Md5)];
/// With its salt. Exports from before RabbitMQ 3.6 have such hashes and name no algorithm.
const MD5_HASH_BYTES: usize = 20;

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a list of strings, or one string with commas")]
enum Tags {
    List(Vec<String>),
    Joined(String),
}

impl Tags {
    fn names(self) -> Vec<Name> {
        let joined = match self {
            Self::List(tags) => tags.join(","),
            Self::Joined(tags) => tags,
        };
        joined.split(',').map(str::trim).filter(|tag| !tag.is_empty()).map(Name::from).collect()
    }
}

#[derive(Deserialize)]
pub struct UserBody {
    password: Option<String>,
    password_hash: Option<String>,
    hashing_algorithm: Option<String>,
    tags: Tags,
}

impl UserBody {
    /// With neither a password nor a hash, no password logs the user in.
    pub fn into_user(self) -> Result<User, Fault> {
        let user = User { tags: self.tags.names(), ..User::default() };
        let password_hash = match (self.password, self.password_hash) {
            (Some(password), Some(hash)) if !password.is_empty() && !hash.is_empty() => {
                return Err(Fault::Invalid("give a password or a password_hash, not both".into()));
            }
            (Some(password), _) if !password.is_empty() => {
                return Ok(User { password_hash: auth::hash_password(password.as_bytes()), ..user });
            }
            (_, hash) => hash.unwrap_or_default(),
        };
        let hash =
            BASE64_STANDARD.decode(&password_hash).map_err(|_| "password_hash is not base64".to_owned())?;
        let algorithm = match self.hashing_algorithm {
            None if hash.len() == MD5_HASH_BYTES => HashAlgorithm::Md5,
            None => HashAlgorithm::Sha256,
            Some(name) => {
                let short = name.trim_start_matches(ALGORITHM_PREFIX);
                let known = ALGORITHMS.iter().find(|(known, _)| known.eq_ignore_ascii_case(short));
                known.ok_or_else(|| Fault::Unsupported(format!("the hashing_algorithm {name}")))?.1
            }
        };
        Ok(User { password_hash, algorithm, ..user })
    }
}

pub fn describe_user(name: &str, user: &User) -> Value {
    let algorithm = ALGORITHMS.iter().find(|(_, algorithm)| *algorithm == user.algorithm);
    json!({
        "name": name,
        "password_hash": user.password_hash,
        "hashing_algorithm": algorithm.map(|(name, _)| format!("{ALGORITHM_PREFIX}{name}")),
        "tags": user.tags,
        "limits": user.limits,
    })
}

/// What it leaves out stays as it is.
#[derive(Default, Deserialize)]
pub struct VhostBody {
    description: Option<Name>,
    tags: Option<Tags>,
    #[serde(alias = "defaultqueuetype")]
    default_queue_type: Option<Name>,
    tracing: Option<bool>,
    /// Exports have the first three in here.
    metadata: Option<Box<VhostBody>>,
}

impl VhostBody {
    /// As in RabbitMQ, whoever makes a vhost over HTTP gets all rights in it.
    pub fn into_commands(
        self,
        name: &Name,
        state: &State,
        creator: Option<&Name>,
    ) -> Result<Vec<Command>, Fault> {
        let inner = self.metadata.unwrap_or_default();
        let old = state.vhosts.get(name).map(|vhost| vhost.details.clone()).unwrap_or_default();
        let default_queue_type = match self.default_queue_type.or(inner.default_queue_type).as_deref() {
            None | Some("undefined" | "") => old.default_queue_type,
            Some(kind @ ("classic" | "quorum")) => Some(kind.into()),
            Some("stream") => return Err(Fault::Unsupported("streams".into())),
            Some(other) => {
                return Err(format!("default_queue_type must be classic or quorum, not {other}").into());
            }
        };
        let details = VhostDetails {
            description: self.description.or(inner.description).unwrap_or(old.description),
            tags: self.tags.or(inner.tags).map_or(old.tags, Tags::names),
            default_queue_type,
        };
        let mut commands = vec![
            Command::AddVhost { name: name.clone() },
            Command::DescribeVhost { name: name.clone(), details },
        ];
        commands.extend(self.tracing.map(|tracing| Command::SetTracing { vhost: name.clone(), tracing }));
        if let Some(user) = creator.filter(|_| !state.vhosts.contains_key(name)).cloned() {
            commands.push(Command::SetPermissions {
                vhost: name.clone(),
                user,
                permissions: Some(Permissions::all()),
            });
        }
        Ok(commands)
    }
}

pub fn describe_vhost(name: &str, vhost: &Vhost) -> Value {
    let VhostDetails { description, tags, default_queue_type } = &vhost.details;
    let mut details = json!({"description": description, "tags": tags});
    if let Some(kind) = default_queue_type {
        details["default_queue_type"] = json!(kind);
    }
    merged(json!({"name": name, "metadata": details}), details)
}

pub fn permissions(state: &State) -> impl Iterator<Item = Value> {
    state.users.iter().flat_map(|(name, user)| {
        let granted = user.permissions.iter();
        granted.map(move |(vhost, rights)| merged(json!({"user": name, "vhost": vhost}), json!(rights)))
    })
}

pub fn topic_permissions(state: &State) -> impl Iterator<Item = Value> {
    state.users.iter().flat_map(|(name, user)| {
        user.topic_permissions.iter().flat_map(move |(vhost, by_exchange)| {
            by_exchange.iter().map(move |(exchange, rights)| {
                merged(json!({"user": name, "vhost": vhost, "exchange": exchange}), json!(rights))
            })
        })
    })
}

/// What has limits.
#[derive(Clone, Copy)]
pub enum Limited {
    Vhost,
    User,
}

impl Limited {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Vhost => "vhost",
            Self::User => "user",
        }
    }

    pub fn kinds(self) -> [Limit; 2] {
        match self {
            Self::Vhost => Limit::OF_VHOST,
            Self::User => Limit::OF_USER,
        }
    }

    pub fn limit(self, name: &str) -> Result<Limit, Fault> {
        let [first, second] = self.kinds().map(Limit::name);
        let known = self.kinds().into_iter().find(|limit| limit.name() == name);
        Ok(known.ok_or_else(|| {
            format!("'{name}' is no limit of a {}: it has {first} and {second}", self.noun())
        })?)
    }

    pub fn set(self, name: &Name, limit: Limit, value: Option<i64>) -> Command {
        match self {
            Self::Vhost => Command::SetVhostLimit { vhost: name.clone(), limit, value },
            Self::User => Command::SetUserLimit { user: name.clone(), limit, value },
        }
    }

    pub fn parse(self, json: Value) -> Result<Limits, Fault> {
        let Value::Object(fields) = from_pairs(json) else {
            return Err(Fault::Invalid(r#"limits are an object, such as {"max-connections": 100}"#.into()));
        };
        let limits = fields.iter().map(|(name, value)| {
            let number =
                value.as_i64().ok_or_else(|| format!("{name} must be a whole number, but is {value}"))?;
            Ok((self.limit(name)?, number))
        });
        Ok(Limits(limits.collect::<Result<_, Fault>>()?))
    }

    /// Sets these limits and leaves the others.
    pub fn update(self, name: &Name, limits: &Limits) -> Vec<Command> {
        limits.0.iter().map(|(limit, value)| self.set(name, *limit, Some(*value))).collect()
    }

    /// Sets these limits and clears the others.
    pub fn replace(self, name: &Name, limits: &Limits) -> Vec<Command> {
        self.kinds().map(|limit| self.set(name, limit, limits.0.get(&limit).copied())).into()
    }
}
