//! `/api/node`: the process that is asked. The holder of its pass is served even while the node is stopped or cut off.

use axum::{Json, http::StatusCode};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::json;
use tracing::info;

use super::caller::{Operator, Role};
use super::{Error, Outcome, View, decode, health, nodes, parse};
use crate::alarms::Watermark;
use crate::definitions::{RABBITMQ_VERSION, merged};

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Body {
    Relative(f64),
    Absolute(u64),
}

fn watermark(body: &[u8], most: f64) -> Result<Watermark, Error> {
    match decode(&parse(body)?)? {
        Body::Absolute(bytes) => Ok(Watermark::Absolute(bytes)),
        Body::Relative(share) if (0.0..=most).contains(&share) => Ok(Watermark::Relative(share)),
        Body::Relative(_) => Err(Error::BadRequest(format!("a relative limit is from 0 to {most}"))),
    }
}

pub async fn show(operator: Operator) -> View {
    let host = operator.host(Role::Monitoring)?;
    let (node, resources) = (host.node(), host.alarms.resources());
    let mut status = json!({
        "name": host.name,
        "os_pid": std::process::id().to_string(),
        "rabbitmq_version": RABBITMQ_VERSION,
        "leveret_version": env!("CARGO_PKG_VERSION"),
        "data_directory": host.data_dir.to_string_lossy(),
        "running": node.is_some(),
        "ready": operator.api.is_ready(),
        "alarms": health::alarms_of(&host.name, &resources),
        "memory": nodes::memory(resources.mem_used),
    });
    if let Some(node) = node {
        let summary = node.surveyor.summarise(&node.cluster.queue_reports().await);
        let state = node.cluster.metadata.state();
        status = merged(status, nodes::describe_summary(&host.name, &summary));
        status["being_drained"] =
            state.members.get(&node.cluster.node).is_some_and(|member| member.draining).into();
        status["vhosts"] = state.vhosts.len().into();
    }
    Ok(Json(merged(status, json!(resources))))
}

pub async fn stop_app(operator: Operator) -> Outcome {
    let host = operator.host(Role::Administrator)?;
    info!(by = operator.name, "stopping the node, and keeping its process");
    host.stop_app().await;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn start_app(operator: Operator) -> Outcome {
    let started = operator.host(Role::Administrator)?.start_app(None).await;
    started.map(|_| StatusCode::NO_CONTENT).map_err(|cause| Error::Unavailable(format!("{cause:#}")))
}

/// Answers when the node has stopped. The process ends just after.
pub async fn stop(operator: Operator) -> Outcome {
    let host = operator.host(Role::Administrator)?.clone();
    info!(by = operator.name, "stopping the node and its process");
    let (stopped, has_stopped) = tokio::sync::oneshot::channel();
    tokio::spawn(async move {
        drop(stopped.send(host.stop_app().await));
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::TERM)
    });
    drop(has_stopped.await);
    Ok(StatusCode::NO_CONTENT)
}

pub async fn set_memory_watermark(operator: Operator, body: Bytes) -> Outcome {
    let (host, watermark) = (operator.host(Role::Administrator)?, watermark(&body, 1.0)?);
    info!(?watermark, by = operator.name, "memory watermark set");
    host.alarms.set_memory_watermark(watermark);
    Ok(StatusCode::NO_CONTENT)
}

pub async fn set_disk_free_limit(operator: Operator, body: Bytes) -> Outcome {
    let (host, limit) = (operator.host(Role::Administrator)?, watermark(&body, 1e6)?);
    info!(?limit, by = operator.name, "disk limit set");
    host.alarms.set_disk_free_limit(limit);
    Ok(StatusCode::NO_CONTENT)
}
