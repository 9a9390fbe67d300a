//! The web page's files, which are built into the binary.

use axum::extract::Path;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use rust_embed::Embed;

use super::Error;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

#[derive(Embed)]
#[folder = "ui"]
struct Files;

pub async fn index() -> Result<Response, Error> {
    file(Path("index.html".into())).await
}

pub async fn file(Path(name): Path<String>) -> Result<Response, Error> {
    let content_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => return Err(Error::NotFound),
    };
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    Ok((headers, read(&name).ok_or(Error::NotFound)?).into_response())
}

/// A debug build can serve the files from a folder, so that work on the page needs no compiler.
fn read(name: &str) -> Option<std::borrow::Cow<'static, [u8]>> {
    match std::env::var_os("LEVERET_UI_DIR").filter(|_| cfg!(debug_assertions)) {
        Some(_) if name.starts_with('/') || name.contains("..") => None,
        Some(folder) => std::fs::read(std::path::Path::new(&folder).join(name)).ok().map(Into::into),
        None => Files::get(name).map(|file| file.data),
    }
}
