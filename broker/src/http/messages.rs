//! Publishing a message, and getting some, over a channel with the caller's rights.

use axum::{Json, extract::Path};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use leveret_cluster::metadata::state::Name;
use leveret_proto::amqp::{Method, Properties, RawTable, Table};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::exchanges::{self, real_name};
use super::{Caller, Error, View, decode, parse, queues};
use crate::definitions::{self, merged};

/// A get ends early once its answer is this large.
pub const MOST_BYTES: usize = 32 << 20;
pub const MOST_PROPERTY_BYTES: usize = 127 << 10;

/// The properties that are text, by the API's name.
macro_rules! with_text_properties {
    ($apply:ident) => {
        $apply!("content_type" content_type, "content_encoding" content_encoding, "correlation_id" correlation_id,
            "reply_to" reply_to, "expiration" expiration, "message_id" message_id, "type" kind, "user_id" user_id,
            "app_id" app_id, "cluster_id" cluster_id)
    };
}

#[derive(Deserialize)]
struct Publish {
    routing_key: String,
    #[serde(default, deserialize_with = "definitions::table")]
    properties: Table,
    payload: String,
    payload_encoding: PayloadEncoding,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum PayloadEncoding {
    String,
    Base64,
}

pub fn short<'a>(name: &str, text: &'a str) -> Result<&'a [u8], Error> {
    match text.len() {
        0..=255 => Ok(text.as_bytes()),
        _ => Err(Error::BadRequest(format!("{name} has at most 255 bytes"))),
    }
}

fn encode_properties(given: &Table) -> Result<Vec<u8>, Error> {
    let wrong =
        |name: &str, expected: &str| Error::BadRequest(format!("the property {name} must be {expected}"));
    let field = |name: &str| given.get(name).filter(|value| !value.to_json().is_null());
    let text = |name: &str| {
        field(name).map(|value| short(name, value.as_str().ok_or_else(|| wrong(name, "a string"))?))
    };
    let number = |name: &str, most: i64| {
        let number =
            |value: &leveret_proto::amqp::Value| value.as_i64().or_else(|| value.as_str()?.parse().ok());
        let expected = || wrong(name, &format!("a whole number from 0 to {most}"));
        field(name)
            .map(|value| number(value).filter(|number| (0..=most).contains(number)).ok_or_else(expected))
            .transpose()
    };
    let headers =
        field("headers").map(|headers| Table::from_json(&headers.to_json()).map(|table| table.to_bytes()));
    let headers = headers.transpose().map_err(|_| wrong("headers", "an object"))?;
    let mut properties = Properties {
        headers: headers
            .as_deref()
            .map(RawTable::parse)
            .transpose()
            .map_err(|_| wrong("headers", "less deep"))?,
        delivery_mode: number("delivery_mode", 255)?.map(|number| number as u8),
        priority: number("priority", 255)?.map(|number| number as u8),
        timestamp: number("timestamp", i64::MAX)?.map(|number| number as u64),
        ..Properties::default()
    };
    macro_rules! set {
        ($($name:literal $field:ident),*) => { $(properties.$field = text($name).transpose()?;)* };
    }
    with_text_properties!(set);
    Ok(properties.to_bytes())
}

pub fn describe_properties(bytes: &[u8]) -> Value {
    let properties = Properties::parse(bytes).unwrap_or_default();
    let mut fields = vec![
        ("headers", properties.headers.map(|headers| headers.to_table().to_json())),
        ("delivery_mode", properties.delivery_mode.map(Value::from)),
        ("priority", properties.priority.map(Value::from)),
        ("timestamp", properties.timestamp.map(Value::from)),
    ];
    macro_rules! show {
        ($($name:literal $field:ident),*) => {
            fields.extend([$(($name, properties.$field.map(|text| String::from_utf8_lossy(text).into()))),*])
        };
    }
    with_text_properties!(show);
    Map::from_iter(fields.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)))).into()
}

pub fn check_no_alarm(caller: &Caller) -> Result<(), Error> {
    let alarm = *caller.node.alarms.anywhere().borrow();
    if alarm.any() {
        Err(Error::Unavailable(format!("publishers are blocked: {}", alarm.reason())))
    } else {
        Ok(())
    }
}

