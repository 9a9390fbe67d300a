//! A client of the management API, Leveret's or RabbitMQ's.

use std::net::{IpAddr, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Value, json};
use ureq::http::{Method, Request, StatusCode, Uri};

use super::endpoint::{Endpoint, Login};
use crate::http::Pass;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub struct Management {
    agent: ureq::Agent,
    base: String,
    authorization: String,
    pub timeout: Duration,
    /// The node's name, where that is known without asking.
    pub node: Option<String>,
}

/// Where a queue's whole copies are.
#[derive(Debug, Deserialize)]
pub struct Copies {
    #[serde(rename = "node")]
    pub leader: String,
    #[serde(rename = "synchronised_slave_nodes", default)]
    pub mirrors: Vec<String>,
}

impl Management {
    pub fn new(endpoint: &Endpoint) -> Self {
        let Login { user, password } = endpoint.login.clone().unwrap_or_default();
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        Self {
            agent: config.build().into(),
            base: format!("http://{endpoint}/{}", endpoint.path).trim_end_matches('/').to_owned(),
            authorization: format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))),
            timeout: Duration::from_secs(10),
            node: None,
        }
    }

    pub fn with_pass(pass: &Pass) -> Self {
        Self {
            authorization: format!("Bearer {}", pass.token),
            node: Some(pass.node.clone()),
            ..Self::new(&pass.http.into())
        }
    }

    /// Any answer's status and body. `path` holds the unescaped segments after `/api`.
    pub fn call(
        &self,
        method: &Method,
        path: &[&str],
        query: &str,
        body: &str,
    ) -> Result<(StatusCode, String)> {
        self.call_with(method, path, query, &[], body)
    }

    pub fn call_with(
        &self,
        method: &Method,
        path: &[&str],
        query: &str,
        headers: &[(&str, &str)],
        body: impl AsRef<[u8]>,
    ) -> Result<(StatusCode, String)> {
        // The path would then be that of another resource.
        ensure!(!path.contains(&""), "a name is empty");
        let path: String =
            path.iter().map(|part| format!("/{}", utf8_percent_encode(part, ESCAPED))).collect();
        let url = format!("{}/api{path}{}{query}", self.base, if query.is_empty() { "" } else { "?" });
        let request =
            Request::builder().method(method).uri(&url).header("authorization", &self.authorization);
        let is_typed = headers.iter().any(|(name, _)| *name == "content-type");
        let headers =
            headers.iter().copied().chain((!is_typed).then_some(("content-type", "application/json")));
        let request = headers.fold(request, |request, (name, value)| request.header(name, value.as_bytes()));
        let request =
            self.agent.configure_request(request.body(body.as_ref())?).timeout_global(Some(self.timeout));
        let mut response = self.agent.run(request.build()).with_context(|| format!("{method} {url}"))?;
        let text = response.body_mut().with_config().read_to_string();
        Ok((response.status(), text.with_context(|| format!("{method} {url}"))?))
    }

    pub fn host(&self) -> Result<IpAddr> {
        let uri: Uri = self.base.parse()?;
        let mut addresses = uri.authority().context("no host")?.as_str().to_socket_addrs()?;
        Ok(addresses.next().context("the host has no address")?.ip())
    }

    /// The body of a successful answer.
    fn request(&self, method: Method, path: &[&str], body: &str) -> Result<String> {
        let (status, text) = self.call(&method, path, "", body)?;
        ensure!(status.is_success(), "{method} {}/api/{} gave {status}: {text}", self.base, path.join("/"));
        Ok(text)
    }

    pub fn check_ready(&self) -> Result<()> {
        self.request(Method::GET, &["health", "checks", "ready-to-serve-clients"], "").map(drop)
    }

    /// Sets a policy that keeps a leader and one mirror of each queue that matches `pattern`.
    pub fn keep_two_copies(&self, vhost: &str, policy: &str, pattern: &str) -> Result<()> {
        let definition = json!({"ha-mode": "exactly", "ha-params": 2, "ha-sync-mode": "automatic"});
        self.set_policy(vhost, policy, pattern, 0, &definition)
    }

    pub fn set_policy(
        &self,
        vhost: &str,
        policy: &str,
        pattern: &str,
        priority: i32,
        definition: &Value,
    ) -> Result<()> {
        let body =
            json!({"pattern": pattern, "apply-to": "queues", "priority": priority, "definition": definition});
        self.request(Method::PUT, &["policies", vhost, policy], &body.to_string()).map(drop)
    }

    pub fn delete(&self, path: &[&str]) -> Result<()> {
        self.request(Method::DELETE, path, "").map(drop)
    }

    pub fn metadata_leader(&self) -> Result<String> {
        let nodes: Vec<Value> = serde_json::from_str(&self.request(Method::GET, &["nodes"], "")?)?;
        let leader = nodes.iter().find(|node| node["metadata_leader"] == true);
        Ok(leader.and_then(|node| node["name"].as_str()).context("no node is the Raft leader")?.to_owned())
    }

    pub fn copies(&self, vhost: &str, queue: &str) -> Result<Copies> {
        let text = self.request(Method::GET, &["queues", vhost, queue], "")?;
        // By way of a value, since a partitioned RabbitMQ repeats keys.
        let copies = serde_json::from_str(&text).and_then(serde_json::from_value);
        copies.with_context(|| format!("cannot read the description of queue {queue}"))
    }

    /// Fails unless the queue has a synchronised mirror.
    pub fn mirrored_copies(&self, vhost: &str, queue: &str) -> Result<Copies> {
        let copies = self.copies(vhost, queue)?;
        ensure!(!copies.mirrors.is_empty(), "queue {queue} on {} has no synchronised mirror", copies.leader);
        Ok(copies)
    }
}
