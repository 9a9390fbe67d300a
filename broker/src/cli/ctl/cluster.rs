//! The verbs for the cluster's members.

use std::process::Command;

use anyhow::Context;
use serde_json::{Value, json};

use super::Session;
use super::failure::{self, Failure, Result};
use super::output::{items, line, text};

const CLUSTER_PORT: u16 = 25672;

/// The node that is named, or else the one that is asked.
fn subject(session: &Session, arguments: &[&str]) -> Result<String> {
    arguments.first().map_or_else(|| session.node_name(), |name| Ok(name.to_string()))
}

fn member(cluster: &Value, name: &str) -> Value {
    let is_named = |node: &&Value| leveret_cluster::placement::names_node(name, &text(&node["name"]));
    items(&cluster["nodes"]).find(is_named).cloned().unwrap_or_default()
}

pub fn join_cluster(session: &Session, arguments: &[&str]) -> Result {
    let host = arguments[0].rsplit('@').next().unwrap_or_default();
    let address = if host.contains(':') { host.to_owned() } else { format!("{host}:{CLUSTER_PORT}") };
    session.say(format_args!("Clustering node {} with {}", session.node_name()?, arguments[0]))?;
    let _spinner = session.progress(None, "Joining");
    session.post(&["node", "join"], "", &json!({"address": address}).to_string()).map(drop)
}

pub fn reset(session: &Session, _: &[&str]) -> Result {
    session.say(format_args!("Resetting node {} ...", session.node_name()?))?;
    session.post(&["node", "reset"], "", "").map(drop)
}

pub fn force_reset(session: &Session, _: &[&str]) -> Result {
    session.say(format_args!("Forcefully resetting node {} ...", session.node_name()?))?;
    session.post(&["node", "reset"], "force=true", "").map(drop)
}

pub fn forget_cluster_node(session: &Session, arguments: &[&str]) -> Result {
    session.say(format_args!("Removing node {} from the cluster", arguments[0]))?;
    session.delete(&["nodes", arguments[0]], &format!("force={}", session.options.force)).map(drop)
}

pub fn rebuild_cluster(session: &Session, arguments: &[&str]) -> Result {
    let plan = session.post(&["node", "rebuild"], "", "")?;
    let [survivors, lost] =
        ["survivors", "lost"].map(|key| Vec::from_iter(items(&plan[key]).map(text)).join(", "));
    session.say(format_args!(
        "The cluster will consist of {survivors}, and forget {lost} for good. Never start those again with their data.\n\
         The last changes before the loss may be missing, and so may the last messages of a queue whose mirror was\n\
         being replaced. A queue with no copy in sync on a survivor stays down until force_promote."
    ))?;
    if arguments.is_empty() {
        let advice = format!("Nothing has changed. To go ahead: rebuild_cluster {}", lost.replace(',', ""));
        return Err(Failure::error(failure::USAGE, advice));
    }
    session.post(&["node", "rebuild"], "", &json!({"lost": arguments}).to_string())?;
    session.wait_until("the cluster serves", |session| session.fetch("cluster").map(|_| true))?;
    match session.fetch("cluster")?["down"].as_u64() {
        Some(down @ 1..) => {
            session.say(format_args!("Rebuilt. {down} queues are down: see list_unresponsive_queues."))
        }
        _ => session.say("Rebuilt. Every queue runs."),
    }
}

pub fn drain(session: &Session, arguments: &[&str]) -> Result {
    let name = subject(session, arguments)?;
    session.say(format_args!(
        "Will put node {name} into maintenance mode. The node will no longer serve any client traffic!"
    ))?;
    session.post(&["nodes", &name, "drain"], "", "")?;
    let cluster = session.fetch("cluster")?;
    let can_take =
        |node: &Value| node["running"] == true && node["being_drained"] == false && node["witness"] == false;
    if items(&cluster["nodes"]).any(can_take) {
        session.follow("Handing queues over", || {
            Ok(member(&session.fetch("cluster")?, &name)["leads_mirrored"].as_u64())
        })?;
    }
    match member(&session.fetch("cluster")?, &name)["leads"].as_u64() {
        Some(left @ 1..) => {
            session.say(format_args!("{left} queues stay on {name}, having no mirror. rebalance moves them."))
        }
        _ => Ok(()),
    }
}

