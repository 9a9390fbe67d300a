//! `cluster_status`.

use serde_json::{Value, json};

use super::Session;
use super::failure::Result;
use super::output::{Cell, items, line};

fn text(value: &Value) -> String {
    Cell::from(value).text
}

pub fn cluster_status(session: &Session, _: &[&str]) -> Result {
    let (overview, nodes) = (session.fetch("overview")?, session.fetch("nodes")?);
    let having = |flag: &str, wanted: bool| -> Vec<_> {
        items(&nodes).filter(|node| node[flag] == wanted).map(|node| text(&node["name"])).collect()
    };
    let all: Vec<_> = items(&nodes).map(|node| text(&node["name"])).collect();
    let (asked, running, leader) =
        (text(&overview["node"]), having("running", true), having("metadata_leader", true));
    let (rabbitmq, leveret) = (text(&overview["rabbitmq_version"]), text(&overview["leveret_version"]));
    if session.wants_json() {
        return line(json!({
            "cluster_name": overview["cluster_name"],
            "disk_nodes": all,
            "ram_nodes": [],
            "running_nodes": running,
            "voters": having("voter", true),
            "metadata_leader": leader.first(),
            "versions": {
                &asked: {"rabbitmq_name": "RabbitMQ", "rabbitmq_version": rabbitmq, "leveret_version": leveret},
            },
            "listeners": {&asked: overview["listeners"]},
            "alarms": [],
            "partitions": {},
        }));
    }
    let listeners = items(&overview["listeners"]).map(|listener| {
        let [interface, port, protocol] =
            ["ip_address", "port", "protocol"].map(|field| text(&listener[field]));
        format!("Node: {asked}, interface: {interface}, port: {port}, protocol: {protocol}")
    });
    let basics = vec![
        format!("Cluster name: {}", text(&overview["cluster_name"])),
        format!("Metadata leader: {}", leader.join("")),
        format!("Voters: {}", having("voter", true).join(", ")),
    ];
    let sections = [
        ("Basics", basics),
        ("Disk Nodes", all),
        ("Running Nodes", running),
        ("Versions", vec![format!("{asked}: RabbitMQ {rabbitmq} compatible, Leveret {leveret}")]),
        ("Stopped Nodes", having("running", false)),
        ("Network Partitions", Vec::new()),
        ("Listeners", listeners.collect()),
    ];
    let sections = sections.map(|(title, lines)| match lines.is_empty() {
        true => format!("{title}\n\n(none)"),
        false => format!("{title}\n\n{}", lines.join("\n")),
    });
    session.say(format_args!("Cluster status of node {asked} ..."))?;
    line(sections.join("\n\n"))
}
