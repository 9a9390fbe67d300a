//! The verbs for files of definitions.

use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;

use anyhow::Context;

use super::Session;
use super::failure::{self, Failure, Result};
use super::output::{escaped, line, printable};
use crate::definitions::Report;

/// With `-p`, that of one vhost.
fn path<'a>(session: &'a Session, resource: &'a str) -> Vec<&'a str> {
    let vhost = session.options.names_vhost.then_some(&*session.options.vhost);
    [resource].into_iter().chain(vhost).collect()
}

pub fn export_definitions(session: &Session, arguments: &[&str]) -> Result {
    let file = arguments[0];
    if file != "-" {
        session.say(format_args!("Exporting definitions in JSON to a file at \"{file}\" ..."))?;
    }
    let document = session
        .get(&path(session, "definitions"))?
        .ok_or_else(|| Failure::no_vhost(&session.options.vhost))?;
    if file == "-" {
        return line(format_args!("{document:#}"));
    }
    // It holds password hashes.
    let opened = std::fs::OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(file);
    let written = opened.and_then(|mut opened| opened.write_all(format!("{document:#}\n").as_bytes()));
    written.map_err(|cause| Failure::error(failure::DATA, format_args!("cannot write {file}: {cause}")))
}

fn read(file: Option<&str>) -> Result<String> {
    let mut text = String::new();
    let read = match file {
        Some(file) => std::fs::File::open(file).and_then(|mut opened| opened.read_to_string(&mut text)),
        None => std::io::stdin().read_to_string(&mut text),
    };
    read.map_err(|cause| {
        Failure::error(failure::DATA, format_args!("cannot read {}: {cause}", file.unwrap_or("the input")))
    })?;
    crate::definitions::Document::parse(text.as_bytes()).map_err(|fault| {
        Failure::error(failure::DATA, format_args!("{} is {fault}", file.unwrap_or("the input")))
    })?;
    Ok(text)
}

pub fn import_definitions(session: &Session, arguments: &[&str]) -> Result {
    let (file, dry_run) = (arguments.first().copied().filter(|file| *file != "-"), session.options.dry_run);
    let source = file.map_or("standard input".into(), |file| format!("a file at \"{file}\""));
    session.say(format_args!(
        "{} definitions in JSON from {source} ...",
        if dry_run { "Checking" } else { "Importing" }
    ))?;
    let (document, query) =
        (read(file)?, format!("grant=false&skip-unsupported={}", session.options.skip_unsupported));
    let spinner = session.progress(None, "Checking");
    let checked = session.post(&path(session, "definitions-check"), &query, &document)?;
    let report: Report = serde_json::from_value(checked.clone()).context("cannot read the report")?;
    if !report.errors.is_empty() {
        let errors: Vec<_> = report.errors.iter().map(|error| escaped(error)).collect();
        return Err(Failure::error(
            failure::DATA,
            format_args!("Nothing was imported.\n{}", errors.join("\n")),
        ));
    }
    if !dry_run {
        spinner.set_message("Importing");
        session.post(&path(session, "definitions"), &query, &document)?;
    }
    drop(spinner);
    if session.wants_json() {
        return line(checked);
    }
    for (kind, remarks) in [("Conflict", &report.conflicts), ("Warning", &report.warnings)] {
        for remark in remarks.iter().map(|remark| format!("{kind}: {}", escaped(remark))) {
            if session.is_quiet() { eprintln!("{}", printable(&remark)) } else { line(remark)? }
        }
    }
    let counts: Vec<_> = report
        .counts
        .iter()
        .map(|(section, count)| format!("{count} {}", section.replace('_', " ")))
        .collect();
    let counts = if counts.is_empty() { "nothing".into() } else { counts.join(", ") };
    session.say(format_args!("{} {counts}.", if dry_run { "Dry run: would import" } else { "Imported" }))
}
