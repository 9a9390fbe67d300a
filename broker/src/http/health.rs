//! `/api/health`, which needs no login.

use std::sync::Arc;

use axum::{Json, extract::State, http::StatusCode};
use serde_json::{Value, json};

use super::Api;

pub const NOT_CURRENT: &str =
    "this node is starting, stopping or out of touch with a majority of its cluster";

pub async fn ready(State(api): State<Arc<Api>>) -> (StatusCode, Json<Value>) {
    match api.host.node().is_some_and(|node| node.is_ready()) {
        true => (StatusCode::OK, Json(json!({"status": "ok"}))),
        false => (StatusCode::SERVICE_UNAVAILABLE, Json(json!({"status": "failed", "reason": NOT_CURRENT}))),
    }
}
