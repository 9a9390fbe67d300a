//! Banners and tables, as `rabbitmqctl` prints them.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use serde_json::Value;

use super::failure::{self, Failure, Result};
use super::{Formatter, Session};

/// A value in a table, which RabbitMQ's two formats may show in different ways.
pub struct Cell {
    pub text: String,
    pub json: Value,
}

/// A column's name, and how it is read from one of the API's objects.
pub type Column = (&'static str, fn(&Value) -> Cell);

impl From<&Value> for Cell {
    fn from(value: &Value) -> Self {
        let text = match value {
            Value::Null => return Self::from(&Value::from("")),
            Value::String(text) => text.clone(),
            Value::Array(_) => {
                format!("[{}]", items(value).map(|item| Self::from(item).text).collect::<Vec<_>>().join(", "))
            }
            _ => value.to_string(),
        };
        Self { text, json: value.clone() }
    }
}

/// A column that shows one field, of the same name unless another is given.
macro_rules! field {
    ($name:literal) => {
        field!($name, $name)
    };
    ($name:literal, $field:literal) => {
        ($name, |row| (&row[$field]).into())
    };
}
pub(super) use field;

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A reader that has seen enough, such as `head`, is no failure.
pub fn line(text: impl Display) -> Result {
    match writeln!(std::io::stdout(), "{text}") {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => Err(Failure::error(failure::SOFTWARE, cause)),
        _ => Ok(()),
    }
}

pub fn choose(known: &[Column], asked: &[&str], default: &[&str]) -> Result<Vec<Column>> {
    let names = if asked.is_empty() { default } else { asked }.iter().flat_map(|names| names.split(','));
    let column = |name| {
        known.iter().copied().find(|(known, _)| *known == name).ok_or_else(|| {
            let known = known.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
            Failure::usage(format_args!("Info key(s) {name} are not supported\nThese are: {known}"))
        })
    };
    names.filter(|name| !name.is_empty()).map(column).collect()
}

impl Session<'_> {
    pub fn wants_json(&self) -> bool {
        self.options.formatter == Formatter::Json
    }

    /// Prints a line that is only for people.
    pub fn say(&self, text: impl Display) -> Result {
        if self.options.quiet || self.options.silent || self.wants_json() { Ok(()) } else { line(text) }
    }

    pub fn table(&self, columns: &[Column], rows: &Value) -> Result {
        if self.wants_json() {
            let objects = items(rows).map(|row| {
                let fields = columns.iter().map(|(name, read)| format!("\"{name}\":{}", read(row).json));
                format!("{{{}}}\n", fields.collect::<Vec<_>>().join(","))
            });
            return line(format_args!("[\n{}]", objects.collect::<Vec<_>>().join(",")));
        }
        if !self.options.silent && !self.options.no_table_headers && items(rows).next().is_some() {
            line(columns.iter().map(|(name, _)| *name).collect::<Vec<_>>().join("\t"))?;
        }
        items(rows).try_for_each(|row| {
            line(columns.iter().map(|(_, read)| escaped(&read(row).text)).collect::<Vec<_>>().join("\t"))
        })
    }
}

/// Clients choose names, and one with a tab or an escape sequence must not forge rows or drive a terminal.
fn escaped(text: &str) -> String {
    let escape = |letter: char| {
        if letter.is_control() { letter.escape_default().collect() } else { letter.to_string() }
    };
    text.chars().map(escape).collect()
}
