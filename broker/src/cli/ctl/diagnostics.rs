//! The health checks of `rabbitmq-diagnostics`. One that fails exits with 69.

use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::Context;
use serde_json::json;

use super::Session;
use super::failure::{self, Failure, Result};
use super::output::{items, line, text};

/// `{}` stands for the node's name.
fn check(session: &Session, path: &[&str], asking: &str, passed: &str) -> Result {
    let node = session.node_name()?;
    session.say(asking.replace("{}", &node))?;
    session.get(&[&["health", "checks"], path].concat())?.context("the server has no such check")?;
    session.say(passed.replace("{}", &node))
}

pub fn ping(session: &Session, _: &[&str]) -> Result {
    let (node, timeout) = (session.node_name()?, u64::from(session.options.timeout) * 1000);
    session.say(format_args!(
        "Will ping {node}. This only checks if the OS process is running. Timeout: {timeout} ms."
    ))?;
    session.fetch("node")?;
    session.say("Ping succeeded")
}

pub fn check_running(session: &Session, _: &[&str]) -> Result {
    let asking = "Checking if RabbitMQ is running on node {} ...";
    check(session, &["ready-to-serve-clients"], asking, "RabbitMQ on node {} is fully booted and running")
}

pub fn node_health_check(session: &Session, _: &[&str]) -> Result {
    check(session, &["ready-to-serve-clients"], "Checking health of node {} ...", "Health check passed")
}

/// Unlike a check, this succeeds whatever it finds.
fn tell(session: &Session, holds: fn(bool, bool) -> bool, yes: &str, no: &str) -> Result {
    let node = session.fetch("node")?;
    let holds = holds(node["running"] == true, node["ready"] == true);
    match session.wants_json() {
        true => line(json!({"result": holds, "node": node["name"]})),
        false => {
            line(format_args!("RabbitMQ on node {} {}", text(&node["name"]), if holds { yes } else { no }))
        }
    }
}

pub fn is_running(session: &Session, _: &[&str]) -> Result {
    tell(
        session,
        |_, ready| ready,
        "is fully booted and running",
        "is not running or has not fully booted yet",
    )
}

pub fn is_booting(session: &Session, _: &[&str]) -> Result {
    tell(
        session,
        |running, ready| running && !ready,
        "is booting",
        "is fully booted, stopped or has not started booting yet",
    )
}

pub fn check_alarms(session: &Session, _: &[&str]) -> Result {
    let asking = "Asking node {} to report any resource alarms ...";
    check(session, &["alarms"], asking, "Node {} reported no alarms, local or clusterwide")
}

pub fn check_local_alarms(session: &Session, _: &[&str]) -> Result {
    let asking = "Asking node {} to report any local resource alarms ...";
    check(session, &["local-alarms"], asking, "Node {} reported no local alarms")
}

pub fn check_virtual_hosts(session: &Session, _: &[&str]) -> Result {
    let asking = "Checking if all vhosts are running on node {} ...";
    check(session, &["virtual-hosts"], asking, "Node {} reported all virtual hosts as running")
}

pub fn check_port_listener(session: &Session, arguments: &[&str]) -> Result {
    let port = arguments[0].parse::<u16>().map_err(|_| Failure::usage("PORT is a number up to 65535"))?;
    let asking = format!("Asking node {{}} if there's an active listener on port {port} ...");
    check(
        session,
        &["port-listener", arguments[0]],
        &asking,
        &format!("A listener for port {port} is running on node {{}}."),
    )
}

pub fn check_protocol_listener(session: &Session, arguments: &[&str]) -> Result {
    let protocol = arguments[0];
    let asking = format!("Asking node {{}} if there's an active listener for protocol {protocol} ...");
    let passed = format!("A listener for protocol {protocol} is running on node {{}}.");
    check(session, &["protocol-listener", protocol], &asking, &passed)
}

pub fn check_certificate_expiration(session: &Session, _: &[&str]) -> Result {
    let (within, unit) =
        (session.options.within.to_string(), session.options.unit.as_deref().unwrap_or("weeks"));
    let passed = format!("No certificates are expiring within {within} {unit}.");
    check(
        session,
        &["certificate-expiration", &within, unit],
        "Reporting certificate expiration on node {} ...",
        &passed,
    )
}

pub fn check_port_connectivity(session: &Session, _: &[&str]) -> Result {
    let (node, patience) =
        (session.fetch("node")?, Duration::from_secs(session.options.timeout.max(1).into()));
    let (name, host) = (text(&node["name"]), session.management()?.host()?);
    session.say(format_args!("Testing TCP connections to all active listeners on node {name} ..."))?;
    let mut ports = Vec::new();
    for listener in items(&node["listeners"]) {
        let ip = text(&listener["ip_address"])
            .parse()
            .ok()
            .filter(|ip: &std::net::IpAddr| !ip.is_unspecified() && host.is_loopback());
        let address =
            SocketAddr::new(ip.unwrap_or(host), listener["port"].as_u64().unwrap_or_default() as u16);
        TcpStream::connect_timeout(&address, patience)
            .with_context(|| format!("cannot connect to {address}"))?;
        ports.push(address.port().to_string());
    }
    if ports.is_empty() {
        return Err(Failure::error(failure::UNAVAILABLE, format_args!("node {name} is stopped")));
    }
    session.say(format_args!("Successfully connected to ports {} on node {name}", ports.join(", ")))
}
