//! Who may log in, and what they may do.

mod throttle;

use std::{
    collections::BTreeSet,
    net::IpAddr,
    sync::{Arc, Mutex},
    time::Instant,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use leveret_cluster::metadata::{
    Metadata,
    state::{HashAlgorithm, Permissions, State, User},
};
use ring::digest;
use subtle::ConstantTimeEq;

use self::throttle::Throttle;
use crate::lock;

const SALT_BYTES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoginError {
    #[error("the user name or the password is wrong")]
    Credentials,
    #[error("this user can only connect via localhost")]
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

/// Takes as long for a user who does not exist, or who has no password.
pub fn has_password(user: Option<&User>, password: &[u8]) -> bool {
    let (hash, algorithm) =
        user.map_or(("", HashAlgorithm::default()), |user| (&user.password_hash, user.algorithm));
    let stored = BASE64_STANDARD.decode(hash).unwrap_or_default();
    let salt = stored.get(..SALT_BYTES).unwrap_or(&[0; SALT_BYTES]);
    salted(algorithm, salt, password).as_bytes().ct_eq(hash.as_bytes()).into()
}

/// Where a login comes from.
#[derive(Clone, Copy)]
pub struct Source {
    ip: IpAddr,
    is_loopback: bool,
}

impl From<IpAddr> for Source {
    fn from(ip: IpAddr) -> Self {
        Self { ip: ip.to_canonical(), is_loopback: ip.to_canonical().is_loopback() }
    }
}

impl Source {
    /// The client that a proxy here reports. It is on loopback only if the proxy is too.
    pub fn relaying(self, client: Option<IpAddr>) -> Self {
        let client = client.map_or(Self { is_loopback: false, ..self }, Self::from);
        Self { is_loopback: self.is_loopback && client.is_loopback, ..client }
    }
}

#[derive(Clone, Copy)]
pub enum Proof<'a> {
    Password(&'a [u8]),
    /// TLS has verified a certificate in the user's name.
    Certificate,
}

/// Checks the logins of AMQP and HTTP alike, and slows those that keep failing.
pub struct Gatekeeper {
    loopback_users: BTreeSet<String>,
    throttle: Mutex<Throttle>,
}

impl Gatekeeper {
    pub fn new(loopback_users: BTreeSet<String>) -> Self {
        Self { loopback_users, throttle: Mutex::default() }
    }

    pub async fn log_in(
        &self,
        metadata: &Metadata,
        name: &str,
        proof: Proof<'_>,
        from: Source,
    ) -> Result<Arc<User>, LoginError> {
        // Before the check, so that hanging up on a slow answer teaches a guesser nothing.
        let wait = lock(&self.throttle).wait_before(from.ip, name, Instant::now());
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
        match self.check(&metadata.state(), name, proof, from) {
            Ok(user) => {
                lock(&self.throttle).succeeded(from.ip, name);
                Ok(user)
            }
            Err(error) => {
                let wait = lock(&self.throttle).failed(from.ip, name, Instant::now());
                tokio::time::sleep(wait).await;
                Err(error)
            }
        }
    }

    /// A user who is bound to loopback is refused elsewhere whatever the password, which so stays unknown.
    fn check(
        &self,
        state: &State,
        name: &str,
        proof: Proof<'_>,
        from: Source,
    ) -> Result<Arc<User>, LoginError> {
        if self.loopback_users.contains(name) && !from.is_loopback {
            return Err(LoginError::NotLoopback);
        }
        let user = state.users.get(name);
        let is_proven = match proof {
            Proof::Password(password) => has_password(user.map(Arc::as_ref), password),
            Proof::Certificate => true,
        };
        user.filter(|_| is_proven).cloned().ok_or(LoginError::Credentials)
    }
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

    fn attempt(state: &State, name: &str, password: &str, from: Source) -> Option<LoginError> {
        Gatekeeper::new(["guest".into()].into())
            .check(state, name, Proof::Password(password.as_bytes()), from)
            .err()
    }

    fn source(ip: &str) -> Source {
        ip.parse::<IpAddr>().unwrap().into()
    }

    #[test]
    fn guest_logs_in_from_loopback_only() {
        let state = state_with("guest", hash_password(b"guest"));
        assert_eq!(attempt(&state, "guest", "guest", source("::ffff:127.0.0.1")), None);
        assert_eq!(attempt(&state, "guest", "guest", source("192.0.2.1")), Some(LoginError::NotLoopback));
        assert_eq!(attempt(&state, "guest", "Guest", source("127.0.0.1")), Some(LoginError::Credentials));
    }

    #[test]
    fn proxy_header_cannot_make_a_client_local() {
        let state = state_with("guest", hash_password(b"guest"));
        let admits = |proxy, client: Option<&str>| {
            attempt(&state, "guest", "guest", source(proxy).relaying(client.map(|ip| source(ip).ip)))
                .is_none()
        };
        assert!(admits("127.0.0.1", Some("::1")));
        assert!(!admits("192.0.2.1", Some("127.0.0.1")));
        assert!(!admits("127.0.0.1", Some("192.0.2.1")));
        assert!(!admits("127.0.0.1", None));
    }

    #[test]
    fn empty_hash_matches_no_password() {
        assert!(attempt(&state_with("app", String::new()), "app", "", source("127.0.0.1")).is_some());
    }
}
