//! Writes definitions as RabbitMQ 3.13 reads them.

use leveret_cluster::metadata::state::{Destination, PolicyKind, Queue, State};
use serde_json::{Value, json};

use super::{RABBITMQ_VERSION, access, merged, policies, topology};

/// Exclusive queues, and those that the server named, go with their clients.
fn lasts(queue: &Queue) -> bool {
    queue.spec.owner.is_none() && !queue.name.starts_with("amq.")
}

/// Of one vhost, without its name, so that it can be imported into another; or of the cluster.
pub fn export(state: &State, only: Option<&str>) -> Value {
    let [mut parameters, mut policies, mut queues, mut exchanges, mut bindings] = [const { Vec::new() }; 5];
    for (home, vhost) in state.vhosts.iter().filter(|(name, _)| only.is_none_or(|only| only == &***name)) {
        parameters.extend(policies::parameters(home, vhost));
        policies.extend(policies::policies(PolicyKind::User, home, vhost));
        for queue in vhost.queues.values().filter_map(|id| state.queues.get(id)).filter(|queue| lasts(queue))
        {
            let mut described = topology::describe_queue(home, &queue.name, &queue.spec);
            if vhost.with_default_type(queue.spec.clone()) != queue.spec {
                described["arguments"]["x-queue-type"] = "classic".into();
            }
            queues.push(described);
        }
        for (name, exchange) in &vhost.exchanges {
            if !name.is_empty() && !name.starts_with("amq.") {
                exchanges.push(topology::describe_exchange(home, name, &exchange.spec));
            }
            let routes = exchange.routes.iter().filter(|route| match &route.destination {
                Destination::Queue(id) => state.queues.get(id).is_some_and(|queue| lasts(queue)),
                Destination::Exchange(_) => true,
            });
            bindings.extend(routes.map(|route| topology::describe_binding(state, home, name, route)));
        }
    }
    let mut document =
        json!({"rabbit_version": RABBITMQ_VERSION, "leveret_version": env!("CARGO_PKG_VERSION")});
    for (section, mut items) in [
        ("parameters", parameters),
        ("policies", policies),
        ("queues", queues),
        ("exchanges", exchanges),
        ("bindings", bindings),
    ] {
        if only.is_some() {
            items.iter_mut().filter_map(Value::as_object_mut).for_each(|item| drop(item.remove("vhost")));
        }
        document[section] = items.into();
    }
    if only.is_some() {
        return document;
    }
    merged(
        document,
        json!({
            "rabbitmq_version": RABBITMQ_VERSION,
            "product_name": "RabbitMQ",
            "product_version": RABBITMQ_VERSION,
            "users": Value::from_iter(state.users.iter().map(|(name, user)| access::describe_user(name, user))),
            "vhosts": Value::from_iter(state.vhosts.iter().map(|(name, vhost)| access::describe_vhost(name, vhost))),
            "permissions": Value::from_iter(access::permissions(state)),
            "topic_permissions": Value::from_iter(access::topic_permissions(state)),
            "global_parameters": Value::from_iter(policies::global_parameters(state)),
        }),
    )
}
