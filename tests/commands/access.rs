//! Every operation of the management API, for every kind of user.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::harness::*;

/// Each user's name, which is also their password, their tags, and their rights in the vhost `home`.
const USERS: [(&str, &str, Option<&str>); 8] = [
    ("u", "", Some(".*")),
    ("m", "management", Some(".*")),
    ("p", "policymaker", Some(".*")),
    ("o", "monitoring", Some(".*")),
    ("a", "administrator", Some(".*")),
    // May see the vhost, and touch nothing in it.
    ("r", "management", Some("^$")),
    // Strangers to it.
    ("s", "policymaker, monitoring", None),
    ("x", "administrator", None),
];

const ANYONE: &str = "mpoarsx";
const IN_VHOST: &str = "mpoarx";
const WITH_RIGHTS: &str = "mpoa";
const MONITORS: &str = "oasx";
const POLICYMAKERS: &str = "pasx";
const POLICYMAKERS_IN_VHOST: &str = "pax";
const ADMINISTRATORS: &str = "ax";

const POLICY: &str = r#"{"pattern":"^q","definition":{"max-length":9}}"#;
const RIGHTS: &str = r#"{"exchange":"e","configure":"","write":"","read":""}"#;
const MESSAGE: &str = r#"{"routing_key":"k","payload":"","payload_encoding":"string"}"#;
const DEFINITIONS: &str = r#"{"queues":[]}"#;

