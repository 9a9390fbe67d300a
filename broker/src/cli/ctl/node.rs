//! The verbs that act on one node's process.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::Session;
use super::failure::{self, Failure, Result};
use super::output::{Column, choose, field, items, text};
use crate::config::parse_bytes;

/// A node whose peers are stopped too cannot become ready, and must not keep a script from starting them.
const START_PATIENCE: Duration = Duration::from_secs(10);

fn is_ready(session: &Session) -> Result<bool> {
    Ok(session.management()?.check_ready().is_ok())
}

pub fn stop_app(session: &Session, _: &[&str]) -> Result {
    session.say(format_args!("Stopping rabbit application on node {} ...", session.node_name()?))?;
    session.post(&["node", "stop-app"], "", "").map(drop)
}

pub fn start_app(session: &Session, _: &[&str]) -> Result {
    session.say(format_args!("Starting node {} ...", session.node_name()?))?;
    session.post(&["node", "start-app"], "", "")?;
    let started = Instant::now();
    session
        .wait_until("the node is ready", |_| Ok(is_ready(session)? || started.elapsed() > START_PATIENCE))?;
    if is_ready(session)? {
        Ok(())
    } else {
        session.say("The node has started, and waits for a majority of its cluster.")
    }
}

pub fn stop(session: &Session, _: &[&str]) -> Result {
    let stop = || {
        session.say(format_args!("Stopping and halting node {} ...", session.node_name()?))?;
        session.post(&["node", "stop"], "", "")
    };
    match stop() {
        Err(failed) if session.options.idempotent && failed.code == failure::UNAVAILABLE => Ok(()),
        Err(failed) => Err(failed),
        Ok(_) => session.wait_until("the process has ended", |_| {
            Ok(session.management()?.call(&ureq::http::Method::GET, &["node"], "", "").is_err())
        }),
    }
}

pub use stop as shutdown;

pub fn await_startup(session: &Session, _: &[&str]) -> Result {
    session.wait_until("the node is ready", is_ready)
}

/// Leveret writes no pid file, so one that is named is not waited for.
pub fn wait(session: &Session, _: &[&str]) -> Result {
    let pid = session.options.pid.and_then(rustix::process::Pid::from_raw);
    let has_ended =
        || pid.is_some_and(|pid| rustix::process::test_kill_process(pid) == Err(rustix::io::Errno::SRCH));
    session.wait_until("the node is ready", |session| Ok(has_ended() || is_ready(session)?))?;
    if has_ended() { Err(Failure::error(failure::UNAVAILABLE, "the process does not run")) } else { Ok(()) }
}

pub fn await_online_nodes(session: &Session, arguments: &[&str]) -> Result {
    let count: usize = arguments[0].parse().map_err(|_| Failure::usage("COUNT must be a whole number"))?;
    session.say(format_args!(
        "Will wait for at least {count} nodes to join the cluster. Timeout: {} seconds.",
        session.options.timeout
    ))?;
    session.wait_until(&format!("{count} nodes run"), |session| {
        Ok(items(&session.fetch("nodes")?).filter(|node| node["running"] == true).count() >= count)
    })
}

fn absolute(size: &str) -> Result<Value> {
    Ok(json!({"absolute": parse_bytes(size).map_err(Failure::bad_argument)?}))
}

fn relative(share: &str, most: f64) -> Result<Value> {
    let number = share.parse::<f64>().ok().filter(|share| (0.0..=most).contains(share));
    Ok(
        json!({"relative": number.ok_or_else(|| Failure::bad_argument(format_args!("{share} is not a number from 0 to {most}")))?}),
    )
}

pub fn set_vm_memory_high_watermark(session: &Session, arguments: &[&str]) -> Result {
    let (watermark, shown) = match *arguments {
        ["absolute", size] => (absolute(size)?, format!("{size} bytes")),
        [share] | ["relative", share] => (relative(share, 1.0)?, share.into()),
        _ => return Err(Failure::usage("give a fraction, or the word absolute and a size")),
    };
    session.say(format_args!("Setting memory threshold on {} to {shown} ...", session.node_name()?))?;
    session.put(&["node", "memory-watermark"], "", watermark)
}

pub fn set_disk_free_limit(session: &Session, arguments: &[&str]) -> Result {
    let (limit, shown) = match *arguments {
        ["mem_relative", share] => (relative(share, 1000.0)?, format!("{share} times the total RAM")),
        [size] => (absolute(size)?, format!("{size} bytes")),
        _ => return Err(Failure::usage("give a size, or the word mem_relative and a fraction")),
    };
    session.say(format_args!("Setting disk free limit on {} to {shown} ...", session.node_name()?))?;
    session.put(&["node", "disk-free-limit"], "", limit)
}

pub fn list_feature_flags(session: &Session, arguments: &[&str]) -> Result {
    const COLUMNS: &[Column] = &[
        field!("name"),
        field!("state"),
        field!("stability"),
        field!("provided_by"),
        field!("desc"),
        field!("doc_url"),
    ];
    let columns = choose(COLUMNS, arguments, &["name", "state"])?;
    session.say("Listing feature flags ...")?;
    session.table(&columns, &session.fetch("feature-flags")?)
}

pub fn enable_feature_flag(session: &Session, arguments: &[&str]) -> Result {
    let all = session.fetch("feature-flags")?;
    let names = match arguments[0] {
        "all" => items(&all).map(|flag| text(&flag["name"])).collect(),
        name => vec![name.to_owned()],
    };
    session.say(format_args!("Enabling feature flag \"{}\" ...", arguments[0]))?;
    names.iter().try_for_each(|name| session.put(&["feature-flags", name, "enable"], "", json!({})))
}
