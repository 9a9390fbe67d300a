//! Who may log in, and what they may do.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use leveret_cluster::metadata::state::{HashAlgorithm, Permissions, State, User};
use ring::digest;
use subtle::ConstantTimeEq;

const SALT_BYTES: usize = 4;
/// Everyone knows this user's first password.
const LOOPBACK_USER: &str = "guest";

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoginError {
    #[error("the user name or the password is wrong")]
    Credentials,
    #[error("user '{LOOPBACK_USER}' can only connect via localhost")]
    NotLoopback,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Right {
    Configure,
    Write,
    Read,
}

/// A new hash for `HashAlgorithm::Sha256`.
pub fn hash_password(password: &[u8]) -> String {
    salted(HashAlgorithm::Sha256, &rand::random::<[u8; SALT_BYTES]>(), password)
}

fn salted(algorithm: HashAlgorithm, salt: &[u8], password: &[u8]) -> String {
    let input = [salt, password].concat();
    let digest = match algorithm {
        HashAlgorithm::Sha256 => digest::digest(&digest::SHA256, &input).as_ref().to_vec(),
        HashAlgorithm::Sha512 => digest::digest(&digest::SHA512, &input).as_ref().to_vec(),
        HashAlgorithm::Md5 => md5::compute(&input).to_vec(),
    };
    BASE64_STANDARD.encode([salt, &digest].concat())
}

fn has_password(user: &User, password: &[u8]) -> bool {
    let stored = BASE64_STANDARD.decode(&user.password_hash).unwrap_or_default();
    let hash = |salt| salted(user.algorithm, salt, password);
    stored
        .get(..SALT_BYTES)
        .is_some_and(|salt| hash(salt).as_bytes().ct_eq(user.password_hash.as_bytes()).into())
}

pub fn log_in<'a>(
    state: &'a State,
    name: &str,
    password: &[u8],
    from: IpAddr,
) -> Result<&'a User, LoginError> {
    let user =
        state.users.get(name).filter(|user| has_password(user, password)).ok_or(LoginError::Credentials)?;
    if name == LOOPBACK_USER && !from.to_canonical().is_loopback() {
        return Err(LoginError::NotLoopback);
    }
    Ok(user)
}

impl Right {
    pub fn name(self) -> &'static str {
        match self {
            Self::Configure => "configure",
            Self::Write => "write",
            Self::Read => "read",
        }
    }

    /// An empty pattern allows nothing, as in RabbitMQ.
    pub fn is_granted(self, permissions: &Permissions, resource: &str) -> bool {
        let pattern = match self {
            Self::Configure => &permissions.configure,
            Self::Write => &permissions.write,
            Self::Read => &permissions.read,
        };
        !pattern.as_str().is_empty() && pattern.matches(resource)
    }
}

#[cfg(test)]
mod tests {
    use leveret_cluster::metadata::state::{Changes, Command};

    use super::*;

    fn state_with(user: &str, password_hash: String) -> State {
        let mut state = State::default();
        let found = Command::Found { user: user.into(), password_hash, vhost: "/".into() };
        state.apply(&found, &mut Changes::default()).unwrap();
        state
    }

    #[test]
    fn guest_logs_in_from_loopback_only() {
        let state = state_with("guest", hash_password(b"guest"));
        let attempt =
            |password: &[u8], from: &str| log_in(&state, "guest", password, from.parse().unwrap()).err();
        assert_eq!(attempt(b"guest", "::ffff:127.0.0.1"), None);
        assert_eq!(attempt(b"guest", "192.0.2.1"), Some(LoginError::NotLoopback));
        assert_eq!(attempt(b"Guest", "127.0.0.1"), Some(LoginError::Credentials));
    }

    #[test]
    fn empty_hash_matches_no_password() {
        assert!(log_in(&state_with("app", String::new()), "app", b"", [127, 0, 0, 1].into()).is_err());
    }
}
