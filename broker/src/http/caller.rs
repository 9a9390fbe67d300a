//! Who makes a request, and what their tags let them see and do.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{ConnectInfo, FromRequestParts};
use axum::http::{header, request::Parts};
use base64::prelude::{BASE64_STANDARD, Engine};
use leveret_cluster::metadata::state::{Command, Name, State, User, Vhost};
use tracing::warn;

use super::{Api, Error};
use crate::auth::{self, Proof, Right};
use crate::{amqp::Direct, host::Host, node::Node};

/// Outlasts an election, so that one does not show as an error.
const LEASE_PATIENCE: Duration = Duration::from_secs(2);
const PASS_HOLDER: &str = "ctl";
pub const STOPPED: &str = "this node is stopped; start_app starts it";

#[derive(Clone, Copy)]
pub enum Role {
    Management,
    Policymaker,
    Monitoring,
    Administrator,
}

impl Role {
    fn is_given_by(self, tag: &str) -> bool {
        match self {
            _ if tag == "administrator" => true,
            Self::Management => ["management", "policymaker", "monitoring"].contains(&tag),
            Self::Policymaker => tag == "policymaker",
            Self::Monitoring => tag == "monitoring",
            Self::Administrator => false,
        }
    }

    /// The holder of the pass has no tags, and every role.
    fn check(self, tags: Option<&[Name]>) -> Result<(), Error> {
        let reason = match self {
            _ if tags.is_none_or(|tags| tags.iter().any(|tag| self.is_given_by(tag))) => return Ok(()),
            Self::Management => "Not management user",
            Self::Policymaker => "Not policymaker user",
            Self::Monitoring => "Not monitor user",
            Self::Administrator => "Not administrator user",
        };
        Err(Error::NotAuthorised(reason.into()))
    }
}

/// Has logged in, with the `Management` role at least, on a node that is current.
pub struct Caller {
    pub api: Arc<Api>,
    pub node: Node,
    pub state: Arc<State>,
    /// `None` is the holder of the node's pass, who may do anything.
    pub user: Option<(Name, User)>,
    peer: SocketAddr,
}

/// Acts on the process. With the pass, that needs no running node.
pub struct Operator {
    pub api: Arc<Api>,
    pub name: String,
    /// `None` is the holder of the pass.
    tags: Option<Vec<Name>>,
}

/// The scheme and the proof.
fn authorization(parts: &Parts) -> Result<(&str, &str), Error> {
    // A browser sends the password that it remembers with another site's form, too.
    let site = parts.headers.get("sec-fetch-site");
    if !parts.method.is_safe() && site.is_some_and(|site| site != "same-origin" && site != "none") {
        return Err(Error::BadRequest("a page of another origin cannot make changes".into()));
    }
    let header = parts.headers.get(header::AUTHORIZATION).and_then(|header| header.to_str().ok());
    header.and_then(|header| header.split_once(' ')).ok_or(Error::LoginFailed)
}

fn has_pass(api: &Api, (scheme, proof): (&str, &str)) -> bool {
    scheme.eq_ignore_ascii_case("bearer") && api.pass.admits(proof)
}

impl FromRequestParts<Arc<Api>> for Caller {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Error> {
        let (scheme, proof) = authorization(parts)?;
        let has_pass = has_pass(api, (scheme, proof));
        let node = api.host.node().ok_or_else(|| Error::Unavailable(STOPPED.into()))?;
        let metadata = &node.cluster.metadata;
        if tokio::time::timeout(LEASE_PATIENCE, metadata.wait_for_lease()).await.is_err() {
            return Err(not_current(&node, has_pass));
        }
        let peer = parts.extensions.get::<ConnectInfo<SocketAddr>>().ok_or(Error::LoginFailed)?.0;
        let user = match scheme.eq_ignore_ascii_case("basic") {
            _ if has_pass => None,
            true => Some(log_in(api, &node, proof, peer).await?),
            false => return Err(Error::LoginFailed),
        };
        let caller = Self { api: api.clone(), state: metadata.state(), node, user, peer };
        caller.require(Role::Management)?;
        Ok(caller)
    }
}

impl FromRequestParts<Arc<Api>> for Operator {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Error> {
        if has_pass(api, authorization(parts)?) {
            return Ok(Self { api: api.clone(), name: PASS_HOLDER.into(), tags: None });
        }
        let caller = Caller::from_request_parts(parts, api).await?;
        Ok(Self { name: caller.name().into(), api: caller.api, tags: caller.user.map(|(_, user)| user.tags) })
    }
}