/// Answers once the message is confirmed.
pub async fn publish(caller: Caller, Path((vhost, name)): Path<(Name, Name)>, body: Bytes) -> View {
    exchanges::find(&caller, &vhost, &name)?;
    let Publish { routing_key, properties, payload, payload_encoding } = decode(&parse(&body)?)?;
    let payload = match payload_encoding {
        PayloadEncoding::String => payload.into_bytes(),
        PayloadEncoding::Base64 => BASE64_STANDARD
            .decode(payload)
            .map_err(|cause| Error::BadRequest(format!("payload is not base64: {cause}")))?,
    };
    let (exchange, routing_key) = (real_name(&name).as_bytes(), short("routing_key", &routing_key)?);
    let properties = encode_properties(&properties)?;
    // They travel in one frame, which every consumer has to be able to take.
    if properties.len() > MOST_PROPERTY_BYTES {
        return Err(Error::BadRequest(format!("the properties may have {} KiB", MOST_PROPERTY_BYTES >> 10)));
    }
    check_no_alarm(&caller)?;
    let mut channel = caller.channel(&vhost).await?;
    channel.call(&Method::ConfirmSelect { no_wait: false }).await?;
    channel.send(&Method::BasicPublish { exchange, routing_key, mandatory: true, immediate: false });
    channel.send_content(&properties, &payload);
    match channel.next().await?.method() {
        Some(Method::BasicAck { .. }) => Ok(Json(json!({"routed": true}))),
        Some(Method::BasicReturn { .. }) => Ok(Json(json!({"routed": false}))),
        _ => Err(Error::BadRequest("Unable to publish message. Check queue limits.".into())),
    }
}

#[derive(Deserialize)]
struct Get {
    #[serde(deserialize_with = "definitions::integer")]
    count: i64,
    ackmode: AckMode,
    #[serde(flatten)]
    presentation: Presentation,
}

/// How to show a body.
#[derive(Deserialize)]
pub struct Presentation {
    #[serde(default)]
    encoding: Encoding,
    truncate: Option<Length>,
}

#[derive(Deserialize)]
struct Length(#[serde(deserialize_with = "definitions::integer")] i64);

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum AckMode {
    AckRequeueTrue,
    AckRequeueFalse,
    RejectRequeueTrue,
    RejectRequeueFalse,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Encoding {
    #[default]
    Auto,
    Base64,
}

impl Presentation {
    pub fn describe_payload(&self, body: &[u8]) -> Value {
        let most = self.truncate.as_ref().and_then(|length| usize::try_from(length.0).ok());
        let shown = &body[..most.unwrap_or(usize::MAX).min(body.len())];
        let (payload, encoding) = match str::from_utf8(shown) {
            Ok(text) if self.encoding == Encoding::Auto => (text.to_owned(), "string"),
            _ => (BASE64_STANDARD.encode(shown), "base64"),
        };
        json!({"payload": payload, "payload_encoding": encoding, "payload_bytes": body.len()})
    }
}

/// Messages are settled only after the last has come, so that a failure on the way puts them all back.
pub async fn get(caller: Caller, Path((vhost, name)): Path<(Name, Name)>, body: Bytes) -> View {
    queues::find(&caller, &vhost, &name)?;
    let get = decode::<Get>(&parse(&body)?)?;
    let mut channel = caller.channel(&vhost).await?;
    let (mut messages, mut bytes, mut last_tag) = (Vec::new(), 0, None);
    while (messages.len() as i64) < get.count && bytes < MOST_BYTES {
        let reply = channel.call(&Method::BasicGet { queue: name.as_bytes(), no_ack: false }).await?;
        let Some(Method::BasicGetOk { delivery_tag, redelivered, exchange, routing_key, message_count }) =
            reply.method()
        else {
            break;
        };
        let envelope = json!({
            "redelivered": redelivered,
            "exchange": String::from_utf8_lossy(exchange),
            "routing_key": String::from_utf8_lossy(routing_key),
            "message_count": message_count,
            "properties": describe_properties(&reply.properties),
        });
        let message = merged(envelope, get.presentation.describe_payload(&reply.body));
        // Its fields take about a kibibyte.
        bytes += message["payload"].as_str().map_or(0, str::len) + reply.properties.len() + 1024;
        messages.push(message);
        last_tag = Some(delivery_tag);
    }
    if let Some(delivery_tag) = last_tag {
        channel.send(&match get.ackmode {
            AckMode::AckRequeueFalse => Method::BasicAck { delivery_tag, multiple: true },
            AckMode::RejectRequeueFalse => Method::BasicNack { delivery_tag, multiple: true, requeue: false },
            AckMode::AckRequeueTrue | AckMode::RejectRequeueTrue => {
                Method::BasicNack { delivery_tag, multiple: true, requeue: true }
            }
        });
    }
    channel.close().await;
    Ok(Json(messages.into()))
}
