//! Banners, tables and progress, as `rabbitmqctl` prints them.

use std::fmt::Display;
use std::io::{ErrorKind, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Value, json};

use super::failure::{self, Failure, Result};
use super::{Formatter, Session};

static HAS_PRINTED: AtomicBool = AtomicBool::new(false);

/// A value in a table, which RabbitMQ's formats may show in different ways.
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
            Value::Array(_) => format!("[{}]", items(value).map(text).collect::<Vec<_>>().join(", ")),
            _ => value.to_string(),
        };
        Self { text, json: value.clone() }
    }
}

impl Cell {
    /// JSON as text, even inside JSON.
    pub fn encoded(value: &Value) -> Self {
        (&Value::from(value.to_string())).into()
    }

    /// An AMQP table.
    pub fn arguments(table: &Value) -> Self {
        let entries = || table.as_object().into_iter().flatten();
        let kind = |value: &Value| match value {
            Value::Null => "void",
            Value::Bool(_) => "bool",
            Value::Number(number) if number.is_f64() => "double",
            Value::Number(_) => "long",
            Value::String(_) => "longstr",
            Value::Array(_) => "array",
            Value::Object(_) => "table",
        };
        let plain =
            |value: &Value| if value.is_object() { Self::arguments(value).text } else { value.to_string() };
        let pairs: Vec<_> =
            entries().map(|(key, value)| format!("{{{},{}}}", json!(key), plain(value))).collect();
        let json = entries().map(|(key, value)| json!([key, kind(value), value])).collect();
        Self { text: format!("[{}]", pairs.join(",")), json }
    }
}

/// A column that shows one field, of the same name unless another is given.
macro_rules! field {
    ($name:literal) => {
        field!($name, $name)
    };
    ($name:literal, $($field:literal),+) => {
        ($name, |row| (&row$([$field])+).into())
    };
}
pub(super) use field;

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn text(value: &Value) -> String {
    Cell::from(value).text
}

/// A reader that has seen enough, such as `head`, is no failure.
pub fn line(text: impl Display) -> Result {
    HAS_PRINTED.store(true, Ordering::Relaxed);
    match writeln!(std::io::stdout(), "{}", printable(&text.to_string())) {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => Err(Failure::error(failure::SOFTWARE, cause)),
        _ => Ok(()),
    }
}

