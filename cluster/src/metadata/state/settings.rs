//! The table of queue arguments and policy keys, and the settings that the two give together.

use std::sync::LazyLock;

use leveret_proto::amqp::{Table, Value};
use serde::{Deserialize, Serialize};

use super::{Name, QueueSpec};
use crate::placement::{Copies, Locator, Mirroring};

pub const ALTERNATE_EXCHANGE: &str = "alternate-exchange";
/// Ten years, as in RabbitMQ.
pub const MAX_TTL_MS: i64 = 315_360_000_000;
const QUORUM_COPIES: u64 = 3;
const RETRY_MIN_MS: u64 = 1000;
const WINDOW: Deduplication = Deduplication { ttl_ms: 600_000, size: 1_000_000 };
const MAX_WINDOW_SIZE: i64 = 10_000_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueueSettings {
    pub mirroring: Mirroring,
    pub quorum: bool,
    pub max_priority: u8,
    pub expires_ms: Option<u64>,
    pub message_ttl_ms: Option<u64>,
    pub max_length: Option<u64>,
    pub max_bytes: Option<u64>,
    pub overflow: Overflow,
    pub dead_letter_exchange: Option<Name>,
    pub dead_letter_routing_key: Option<Name>,
    pub delivery_limit: Option<u64>,
    pub single_active_consumer: bool,
    pub consumer_timeout_ms: Option<u64>,
    pub retry: Option<Retry>,
    pub deduplication: Option<Deduplication>,
    pub group_header: Option<Name>,
    /// The delayed exchange whose messages wait in this queue.
    pub delays_for: Option<Name>,
}

/// A message that has come back `n` times waits for `n * min_ms`, and `max_ms` at most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retry {
    /// After `basic.reject`, or the end of the consumer's channel.
    pub failed: bool,
    /// After `basic.nack`.
    pub returned: bool,
    pub min_ms: u64,
    pub max_ms: u64,
}

/// How long, and for how many messages, a key is remembered beyond its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deduplication {
    pub ttl_ms: u64,
    pub size: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Overflow {
    DropHead,
    RejectPublish,
    RejectPublishDlx,
}

enum Shape {
    Number(i64, i64),
    /// A name, which must fit an AMQP short string.
    Text,
    HeaderName,
    Flag,
    Version,
    /// The words allowed, and what RabbitMQ says of any other, which takes the place of `{}`.
    Word(&'static [&'static str], &'static str),
    /// Depends on `ha-mode`.
    MirrorParameters,
}

#[derive(PartialEq)]
enum Scope {
    /// A policy key, and with `x-` before it a queue argument.
    Both,
    Policy,
    Argument,
}

const COUNT: Shape = Shape::Number(0, i64::MAX);
const POSITIVE: Shape = Shape::Number(1, i64::MAX);
const PROMOTION: Shape = Shape::Word(&["when-synced", "always"], "");
const LOCATOR: Shape = Shape::Word(
    &["client-local", "balanced", "random", "min-masters", "least-leaders"],
    "invalid_queue_locator_arg",
);

