//! The types of exchange, and the arguments that each takes.

use leveret_proto::amqp::{Table, Value};
use serde::{Deserialize, Serialize};

pub const DELAYED_TYPE: &str = "x-delayed-type";

/// An exchange as it was declared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExchangeSpec {
    pub kind: ExchangeKind,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: Table,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExchangeKind {
    Direct,
    Fanout,
    Topic,
    Headers,
    ConsistentHash,
    Delayed,
}

impl ExchangeKind {
    pub const ALL: [Self; 6] =
        [Self::Direct, Self::Fanout, Self::Topic, Self::Headers, Self::ConsistentHash, Self::Delayed];

    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Fanout => "fanout",
            Self::Topic => "topic",
            Self::Headers => "headers",
            Self::ConsistentHash => "x-consistent-hash",
            Self::Delayed => "x-delayed-message",
        }
    }
}

impl ExchangeSpec {
    /// The arguments that a redeclare has to repeat, beyond the alternate exchange.
    pub const COMPARED: [&str; 3] = [DELAYED_TYPE, "hash-header", "hash-property"];

    /// How its bindings are matched. `Delayed` only if the arguments are not valid.
    pub fn matching(&self) -> ExchangeKind {
        let inner = || {
            let name = self.arguments.get(DELAYED_TYPE).and_then(Value::as_str)?;
            ExchangeKind::ALL.into_iter().find(|kind| kind.name() == name)
        };
        (self.kind == ExchangeKind::Delayed).then(inner).flatten().unwrap_or(self.kind)
    }

    /// What is wrong with the arguments of its type, if anything.
    pub fn check(&self) -> Result<(), &'static str> {
        let [header, property] =
            ["hash-header", "hash-property"].map(|key| self.arguments.get(key).map(Value::as_str));
        match (self.matching(), header, property) {
            (ExchangeKind::Delayed, ..) => {
                Err("Invalid argument, 'x-delayed-type' must be an existing exchange type")
            }
            (ExchangeKind::ConsistentHash, Some(_), Some(_)) => {
                Err("hash-header and hash-property are mutually exclusive")
            }
            (ExchangeKind::ConsistentHash, Some(None), _) => Err("hash-header must be a string"),
            (ExchangeKind::ConsistentHash, _, Some(name))
                if !matches!(name, Some("message_id" | "correlation_id" | "timestamp")) =>
            {
                Err("hash-property must be message_id, correlation_id or timestamp")
            }
            _ => Ok(()),
        }
    }
}