/// Titles, each with its lines.
pub fn sections<'a>(sections: impl IntoIterator<Item = (&'a str, Vec<String>)>) -> Result {
    let sections = sections.into_iter().map(|(title, lines)| match lines.is_empty() {
        true => format!("{title}\n\n(none)"),
        false => {
            format!("{title}\n\n{}", lines.iter().map(|line| escaped(line)).collect::<Vec<_>>().join("\n"))
        }
    });
    line(sections.collect::<Vec<_>>().join("\n\n"))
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
        self.options.formatter == Some(Formatter::Json)
    }

    pub fn is_quiet(&self) -> bool {
        self.options.quiet
            || self.options.silent
            || matches!(self.options.formatter, Some(Formatter::Json | Formatter::Csv))
    }

    /// Prints a line that is only for people.
    pub fn say(&self, text: impl Display) -> Result {
        if self.is_quiet() { Ok(()) } else { line(text) }
    }

    /// Prints a verb's one result.
    pub fn result(&self, value: impl Into<Value>) -> Result {
        match value.into() {
            value if self.wants_json() => {
                line(json!({"node": self.node_name().ok(), "result": "ok", "value": value}))
            }
            value => line(text(&value)),
        }
    }

    /// In JSON, even a verb without a result has an answer.
    pub fn finish(&self) -> Result {
        match self.wants_json() && !HAS_PRINTED.load(Ordering::Relaxed) {
            true => line(json!({"node": self.node_name().ok(), "result": "ok"})),
            false => Ok(()),
        }
    }

    /// A bar, or without a length a spinner, on standard error if that is a terminal. It goes when dropped.
    pub fn progress(&self, length: Option<u64>, message: &str) -> ProgressBar {
        if self.is_quiet() || !std::io::stderr().is_terminal() {
            return ProgressBar::hidden();
        }
        let template =
            length.map_or("{spinner} {msg} {elapsed}", |_| "{msg} {wide_bar} {human_pos}/{human_len} {eta}");
        let style = ProgressStyle::with_template(template).expect("a valid template");
        let bar = ProgressBar::new(length.unwrap_or(0)).with_style(style).with_message(escaped(message));
        bar.enable_steady_tick(Duration::from_millis(100));
        bar.with_finish(ProgressFinish::AndClear)
    }

    pub fn table(&self, columns: &[Column], rows: &Value) -> Result {
        self.table_with(true, columns, rows)
    }

    pub fn table_with(&self, has_header: bool, columns: &[Column], rows: &Value) -> Result {
        let has_header = has_header && !self.options.silent && !self.options.no_table_headers;
        let header = has_header.then(|| columns.iter().map(|(name, _)| name.to_string()).collect::<Vec<_>>());
        let cells = items(rows)
            .map(|row| columns.iter().map(|(_, read)| escaped(&read(row).text)).collect::<Vec<_>>());
        let records = |field: fn(&str, &Value) -> String| {
            items(rows).map(move |row| {
                columns.iter().map(|(name, read)| field(name, &read(row).json)).collect::<Vec<_>>().join(",")
            })
        };
        let default = if std::io::stdout().is_terminal() { None } else { Some(Formatter::Table) };
        match self.options.formatter.or(default) {
            Some(Formatter::Json) => {
                let objects = records(|name, value| format!("\"{name}\":{value}"))
                    .map(|fields| format!("{{{fields}}}\n"));
                line(format_args!("[\n{}]", objects.collect::<Vec<_>>().join(",")))
            }
            Some(Formatter::Erlang) => {
                let lists = records(|name, value| format!("{{'{name}',{}}}", term(value)))
                    .map(|fields| format!("[{fields}]"));
                line(format_args!("[{}]", lists.collect::<Vec<_>>().join(",\n ")))
            }
            _ if items(rows).next().is_none() => Ok(()),
            Some(Formatter::Table) => {
                line(header.into_iter().chain(cells).map(|row| row.join("\t")).collect::<Vec<_>>().join("\n"))
            }
            Some(Formatter::Csv) => {
                let mut writer =
                    csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(Vec::new());
                header
                    .into_iter()
                    .chain(cells)
                    .try_for_each(|row| writer.write_record(row))
                    .map_err(anyhow::Error::from)?;
                line(String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).trim_end())
            }
            pretty => {
                let mut table = comfy_table::Table::new();
                table
                    .load_preset(pretty.map_or(comfy_table::presets::NOTHING, |_| {
                        comfy_table::presets::UTF8_FULL_CONDENSED
                    }));
                header.into_iter().for_each(|header| _ = table.set_header(header));
                table.add_rows(cells);
                table
                    .column_iter_mut()
                    .filter(|_| pretty.is_none())
                    .for_each(|column| _ = column.set_padding((0, 2)));
                line(table.trim_fmt())
            }
        }
    }
}

fn term(value: &Value) -> String {
    match value {
        Value::String(text) => format!("<<\"{}\"/utf8>>", text.replace('\\', "\\\\").replace('"', "\\\"")),
        Value::Array(values) => format!("[{}]", values.iter().map(term).collect::<Vec<_>>().join(",")),
        Value::Object(fields) => {
            let pairs =
                fields.iter().map(|(key, value)| format!("{{{},{}}}", term(&json!(key)), term(value)));
            format!("[{}]", pairs.collect::<Vec<_>>().join(","))
        }
        _ => value.to_string(),
    }
}

/// Clients choose names, and one with a tab or a line break must not forge cells or rows.
pub fn escaped(text: &str) -> String {
    text.replace('\t', "\\t").replace('\n', "\\n").replace('\r', "\\r")
}

/// Nor may any text drive a terminal. Inside JSON, this escape means the same character.
pub fn printable(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for letter in text.chars() {
        match letter.is_control() && !['\t', '\n'].contains(&letter) {
            true => printable += &format!("\\u{:04x}", u32::from(letter)),
            false => printable.push(letter),
        }
    }
    printable
}
