//! `/api/definitions`, and `/api/definitions-check`, which reports on an import without making it.

use axum::Json;
use axum::extract::{FromRequest, Multipart, Path, Query, Request};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use leveret_cluster::metadata::state::Name;
use serde::Deserialize;
use serde_json::json;
use tokio::task::block_in_place;
use tracing::info;

use super::{Caller, Error, View, caller::Role, vhosts::Grant};
use crate::definitions::{self, Document, Plan, Report, Terms, merged};

#[derive(Deserialize)]
pub struct Scope {
    vhost: Option<Name>,
}

#[derive(Deserialize)]
pub struct Options {
    #[serde(default, rename = "skip-unsupported")]
    skip_unsupported: bool,
}

fn authorise(caller: &Caller, scope: &Scope) -> Result<(), Error> {
    caller.require(Role::Administrator)?;
    scope.vhost.iter().try_for_each(|vhost| caller.vhost(vhost).map(drop))
}

pub async fn export(caller: Caller, Path(scope): Path<Scope>) -> View {
    authorise(&caller, &scope)?;
    Ok(Json(block_in_place(|| definitions::export(&caller.state, scope.vhost.as_deref()))))
}

/// The body, or the part of a form that is called `file`.
async fn file(request: Request) -> Result<Bytes, Error> {
    let kind = request.headers().get(header::CONTENT_TYPE);
    if !kind.is_some_and(|kind| kind.as_bytes().starts_with(b"multipart/form-data")) {
        return Bytes::from_request(request, &())
            .await
            .map_err(|cause| Error::of_body(cause.status(), cause.body_text()));
    }
    let refuse =
        |cause: axum::extract::multipart::MultipartError| Error::of_body(cause.status(), cause.body_text());
    let mut form =
        Multipart::from_request(request, &()).await.map_err(|cause| Error::BadRequest(cause.body_text()))?;
    while let Some(part) = form.next_field().await.map_err(refuse)? {
        if part.name() == Some("file") {
            return part.bytes().await.map_err(refuse);
        }
    }
    Err(Error::BadRequest("the form has no part called file".into()))
}

async fn plan(caller: &Caller, scope: Scope, options: Options, request: Request) -> Result<Plan, Error> {
    authorise(caller, &scope)?;
    let grant =
        Query::<Grant>::try_from_uri(request.uri()).map_err(|cause| Error::BadRequest(cause.body_text()))?;
    let creator = grant.creator(caller);
    let (bytes, cluster) = (file(request).await?, &caller.node.cluster);
    let terms =
        Terms { node: cluster.node, into: scope.vhost, skip_unsupported: options.skip_unsupported, creator };
    block_in_place(|| Ok(Plan::new(&Document::parse(&bytes)?, &cluster.metadata.state(), terms)))
}

pub async fn check(
    caller: Caller,
    Path(scope): Path<Scope>,
    Query(options): Query<Options>,
    request: Request,
) -> Result<Json<Report>, Error> {
    Ok(Json(plan(&caller, scope, options, request).await?.report))
}

pub async fn import(
    caller: Caller,
    Path(scope): Path<Scope>,
    Query(options): Query<Options>,
    request: Request,
) -> Result<Response, Error> {
    let plan = plan(&caller, scope, options, request).await?;
    if !plan.report.errors.is_empty() {
        let reason = format!("Nothing was imported.\n{}", plan.report.errors.join("\n"));
        let answer = merged(json!({"error": "bad_request", "reason": reason}), json!(plan.report));
        return Ok((StatusCode::BAD_REQUEST, Json(answer)).into_response());
    }
    info!(by = caller.name(), "importing definitions");
    // In a task of its own, which a client that hangs up cannot cut short.
    let metadata = caller.node.cluster.metadata.clone();
    let imported = tokio::spawn(async move { definitions::import(&metadata, plan).await }).await;
    let cut_short =
        |cause: String| Error::Unavailable(format!("the import is incomplete, and can be repeated: {cause}"));
    let report = imported
        .map_err(|cause| cut_short(cause.to_string()))?
        .map_err(|cause| cut_short(cause.to_string()))?;
    Ok(match report.conflicts.is_empty() && report.warnings.is_empty() {
        true => StatusCode::NO_CONTENT.into_response(),
        false => Json(report).into_response(),
    })
}