impl Operator {
    pub fn host(&self, role: Role) -> Result<&Arc<Host>, Error> {
        role.check(self.tags.as_deref()).map(|()| &self.api.host)
    }
}

async fn log_in(api: &Api, node: &Node, proof: &str, from: SocketAddr) -> Result<(Name, User), Error> {
    let decoded = BASE64_STANDARD.decode(proof.trim()).map_err(|_| Error::LoginFailed)?;
    let colon = decoded.iter().position(|byte| *byte == b':').ok_or(Error::LoginFailed)?;
    let name = str::from_utf8(&decoded[..colon]).map_err(|_| Error::LoginFailed)?;
    let password = Proof::Password(&decoded[colon + 1..]);
    let cause =
        match api.host.gatekeeper.log_in(&node.cluster.metadata, name, password, from.ip().into()).await {
            Ok(user) => return Ok((name.into(), User::clone(&user))),
            Err(cause) => cause,
        };
    warn!(user = name, %from, %cause, "HTTP login refused");
    Err(match cause {
        auth::LoginError::NotLoopback => Error::NotAuthorised("User can only log in via localhost".into()),
        auth::LoginError::Credentials => Error::LoginFailed,
    })
}

/// No password can be checked now, so only the holder of the pass learns the members' names.
fn not_current(node: &Node, has_pass: bool) -> Error {
    let members = node.cluster.metadata.status().members;
    let lost: Vec<_> =
        members.into_iter().filter(|member| !member.connected).map(|member| member.name).collect();
    Error::Unavailable(match has_pass && !lost.is_empty() {
        true => format!("{}; it cannot reach {}", super::health::NOT_CURRENT, lost.join(", ")),
        false => super::health::NOT_CURRENT.into(),
    })
}

impl Caller {
    fn has(&self, role: Role) -> bool {
        self.require(role).is_ok()
    }

    pub fn require(&self, role: Role) -> Result<(), Error> {
        role.check(self.user.as_ref().map(|(_, user)| &user.tags[..]))
    }

    pub fn is_or_has(&self, user: &str, role: Role) -> bool {
        self.name() == user || self.has(role)
    }

    pub fn require_unless_own(&self, user: &str, role: Role) -> Result<(), Error> {
        if self.name() == user { Ok(()) } else { self.require(role) }
    }

    pub fn reaches(&self, vhost: &str, everywhere: Role) -> bool {
        self.has(everywhere)
            || self.user.as_ref().is_some_and(|(_, user)| user.permissions.contains_key(vhost))
    }

    /// The vhosts that the caller has permissions in, or all of them for the role `everywhere`.
    pub fn vhosts(&self, everywhere: Role) -> impl Iterator<Item = (&Name, &Vhost)> {
        self.state.vhosts.iter().filter(move |(name, _)| self.reaches(name, everywhere))
    }

    /// One that the caller has permissions in, or any for an administrator.
    pub fn vhost(&self, name: &str) -> Result<&Vhost, Error> {
        let vhost = self.state.vhosts.get(name).ok_or(Error::NotFound)?;
        match self.reaches(name, Role::Administrator) {
            true => Ok(vhost),
            false => Err(Error::NotAuthorised("User not authorised to access virtual host".into())),
        }
    }

    /// No tag stands in for a right to a queue or an exchange.
    pub fn require_right(&self, right: Right, vhost: &str, resource: &str) -> Result<(), Error> {
        let Some((name, user)) = &self.user else { return Ok(()) };
        match user.permissions.get(vhost).is_some_and(|granted| right.is_granted(granted, resource)) {
            true => Ok(()),
            false => Err(Error::NotAuthorised(format!(
                "{} access to '{resource}' in vhost '{vhost}' refused for user '{name}'",
                right.name()
            ))),
        }
    }

    /// For the log.
    pub fn name(&self) -> &str {
        self.user.as_ref().map_or(PASS_HOLDER, |(name, _)| name)
    }

    /// For whatever an AMQP client could do too.
    pub async fn channel(&self, vhost: &Name) -> Result<Direct, Error> {
        self.vhost(vhost)?;
        match &self.user {
            Some((name, user)) if user.permissions.contains_key(vhost) => {
                Ok(self.node.connect(name.clone(), vhost.clone(), self.peer).await?)
            }
            _ => Err(Error::NotAuthorised(format!(
                "user '{}' has no permissions in vhost '{vhost}'",
                self.name()
            ))),
        }
    }

    pub async fn change(&self, command: Command) -> Result<(), Error> {
        Ok(self.node.cluster.metadata.change(command).await?)
    }
}
