//! What the two sides say and agree on before a connection is open. Pure.

use std::time::Duration;

use leveret_cluster::metadata::state::{Name, State};
use leveret_proto::amqp::{Method, Table, Value, frame::FRAME_MIN_SIZE};

use super::errors::{Result, refusal, text};
use crate::door::LoginFrom;

const CAPABILITIES: [&str; 9] = [
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
];

/// What the operator allows clients.
pub struct Rules {
    pub mechanisms: Vec<&'static str>,
    pub login_from: LoginFrom,
    pub handshake_timeout: Duration,
    pub frame_max: u32,
    pub channel_max: u16,
    pub heartbeat_seconds: u16,
    pub max_message_bytes: u64,
    pub consumer_timeout_ms: u64,
    pub consumers_per_channel: u64,
    pub connections_per_node: u64,
    pub channels_per_node: u64,
    /// A queue that names no locator goes to the least busy node, and not to its client's.
    pub balances_leaders: bool,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            mechanisms: vec!["PLAIN", "AMQPLAIN"],
            login_from: LoginFrom::default(),
            handshake_timeout: Duration::from_secs(10),
            frame_max: 131_072,
            channel_max: 2047,
            heartbeat_seconds: 60,
            max_message_bytes: 128 << 20,
            consumer_timeout_ms: 30 * 60 * 1000,
            consumers_per_channel: u64::MAX,
            connections_per_node: u64::MAX,
            channels_per_node: u64::MAX,
            balances_leaders: false,
        }
    }
}

/// What the two sides have agreed on.
#[derive(Default)]
pub struct Terms {
    pub user: Name,
    pub vhost: Name,
    pub mechanism: &'static str,
    pub frame_max: u32,
    pub channel_max: u16,
    pub heartbeat_seconds: u16,
    pub understands_cancel: bool,
    pub understands_blocked: bool,
    /// Otherwise the client expects a failed login to end the connection without a word.
    pub understands_failed_login: bool,
}

pub fn start<'a>(cluster_name: &str, mechanisms: &'a str) -> Method<'a> {
    // Clients choose their behaviour by `product` and `version`, so these give the level of compatibility.
    let server_properties = Table::new()
        .with("capabilities", Table::from_iter(CAPABILITIES.map(|name| (name, true))))
        .with("cluster_name", cluster_name)
        .with("platform", "Rust")
        .with("product", "RabbitMQ")
        .with("version", "3.13.7")
        .with("information", "This is Leveret, which is compatible with RabbitMQ")
        .with("leveret_version", env!("CARGO_PKG_VERSION"));
    let (mechanisms, locales) = (mechanisms.as_bytes(), b"en_US");
    Method::ConnectionStart { version_major: 0, version_minor: 9, server_properties, mechanisms, locales }
}

/// The user and the password in the response of `PLAIN` or `AMQPLAIN`.
pub fn credentials(mechanism: &str, response: &[u8]) -> Result<(Name, Vec<u8>)> {
    let table = Table::decode(response).unwrap_or_default();
    let field = |name| table.get(name).and_then(Value::as_bytes);
    let found = match (mechanism, &response.split(|byte| *byte == 0).collect::<Vec<_>>()[..]) {
        ("PLAIN", [_, user, password]) => Some((*user, *password)),
        ("AMQPLAIN", _) => field("LOGIN").zip(field("PASSWORD")),
        _ => None,
    };
    let (user, password) =
        found.ok_or_else(|| refusal!(SyntaxError, "the {mechanism} response is malformed"))?;
    Ok((String::from_utf8_lossy(user).into(), password.to_vec()))
}

impl Terms {
    pub fn start(&mut self, client_properties: &Table, mechanism: &[u8], offered: &[&'static str]) -> Result {
        let capabilities = client_properties.get("capabilities").and_then(Value::as_table);
        let has = |name| capabilities.and_then(|table| table.get(name)?.as_bool()) == Some(true);
        self.understands_cancel = has("consumer_cancel_notify");
        self.understands_blocked = has("connection.blocked");
        self.understands_failed_login = has("authentication_failure_close");
        let mechanism = text(mechanism)?;
        let known = offered.iter().find(|known| **known == mechanism);
        self.mechanism = known
            .ok_or_else(|| refusal!(CommandInvalid, "unknown authentication mechanism '{mechanism}'"))?;
        Ok(())
    }

    pub fn tune(&mut self, channel_max: u16, frame_max: u32, heartbeat: u16, rules: &Rules) -> Result {
        check_tuning("channel_max", channel_max.into(), 1, rules.channel_max.into())?;
        check_tuning("frame_max", frame_max, FRAME_MIN_SIZE, rules.frame_max)?;
        self.channel_max =
            [channel_max, rules.channel_max].into_iter().find(|max| *max > 0).unwrap_or(u16::MAX);
        (self.frame_max, self.heartbeat_seconds) = (frame_max, heartbeat);
        Ok(())
    }

    pub fn open(&mut self, vhost: &[u8], state: &State) -> Result {
        let (vhost, user) = (text(vhost)?, &self.user);
        if !state.vhosts.contains_key(vhost) {
            return Err(refusal!(NotAllowed, "vhost {vhost} not found"));
        }
        if state.users.get(user).is_none_or(|user| !user.permissions.contains_key(vhost)) {
            return Err(refusal!(NotAllowed, "access to vhost '{vhost}' refused for user '{user}'"));
        }
        self.vhost = vhost.into();
        Ok(())
    }
}

/// 0 stands for no limit, on either side.
fn check_tuning(name: &str, value: u32, min: u32, max: u32) -> Result {
    match value {
        0 => Ok(()),
        _ if value < min => Err(refusal!(
            NotAllowed,
            "negotiated {name} = {value} is lower than the minimum allowed value ({min})"
        )),
        _ if max > 0 && value > max => Err(refusal!(
            NotAllowed,
            "negotiated {name} = {value} is higher than the maximum allowed value ({max})"
        )),
        _ => Ok(()),
    }
}
