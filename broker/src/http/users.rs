//! `/api/users` and `/api/whoami`.

use axum::extract::{Path, Query};
use axum::{Json, http::StatusCode};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use leveret_cluster::metadata::state::{Command, HashAlgorithm, Name, User};
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::info;

use super::{Caller, Error, Outcome, View, caller::Role, check_name, parse, put_status};
use crate::auth;

const SHA256: &str = "rabbit_password_hashing_sha256";
const SHA512: &str = "rabbit_password_hashing_sha512";

#[derive(Deserialize)]
pub struct PutOptions {
    /// With false, a user who exists already is a conflict.
    replace: Option<bool>,
}

#[derive(Deserialize)]
struct Body {
    password: Option<String>,
    password_hash: Option<String>,
    hashing_algorithm: Option<String>,
    tags: Tags,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "tags must be a list of strings, or one string with commas")]
enum Tags {
    List(Vec<String>),
    Joined(String),
}

impl Body {
    /// With neither a password nor a hash, no password logs the user in.
    fn into_user(self) -> Result<User, String> {
        let algorithm = match self.hashing_algorithm.as_deref().filter(|_| self.password.is_none()) {
            None | Some(SHA256) => HashAlgorithm::Sha256,
            Some(SHA512) => HashAlgorithm::Sha512,
            Some(other) => {
                return Err(format!("hashing_algorithm must be {SHA256} or {SHA512}, not {other}"));
            }
        };
        let password_hash = match (self.password, self.password_hash) {
            (Some(_), Some(_)) => return Err("give a password or a password_hash, not both".into()),
            (Some(password), None) if !password.is_empty() => auth::hash_password(password.as_bytes()),
            (_, hash) => hash.unwrap_or_default(),
        };
        BASE64_STANDARD.decode(&password_hash).map_err(|_| "password_hash is not base64")?;
        let tags = match self.tags {
            Tags::List(tags) => tags.join(","),
            Tags::Joined(tags) => tags,
        };
        let tags = tags.split(',').map(str::trim).filter(|tag| !tag.is_empty()).map(Name::from).collect();
        Ok(User { password_hash, algorithm, tags, ..User::default() })
    }
}

fn describe(name: &str, user: &User) -> Value {
    let algorithm = match user.algorithm {
        HashAlgorithm::Sha256 => SHA256,
        HashAlgorithm::Sha512 => SHA512,
        HashAlgorithm::Md5 => "rabbit_password_hashing_md5",
    };
    json!({
        "name": name,
        "password_hash": user.password_hash,
        "hashing_algorithm": algorithm,
        "tags": user.tags,
        "limits": {},
    })
}

pub async fn who_am_i(caller: Caller) -> View {
    let tags = caller.user.as_ref().map_or(json!(["administrator"]), |(_, user)| json!(user.tags));
    Ok(Json(json!({"name": caller.name(), "tags": tags})))
}

pub async fn list(caller: Caller) -> View {
    caller.require(Role::Administrator)?;
    Ok(Json(caller.state.users.iter().map(|(name, user)| describe(name, user)).collect()))
}

pub async fn show(caller: Caller, Path(name): Path<Name>) -> View {
    caller.require(Role::Administrator)?;
    caller.state.users.get(&name).map(|user| Json(describe(&name, user))).ok_or(Error::NotFound)
}

pub async fn put(
    caller: Caller,
    Path(name): Path<Name>,
    Query(options): Query<PutOptions>,
    body: Bytes,
) -> Outcome {
    caller.require(Role::Administrator)?;
    check_name(&name)?;
    let user = parse::<Body>(&body)?.into_user().map_err(Error::BadRequest)?;
    let tags = user.tags.join(",");
    caller
        .change(Command::PutUser { name: name.clone(), user, replace: options.replace != Some(false) })
        .await?;
    info!(user = &*name, tags, by = caller.name(), "user set");
    Ok(put_status(caller.state.users.contains_key(&name)))
}

pub async fn delete(caller: Caller, Path(name): Path<Name>) -> Outcome {
    caller.require(Role::Administrator)?;
    caller.change(Command::DeleteUser { name: name.clone() }).await?;
    info!(user = &*name, by = caller.name(), "user deleted");
    Ok(StatusCode::NO_CONTENT)
}
