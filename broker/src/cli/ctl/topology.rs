//! The verbs for exchanges and bindings.

use serde_json::json;

use super::Session;
use super::failure::Result;
use super::output::{Cell, Column, choose, field};

const ARGUMENTS: Column = ("arguments", |row| Cell::arguments(&row["arguments"]));

pub fn list_exchanges(session: &Session, arguments: &[&str]) -> Result {
    const COLUMNS: &[Column] = &[
        field!("name"),
        field!("type"),
        field!("durable"),
        field!("auto_delete"),
        field!("internal"),
        ARGUMENTS,
        field!("policy"),
    ];
    let columns = choose(COLUMNS, arguments, &["name", "type"])?;
    session.say(format_args!("Listing exchanges for vhost {} ...", session.options.vhost))?;
    session.table(&columns, &session.fetch_in_vhost("exchanges")?)
}

pub fn list_bindings(session: &Session, arguments: &[&str]) -> Result {
    const COLUMNS: &[Column] = &[
        field!("source_name", "source"),
        ("source_kind", |_| (&json!("exchange")).into()),
        field!("destination_name", "destination"),
        field!("destination_kind", "destination_type"),
        field!("routing_key"),
        ARGUMENTS,
    ];
    let columns = choose(COLUMNS, arguments, &Vec::from_iter(COLUMNS.iter().map(|(name, _)| *name)))?;
    session.say(format_args!("Listing bindings for vhost {}...", session.options.vhost))?;
    session.table(&columns, &session.fetch_in_vhost("bindings")?)
}
