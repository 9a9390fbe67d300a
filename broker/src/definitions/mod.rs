//! Users, vhosts, policies and topology in RabbitMQ's JSON: one by one for the management API, and all
//! together as a file. Everything but `import` is pure.

pub mod access;
mod export;
mod import;
mod plan;
pub mod policies;
pub mod preview;
#[cfg(test)]
mod tests;
pub mod topology;

pub use export::export;
pub use import::{import, load_at_start, read};
use leveret_proto::amqp::Table;
pub use plan::{Document, Plan, Report, Terms};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// The level of compatibility, by which clients and tools choose their behaviour.
pub const RABBITMQ_VERSION: &str = "3.13.7";

/// Why a definition is not taken.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("{0}")]
    Invalid(String),
    /// It is valid for RabbitMQ or one of its plugins.
    #[error("Leveret does not have {0}")]
    Unsupported(String),
}

impl From<String> for Fault {
    fn from(cause: String) -> Self {
        Self::Invalid(cause)
    }
}

/// A name has to fit an AMQP short string.
pub fn check_name(name: &str) -> Result<(), Fault> {
    match name.len() {
        1..=255 => Ok(()),
        _ => Err(Fault::Invalid("a name has from 1 to 255 bytes".into())),
    }
}

/// Its errors name the field.
pub fn decode<T: DeserializeOwned>(json: &Value) -> Result<T, Fault> {
    serde_path_to_error::deserialize(json).map_err(|cause| Fault::Invalid(cause.to_string()))
}

/// Editors on Windows begin a file with a byte order mark.
pub fn parse(bytes: &[u8]) -> Result<Value, Fault> {
    let text = str::from_utf8(bytes).map_err(|cause| format!("not UTF-8, which JSON must be: {cause}"))?;
    Ok(serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|cause| format!("not JSON: {cause}"))?)
}

/// `rabbitmqctl export_definitions` writes some objects as lists of pairs.
fn from_pairs(json: Value) -> Value {
    let pair = |item: &Value| match item.as_array()?.as_slice() {
        [Value::String(key), value] => Some((key.clone(), value.clone())),
        _ => None,
    };
    json.as_array().and_then(|items| items.iter().map(pair).collect()).map_or(json, Value::Object)
}

/// For `deserialize_with`.
pub fn table<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Table, D::Error> {
    match from_pairs(Value::deserialize(deserializer)?) {
        Value::Null => Ok(Table::new()),
        json => Table::from_json(&json).map_err(D::Error::custom),
    }
}

/// For `deserialize_with`. Like RabbitMQ, takes `"true"` and `"false"` too.
pub fn flag<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    let json = Value::deserialize(deserializer)?;
    let flag = json.as_bool().or_else(|| json.as_str()?.parse().ok());
    flag.ok_or_else(|| D::Error::custom(format_args!("expected true or false, found {json}")))
}

/// For `deserialize_with`. Like RabbitMQ, takes digits in quotes too.
pub fn integer<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i64, D::Error> {
    let json = Value::deserialize(deserializer)?;
    let number = json.as_i64().or_else(|| json.as_str()?.parse().ok());
    number.ok_or_else(|| D::Error::custom(format_args!("expected a whole number, found {json}")))
}

/// The fields of both objects.
pub fn merged(mut object: Value, more: Value) -> Value {
    if let (Some(fields), Value::Object(more)) = (object.as_object_mut(), more) {
        fields.extend(more);
    }
    object
}
