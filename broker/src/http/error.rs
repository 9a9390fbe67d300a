//! Refusals, with RabbitMQ's status codes and its `error` and `reason` fields.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use leveret_cluster::metadata::{self, state::Refusal};
use leveret_proto::amqp::{AmqpError, ReplyCode};
use serde_json::json;

use super::{BODY_BYTES, LARGE_BODY_BYTES};
use crate::definitions::Fault;

pub enum Error {
    BadRequest(String),
    LoginFailed,
    NotAuthorised(String),
    NotFound,
    MethodNotAllowed,
    Exists(String),
    Unavailable(String),
    PageOutOfRange(String),
    TooLarge,
}

impl Error {
    /// For a body that axum would not read.
    pub fn of_body(status: StatusCode, cause: String) -> Self {
        if status == StatusCode::PAYLOAD_TOO_LARGE { Self::TooLarge } else { Self::BadRequest(cause) }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::BadRequest(fault.to_string())
    }
}

impl From<AmqpError> for Error {
    fn from(AmqpError { code, text }: AmqpError) -> Self {
        match code {
            ReplyCode::AccessRefused => Self::NotAuthorised(text),
            ReplyCode::NotFound if text.starts_with("no ") => Self::NotFound,
            ReplyCode::NotFound | ReplyCode::ConnectionForced => Self::Unavailable(text),
            _ => Self::BadRequest(text),
        }
    }
}

impl From<metadata::Error> for Error {
    fn from(error: metadata::Error) -> Self {
        match error {
            metadata::Error::Refused(Refusal::UserExists(_)) => Self::Exists(error.to_string()),
            metadata::Error::Refused(
                Refusal::Stale | Refusal::ExchangeInUse(_) | Refusal::QueueLimit { .. },
            ) => Self::BadRequest(error.to_string()),
            metadata::Error::Refused(_) => Self::NotFound,
            metadata::Error::Unavailable => {
                Self::Unavailable(format!("{error}; the change may yet take effect"))
            }
        }
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let (status, error, reason) = match self {
            Self::BadRequest(reason) => (StatusCode::BAD_REQUEST, "bad_request", reason),
            Self::LoginFailed => (StatusCode::UNAUTHORIZED, "not_authorized", "Not_Authorized".into()),
            Self::NotAuthorised(reason) => (StatusCode::UNAUTHORIZED, "not_authorised", reason),
            Self::NotFound => (StatusCode::NOT_FOUND, "Object Not Found", "Not Found".into()),
            Self::MethodNotAllowed => {
                (StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", "Method Not Allowed".into())
            }
            Self::Exists(reason) => (StatusCode::CONFLICT, "conflict", reason),
            Self::Unavailable(reason) => (StatusCode::SERVICE_UNAVAILABLE, "service_unavailable", reason),
            Self::PageOutOfRange(reason) => (StatusCode::BAD_REQUEST, "page_out_of_range", reason),
            Self::TooLarge => {
                let (small, large) = (BODY_BYTES >> 10, LARGE_BODY_BYTES >> 20);
                let reason =
                    format!("a body may have {small} KiB, or {large} MiB for definitions and messages");
                (StatusCode::PAYLOAD_TOO_LARGE, "payload_too_large", reason)
            }
        };
        let challenge = [(header::WWW_AUTHENTICATE, "Basic realm=\"RabbitMQ Management\"")];
        let challenge = (status == StatusCode::UNAUTHORIZED).then_some(challenge);
        (status, challenge, Json(json!({"error": error, "reason": reason}))).into_response()
    }
}

/// Gives axum's own refusals, which are plain text, the same form.
pub async fn as_json(response: Response) -> Response {
    let kind = response.headers().get(header::CONTENT_TYPE);
    if !kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/plain")) || response.status().is_success()
    {
        return response;
    }
    let status = response.status();
    let text = axum::body::to_bytes(response.into_body(), 4096).await.unwrap_or_default();
    (status, Error::of_body(status, String::from_utf8_lossy(&text).into())).into_response()
}
