//! A verb's calls to the management API.

use std::cell::OnceCell;
use std::time::{Duration, Instant};

use anyhow::Context;
use serde_json::Value;
use ureq::http::{Method, StatusCode};

use super::failure::{self, Failure, Result};
use super::output::text;
use super::{Options, target};
use crate::cli::management::Management;

const POLL_EVERY: Duration = Duration::from_millis(50);

pub struct Session<'a> {
    pub program: &'static str,
    pub options: &'a Options,
    /// Some verbs need no node.
    management: OnceCell<Management>,
}

impl<'a> Session<'a> {
    pub fn new(program: &'static str, options: &'a Options) -> Self {
        Self { program, options, management: OnceCell::new() }
    }

    pub fn management(&self) -> Result<&Management> {
        if let Some(management) = self.management.get() {
            return Ok(management);
        }
        target::find(self.options).map(|found| self.management.get_or_init(|| found))
    }

    /// `None` if there is no such object.
    pub fn call(&self, method: Method, path: &[&str], query: &str, body: &str) -> Result<Option<Value>> {
        self.call_with(method, path, query, &[], body)
    }

    pub fn call_with(
        &self,
        method: Method,
        path: &[&str],
        query: &str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> Result<Option<Value>> {
        let called = self.management()?.call_with(&method, path, query, headers, body);
        let (status, text) = called.context("cannot ask the node")?;
        let answer = if text.is_empty() { Ok(Value::Null) } else { serde_json::from_str(&text) };
        let answer = answer.with_context(|| format!("the answer ({status}) is not a management API's"))?;
        let reason = answer["reason"].as_str().unwrap_or(status.as_str());
        Err(match status {
            _ if status.is_success() => return Ok(Some(answer)),
            StatusCode::NOT_FOUND => return Ok(None),
            StatusCode::UNAUTHORIZED if answer["error"] == "not_authorized" => {
                Failure::error(failure::DATA, "The node refused the login: the user or the password is wrong")
            }
            StatusCode::UNAUTHORIZED => Failure::error(failure::NO_PERMISSION, reason),
            StatusCode::CONFLICT => Failure::error(failure::SOFTWARE, reason),
            // A health check says what it has found beside its reason.
            _ if answer["status"] == "failed" => {
                let fields = answer
                    .as_object()
                    .into_iter()
                    .flatten()
                    .filter(|(name, _)| !["status", "reason"].contains(&name.as_str()));
                let details: String = fields.map(|(name, value)| format!("\n{name}: {value}")).collect();
                Failure::error(failure::UNAVAILABLE, format_args!("{reason}{details}"))
            }
            _ => Failure::error(failure::UNAVAILABLE, reason),
        })
    }

    pub fn get(&self, path: &[&str]) -> Result<Option<Value>> {
        self.call(Method::GET, path, "", "")
    }

    /// Something that every node has.
    pub fn fetch(&self, resource: &str) -> Result<Value> {
        Ok(self.get(&[resource])?.with_context(|| format!("the server has no /api/{resource}"))?)
    }

    /// Such things of the chosen vhost.
    pub fn fetch_in_vhost(&self, resource: &str) -> Result<Value> {
        self.get(&[resource, &self.options.vhost])?.ok_or_else(|| Failure::no_vhost(&self.options.vhost))
    }

    /// A 404 can only mean that the vhost is missing.
    pub fn put(&self, path: &[&str], query: &str, body: Value) -> Result {
        let answer = self.call(Method::PUT, path, query, &body.to_string())?;
        answer.map(drop).ok_or_else(|| Failure::no_vhost(&self.options.vhost))
    }

    /// Likewise.
    pub fn post(&self, path: &[&str], query: &str, body: &str) -> Result<Value> {
        self.call(Method::POST, path, query, body)?.ok_or_else(|| Failure::no_vhost(&self.options.vhost))
    }

    /// Whether there was something to delete.
    pub fn delete(&self, path: &[&str], query: &str) -> Result<bool> {
        Ok(self.call(Method::DELETE, path, query, "")?.is_some())
    }

    /// Of the node that is asked.
    pub fn node_name(&self) -> Result<String> {
        match &self.management()?.node {
            Some(name) => Ok(name.clone()),
            None => Ok(text(&self.fetch("overview")?["node"])),
        }
    }

    /// For a verb that has just said what it would do.
    pub fn require_force(&self) -> Result {
        let refusal = || Failure::error(failure::USAGE, "Nothing has changed. Add --force to go ahead.");
        self.options.force.then_some(()).ok_or_else(refusal)
    }

    /// Shows progress until no work is left. Gives up when none has been done for `--timeout`.
    pub fn follow(&self, what: &str, left: impl Fn() -> Result<Option<u64>>) -> Result {
        let (bar, mut most, mut last) = (self.progress(Some(0), what), 0, (None, Instant::now()));
        loop {
            let now = left()?;
            if now == Some(0) {
                return Ok(());
            }
            if now != last.0 {
                last = (now, Instant::now());
                most = most.max(now.unwrap_or(0));
                bar.set_length(most);
                bar.set_position(most - now.unwrap_or(most));
            } else if last.1.elapsed().as_secs() >= self.options.timeout.into() {
                let cause =
                    format!("{what}: no progress for {} s. The cluster keeps at it", self.options.timeout);
                return Err(Failure::error(failure::TIMED_OUT, cause));
            }
            std::thread::sleep(POLL_EVERY);
        }
    }

    /// Until the condition holds, or `--timeout` has passed. Each attempt finds the node anew, since it may
    /// be starting.
    pub fn wait_until(&self, what: &str, holds: impl Fn(&Session) -> Result<bool>) -> Result {
        let deadline = Instant::now() + Duration::from_secs(self.options.timeout.into());
        let _spinner = self.progress(None, &format!("Waiting until {what}"));
        loop {
            match holds(&Session::new(self.program, self.options)) {
                Ok(true) => return Ok(()),
                Err(failed) if [failure::USAGE, failure::NO_PERMISSION].contains(&failed.code) => {
                    return Err(failed);
                }
                outcome if Instant::now() >= deadline => {
                    let cause =
                        outcome.err().map(|failed| format!("\n{}", failed.message)).unwrap_or_default();
                    return Err(Failure::error(
                        failure::TIMED_OUT,
                        format_args!("timed out waiting until {what}{cause}"),
                    ));
                }
                _ => std::thread::sleep(POLL_EVERY),
            }
        }
    }
}