pub fn revive(session: &Session, arguments: &[&str]) -> Result {
    let name = subject(session, arguments)?;
    session.say(format_args!(
        "Will put node {name} back into regular operating mode. The node will again serve client traffic."
    ))?;
    session.post(&["nodes", &name, "revive"], "", "").map(drop)
}

fn check(session: &Session, path: &[&str], name: &str, verdict: &str) -> Result {
    let answer = session.get(path)?.unwrap_or_default();
    if session.wants_json() {
        return line(json!({"result": "ok", "note": answer["note"]}));
    }
    line(format_args!("Node {name} {verdict}"))?;
    answer["note"]
        .as_str()
        .map_or(Ok(()), |note| line(format_args!("Queues {}", super::output::printable(note))))
}

pub fn check_if_node_is_safe_to_stop(session: &Session, arguments: &[&str]) -> Result {
    let name = subject(session, arguments)?;
    check(session, &["nodes", &name, "safe-to-stop"], &name, "is safe to stop")
}

pub fn check_if_node_is_quorum_critical(session: &Session, _: &[&str]) -> Result {
    let path = ["health", "checks", "node-is-quorum-critical"];
    check(session, &path, &session.node_name()?, "reported no queues with minimum quorum")
}

pub fn check_if_node_is_mirror_sync_critical(session: &Session, _: &[&str]) -> Result {
    let path = ["health", "checks", "node-is-mirror-sync-critical"];
    check(
        session,
        &path,
        &session.node_name()?,
        "reported no classic mirrored queues without online synchronised mirrors",
    )
}

fn await_safe_to_stop(session: &Session, name: &str) -> Result {
    session.wait_until(&format!("{name} is safe to stop"), |session| {
        Ok(session.get(&["nodes", name, "safe-to-stop"])?.is_some())
    })
}

pub fn await_online_quorum_plus_one(session: &Session, _: &[&str]) -> Result {
    await_safe_to_stop(session, &session.node_name()?)
}

pub fn await_online_synchronized_mirror(session: &Session, _: &[&str]) -> Result {
    session.wait_until("every mirrored queue has a copy in sync on another node", |session| {
        Ok(session.get(&["health", "checks", "node-is-mirror-sync-critical"])?.is_some())
    })
}

pub fn rolling_restart(session: &Session, _: &[&str]) -> Result {
    let cluster = session.fetch("cluster")?;
    if let Some(down) = items(&cluster["nodes"]).find(|node| node["running"] == false) {
        let name = text(&down["name"]);
        return Err(Failure::error(
            failure::UNAVAILABLE,
            format_args!("node {name} is down: start it or forget it first"),
        ));
    }
    for node in items(&cluster["nodes"]) {
        let name = text(&node["name"]);
        await_safe_to_stop(session, &name)?;
        session.say(format_args!("Restarting node {name} ..."))?;
        match &session.options.exec {
            Some(command) => run_for(&name, command)?,
            None => drop(renewed(session).post(&["nodes", &name, "restart"], "", "")?),
        }
        session.wait_until(&format!("{name} is back"), |session| {
            let now = member(&session.fetch("cluster")?, &name);
            Ok(now["running"] == true && now["boot"] != node["boot"])
        })?;
        session.follow("Syncing mirrors", || Ok(renewed(session).fetch("cluster")?["syncing"].as_u64()))?;
    }
    session.say("Every node has restarted. rebalance spreads the leaders again.")
}

/// A process that has restarted has a new pass.
fn renewed<'a>(session: &Session<'a>) -> Session<'a> {
    Session::new(session.program, session.options)
}

/// The name goes in a variable, so that the shell never reads it as a command.
fn run_for(name: &str, command: &str) -> Result {
    let status =
        Command::new("sh").args(["-c", command]).env("NODE", name).status().context("cannot run sh")?;
    status.success().then_some(()).ok_or_else(|| {
        Failure::error(failure::SOFTWARE, format_args!("the command for {name} ended with {status}"))
    })
}
