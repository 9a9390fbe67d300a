//! The headers exchange's four ways to match.

use leveret_proto::amqp::{Table, Value};

pub const MODE: &str = "x-match";
pub const MODES: [&str; 4] = ["all", "any", "all-with-x", "any-with-x"];

pub fn matches(arguments: &Table, headers: &Table) -> bool {
    let mode = arguments.get(MODE).and_then(Value::as_str).unwrap_or("all");
    let counts =
        |key: &[u8]| key != MODE.as_bytes() && (mode.ends_with("-with-x") || !key.starts_with(b"x-"));
    let mut results = arguments.iter().filter(|(key, _)| counts(key)).map(|(key, wanted)| {
        // A binding without a value asks only that the header be there.
        headers.get(key).is_some_and(|found| *wanted == Value::Void || wanted.equivalent(found))
    });
    if mode.starts_with("any") { results.any(|matched| matched) } else { results.all(|matched| matched) }
}
