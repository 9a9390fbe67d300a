//! A verb's calls to the management API.

use anyhow::Context;
use serde_json::Value;
use ureq::http::{Method, StatusCode};

use super::Options;
use super::failure::{self, Failure, Result};
use crate::cli::management::Management;

pub struct Session<'a> {
    pub management: Management,
    pub options: &'a Options,
}

impl Session<'_> {
    /// `None` if there is no such object.
    fn call(&self, method: Method, path: &[&str], query: &str, body: &str) -> Result<Option<Value>> {
        let (status, text) =
            self.management.call(&method, path, query, body).context("cannot ask the node")?;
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

    /// A 404 can only mean that the vhost is missing.
    pub fn put(&self, path: &[&str], query: &str, body: Value) -> Result {
        let answer = self.call(Method::PUT, path, query, &body.to_string())?;
        answer.map(drop).ok_or_else(|| Failure::no_vhost(&self.options.vhost))
    }

    /// Whether there was something to delete.
    pub fn delete(&self, path: &[&str], query: &str) -> Result<bool> {
        Ok(self.call(Method::DELETE, path, query, "")?.is_some())
    }
}
