//! Users and their rights.

use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::{Limits, Name, Pattern, Refusal, State};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct User {
    /// RabbitMQ's form: base64 of a four-byte salt and the digest of salt and password. Empty refuses all.
    pub password_hash: String,
    pub algorithm: HashAlgorithm,
    pub tags: Vec<Name>,
    /// By vhost.
    pub permissions: OrdMap<Name, Permissions>,
    /// By vhost, then by exchange. A topic exchange that has no entry is open to every routing key.
    #[serde(default)]
    pub topic_permissions: OrdMap<Name, OrdMap<Name, TopicPermissions>>,
    #[serde(default)]
    pub limits: Limits,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum HashAlgorithm {
    #[default]
    Sha256,
    Sha512,
    /// Only for hashes that were imported.
    Md5,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Permissions {
    pub configure: Pattern,
    pub write: Pattern,
    pub read: Pattern,
}

impl Permissions {
    pub fn all() -> Self {
        let any = Pattern::new(".*").expect("a valid pattern");
        Self { configure: any.clone(), write: any.clone(), read: any }
    }
}

/// The routing keys that a user may publish with (`write`) and bind with (`read`).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TopicPermissions {
    pub write: TopicPattern,
    pub read: TopicPattern,
}

/// A regular expression in which `{username}`, `{vhost}` and `{client_id}` stand for those names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct TopicPattern(Name);

impl TryFrom<String> for TopicPattern {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        let pattern = Self(source.into());
        pattern.expand("username", "vhost").map(|_| pattern)
    }
}

impl TopicPattern {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Compiles, so keep the result. The names match as plain text, and an AMQP client has no id, so
    /// `{client_id}` matches only itself. An empty pattern allows only the empty key, as in RabbitMQ.
    pub fn expand(&self, user: &str, vhost: &str) -> Result<Pattern, String> {
        let source = if self.0.is_empty() { "^$" } else { &self.0 };
        // Escaping also escapes braces, so a name is never taken for a variable.
        let variables = [("{client_id}", "{client_id}"), ("{username}", user), ("{vhost}", vhost)];
        Pattern::new(&variables.iter().fold(source.to_owned(), |source, (variable, name)| {
            source.replace(variable, &fancy_regex::escape(name))
        }))
    }
}

impl User {
    pub fn topic_permissions_for(&self, vhost: &str, exchange: &str) -> Option<&TopicPermissions> {
        self.topic_permissions.get(vhost)?.get(exchange)
    }
}

impl State {
    pub(super) fn put_user(&mut self, name: &Name, user: &User, replace: bool) -> Result<(), Refusal> {
        let kept = match self.users.get(name) {
            Some(_) if !replace => return Err(Refusal::UserExists(name.clone())),
            Some(existing) => (**existing).clone(),
            None => User::default(),
        };
        let User { password_hash, algorithm, tags, .. } = user.clone();
        self.users.insert(name.clone(), User { password_hash, algorithm, tags, ..kept }.into());
        Ok(())
    }

    pub(super) fn user_mut(&mut self, name: &Name) -> Result<&mut User, Refusal> {
        self.users.get_mut(name).map(Arc::make_mut).ok_or_else(|| Refusal::NoUser(name.clone()))
    }

    fn user_in(&mut self, vhost: &Name, user: &Name) -> Result<&mut User, Refusal> {
        let has_vhost = self.vhosts.contains_key(vhost);
        let user = self.user_mut(user)?;
        has_vhost.then_some(user).ok_or_else(|| Refusal::NoVhost(vhost.clone()))
    }

    pub(super) fn set_permissions(
        &mut self,
        vhost: &Name,
        user: &Name,
        permissions: Option<&Permissions>,
    ) -> Result<(), Refusal> {
        let by_vhost = &mut self.user_in(vhost, user)?.permissions;
        match permissions {
            Some(permissions) => by_vhost.insert(vhost.clone(), permissions.clone()),
            None => by_vhost.remove(vhost),
        };
        Ok(())
    }

    pub(super) fn set_topic_permissions(
        &mut self,
        vhost: &Name,
        user: &Name,
        exchange: &Name,
        permissions: Option<&TopicPermissions>,
    ) -> Result<(), Refusal> {
        let by_vhost = &mut self.user_in(vhost, user)?.topic_permissions;
        let by_exchange = by_vhost.entry(vhost.clone()).or_default();
        match permissions {
            Some(permissions) => by_exchange.insert(exchange.clone(), permissions.clone()),
            None => by_exchange.remove(exchange),
        };
        if by_exchange.is_empty() {
            by_vhost.remove(vhost);
        }
        Ok(())
    }
}
