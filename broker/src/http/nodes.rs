//! `/api/nodes`.

use axum::{Json, extract::Path};
use serde_json::{Value, json};

use super::{Caller, Error, View, caller::Role};

fn describe_all(caller: &Caller) -> Result<Vec<Value>, Error> {
    caller.require(Role::Monitoring)?;
    let status = caller.node.cluster.metadata.status();
    let nodes = status.members.iter().map(|member| {
        let known = caller.state.members.get(&member.node);
        json!({
            "name": member.name,
            "type": "disc",
            "running": known.is_some_and(|known| known.up),
            "being_drained": known.is_some_and(|known| known.up && known.draining),
            "partitions": [],
            "cluster_address": member.address,
            "voter": member.voter,
            "metadata_leader": status.leader == Some(member.node),
        })
    });
    Ok(nodes.collect())
}

pub async fn list(caller: Caller) -> View {
    Ok(Json(describe_all(&caller)?.into()))
}

pub async fn show(caller: Caller, Path(name): Path<String>) -> View {
    describe_all(&caller)?.into_iter().find(|node| node["name"] == name).map(Json).ok_or(Error::NotFound)
}
