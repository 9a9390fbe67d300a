//! `status` and `cluster_status`, and their parts that are verbs of their own.

use serde_json::{Map, Value, json};

use super::Session;
use super::failure::{self, Failure, Result};
use super::output::{items, line, sections, text};
use crate::definitions::RABBITMQ_VERSION;

fn listeners_of(node: &Value) -> Value {
    let describe = |listener: &Value| {
        let purpose = match listener["protocol"].as_str() {
            Some("amqp") => "AMQP 0-9-1",
            Some("amqp/ssl") => "AMQP 0-9-1 over TLS",
            Some("clustering") => "inter-node communication",
            Some("https") => "HTTP API over TLS (HTTPS)",
            Some("http") => "HTTP API",
            _ => "Prometheus exporter API over HTTP",
        };
        let [node, interface, port, protocol] =
            ["node", "ip_address", "port", "protocol"].map(|field| &listener[field]);
        json!({"node": node, "interface": interface, "port": port, "protocol": protocol, "purpose": purpose})
    };
    items(&node["listeners"]).map(describe).collect()
}

fn listener_lines(node: &Value, start: &str) -> Vec<String> {
    let describe = |listener: &Value| {
        let [interface, port, protocol, purpose] =
            ["interface", "port", "protocol", "purpose"].map(|field| text(&listener[field]));
        format!("{start}: {interface}, port: {port}, protocol: {protocol}, purpose: {purpose}")
    };
    items(&listeners_of(node)).map(describe).collect()
}

fn alarms_of(node: &Value) -> Vec<Value> {
    let raised = [("mem_alarm", "memory"), ("disk_free_alarm", "disk")]
        .into_iter()
        .filter(|(flag, _)| node[flag] == true);
    raised
        .map(|(_, resource)| json!({"type": "resource_limit", "resource": resource, "node": node["name"]}))
        .collect()
}

fn alarm_lines(alarms: &[Value]) -> Vec<String> {
    let what = |alarm: &Value| if alarm["resource"] == "memory" { "Memory" } else { "Free disk space" };
    alarms.iter().map(|alarm| format!("{} alarm on node {}", what(alarm), text(&alarm["node"]))).collect()
}

fn size(session: &Session, bytes: &Value) -> Result<String> {
    let (bytes, unit) =
        (bytes.as_f64().unwrap_or_default(), session.options.unit.as_deref().unwrap_or("gb").to_lowercase());
    let divisor = match unit.as_str() {
        "bytes" | "b" => return Ok(format!("{bytes} bytes")),
        "mb" | "megabytes" => 1e6,
        "gb" | "gigabytes" => 1e9,
        _ => return Err(Failure::usage("the units are bytes, mb and gb")),
    };
    Ok(format!("{} {unit}", (bytes / divisor * 1e4).round() / 1e4))
}

/// The node that is asked, if it has not been stopped.
pub fn running_node(session: &Session) -> Result<Value> {
    let stopped = "this command requires the node to be running; start it with start_app";
    Some(session.fetch("node")?)
        .filter(|node| node["running"] == true)
        .ok_or_else(|| Failure::error(failure::USAGE, stopped))
}

pub fn status(session: &Session, _: &[&str]) -> Result {
    let node = running_node(session)?;
    let (uptime, watermark) =
        (node["uptime"].as_u64().unwrap_or_default() / 1000, &node["vm_memory_high_watermark"]);
    let relative = watermark.get("Relative");
    if session.wants_json() {
        return line(json!({
            "pid": text(&node["os_pid"]).parse::<u32>().ok(),
            "os": std::env::consts::OS,
            "product_name": "",
            "product_version": "",
            "rabbitmq_version": node["rabbitmq_version"],
            "leveret_version": node["leveret_version"],
            "erlang_version": "",
            "uptime": uptime,
            "is_under_maintenance": node["being_drained"],
            "active_plugins": node["enabled_plugins"],
            "data_directory": node["data_directory"],
            "alarms": alarms_of(&node),
            "listeners": listeners_of(&node),
            "memory": node["memory"],
            "vm_memory_calculation_strategy": "rss",
            "vm_memory_high_watermark_setting": relative.map_or(json!({"absolute": watermark["Absolute"]}), |share| json!({"relative": share})),
            "vm_memory_high_watermark_limit": node["mem_limit"],
            "disk_free": node["disk_free"],
            "disk_free_limit": node["disk_free_limit"],
            "file_descriptors": {
                "total_used": node["fd_used"],
                "total_limit": node["fd_total"],
                "sockets_used": node["sockets_used"],
                "sockets_limit": node["sockets_total"],
            },
            "totals": {"connection_count": node["connections"], "queue_count": node["queues_led"], "virtual_host_count": node["vhosts"]},
        }));
    }
    let labelled = |pairs: &[(&str, &str)]| {
        Vec::from_iter(pairs.iter().map(|(label, field)| format!("{label}: {}", text(&node[field]))))
    };
    let mut runtime = labelled(&[
        ("OS PID", "os_pid"),
        ("Is under maintenance?", "being_drained"),
        ("RabbitMQ version", "rabbitmq_version"),
        ("Leveret version", "leveret_version"),
        ("Node name", "name"),
        ("Serves clients?", "ready"),
    ]);
    runtime.insert(1, format!("Uptime (seconds): {uptime}"));
    let share =
        relative.map(|share| format!("{share} of available memory, computed to: ")).unwrap_or_default();
    let size = |field: &str| size(session, &node[field]);
    let parts = [
        ("Runtime", runtime),
        ("Plugins", items(&node["enabled_plugins"]).map(|plugin| format!(" * {}", text(plugin))).collect()),
        ("Data directory", labelled(&[("Node data directory", "data_directory")])),
        ("Alarms", alarm_lines(&alarms_of(&node))),
        (
            "Memory",
            vec![
                format!("Total memory used: {}", size("mem_used")?),
                format!("Memory high watermark setting: {share}{}", size("mem_limit")?),
            ],
        ),
        (
            "File Descriptors",
            vec![
                format!("Total: {}, limit: {}", node["fd_used"], node["fd_total"]),
                format!("Sockets: {}, limit: {}", node["sockets_used"], node["sockets_total"]),
            ],
        ),
        (
            "Free Disk Space",
            vec![
                format!("Low free disk space watermark: {}", size("disk_free_limit")?),
                format!("Free disk space: {}", size("disk_free")?),
            ],
        ),
        (
            "Totals",
            labelled(&[
                ("Connection count", "connections"),
                ("Queue count", "queues_led"),
                ("Virtual host count", "vhosts"),
            ]),
        ),
        ("Listeners", listener_lines(&node, "Interface")),
    ];
    session.say(format_args!("Status of node {} ...", text(&node["name"])))?;
    sections(parts)
}