const KEYS: &[(&str, Scope, Shape)] = &[
    ("expires", Scope::Both, Shape::Number(1, MAX_TTL_MS)),
    ("message-ttl", Scope::Both, Shape::Number(0, MAX_TTL_MS)),
    ("dead-letter-exchange", Scope::Both, Shape::Text),
    ("dead-letter-routing-key", Scope::Both, Shape::Text),
    (
        "dead-letter-strategy",
        Scope::Both,
        Shape::Word(&["at-most-once", "at-least-once"], "invalid_dlx_strategy"),
    ),
    ("max-length", Scope::Both, COUNT),
    ("max-length-bytes", Scope::Both, COUNT),
    ("max-in-memory-length", Scope::Both, COUNT),
    ("max-in-memory-bytes", Scope::Both, COUNT),
    ("max-priority", Scope::Argument, Shape::Number(0, 255)),
    (
        "overflow",
        Scope::Both,
        Shape::Word(&["drop-head", "reject-publish", "reject-publish-dlx"], "invalid_overflow"),
    ),
    ("queue-mode", Scope::Both, Shape::Word(&["default", "lazy"], "\"unsupported queue mode '{}'\"")),
    ("queue-version", Scope::Both, Shape::Version),
    ("single-active-consumer", Scope::Argument, Shape::Flag),
    (
        "queue-type",
        Scope::Argument,
        Shape::Word(&["classic", "quorum", "stream"], "\"unsupported queue type '{}'\""),
    ),
    ("quorum-initial-group-size", Scope::Argument, POSITIVE),
    ("target-group-size", Scope::Policy, POSITIVE),
    ("delivery-limit", Scope::Both, COUNT),
    ("consumer-timeout", Scope::Both, COUNT),
    ("queue-leader-locator", Scope::Both, LOCATOR),
    ("queue-master-locator", Scope::Both, LOCATOR),
    (
        "delayed-retry-type",
        Scope::Both,
        Shape::Word(&["disabled", "all", "failed", "returned"], "\"unsupported retry type '{}'\""),
    ),
    ("delayed-retry-min", Scope::Both, Shape::Number(1, MAX_TTL_MS)),
    ("delayed-retry-max", Scope::Both, Shape::Number(1, MAX_TTL_MS)),
    ("message-deduplication", Scope::Both, Shape::Flag),
    ("cache-ttl", Scope::Both, Shape::Number(1, MAX_TTL_MS)),
    ("cache-size", Scope::Both, Shape::Number(1, MAX_WINDOW_SIZE)),
    ("group-header", Scope::Both, Shape::HeaderName),
    (ALTERNATE_EXCHANGE, Scope::Policy, Shape::Text),
    ("ha-mode", Scope::Policy, Shape::Word(&["all", "exactly", "nodes"], "")),
    ("ha-params", Scope::Policy, Shape::MirrorParameters),
    ("ha-sync-mode", Scope::Policy, Shape::Word(&["automatic", "manual"], "")),
    ("ha-sync-batch-size", Scope::Policy, POSITIVE),
    ("ha-promote-on-failure", Scope::Policy, PROMOTION),
    ("ha-promote-on-shutdown", Scope::Policy, PROMOTION),
];

const OPERATOR_KEYS: [&str; 13] = [
    "expires",
    "message-ttl",
    "max-length",
    "max-length-bytes",
    "max-in-memory-length",
    "max-in-memory-bytes",
    "delivery-limit",
    "overflow",
    "queue-version",
    "target-group-size",
    "ha-mode",
    "ha-params",
    "ha-sync-mode",
];

impl Shape {
    /// What is wrong with the value, in the words that RabbitMQ's clients are used to.
    fn fault(&self, value: &Value) -> Option<String> {
        let wrong_type = || Some(format!("{{unacceptable_type,{}}}", value.type_name()));
        match *self {
            Self::Number(min, max) => match value.as_i64() {
                None => Some(format!("\"expected integer, got {}\"", value.type_name())),
                Some(0) if min > 0 => Some("{value_zero,0}".into()),
                Some(number) if number < min => Some(format!("{{value_negative,{number}}}")),
                Some(number) if number > max && max == MAX_TTL_MS => {
                    Some(format!("{{value_too_large,{number}}}"))
                }
                Some(number) if number > max => Some(format!("{{max_value_exceeded,{number}}}")),
                Some(_) => None,
            },
            Self::Text => value.as_str().filter(|text| text.len() <= 255).map_or_else(wrong_type, |_| None),
            Self::Version => match value.as_i64() {
                Some(number @ (0 | 3..)) => Some(format!("\"unsupported queue version '{number}'\"")),
                _ => COUNT.fault(value),
            },
            Self::HeaderName if value.as_str() == Some("") => Some("empty_header_name".into()),
            Self::HeaderName => Self::Text.fault(value),
            Self::Flag => value.as_bool().map_or_else(wrong_type, |_| None),
            Self::Word(words, other) => value
                .as_str()
                .map_or_else(wrong_type, |word| (!words.contains(&word)).then(|| other.replace("{}", word))),
            Self::MirrorParameters => None,
        }
    }

    fn expectation(&self) -> String {
        match self {
            Self::Number(min, i64::MAX) => format!("a whole number of {min} or more"),
            Self::Number(min, max) => format!("a whole number from {min} to {max}"),
            Self::Text => "a string of at most 255 bytes".into(),
            Self::Version => "1 or 2".into(),
            Self::HeaderName => "a header's name, of 1 to 255 bytes".into(),
            Self::Flag => "true or false".into(),
            Self::Word(words, _) => format!("one of {}", words.join(", ")),
            Self::MirrorParameters => "a number or a list of nodes".into(),
        }
    }
}

fn arguments() -> impl Iterator<Item = (&'static str, &'static Shape)> {
    static ARGUMENTS: LazyLock<Vec<(String, &Shape)>> = LazyLock::new(|| {
        let keys = KEYS.iter().filter(|(_, scope, _)| *scope != Scope::Policy);
        keys.map(|(key, _, shape)| (format!("x-{key}"), shape)).collect()
    });
    ARGUMENTS.iter().map(|(name, shape)| (name.as_str(), *shape))
}

