//! The verbs for the messages in a queue. Each is a series of short steps, so Ctrl-C is safe at any time.

use serde_json::{Map, Value, json};
use ureq::http::Method;

use super::Session;
use super::failure::{Failure, Result};
use super::output::{Column, choose, field, items, line};
use super::queues::not_found;

const SHOWN: usize = 20;
const MOST_PER_STEP: usize = 500;
/// A table shows no more of a body than this.
const PREVIEW_BYTES: usize = 120;

/// Repeats a step until the queue ends or `take` has counted up to the limit.
fn run(
    session: &Session,
    path: [&str; 2],
    mut job: Value,
    limit: usize,
    mut take: impl FnMut(&Value) -> usize,
) -> Result {
    let options = session.options;
    let header = |pair: &String| {
        let (name, value) =
            pair.split_once('=').ok_or_else(|| Failure::usage("--header takes NAME=VALUE"))?;
        Ok((name.to_owned(), value.into()))
    };
    job["headers"] = options.header.iter().map(header).collect::<Result<Map<_, _>>>()?.into();
    (job["routing_key"], job["offset"]) = (json!(options.routing_key), options.offset.into());
    let (bar, mut wanted) = (session.progress(Some(0), "Messages"), limit);
    while wanted > 0 {
        job["count"] = if path[1] == "browse" { wanted.min(MOST_PER_STEP) } else { wanted }.into();
        let step = session.call(
            Method::POST,
            &["queues", &options.vhost, path[0], path[1]],
            "",
            &job.to_string(),
        )?;
        let step = step.ok_or_else(not_found)?;
        wanted = wanted.saturating_sub(take(&step));
        bar.inc(step["scanned"].as_u64().unwrap_or(0));
        bar.set_length(bar.position() + step["left"].as_u64().unwrap_or(0));
        if step["next"].is_null() {
            break;
        }
        job["cursor"] = step["next"].clone();
    }
    Ok(())
}

pub fn browse_queue(session: &Session, arguments: &[&str]) -> Result {
    const COLUMNS: &[Column] = &[
        field!("routing_key"),
        field!("exchange"),
        field!("redelivered"),
        field!("unacked"),
        field!("queued_at"),
        field!("properties"),
        field!("payload_bytes"),
        field!("payload_encoding"),
        field!("payload"),
    ];
    let (name, whole) = (arguments[0], session.wants_json());
    let all: Vec<_> = COLUMNS.iter().map(|(name, _)| *name).collect();
    let columns = choose(
        COLUMNS,
        &arguments[1..],
        if whole { &all } else { &["routing_key", "payload_bytes", "payload"] },
    )?;
    session.say(format_args!("Browsing queue '{name}' in vhost '{}' ...", session.options.vhost))?;
    let (job, mut messages) = (json!({"truncate": (!whole).then_some(PREVIEW_BYTES)}), Vec::new());
    run(session, [name, "browse"], job, session.options.limit.unwrap_or(SHOWN), |step| {
        messages.extend(items(&step["messages"]).cloned());
        items(&step["messages"]).count()
    })?;
    session.table(&columns, &messages.into())
}

fn shift(session: &Session, path: [&str; 2], job: Value) -> Result {
    let (mut moved, mut skipped) = (0, 0);
    let outcome = run(session, path, job, session.options.limit.unwrap_or(usize::MAX), |step| {
        let [step_moved, step_skipped] = ["moved", "skipped"].map(|key| step[key].as_u64().unwrap_or(0));
        (moved, skipped) = (moved + step_moved, skipped + step_skipped);
        step_moved as usize
    });
    outcome.map_err(|failed| match moved {
        0 => failed,
        _ => Failure::new(
            failed.code,
            format_args!("{}\nEarlier steps have moved {moved} messages.", failed.message),
        ),
    })?;
    match skipped {
        _ if session.wants_json() => session.result(json!({"moved": moved, "skipped": skipped})),
        0 => line(format_args!("Moved {moved} messages")),
        _ => line(format_args!(
            "Moved {moved} messages, and left {skipped} that consumers hold or that have nowhere to go"
        )),
    }
}

pub fn move_messages(session: &Session, arguments: &[&str]) -> Result {
    session.say(format_args!(
        "Moving messages from queue '{}' to {} ...",
        arguments[0],
        arguments[1..].join(", ")
    ))?;
    shift(session, [arguments[0], "move"], json!({"to": arguments[1..]}))
}

pub fn redrive_queue(session: &Session, arguments: &[&str]) -> Result {
    session.say(format_args!("Sending the dead letters in queue '{}' back ...", arguments[0]))?;
    shift(session, [arguments[0], "redrive"], json!({}))
}
