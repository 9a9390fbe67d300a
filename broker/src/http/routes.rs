//! The table of paths. Each handler checks its caller's rights itself.

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::routing::{delete, get, post, put};
use axum::{Extension, Router};
use leveret_cluster::metadata::state::PolicyKind;

use super::*;
use crate::definitions::access::Limited;

/// For definitions and messages. Every other body has to fit a small entry of the Raft log.
const LARGE_BODY: DefaultBodyLimit = DefaultBodyLimit::max(LARGE_BODY_BYTES);

fn policy_routes(kind: PolicyKind) -> Router<Arc<Api>> {
    Router::new()
        .route("/", get(policies::list))
        .route("/{vhost}", get(policies::list_in_vhost))
        .route("/{vhost}/{name}", get(policies::show).put(policies::put).delete(policies::delete))
        .route("/{vhost}/{name}/preview", post(policies::preview))
        .layer(Extension(kind))
}

fn limit_routes(of: Limited) -> Router<Arc<Api>> {
    Router::new()
        .route("/", get(limits::list))
        .route("/{name}", get(limits::list))
        .route("/{name}/{limit}", put(limits::put).delete(limits::delete))
        .layer(Extension(of))
}

#[rustfmt::skip]
pub fn all() -> Router<Arc<Api>> {
    Router::new()
        .route("/", get(page::index))
        .route("/ui/{*name}", get(page::file))
        .route("/metrics", get(prometheus::totals))
        .route("/metrics/per-object", get(prometheus::per_object))

        .route("/api/health/checks/ready-to-serve-clients", get(health::ready))
        .route("/api/health/checks/alarms", get(health::alarms))
        .route("/api/health/checks/local-alarms", get(health::local_alarms))
        .route("/api/health/checks/port-listener/{port}", get(health::port_listener))
        .route("/api/health/checks/protocol-listener/{protocol}", get(health::protocol_listener))
        .route("/api/health/checks/certificate-expiration/{count}/{unit}", get(health::certificate_expiration))
        .route("/api/health/checks/virtual-hosts", get(health::running))
        .route("/api/health/checks/node-is-quorum-critical", get(members::quorum_critical))
        .route("/api/health/checks/node-is-mirror-sync-critical", get(members::mirror_sync_critical))
        .route("/api/healthchecks/node", get(health::running))
        .route("/api/aliveness-test/{vhost}", get(health::aliveness))

        .route("/api/overview", get(overview::show))
        .route("/api/feature-flags", get(overview::list_features))
        .route("/api/feature-flags/{name}/enable", put(overview::enable_feature))
        .route("/api/deprecated-features", get(overview::list_deprecated_features))
        .route("/api/deprecated-features/used", get(overview::list_deprecated_features))
        .route("/api/cluster-name", get(parameters::cluster_name).put(parameters::put_cluster_name))
        .route("/api/nodes", get(nodes::list))
        .route("/api/nodes/{name}", get(nodes::show).delete(members::forget))
        .route("/api/nodes/{name}/memory", get(nodes::show_memory))
        .route("/api/nodes/{name}/safe-to-stop", get(members::safe_to_stop))
        .route("/api/nodes/{name}/drain", post(members::drain))
        .route("/api/nodes/{name}/revive", post(members::revive))
        .route("/api/nodes/{name}/restart", post(members::restart))
        .route("/api/cluster", get(members::show))
        .route("/api/cluster/events", get(members::list_events))
        .route("/api/rebalance/queues", post(placement::rebalance))
        .route("/api/node/reset", post(members::reset))
        .route("/api/node/join", post(members::join))
        .route("/api/node/rebuild", post(members::rebuild))
        .route("/api/node", get(process::show))
        .route("/api/node/stop-app", post(process::stop_app))
        .route("/api/node/start-app", post(process::start_app))
        .route("/api/node/stop", post(process::stop))
        .route("/api/node/memory-watermark", put(process::set_memory_watermark))
        .route("/api/node/disk-free-limit", put(process::set_disk_free_limit))

        .route("/api/definitions", get(definitions::export).post(definitions::import).layer(LARGE_BODY))
        .route("/api/definitions/{vhost}", get(definitions::export).post(definitions::import).layer(LARGE_BODY))
        .route("/api/definitions-check", post(definitions::check).layer(LARGE_BODY))
        .route("/api/definitions-check/{vhost}", post(definitions::check).layer(LARGE_BODY))

        .route("/api/connections", get(connections::list))
        .route("/api/connections/{name}", get(connections::show).delete(connections::close))
        .route("/api/connections/{name}/channels", get(connections::list_channels_of))
        .route("/api/connections/username/{user}", get(connections::list_of_user).delete(connections::close_of_user))
        .route("/api/channels", get(connections::list_channels))
        .route("/api/channels/{name}", get(connections::show_channel))
        .route("/api/consumers", get(consumers::list))
        .route("/api/consumers/{vhost}", get(consumers::list_in_vhost))

        .route("/api/exchanges", get(exchanges::list))
        .route("/api/exchanges/{vhost}", get(exchanges::list_in_vhost))
        .route("/api/exchanges/{vhost}/{name}", get(exchanges::show).put(exchanges::put).delete(exchanges::delete))
        .route("/api/exchanges/{vhost}/{name}/bindings/source", get(bindings::list_from))
        .route("/api/exchanges/{vhost}/{name}/bindings/destination", get(bindings::list_to_exchange))
        .route("/api/exchanges/{vhost}/{name}/publish", post(messages::publish).layer(LARGE_BODY))
        .route("/api/exchanges/{vhost}/{name}/route", post(exchanges::route))

        .route("/api/queues", get(queues::list))
        .route("/api/queues/detailed", get(queues::list_detailed))
        .route("/api/queues/{vhost}", get(queues::list_in_vhost))
        .route("/api/queues/{vhost}/{name}", get(queues::show).put(queues::put).delete(queues::delete))
        .route("/api/queues/{vhost}/{name}/bindings", get(bindings::list_to_queue))
        .route("/api/queues/{vhost}/{name}/contents", delete(queues::purge))
        .route("/api/queues/{vhost}/{name}/actions", post(placement::act))
        .route("/api/queues/{vhost}/{name}/browse", post(backlog::browse))
        .route("/api/queues/{vhost}/{name}/move", post(backlog::move_messages))
        .route("/api/queues/{vhost}/{name}/redrive", post(backlog::redrive))
        .route("/api/queues/{vhost}/{name}/load", post(backlog::load))
        .route("/api/queues/{vhost}/{name}/get", post(messages::get))

        .route("/api/bindings", get(bindings::list))
        .route("/api/bindings/{vhost}", get(bindings::list_in_vhost))
        .route("/api/bindings/{vhost}/e/{source}/{kind}/{destination}", get(bindings::list_between).post(bindings::post))
        .route("/api/bindings/{vhost}/e/{source}/{kind}/{destination}/{key}", get(bindings::show).delete(bindings::delete))

        .route("/api/vhosts", get(vhosts::list))
        .route("/api/vhosts/{vhost}", get(vhosts::show).put(vhosts::put).delete(vhosts::delete))
        .route("/api/vhosts/{vhost}/permissions", get(permissions::list))
        .route("/api/vhosts/{vhost}/topic-permissions", get(permissions::list_topics))
        .route("/api/vhosts/{vhost}/connections", get(connections::list_in_vhost))
        .route("/api/vhosts/{vhost}/channels", get(connections::list_channels_in_vhost))

        .route("/api/whoami", get(users::who_am_i))
        .route("/api/users", get(users::list))
        .route("/api/users/without-permissions", get(users::list_without_permissions))
        .route("/api/users/bulk-delete", post(users::delete_many))
        .route("/api/users/{user}", get(users::show).put(users::put).delete(users::delete))
        .route("/api/users/{user}/authenticate", post(users::authenticate))
        .route("/api/users/{user}/permissions", get(permissions::list))
        .route("/api/users/{user}/topic-permissions", get(permissions::list_topics))
        .route("/api/permissions", get(permissions::list))
        .route("/api/permissions/{vhost}/{user}", get(permissions::show).put(permissions::put).delete(permissions::delete))
        .route("/api/topic-permissions", get(permissions::list_topics))
        .route("/api/topic-permissions/{vhost}/{user}", get(permissions::show_topics).put(permissions::put_topic).delete(permissions::delete_topics))
        .route("/api/topic-permissions/{vhost}/{user}/{exchange}", get(permissions::show_topics).delete(permissions::delete_topics))

        .route("/api/parameters", get(parameters::list))
        .route("/api/parameters/{component}", get(parameters::list))
        .route("/api/parameters/{component}/{vhost}", get(parameters::list))
        .route("/api/parameters/{component}/{vhost}/{name}", get(parameters::show).put(parameters::put).delete(parameters::delete))
        .route("/api/global-parameters", get(parameters::list_global))
        .route("/api/global-parameters/{name}", get(parameters::show_global).put(parameters::put_global).delete(parameters::delete_global))
        .nest("/api/policies", policy_routes(PolicyKind::User))
        .nest("/api/operator-policies", policy_routes(PolicyKind::Operator))
        .nest("/api/vhost-limits", limit_routes(Limited::Vhost))
        .nest("/api/user-limits", limit_routes(Limited::User))
}