/// The arguments that a redeclare has to repeat. RabbitMQ looks only at those of the queue's type.
pub fn compared_arguments(quorum: bool) -> impl Iterator<Item = &'static str> {
    const QUORUM_ONLY: [&str; 6] = [
        "x-dead-letter-strategy",
        "x-max-in-memory-length",
        "x-max-in-memory-bytes",
        "x-quorum-initial-group-size",
        "x-delivery-limit",
        "x-queue-leader-locator",
    ];
    let names = arguments().map(|(name, _)| name);
    names.filter(move |name| *name != "x-consumer-timeout" && (quorum || !QUORUM_ONLY.contains(name)))
}

/// The first argument that is refused, and why.
pub fn check_arguments(table: &Table) -> Result<(), (String, String)> {
    if let Some(fault) =
        arguments().find_map(|(name, shape)| shape.fault(table.get(name)?).map(|why| (name.into(), why)))
    {
        return Err(fault);
    }
    if table.get("x-dead-letter-routing-key").is_some() && table.get("x-dead-letter-exchange").is_none() {
        return Err(("x-dead-letter-routing-key".into(), "routing_key_but_no_dlx_defined".into()));
    }
    if is_retry_inverted(table, "x-") {
        return Err(("x-delayed-retry-max".into(), "it is below x-delayed-retry-min".into()));
    }
    if table.get("x-queue-type").and_then(Value::as_str) == Some("stream") {
        return Err(("x-queue-type".into(), "Leveret does not have streams".into()));
    }
    Ok(())
}

/// Returns the copies that the definition asks for, if it is about mirroring.
pub fn check_policy(definition: &Table) -> Result<Option<Copies>, String> {
    if definition.is_empty() {
        return Err("no policy provided".into());
    }
    for (key, value) in definition.iter() {
        let key = String::from_utf8_lossy(key);
        let Some((_, _, shape)) =
            KEYS.iter().find(|(known, scope, _)| *known == key && *scope != Scope::Argument)
        else {
            return Err(format!("'{key}' is not a recognised policy setting"));
        };
        if shape.fault(value).is_some() {
            return Err(format!("{key} must be {}, but is {}", shape.expectation(), value.to_json()));
        }
        if key.starts_with("ha-") && definition.get("ha-mode").is_none() {
            return Err(format!("ha-mode must be specified to specify {key}"));
        }
    }
    if is_retry_inverted(definition, "") {
        return Err("delayed-retry-max must not be below delayed-retry-min".into());
    }
    copies_of(definition)
}

fn is_retry_inverted(table: &Table, prefix: &str) -> bool {
    let bound = |end| table.get(format!("{prefix}delayed-retry-{end}")).and_then(Value::as_i64);
    bound("min").zip(bound("max")).is_some_and(|(min, max)| max < min)
}

/// Like `check_policy`, for the fewer keys that an operator policy may have.
pub fn check_operator_policy(definition: &Table) -> Result<Option<Copies>, String> {
    let mut keys = definition.iter().map(|(key, _)| String::from_utf8_lossy(key));
    match keys.find(|key| !OPERATOR_KEYS.contains(&&**key)) {
        Some(key) => Err(format!("'{key}' is not a recognised operator policy setting")),
        None => check_policy(definition),
    }
}

/// Of two limits the lower counts, and of two numbers of copies the higher. Otherwise the operator wins.
pub(super) fn bounded(mut definition: Table, operator: &Table) -> Table {
    let breadth = |table: &Table| match copies_of(table) {
        Ok(Some(Copies::All)) => usize::MAX,
        Ok(Some(Copies::Exactly(count))) => count,
        Ok(Some(Copies::Nodes(names))) => names.len(),
        _ => 0,
    };
    let keeps_copies = breadth(&definition) > breadth(operator);
    if !keeps_copies {
        definition.remove("ha-params");
    }
    for (key, value) in operator.iter() {
        let keeps = match (key, definition.get(key).and_then(Value::as_i64).zip(value.as_i64())) {
            (b"ha-mode" | b"ha-params", _) => keeps_copies,
            (b"queue-version", _) | (_, None) => false,
            (b"target-group-size", Some((own, bound))) => own > bound,
            (_, Some((own, bound))) => own < bound,
        };
        if !keeps {
            definition.set(key, value.clone());
        }
    }
    definition
}

