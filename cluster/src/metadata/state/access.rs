//! Users and their rights.

use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::{Name, Pattern, Refusal, State};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct User {
    /// RabbitMQ's form: base64 of a four-byte salt and the digest of salt and password. Empty refuses all.
    pub password_hash: String,
    pub algorithm: HashAlgorithm,
    pub tags: Vec<Name>,
    /// By vhost.
    pub permissions: OrdMap<Name, Permissions>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HashAlgorithm {
    Sha256,
    Sha512,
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

impl State {
    pub(super) fn put_user(&mut self, name: &Name, user: &User, replace: bool) -> Result<(), Refusal> {
        let permissions = match self.users.get(name) {
            Some(_) if !replace => return Err(Refusal::UserExists(name.clone())),
            Some(existing) => existing.permissions.clone(),
            None => OrdMap::new(),
        };
        self.users.insert(name.clone(), User { permissions, ..user.clone() }.into());
        Ok(())
    }

    pub(super) fn set_permissions(
        &mut self,
        vhost: &Name,
        user: &Name,
        permissions: Option<&Permissions>,
    ) -> Result<(), Refusal> {
        let user = self.users.get_mut(user).ok_or_else(|| Refusal::NoUser(user.clone()))?;
        if !self.vhosts.contains_key(vhost) {
            return Err(Refusal::NoVhost(vhost.clone()));
        }
        let by_vhost = &mut Arc::make_mut(user).permissions;
        match permissions {
            Some(permissions) => by_vhost.insert(vhost.clone(), permissions.clone()),
            None => by_vhost.remove(vhost),
        };
        Ok(())
    }
}
