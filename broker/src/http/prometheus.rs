//! `/metrics`. Totals need no login. Figures by queue name every vhost's queues, so beside the API they take the
//! monitoring tag; on a port of their own they are open, as in RabbitMQ.

use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::{Router, http::header, routing::get};

use super::{Api, Caller, Error, caller::Role, health::NOT_CURRENT};
use crate::metrics::prometheus::{CONTENT_TYPE, render};

async fn page(api: &Api, per_object: bool) -> Result<Response, Error> {
    let node = api.host.node().ok_or_else(|| Error::Unavailable(NOT_CURRENT.into()))?;
    let text = render(&node, &api.host.name, per_object)
        .await
        .map_err(|cause| Error::Unavailable(cause.to_string()))?;
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], text).into_response())
}

pub async fn totals(State(api): State<Arc<Api>>) -> Result<Response, Error> {
    page(&api, false).await
}

pub async fn per_object(caller: Caller) -> Result<Response, Error> {
    caller.require(Role::Monitoring)?;
    page(&caller.api, true).await
}

pub fn router(api: Arc<Api>) -> Router {
    let per_object = async |State(api): State<Arc<Api>>| page(&api, true).await;
    Router::new().route("/metrics", get(totals)).route("/metrics/per-object", get(per_object)).with_state(api)
}
