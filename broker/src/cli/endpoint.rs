//! The URLs of a broker's AMQP and HTTP listeners.

use std::fmt;
use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;
use ureq::http::Uri;

#[derive(Clone, PartialEq, Eq)]
pub struct Login {
    pub user: String,
    pub password: String,
}

impl Default for Login {
    fn default() -> Self {
        Self { user: "guest".into(), password: "guest".into() }
    }
}

/// Displays as `host:port`, so that no password reaches a message.
#[derive(Clone)]
pub struct Endpoint {
    address: String,
    pub login: Option<Login>,
    /// Decoded, and without its leading slash.
    pub path: String,
}

impl Endpoint {
    pub fn amqp(url: &str) -> Result<Self> {
        Self::parse(url, "amqp", 5672)
    }

    pub fn http(url: &str) -> Result<Self> {
        Self::parse(url, "http", 80)
    }

    fn parse(url: &str, scheme: &str, default_port: u16) -> Result<Self> {
        let expected = || format!("expected {scheme}://[user:password@]host[:port][/path]");
        let uri: Uri = url.parse().with_context(expected)?;
        let authority =
            uri.authority().filter(|_| uri.scheme_str() == Some(scheme)).with_context(expected)?;
        ensure!(uri.query().is_none(), "query parameters are not supported");
        let decode = |text| percent_decode_str(text).decode_utf8().map(String::from);
        let (login, address) = match authority.as_str().rsplit_once('@') {
            Some((login, address)) => {
                let (user, password) = login.split_once(':').unwrap_or((login, ""));
                (Some(Login { user: decode(user)?, password: decode(password)? }), address)
            }
            None => (None, authority.as_str()),
        };
        let port = match address == authority.host() {
            true => default_port,
            false => authority.port_u16().context("the port must be a number up to 65535")?,
        };
        let path = decode(uri.path().strip_prefix('/').unwrap_or_default())?;
        Ok(Self { address: format!("{}:{port}", authority.host()), login, path })
    }

    pub fn with_port(&self, port: u16) -> Self {
        let host = self.address.rsplit_once(':').map_or("", |(host, _)| host);
        Self { address: format!("{host}:{port}"), ..self.clone() }
    }

    pub fn vhost(&self) -> &str {
        if self.path.is_empty() { "/" } else { &self.path }
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self { address: address.to_string(), login: None, path: String::new() }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn login_and_vhost_are_percent_decoded() {
        let endpoint = Endpoint::amqp("amqp://me:p%40ss@[::1]:5673/%2Fpath").unwrap();
        assert_eq!((endpoint.to_string().as_str(), endpoint.vhost()), ("[::1]:5673", "/path"));
        assert!(endpoint.login == Some(Login { user: "me".into(), password: "p@ss".into() }));
    }

    #[test]
    fn port_and_vhost_have_defaults() {
        let endpoint = Endpoint::amqp("amqp://localhost").unwrap();
        assert_eq!((endpoint.to_string().as_str(), endpoint.vhost()), ("localhost:5672", "/"));
    }

    #[test]
    fn what_would_be_ignored_is_refused() {
        for url in ["amqps://localhost", "localhost:5672", "amqp://localhost:99999", "amqp://localhost?a=1"] {
            assert!(Endpoint::amqp(url).is_err(), "{url}");
        }
    }
}