fn copies_of(definition: &Table) -> Result<Option<Copies>, String> {
    let parameters = definition.get("ha-params");
    let copies = match definition.get("ha-mode").and_then(Value::as_str) {
        None => return Ok(None),
        Some("all") => {
            parameters.is_none().then_some(Copies::All).ok_or("ha-mode=\"all\" does not take parameters")
        }
        Some("exactly") => (parameters.and_then(Value::as_i64).filter(|count| *count > 0))
            .map(|count| Copies::Exactly(count as usize))
            .ok_or("ha-mode=\"exactly\" takes a positive integer in ha-params"),
        Some(_) => (parameters.and_then(Value::as_array).filter(|names| !names.is_empty()))
            .and_then(|names| names.iter().map(|name| name.as_str().map(Name::from)).collect())
            .map(Copies::Nodes)
            .ok_or("ha-mode=\"nodes\" takes a list of node names in ha-params"),
    };
    Ok(Some(copies?))
}

pub fn is_quorum(arguments: &Table) -> bool {
    arguments.get("x-queue-type").and_then(Value::as_str) == Some("quorum")
}

impl QueueSettings {
    /// Of two numbers the lower counts. Otherwise the argument beats the policy.
    pub fn resolve(spec: &QueueSpec, policy: &Table) -> Self {
        let values = |key: &str| {
            let name = arguments().map(|(name, _)| name).find(|name| name.strip_prefix("x-") == Some(key));
            let argument = name.and_then(|name| spec.arguments.get(name));
            [argument, policy.get(key)].into_iter().flatten()
        };
        let number = |key| values(key).filter_map(Value::as_i64).min().map(|number| number as u64);
        let text = |key| values(key).find_map(Value::as_str);
        let quorum = is_quorum(&spec.arguments);
        let retry = text("delayed-retry-type").or(number("delayed-retry-min").map(|_| "all"));
        let retry = retry.filter(|kind| *kind != "disabled").map(|kind| {
            let max_ms = number("delayed-retry-max");
            let min_ms = number("delayed-retry-min").unwrap_or(RETRY_MIN_MS);
            Retry {
                failed: kind != "returned",
                returned: kind != "failed",
                min_ms,
                max_ms: max_ms.unwrap_or(min_ms),
            }
        });
        let deduplication =
            values("message-deduplication").find_map(Value::as_bool).filter(|on| *on).map(|_| {
                Deduplication {
                    ttl_ms: number("cache-ttl").unwrap_or(WINDOW.ttl_ms),
                    size: number("cache-size").unwrap_or(WINDOW.size),
                }
            });
        let copies = match copies_of(policy) {
            _ if spec.owner.is_some() => Copies::Exactly(1),
            Ok(Some(copies)) => copies,
            _ if quorum => {
                let size = number("target-group-size").or(number("quorum-initial-group-size"));
                Copies::Exactly(size.unwrap_or(QUORUM_COPIES) as usize)
            }
            _ => Copies::Exactly(1),
        };
        Self {
            mirroring: Mirroring {
                copies,
                locator: match text("queue-leader-locator").or(text("queue-master-locator")) {
                    None | Some("client-local") => Locator::ClientLocal,
                    Some("random") => Locator::Random,
                    Some(_) => Locator::Balanced,
                },
                sync_automatically: text("ha-sync-mode") != Some("manual"),
                force_on_failure: text("ha-promote-on-failure") == Some("always"),
                force_on_shutdown: text("ha-promote-on-shutdown") == Some("always"),
            },
            quorum,
            max_priority: number("max-priority").unwrap_or(0) as u8,
            expires_ms: number("expires"),
            message_ttl_ms: number("message-ttl"),
            max_length: number("max-length"),
            max_bytes: number("max-length-bytes"),
            overflow: match text("overflow") {
                Some("reject-publish") => Overflow::RejectPublish,
                Some("reject-publish-dlx") => Overflow::RejectPublishDlx,
                _ => Overflow::DropHead,
            },
            dead_letter_exchange: text("dead-letter-exchange").map(Name::from),
            dead_letter_routing_key: text("dead-letter-routing-key").map(Name::from),
            delivery_limit: number("delivery-limit"),
            single_active_consumer: values("single-active-consumer")
                .any(|value| value.as_bool() == Some(true)),
            consumer_timeout_ms: number("consumer-timeout"),
            retry,
            deduplication,
            group_header: text("group-header").map(Name::from),
            delays_for: None,
        }
    }
}
