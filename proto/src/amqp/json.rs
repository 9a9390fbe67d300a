//! Tables as the plain JSON of the management API, which keeps values but not their wire types.

use serde_json::Value as Json;

use super::{MAX_NESTING, Table, Value};

/// Why some JSON has no form as a table.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JsonError {
    #[error("expected a JSON object")]
    NotAnObject,
    #[error("a key of {0} bytes exceeds the limit of 255")]
    KeyTooLong(usize),
    #[error("the number {0} does not fit a signed 64-bit integer")]
    NumberTooLarge(serde_json::Number),
    #[error("objects and arrays are nested more than {MAX_NESTING} deep")]
    TooDeep,
}

impl Table {
    /// Bytes that are not UTF-8 become U+FFFD, and floats that JSON lacks become null.
    pub fn to_json(&self) -> Json {
        let mut object = serde_json::Map::new();
        for (key, value) in self.iter() {
            object.entry(String::from_utf8_lossy(key)).or_insert_with(|| value.to_json());
        }
        object.into()
    }

    /// Takes `[]` as empty too, which is how old RabbitMQ versions export an empty table.
    pub fn from_json(json: &Json) -> Result<Self, JsonError> {
        match convert(json, MAX_NESTING)? {
            Value::Table(table) => Ok(table),
            Value::Array(items) if items.is_empty() => Ok(Self::new()),
            _ => Err(JsonError::NotAnObject),
        }
    }
}

impl Value {
    pub fn to_json(&self) -> Json {
        match self {
            Self::String(bytes) | Self::Bytes(bytes) => bytes.to_string_lossy().into(),
            Self::Array(items) => items.iter().map(Self::to_json).collect(),
            Self::Table(table) => table.to_json(),
            Self::Timestamp(seconds) => (*seconds).into(),
            _ => (self.as_i64().map(Json::from))
                .or_else(|| self.as_f64().map(Json::from))
                .or_else(|| self.as_bool().map(Json::from))
                .unwrap_or(Json::Null),
        }
    }

    pub fn from_json(json: &Json) -> Result<Self, JsonError> {
        // One level is left for the table that will hold the value.
        convert(json, MAX_NESTING - 1)
    }
}

fn convert(json: &Json, levels_left: usize) -> Result<Value, JsonError> {
    Ok(match json {
        Json::Null => Value::Void,
        Json::Bool(value) => Value::Bool(*value),
        Json::String(text) => text.as_str().into(),
        Json::Number(number) => match (number.as_i64(), number.as_f64()) {
            (Some(integer), _) => integer.into(),
            (None, Some(float)) if number.is_f64() => float.into(),
            _ => return Err(JsonError::NumberTooLarge(number.clone())),
        },
        Json::Array(_) | Json::Object(_) if levels_left == 0 => return Err(JsonError::TooDeep),
        Json::Array(items) => {
            Value::Array(items.iter().map(|item| convert(item, levels_left - 1)).collect::<Result<_, _>>()?)
        }
        Json::Object(object) => {
            let entries = object.iter().map(|(key, value)| match key.len() {
                0..=255 => Ok((key.as_str(), convert(value, levels_left - 1)?)),
                length => Err(JsonError::KeyTooLong(length)),
            });
            Value::Table(entries.collect::<Result<_, _>>()?)
        }
    })
}