pub fn cluster_status(session: &Session, _: &[&str]) -> Result {
    let (cluster, nodes) = (session.fetch("cluster-name")?, session.fetch("nodes")?);
    let having = |flag: &str, wanted: bool| -> Vec<_> {
        items(&nodes).filter(|node| node[flag] == wanted).map(|node| text(&node["name"])).collect()
    };
    let all: Vec<_> = items(&nodes).map(|node| text(&node["name"])).collect();
    let (running, leader) = (having("running", true), having("metadata_leader", true));
    let answered =
        || items(&nodes).filter(|node| node["uptime"].is_number()).map(|node| (text(&node["name"]), node));
    let maintenance = |node: &Value| {
        if node["being_drained"] == true { "under maintenance" } else { "not under maintenance" }
    };
    let alarms: Vec<_> = items(&nodes).flat_map(alarms_of).collect();
    if session.wants_json() {
        let by_node = |read: &dyn Fn(&Value) -> Value| {
            Map::from_iter(answered().map(|(name, node)| (name, read(node))))
        };
        return line(json!({
            "cluster_name": cluster["name"],
            "disk_nodes": all,
            "ram_nodes": [],
            "running_nodes": running,
            "voters": having("voter", true),
            "metadata_leader": leader.first(),
            "versions": by_node(&|node| {
                json!({"rabbitmq_name": "RabbitMQ", "rabbitmq_version": RABBITMQ_VERSION, "leveret_version": node["leveret_version"]})
            }),
            "cpu_cores": by_node(&|node| node["processors"].clone()),
            "maintenance_status": by_node(&|node| maintenance(node).into()),
            "listeners": by_node(&listeners_of),
            "alarms": alarms,
            "partitions": {},
        }));
    }
    let basics = vec![
        format!("Cluster name: {}", text(&cluster["name"])),
        format!("Metadata leader: {}", leader.join("")),
        format!("Voters: {}", having("voter", true).join(", ")),
    ];
    let version = |(name, node): (_, &Value)| {
        format!("{name}: RabbitMQ {RABBITMQ_VERSION} compatible, Leveret {}", text(&node["leveret_version"]))
    };
    session.say(format_args!("Cluster status of node {} ...", session.node_name()?))?;
    sections([
        ("Basics", basics),
        ("Disk Nodes", all),
        ("Running Nodes", running),
        ("Versions", answered().map(version).collect()),
        ("Stopped Nodes", having("running", false)),
        (
            "Maintenance status",
            answered().map(|(name, node)| format!("Node: {name}, status: {}", maintenance(node))).collect(),
        ),
        ("Alarms", alarm_lines(&alarms)),
        ("Network Partitions", Vec::new()),
        (
            "Listeners",
            answered()
                .flat_map(|(name, node)| listener_lines(node, &format!("Node: {name}, interface")))
                .collect(),
        ),
    ])
}

pub fn listeners(session: &Session, _: &[&str]) -> Result {
    let node = running_node(session)?;
    session.say(format_args!("Asking node {} to report its protocol listeners ...", text(&node["name"])))?;
    match session.wants_json() {
        true => line(json!({"result": "ok", "node": node["name"], "listeners": listeners_of(&node)})),
        false => line(listener_lines(&node, "Interface").join("\n")),
    }
}

pub fn alarms(session: &Session, _: &[&str]) -> Result {
    let (name, nodes) = (session.node_name()?, session.fetch("nodes")?);
    session.say(format_args!("Asking node {name} to report any known resource alarms ..."))?;
    match Vec::from_iter(items(&nodes).flat_map(alarms_of)) {
        alarms if session.wants_json() => line(json!({"result": "ok", "node": name, "alarms": alarms})),
        alarms if alarms.is_empty() => {
            line(format_args!("Node {name} reported no alarms, local or clusterwide"))
        }
        alarms => line(alarm_lines(&alarms).join("\n")),
    }
}

pub fn version(session: &Session, _: &[&str]) -> Result {
    session.result(RABBITMQ_VERSION)
}

pub fn server_version(session: &Session, _: &[&str]) -> Result {
    session.say(format_args!("Asking node {} for its RabbitMQ version...", session.node_name()?))?;
    session.result(session.fetch("node")?["rabbitmq_version"].take())
}
