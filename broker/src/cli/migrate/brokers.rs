//! The two ends of a migration.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use ureq::http::{Method, StatusCode};

use super::survey::QueueName;
use crate::backlog::Loaded;
use crate::cli::client::Connection;
use crate::cli::endpoint::{Endpoint, Login};
use crate::cli::management::Management;
use crate::definitions::Report;

/// A large cluster takes this long to list or import its queues.
const PATIENCE: Duration = Duration::from_secs(300);
const IMPORT_TERMS: &str = "grant=false&skip-unsupported=true";

pub struct Api {
    management: Management,
    pub address: String,
    pub login: Login,
    overview: Value,
}

pub struct Source {
    pub api: Api,
    amqp: Endpoint,
}

pub struct Target {
    pub api: Api,
}

#[derive(Debug, thiserror::Error)]
#[error("Leveret will not take its next messages")]
pub struct Unacceptable;

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn parse(url: &str, parse: fn(&str) -> Result<Endpoint>) -> Result<Endpoint> {
    ensure!(
        !url.starts_with("https:") && !url.starts_with("amqps:"),
        "migrate has no TLS: run it on the broker's machine, or reach the broker through ssh -L or stunnel"
    );
    parse(url).context("cannot read the URL, in which a password's special characters are written as %XX")
}

impl Api {
    fn reach(endpoint: &Endpoint) -> Result<Self> {
        let mut api = Self {
            management: Management::new(endpoint),
            address: endpoint.to_string(),
            login: endpoint.login.clone().unwrap_or_default(),
            overview: Value::Null,
        };
        let tags = api.get(&["whoami"], "")?["tags"].to_string();
        ensure!(tags.contains("administrator"), "the user {:?} is no administrator", api.login.user);
        api.management.timeout = PATIENCE;
        api.overview = api.get(&["overview"], "")?;
        Ok(api)
    }

    pub fn get(&self, path: &[&str], query: &str) -> Result<Value> {
        self.read(self.management.call(&Method::GET, path, query, "")?)
    }

    fn read(&self, (status, text): (StatusCode, String)) -> Result<Value> {
        let answer = if text.is_empty() { Ok(Value::Null) } else { serde_json::from_str::<Value>(&text) };
        let address = &self.address;
        match answer {
            Ok(answer) if status.is_success() => Ok(answer),
            _ if status == StatusCode::UNAUTHORIZED => {
                bail!("{address} refuses the user {:?}", self.login.user)
            }
            Ok(answer) => bail!("{address} answers {status}: {}", answer["reason"].as_str().unwrap_or(&text)),
            Err(_) => bail!("{address} answers {status} without JSON, so it may be no management API"),
        }
    }

    fn is_leveret(&self) -> bool {
        self.overview["leveret_version"].is_string()
    }

    pub fn product(&self) -> String {
        match self.overview["leveret_version"].as_str() {
            Some(version) => format!("Leveret {version}"),
            None => format!("RabbitMQ {}", self.overview["rabbitmq_version"].as_str().unwrap_or_default()),
        }
    }
}

impl Source {
    pub fn reach(http: &str, amqp: Option<&str>) -> Result<Self> {
        let http = parse(http, Endpoint::http)?;
        let api = Api::reach(&http)?;
        let mut amqp = match amqp {
            Some(url) => parse(url, Endpoint::amqp).context("--from-amqp")?,
            None => {
                let is_own = |listener: &&Value| {
                    listener["protocol"] == "amqp" && listener["node"] == api.overview["node"]
                };
                let port = items(&api.overview["listeners"]).find(is_own).map(|listener| &listener["port"]);
                http.with_port(port.and_then(|port| port.as_u64()?.try_into().ok()).unwrap_or(5672))
            }
        };
        amqp.login = amqp.login.or(http.login);
        Ok(Self { api, amqp })
    }

    pub fn user(&self) -> String {
        self.amqp.login.clone().unwrap_or_default().user
    }

    /// Behind a tunnel or a balancer, the port may be another broker's, whose queues must not be emptied.
    pub fn connect(&self, vhost: &str) -> Result<Connection> {
        let mut endpoint = self.amqp.clone();
        endpoint.path = vhost.into();
        let mut connection = Connection::open(&endpoint)?;
        let same = |key| {
            connection.server.get(key).and_then(|value| value.as_str()) == self.api.overview[key].as_str()
        };
        ensure!(
            same("cluster_name") && same("leveret_version"),
            "{endpoint} is not the broker whose management API is at {}",
            self.api.address
        );
        connection.inbox.keep_envelopes();
        Ok(connection)
    }
}

impl Target {
    pub fn reach(url: &str) -> Result<Self> {
        let api = Api::reach(&parse(url, Endpoint::http)?)?;
        ensure!(api.is_leveret(), "{} is {}, and not Leveret", api.address, api.product());
        Ok(Self { api })
    }

    fn post(&self, path: &str, definitions: &Value) -> Result<Value> {
        let body = definitions.to_string();
        self.api.read(self.api.management.call(&Method::POST, &[path], IMPORT_TERMS, &body)?)
    }

    pub fn check(&self, definitions: &Value) -> Result<Report> {
        let report = self.post("definitions-check", definitions).context("cannot check the definitions")?;
        Ok(serde_json::from_value(report)?)
    }

    pub fn import(&self, definitions: &Value) -> Result<()> {
        self.post("definitions", definitions).map(drop).context("cannot copy the definitions")
    }

    /// Returns once the packed messages are confirmed or refused.
    pub fn load(&self, queue: &QueueName, packed: &[u8]) -> Result<Loaded> {
        let path = ["queues", &queue.vhost, &queue.name, "load"];
        let headers = [("content-type", "application/octet-stream")];
        let answer = self.api.management.call_with(&Method::POST, &path, "", &headers, packed)?;
        ensure!(answer.0 != StatusCode::NOT_FOUND, "Leveret has no such queue");
        let loaded = match answer.0 {
            StatusCode::BAD_REQUEST => self.api.read(answer).context(Unacceptable),
            _ => self.api.read(answer),
        };
        Ok(serde_json::from_value(loaded?)?)
    }
}
