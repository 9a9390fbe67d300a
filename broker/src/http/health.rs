//! `/api/health` and `/api/aliveness-test`. Only the check for readiness needs no login.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::extract::{Path, State};
use axum::{Json, http::StatusCode};
use leveret_cluster::metadata::state::Name;
use leveret_proto::amqp::{Method, Properties, Table};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Api, Caller, Error, nodes};
use crate::alarms::Resources;
use crate::definitions::merged;
use crate::door;

pub const NOT_CURRENT: &str =
    "this node is starting, stopping or out of touch with a majority of its cluster";
const ALIVENESS_QUEUE: &[u8] = b"aliveness-test";

pub type Verdict = (StatusCode, Json<Value>);

/// `details` are shown only with a failure.
pub fn verdict(healthy: bool, reason: &str, details: Value) -> Verdict {
    match healthy {
        true => (StatusCode::OK, Json(json!({"status": "ok"}))),
        false => (
            StatusCode::SERVICE_UNAVAILABLE,
            Json(merged(json!({"status": "failed", "reason": reason}), details)),
        ),
    }
}

pub async fn ready(State(api): State<Arc<Api>>) -> Verdict {
    verdict(api.is_ready(), NOT_CURRENT, Value::Null)
}

/// Vhosts have no processes that could fail apart from their node.
pub async fn running(caller: Caller) -> Verdict {
    ready(State(caller.api)).await
}

pub fn alarms_of(node: &str, resources: &Resources) -> Vec<Value> {
    let raised = [("memory", resources.mem_alarm), ("disk", resources.disk_free_alarm)].into_iter();
    raised
        .filter(|(_, raised)| *raised)
        .map(|(resource, _)| json!({"node": node, "resource": resource}))
        .collect()
}

pub async fn alarms(caller: Caller) -> Verdict {
    let summaries = nodes::summaries(&caller).await.into_iter();
    let alarms: Vec<_> =
        summaries.flat_map(|(node, own)| alarms_of(&caller.state.node_name(node), &own.resources)).collect();
    verdict(alarms.is_empty(), "There are alarms in effect in the cluster", json!({"alarms": alarms}))
}

pub async fn local_alarms(caller: Caller) -> Verdict {
    let alarms = alarms_of(&caller.api.host.name, &caller.node.alarms.resources());
    verdict(alarms.is_empty(), "There are alarms in effect on the node", json!({"alarms": alarms}))
}

pub async fn port_listener(caller: Caller, Path(port): Path<u16>) -> Verdict {
    let ports: Vec<_> = caller.node.listeners.iter().map(|(_, address)| address.port()).collect();
    verdict(ports.contains(&port), "No active listener", json!({"missing": port, "ports": ports}))
}

pub async fn protocol_listener(caller: Caller, Path(protocol): Path<String>) -> Verdict {
    let protocols: Vec<_> = caller.node.listeners.iter().map(|(protocol, _)| *protocol).collect();
    let lowered = protocol.to_lowercase();
    let wanted = match lowered.as_str() {
        "amqp091" | "amqp0-9-1" | "amqp0_9_1" => "amqp",
        "amqps" | "amqp+tls" | "amqp/tls" | "amqp+ssl" => "amqp/ssl",
        "management" | "http_api" => "http",
        "prometheus" => "http/prometheus",
        "cli" | "distribution" => "clustering",
        other => other,
    };
    verdict(
        protocols.contains(&wanted),
        "No active listener",
        json!({"missing": protocol, "protocols": protocols}),
    )
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    Days = 1,
    Weeks = 7,
    Months = 30,
    Years = 365,
}

pub async fn certificate_expiration(caller: Caller, Path((count, unit)): Path<(u16, Unit)>) -> Verdict {
    let deadline = SystemTime::now() + Duration::from_secs(u64::from(count) * unit as u64 * 86_400);
    let settings = &caller.api.host.settings;
    let files = [("amqp/ssl", &settings.tls.certificate), ("https", &settings.https_tls.certificate)];
    let expiring = files.into_iter().filter_map(|(protocol, file)| match door::expiry(file.as_ref()?) {
        Ok(at) if at > deadline => None,
        Ok(at) => Some(
            json!({"protocol": protocol, "expires_on": humantime::format_rfc3339_seconds(at).to_string()}),
        ),
        Err(_) => Some(json!({"protocol": protocol, "error": "the certificate cannot be read"})),
    });
    let expiring: Vec<_> = expiring.collect();
    verdict(expiring.is_empty(), "Certificates expiring", json!({"expired": expiring}))
}

/// Sends a message through a queue.
pub async fn aliveness(caller: Caller, Path(vhost): Path<Name>) -> Result<Verdict, Error> {
    let (mut channel, queue) = (caller.channel(&vhost).await?, ALIVENESS_QUEUE);
    let (passive, durable, exclusive, auto_delete, no_wait) = Default::default();
    channel
        .call(&Method::QueueDeclare {
            queue,
            passive,
            durable,
            exclusive,
            auto_delete,
            no_wait,
            arguments: Table::new(),
        })
        .await?;
    channel.call(&Method::ConfirmSelect { no_wait }).await?;
    channel.send(&Method::BasicPublish {
        exchange: b"",
        routing_key: queue,
        mandatory: false,
        immediate: false,
    });
    channel.send_content(Properties::EMPTY, b"test_message");
    channel.next().await?;
    let reply = channel.call(&Method::BasicGet { queue, no_ack: true }).await?;
    channel.close().await;
    Ok(verdict(
        matches!(reply.method(), Some(Method::BasicGetOk { .. })),
        "The test message has not arrived",
        Value::Null,
    ))
}
