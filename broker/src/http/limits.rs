//! `/api/vhost-limits` and `/api/user-limits`. The router says which.

use axum::{Extension, extract::Path, http::StatusCode};
use bytes::Bytes;
use leveret_cluster::metadata::state::{Limits, Name, Refusal};
use serde::Deserialize;
use serde_json::json;
use tracing::info;

use super::{Caller, Error, List, Listing, Outcome, caller::Role, decode, parse};
use crate::definitions::{self, access::Limited};

#[derive(Deserialize)]
pub struct Selection {
    name: Option<Name>,
}

#[derive(Deserialize)]
struct Body {
    #[serde(deserialize_with = "definitions::integer")]
    value: i64,
}

pub async fn list(
    caller: Caller,
    listing: Listing,
    Extension(of): Extension<Limited>,
    Path(Selection { name }): Path<Selection>,
) -> List {
    let all: Vec<(&Name, &Limits)> = match (of, &name) {
        (Limited::Vhost, Some(name)) => vec![(name, &caller.vhost(name)?.limits)],
        (Limited::Vhost, None) => {
            caller.vhosts(Role::Administrator).map(|(name, vhost)| (name, &vhost.limits)).collect()
        }
        (Limited::User, Some(name)) => {
            caller.require_unless_own(name, Role::Administrator)?;
            vec![(name, &caller.state.users.get(name).ok_or(Error::NotFound)?.limits)]
        }
        (Limited::User, None) => {
            let users =
                caller.state.users.iter().filter(|(name, _)| caller.is_or_has(name, Role::Administrator));
            users.map(|(name, user)| (name, &user.limits)).collect()
        }
    };
    let set = all.into_iter().filter(|(_, limits)| !limits.0.is_empty());
    listing.of(set.map(|(name, limits)| json!({of.noun(): name, "value": limits})))
}

async fn set(caller: &Caller, of: Limited, (name, limit): &(Name, String), value: Option<i64>) -> Outcome {
    if matches!(of, Limited::User) && !caller.state.users.contains_key(name) {
        return Err(Error::BadRequest(Refusal::NoUser(name.clone()).to_string()));
    }
    caller.change(of.set(name, of.limit(limit)?, value)).await?;
    info!(of = of.noun(), name = &**name, limit, value, by = caller.name(), "limit changed");
    Ok(StatusCode::NO_CONTENT)
}

pub async fn put(
    caller: Caller,
    Extension(of): Extension<Limited>,
    Path(path): Path<(Name, String)>,
    body: Bytes,
) -> Outcome {
    caller.require(Role::Administrator)?;
    set(&caller, of, &path, Some(decode::<Body>(&parse(&body)?)?.value)).await
}

pub async fn delete(
    caller: Caller,
    Extension(of): Extension<Limited>,
    Path(path): Path<(Name, String)>,
) -> Outcome {
    caller.require(Role::Administrator)?;
    set(&caller, of, &path, None).await
}