/// Who may, and what. `CONNECTION` and `CHANNEL` are those of the user `m`.
#[rustfmt::skip]
const OPERATIONS: &[(&str, &str, &[&str], &str)] = &[
    (ANYONE, "GET", &[
        "overview", "whoami", "cluster-name", "vhosts", "queues", "queues/detailed", "exchanges", "bindings", "connections",
        "channels", "consumers", "policies", "operator-policies", "vhost-limits", "user-limits", "healthchecks/node",
        "health/checks/alarms", "health/checks/local-alarms", "health/checks/virtual-hosts", "health/checks/port-listener/PORT",
        "health/checks/node-is-quorum-critical", "health/checks/node-is-mirror-sync-critical",
        "health/checks/protocol-listener/amqp", "health/checks/certificate-expiration/1/days",
    ], ""),
    (IN_VHOST, "GET", &[
        "queues/home", "queues/home/q", "queues/home/q/bindings", "exchanges/home", "exchanges/home/e",
        "exchanges/home/e/bindings/source", "exchanges/home/e/bindings/destination", "bindings/home",
        "bindings/home/e/e/q/q", "bindings/home/e/e/q/q/k", "consumers/home", "vhosts/home/connections",
        "vhosts/home/channels", "policies/home", "operator-policies/home", "vhost-limits/home",
    ], ""),
    (IN_VHOST, "POST", &["exchanges/home/e/route"], MESSAGE),
    (WITH_RIGHTS, "GET", &["aliveness-test/home"], ""),
    (WITH_RIGHTS, "PUT", &["queues/home/new"], ""),
    (WITH_RIGHTS, "PUT", &["exchanges/home/new"], r#"{"type":"fanout"}"#),
    (WITH_RIGHTS, "POST", &["exchanges/home/e/publish", "bindings/home/e/e/q/q", "bindings/home/e/e/e/amq.topic"], MESSAGE),
    (WITH_RIGHTS, "POST", &["queues/home/q/get"], r#"{"count":1,"ackmode":"ack_requeue_true"}"#),
    (WITH_RIGHTS, "POST", &["queues/home/q/browse", "queues/home/q/redrive"], "{}"),
    (WITH_RIGHTS, "POST", &["queues/home/q/move"], r#"{"to":["q2"]}"#),
    (WITH_RIGHTS, "POST", &["queues/home/q/actions"], r#"{"action":"sync"}"#),
    (ADMINISTRATORS, "POST", &["queues/home/q/load"], ""),
    (ADMINISTRATORS, "POST", &["queues/home/q/actions"], r#"{"action":"move","node":"n1"}"#),
    (WITH_RIGHTS, "DELETE", &["queues/home/q/contents", "bindings/home/e/e/q/q/k", "queues/home/q", "exchanges/home/e"], ""),
    (MONITORS, "GET", &["nodes", "nodes/n1", "nodes/n1/memory", "nodes/n1/safe-to-stop", "node", "cluster", "cluster/events"], ""),
    ("moasx", "GET", &["connections/CONNECTION", "connections/CONNECTION/channels", "channels/CHANNEL", "connections/username/m"], ""),
    ("max", "GET", &["user-limits/m"], ""),
    ("max", "DELETE", &["connections/CONNECTION", "connections/username/m"], ""),
    (POLICYMAKERS, "GET", &["parameters", "parameters/vhost-limits", "global-parameters", "global-parameters/g"], ""),
    (POLICYMAKERS, "PUT", &["global-parameters/g"], r#"{"value":1}"#),
    (POLICYMAKERS, "DELETE", &["global-parameters/g"], ""),
    (POLICYMAKERS_IN_VHOST, "GET", &[
        "policies/home/p", "operator-policies/home/p", "parameters/vhost-limits/home", "parameters/vhost-limits/home/limits",
    ], ""),
    (POLICYMAKERS_IN_VHOST, "PUT", &["policies/home/p"], POLICY),
    (POLICYMAKERS_IN_VHOST, "POST", &["policies/home/p/preview"], POLICY),
    (POLICYMAKERS_IN_VHOST, "DELETE", &["policies/home/p"], ""),
    (ADMINISTRATORS, "GET", &[
        "definitions", "definitions/home", "vhosts/home", "vhosts/home/permissions", "vhosts/home/topic-permissions", "users",
        "users/without-permissions", "users/spare", "users/spare/permissions", "users/spare/topic-permissions", "permissions",
        "permissions/home/spare", "topic-permissions", "topic-permissions/home/spare", "topic-permissions/home/spare/e",
        "feature-flags", "deprecated-features", "deprecated-features/used",
    ], ""),
    (ADMINISTRATORS, "POST", &["definitions", "definitions/home", "definitions-check", "definitions-check/home"], DEFINITIONS),
    (ADMINISTRATORS, "PUT", &["operator-policies/home/p"], POLICY),
    (ADMINISTRATORS, "POST", &["operator-policies/home/p/preview"], POLICY),
    (ADMINISTRATORS, "PUT", &["permissions/home/spare", "topic-permissions/home/spare"], RIGHTS),
    (ADMINISTRATORS, "PUT", &["vhost-limits/home/max-queues", "user-limits/spare/max-channels"], r#"{"value":99}"#),
    (ADMINISTRATORS, "PUT", &["parameters/vhost-limits/home/limits"], r#"{"value":{"max-queues":99}}"#),
    (ADMINISTRATORS, "PUT", &["users/spare", "vhosts/spare", "cluster-name", "feature-flags/quorum_queue/enable"], r#"{"name":"c","tags":""}"#),
    (ADMINISTRATORS, "POST", &["users/spare/authenticate", "users/bulk-delete"], r#"{"password":"","users":["spare"]}"#),
    (ADMINISTRATORS, "PUT", &["node/memory-watermark"], r#"{"relative":0.5}"#),
    (ADMINISTRATORS, "PUT", &["node/disk-free-limit"], r#"{"absolute":1000}"#),
    (ADMINISTRATORS, "POST", &["node/start-app", "rebalance/queues", "nodes/n1/revive"], ""),
    (ADMINISTRATORS, "DELETE", &[
        "operator-policies/home/p", "parameters/vhost-limits/home/limits", "vhost-limits/home/max-queues",
        "user-limits/spare/max-channels", "topic-permissions/home/spare/e", "topic-permissions/home/spare",
        "permissions/home/spare", "users/spare", "vhosts/spare",
    ], ""),
];

/// These would end the test's node, so they are tried only as those who must be refused.
const FINAL_OPERATIONS: &[(&str, &str)] = &[
    ("POST", "node/stop-app"),
    ("POST", "node/stop"),
    ("POST", "node/reset"),
    ("POST", "node/join"),
    ("POST", "node/rebuild"),
    ("POST", "nodes/n1/drain"),
    ("POST", "nodes/n1/restart"),
    ("DELETE", "nodes/n1"),
];

fn fixture() -> String {
    let rights = |user: &str, all: &str| json!({"vhost": "home", "user": user, "exchange": "e", "configure": all, "write": all, "read": all});
    let users = USERS.iter().map(|(name, tags, _)| json!({"name": name, "password": name, "tags": tags}));
    let granted = USERS.iter().filter_map(|(name, _, all)| Some(rights(name, (*all)?)));
    let policy = json!({"vhost": "home", "name": "p", "pattern": "^q", "definition": {"max-length": 9}});
    json!({
        "vhosts": [{"name": "home", "limits": {"max-queues": 99}}, {"name": "spare"}],
        "users": Value::from_iter(users.chain([json!({"name": "spare", "tags": []})])),
        "permissions": Value::from_iter(granted.chain([rights("spare", "")])),
        "topic_permissions": [rights("spare", "")],
        "global_parameters": [{"name": "g", "value": 1}],
        "parameters": [{"vhost": "home", "component": "operator_policy", "name": "p", "value": policy}],
        "policies": [policy],
        "exchanges": [{"vhost": "home", "name": "e", "type": "topic"}],
        "queues": [{"vhost": "home", "name": "q"}, {"vhost": "home", "name": "q2"}],
        "bindings": [{"vhost": "home", "source": "e", "destination": "q", "destination_type": "queue", "routing_key": "k"}],
    })
    .to_string()
}

fn start() -> Cluster {
    let cluster = Cluster::start(1);
    assert_eq!(cluster["n1"].api("POST", "definitions", &fixture()).0, 204);
    assert_eq!(cluster["n1"].api("GET", "permissions/home/guest", "").1["write"], ".*");
    cluster
}

fn ask(node: &Node, user: &str, method: &str, path: &str, body: &str) -> (u16, Value) {
    let login = Some(format!("{user}:{user}")).filter(|_| !user.is_empty());
    node.request(login.as_deref(), method, path, body)
}

/// A new connection of `m`, and its name.
fn connect(node: &Node) -> (Client, String) {
    let listed = || node.api("GET", "connections/username/m?sort=connected_at&sort_reverse=true", "").1;
    let client = Client::connect(&node.url_as("m:m", "home")).unwrap();
    (client, utf8_percent_encode(listed()[0]["name"].as_str().unwrap(), NON_ALPHANUMERIC).to_string())
}

#[test]
fn each_operation_succeeds_for_just_those_who_may() {
    let (cluster, fixture) = (start(), fixture());
    let (node, everyone) = (&cluster["n1"], || USERS.iter().map(|(name, ..)| *name).chain([""]));
    for (allowed, method, paths, body) in OPERATIONS {
        for (path, user) in paths.iter().flat_map(|path| everyone().map(move |user| (path, user))) {
            let client = (path.contains("CONNECTION") || path.contains("CHANNEL")).then(|| connect(node));
            let name = client.as_ref().map_or("", |(_, name)| name);
            let path = path.replace("CHANNEL", "CONNECTION%20(1)").replace("CONNECTION", name);
            let (status, answer) =
                ask(node, user, method, &path.replace("PORT", &node.amqp.port().to_string()), body);
            let expected = match !user.is_empty() && allowed.contains(user) {
                true => (200..300).contains(&status),
                // Another user's connection is not even known to exist.
                false => status == 401 || (status == 404 && client.is_some()),
            };
            assert!(expected, "{method} {path} as '{user}': {status} {answer}");
            if status < 300 && (*method == "DELETE" || path.ends_with("delete")) {
                assert_eq!(node.api("POST", "definitions", &fixture).0, 204);
            }
        }
    }
    for ((method, path), user) in
        FINAL_OPERATIONS.iter().flat_map(|call| everyone().map(move |user| (call, user)))
    {
        if user.is_empty() || !ADMINISTRATORS.contains(user) {
            assert_eq!(ask(node, user, method, path, "").0, 401, "{method} {path} as '{user}'");
        }
    }
}

#[test]
fn table_has_every_route() {
    let tried =
        OPERATIONS.iter().flat_map(|(_, method, paths, _)| paths.iter().map(move |path| (*method, *path)));
    let tried: Vec<_> = tried
        .chain(FINAL_OPERATIONS.iter().copied())
        .chain([("GET", "health/checks/ready-to-serve-clients")])
        .collect();
    let mut untried = Vec::new();
    for line in include_str!("../../broker/src/http/routes.rs").lines() {
        let Some((route, handlers)) =
            line.trim().strip_prefix(".route(\"/api/").and_then(|rest| rest.split_once('"'))
        else {
            continue;
        };
        let fits = |path: &str| {
            let steps = path.split('/').zip(route.split('/'));
            path.split('/').count() == route.split('/').count()
                && steps.into_iter().all(|(step, wanted)| step == wanted || wanted.starts_with('{'))
        };
        for method in ["GET", "PUT", "POST", "DELETE"] {
            let is_served = [' ', '.']
                .iter()
                .any(|before| handlers.contains(&format!("{before}{}(", method.to_lowercase())));
            if is_served && !tried.iter().any(|(tried, path)| *tried == method && fits(path)) {
                untried.push((method, route));
            }
        }
    }
    assert_eq!(untried, []);
}

#[test]
fn nothing_of_another_vhost_or_user_is_shown() {
    let cluster = start();
    let node = &cluster["n1"];
    let client = node.client();
    client.declare("secret", &[]);
    client.bind("secret", "amq.topic", "secret");
    client.fill("secret", 0..3);
    let _consumer = client.consume("secret");
    node.set_policy("secret", "secret", r#"{"max-length":9}"#);
    node.ctl(&["set_operator_policy", "secret", "secret", r#"{"max-length":9}"#]).success();
    for path in [
        "queues",
        "bindings",
        "consumers",
        "policies",
        "operator-policies",
        "parameters",
        "connections",
        "channels",
        "exchanges",
        "vhosts",
    ] {
        let shows = |user| {
            ["\"vhost\":\"/\"", "\"name\":\"/\""]
                .iter()
                .any(|mark| ask(node, user, "GET", path, "").1.to_string().contains(mark))
        };
        assert_eq!([shows("p"), shows("a")], [false, true], "{path}");
    }
    let totals = |user| {
        let overview = ask(node, user, "GET", "overview", "").1;
        ["/queue_totals/messages", "/message_stats/publish", "/object_totals/connections"]
            .map(|field| overview.pointer(field).unwrap().clone())
    };
    assert_eq!([totals("p"), totals("o")], [[0, 0, 0], [3, 3, 1]]);
}

#[test]
fn rights_to_forward_and_topic_permissions_hold_over_http() {
    let cluster = start();
    let node = &cluster["n1"];
    node.ctl(&["set_permissions", "-p", "home", "r", "^r", "^(r|e$|q$)", "^(r|e$)"]).success();
    node.ctl(&["set_topic_permissions", "-p", "home", "r", "e", r"^{username}\.", "^news"]).success();
    let message = |key| json!({"routing_key": key, "payload": "", "payload_encoding": "string"});
    let forwarding = |name: &str, to| json!({"type": if name.starts_with("x-") { "classic" } else { "direct" }, "arguments": {name: to}});
    for (method, path, body, expected) in [
        ("PUT", "queues/home/r1", forwarding("x-dead-letter-exchange", "amq.topic"), 401),
        ("PUT", "queues/home/r1", forwarding("x-dead-letter-exchange", "e"), 201),
        ("PUT", "exchanges/home/r2", forwarding("alternate-exchange", "amq.topic"), 401),
        ("PUT", "exchanges/home/r2", forwarding("alternate-exchange", "e"), 201),
        ("POST", "exchanges/home/e/publish", message("m.1"), 401),
        ("POST", "exchanges/home/e/publish", message("r.1"), 200),
        ("POST", "exchanges/home/amq.default/publish", message("q"), 401),
        ("POST", "bindings/home/e/e/q/q", message("#"), 401),
        ("POST", "bindings/home/e/e/q/q", message("news.#"), 201),
    ] {
        let (status, answer) = ask(node, "r", method, path, &body.to_string());
        assert_eq!(status, expected, "{method} {path} {body}: {answer}");
    }
}
