//! From the protocol header to `connection.open-ok`. Pure.

use std::net::IpAddr;

use leveret_cluster::metadata::state::{Name, State};
use leveret_proto::amqp::{
    Frame, FrameKind, Method, Table, Value,
    frame::{FRAME_MIN_SIZE, write_method},
};

use super::{
    CHANNEL_MAX, FRAME_MAX, HEARTBEAT_SECONDS,
    errors::{Result, refusal, text},
};
use crate::auth::{self, LoginError};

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

/// What the two sides have agreed on.
#[derive(Default)]
pub struct Terms {
    pub user: Name,
    pub vhost: Name,
    pub frame_max: u32,
    pub channel_max: u16,
    pub heartbeat_seconds: u16,
    pub understands_cancel: bool,
}

pub struct Handshake {
    pub terms: Terms,
    /// Otherwise the client expects a failed login to end the connection without a word.
    pub understands_failed_login: bool,
    /// The method that has to come next.
    expected: &'static str,
    from: IpAddr,
}

impl Handshake {
    pub fn start(from: IpAddr, cluster_name: &str, out: &mut Vec<u8>) -> Self {
        // Clients choose their behaviour by `product` and `version`, so these give the level of compatibility.
        let server_properties = Table::new()
            .with("capabilities", Table::from_iter(CAPABILITIES.map(|name| (name, true))))
            .with("cluster_name", cluster_name)
            .with("platform", "Rust")
            .with("product", "RabbitMQ")
            .with("version", "3.13.7")
            .with("information", "This is Leveret, which is compatible with RabbitMQ")
            .with("leveret_version", env!("CARGO_PKG_VERSION"));
        let (mechanisms, locales) = (b"PLAIN AMQPLAIN", b"en_US");
        write_method(
            out,
            0,
            &Method::ConnectionStart {
                version_major: 0,
                version_minor: 9,
                server_properties,
                mechanisms,
                locales,
            },
        );
        Self {
            terms: Terms { frame_max: FRAME_MIN_SIZE, ..Terms::default() },
            understands_failed_login: false,
            expected: "connection.start-ok",
            from,
        }
    }

    /// Returns whether the connection is open.
    pub fn handle(&mut self, method: Method<'_>, state: &State, out: &mut Vec<u8>) -> Result<bool> {
        let expected = self.expected;
        match method {
            _ if method.name() != expected => {
                return Err(refusal!(CommandInvalid, "expected {expected}, got {}", method.name()));
            }
            Method::ConnectionStartOk { client_properties, mechanism, response, .. } => {
                let capabilities = client_properties.get("capabilities").and_then(Value::as_table);
                let has = |name| capabilities.and_then(|table| table.get(name)?.as_bool()) == Some(true);
                self.terms.understands_cancel = has("consumer_cancel_notify");
                self.understands_failed_login = has("authentication_failure_close");
                self.log_in(mechanism, response, state)?;
                let tune = Method::ConnectionTune {
                    channel_max: CHANNEL_MAX,
                    frame_max: FRAME_MAX,
                    heartbeat: HEARTBEAT_SECONDS,
                };
                write_method(out, 0, &tune);
                self.expected = "connection.tune-ok";
            }
            Method::ConnectionTuneOk { channel_max, frame_max, heartbeat } => {
                check_tuning("channel_max", channel_max.into(), 1, CHANNEL_MAX.into())?;
                check_tuning("frame_max", frame_max, FRAME_MIN_SIZE, FRAME_MAX)?;
                let terms = &mut self.terms;
                terms.channel_max = if channel_max == 0 { CHANNEL_MAX } else { channel_max };
                (terms.frame_max, terms.heartbeat_seconds) = (frame_max, heartbeat);
                self.expected = "connection.open";
            }
            Method::ConnectionOpen { virtual_host } => {
                let (vhost, user) = (text(virtual_host)?, &self.terms.user);
                if !state.vhosts.contains_key(vhost) {
                    return Err(refusal!(NotAllowed, "vhost {vhost} not found"));
                }
                if state.users.get(user).is_none_or(|user| !user.permissions.contains_key(vhost)) {
                    return Err(refusal!(NotAllowed, "access to vhost '{vhost}' refused for user '{user}'"));
                }
                self.terms.vhost = vhost.into();
                write_method(out, 0, &Method::ConnectionOpenOk);
                return Ok(true);
            }
            _ => {}
        }
        Ok(false)
    }

    fn log_in(&mut self, mechanism: &[u8], response: &[u8], state: &State) -> Result {
        let mechanism = text(mechanism)?;
        let table = Table::decode(response).unwrap_or_default();
        let credentials = match mechanism {
            "PLAIN" => match response.split(|byte| *byte == 0).collect::<Vec<_>>()[..] {
                [_, user, password] => Some((user, password)),
                _ => None,
            },
            "AMQPLAIN" => table
                .get("LOGIN")
                .and_then(Value::as_bytes)
                .zip(table.get("PASSWORD").and_then(Value::as_bytes)),
            _ => return Err(refusal!(CommandInvalid, "unknown authentication mechanism '{mechanism}'")),
        };
        let (user, password) =
            credentials.ok_or_else(|| refusal!(SyntaxError, "the {mechanism} response is malformed"))?;
        self.terms.user = String::from_utf8_lossy(user).into();
        auth::log_in(state, &self.terms.user, password, self.from).map(drop).map_err(|error: LoginError| {
            tracing::warn!(user = ?self.terms.user, from = %self.from, cause = %error, "login refused");
            refusal!(AccessRefused, "Login was refused using authentication mechanism {mechanism}. For details see the broker logfile.")
        })
    }
}

/// 0 stands for no limit of the client's own.
fn check_tuning(name: &str, value: u32, min: u32, max: u32) -> Result {
    match value {
        0 => Ok(()),
        _ if value < min => Err(refusal!(
            NotAllowed,
            "negotiated {name} = {value} is lower than the minimum allowed value ({min})"
        )),
        _ if value > max => Err(refusal!(
            NotAllowed,
            "negotiated {name} = {value} is higher than the maximum allowed value ({max})"
        )),
        _ => Ok(()),
    }
}

/// The method in a frame that came before the connection was open. `None` for a heartbeat.
pub fn method_of<'a>(frame: &Frame<'a>) -> Result<Option<Method<'a>>> {
    match (frame.kind, frame.channel) {
        (FrameKind::Heartbeat, 0) => Ok(None),
        (FrameKind::Method, 0) => Ok(Some(Method::decode(frame.payload)?)),
        (_, channel) => {
            Err(refusal!(UnexpectedFrame, "frame on channel {channel} before the connection is open"))
        }
    }
}
