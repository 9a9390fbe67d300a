//! RabbitMQ 3.13's management API, with a file for each resource. `routes` has the paths.

mod backlog;
mod bindings;
mod caller;
mod connections;
mod consumers;
mod definitions;
mod error;
mod exchanges;
mod health;
mod limits;
mod listing;
mod members;
mod messages;
mod nodes;
mod overview;
mod page;
mod parameters;
mod pass;
mod permissions;
mod placement;
mod policies;
mod process;
mod prometheus;
mod queue_view;
mod queues;
mod routes;
mod users;
mod vhosts;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::extract::{DefaultBodyLimit, Request};
use axum::http::StatusCode;
use axum::response::Response;
use axum::{Json, Router};
use serde_json::Value;

use self::{caller::Caller, error::Error, listing::Listing};
pub use self::{nodes::PLUGINS, pass::Pass, prometheus::router as metrics_router};
use crate::definitions::decode;
use crate::host::Host;

const BODY_BYTES: usize = 64 << 10;
const LARGE_BODY_BYTES: usize = 32 << 20;

pub struct Api {
    pub host: Arc<Host>,
    pub pass: Pass,
    /// The definitions that the settings name have yet to be imported.
    pub loading: AtomicBool,
}

impl Api {
    fn is_ready(&self) -> bool {
        self.host.node().is_some_and(|node| node.is_ready()) && !self.loading.load(Ordering::Acquire)
    }
}

type View = Result<Json<Value>, Error>;
type List = Result<Response, Error>;
type Outcome = Result<StatusCode, Error>;

pub fn router(api: Arc<Api>) -> Router {
    let router = routes::all()
        .fallback(async || Error::NotFound)
        .method_not_allowed_fallback(async || Error::MethodNotAllowed)
        .layer(DefaultBodyLimit::max(BODY_BYTES))
        .with_state(api);
    // RabbitMQ takes a path with a slash at its end for the one without.
    let router = Router::new().fallback_service(router).layer(axum::middleware::map_request(trim_slash));
    router.layer(axum::middleware::map_response(error::as_json))
}

async fn trim_slash(mut request: Request) -> Request {
    let uri = request.uri();
    if let Some(path) = uri.path().strip_suffix('/').filter(|path| !path.is_empty())
        && let Ok(trimmed) = format!("{path}?{}", uri.query().unwrap_or_default()).parse()
    {
        *request.uri_mut() = trimmed;
    }
    request
}

/// Unlike axum's extractor this needs no content type, which scripts often leave out. No body is an empty object.
fn parse(body: &[u8]) -> Result<Value, Error> {
    let body = crate::definitions::parse(if body.is_empty() { b"{}" } else { body });
    body.map_err(|cause| Error::BadRequest(format!("the body is {cause}")))
}

/// RabbitMQ's API has other defaults than its files of definitions.
fn with_defaults(defaults: Value, body: &[u8]) -> Result<Value, Error> {
    match parse(body)? {
        body @ Value::Object(_) => Ok(crate::definitions::merged(defaults, body)),
        _ => Err(Error::BadRequest("the body is not a JSON object".into())),
    }
}

fn put_status(existed: bool) -> StatusCode {
    if existed { StatusCode::NO_CONTENT } else { StatusCode::CREATED }
}
