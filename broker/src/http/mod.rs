//! RabbitMQ 3.13's management API, with a file for each resource.

mod caller;
mod error;
mod health;
mod nodes;
mod overview;
mod pass;
mod permissions;
mod policies;
mod queues;
mod users;
mod vhosts;

use std::sync::Arc;

use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::pass::Pass;
use self::{caller::Caller, error::Error};
use crate::host::Host;

pub struct Api {
    pub host: Arc<Host>,
    pub pass: Pass,
}

type View = Result<Json<Value>, Error>;
type Outcome = Result<StatusCode, Error>;

pub fn router(api: Api) -> Router {
    let router = Router::new()
        .route("/api/health/checks/ready-to-serve-clients", get(health::ready))
        .route("/api/overview", get(overview::show))
        .route("/api/nodes", get(nodes::list))
        .route("/api/nodes/{name}", get(nodes::show))
        .route("/api/queues", get(queues::list))
        .route("/api/queues/{vhost}", get(queues::list_in_vhost))
        .route("/api/queues/{vhost}/{name}", get(queues::show).delete(queues::delete))
        .route("/api/vhosts", get(vhosts::list))
        .route("/api/vhosts/{name}", get(vhosts::show).put(vhosts::put).delete(vhosts::delete))
        .route("/api/vhosts/{name}/permissions", get(permissions::list_in_vhost))
        .route("/api/whoami", get(users::who_am_i))
        .route("/api/users", get(users::list))
        .route("/api/users/{name}", get(users::show).put(users::put).delete(users::delete))
        .route("/api/users/{name}/permissions", get(permissions::list_of_user))
        .route("/api/permissions", get(permissions::list))
        .route(
            "/api/permissions/{vhost}/{user}",
            get(permissions::show).put(permissions::put).delete(permissions::delete),
        )
        .route("/api/policies", get(policies::list))
        .route("/api/policies/{vhost}", get(policies::list_in_vhost))
        .route(
            "/api/policies/{vhost}/{name}",
            get(policies::show).put(policies::put).delete(policies::delete),
        )
        .fallback(async || Error::NotFound)
        .method_not_allowed_fallback(async || Error::MethodNotAllowed)
        .with_state(Arc::new(api));
    // RabbitMQ takes a path with a slash at its end for the one without.
    let router = Router::new().fallback_service(router).layer(axum::middleware::map_request(trim_slash));
    router.layer(axum::middleware::map_response(error::as_json))
}

async fn trim_slash(mut request: axum::extract::Request) -> axum::extract::Request {
    let uri = request.uri();
    if let Some(path) = uri.path().strip_suffix('/')
        && let Ok(trimmed) = format!("{path}?{}", uri.query().unwrap_or_default()).parse()
    {
        *request.uri_mut() = trimmed;
    }
    request
}

/// Unlike axum's extractor this needs no content type, which scripts often leave out.
fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(body).map_err(|cause| Error::BadRequest(format!("the body is not valid: {cause}")))
}

/// A name has to fit an AMQP short string.
fn check_name(name: &str) -> Result<(), Error> {
    match name.len() {
        1..=255 => Ok(()),
        _ => Err(Error::BadRequest("a name has from 1 to 255 bytes".into())),
    }
}

fn put_status(existed: bool) -> StatusCode {
    if existed { StatusCode::NO_CONTENT } else { StatusCode::CREATED }
}
