//! Who may do what through the management API.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::harness::*;

const POLICY: &str = r#"{"pattern":"","definition":{"ha-mode":"all"}}"#;
const READ_ONLY: &str = r#"{"configure":"","write":"","read":".*"}"#;

fn names((status, list): (u16, Value)) -> Vec<Value> {
    assert_eq!(status, 200, "{list}");
    list.as_array().unwrap().iter().map(|item| item["name"].clone()).collect()
}

#[test]
fn only_the_health_check_needs_no_login() {
    let cluster = Cluster::start(1);
    let node = &cluster["n1"];
    let health = node.request(None, "GET", "health/checks/ready-to-serve-clients", "");
    assert_eq!(health, (200, json!({"status": "ok"})));
    for path in ["overview", "nodes", "queues", "vhosts", "users", "permissions", "policies", "whoami"] {
        let statuses = [None, Some("guest:wrong"), Some("nobody:guest"), Some("guest:guest")]
            .map(|login| node.request(login, "GET", path, "").0);
        assert_eq!(statuses, [401, 401, 401, 200], "{path}");
    }
    for (method, path) in [("PUT", "vhosts/new"), ("DELETE", "users/guest"), ("DELETE", "vhosts/%2F")] {
        assert_eq!(node.request(None, method, path, "").0, 401, "{method} {path}");
    }
    let pass = std::fs::metadata(node.data_dir.join("ctl.json")).unwrap();
    assert_eq!(pass.permissions().mode() & 0o077, 0, "others can read the pass");
}

#[test]
fn tags_and_permissions_limit_what_a_user_sees_and_changes() {
    let cluster = Cluster::start(1);
    let node = &cluster["n1"];
    assert_eq!(node.api("PUT", "vhosts/other", "").0, 201);
    Client::connect(&node.url_as("guest:guest", "other")).unwrap().declare("hidden", &[]);
    node.client().declare("shown", &[]);
    let tags = ["none", "management", "policymaker", "monitoring", "administrator"];
    for tag in tags {
        let user = json!({"password": "secret", "tags": tag}).to_string();
        assert_eq!(node.api("PUT", &format!("users/{tag}"), &user).0, 201);
        assert_eq!(node.api("PUT", &format!("permissions/%2F/{tag}"), READ_ONLY).0, 201);
    }
    let ask = |tag, method, path, body| node.request(Some(&format!("{tag}:secret")), method, path, body);
    for (method, path, body, statuses) in [
        ("GET", "queues/%2F/shown", "", [401, 200, 200, 200, 200]),
        ("GET", "queues/other/hidden", "", [401, 401, 401, 401, 200]),
        ("DELETE", "queues/%2F/shown", "", [401; 5]),
        ("GET", "nodes", "", [401, 401, 401, 200, 200]),
        ("PUT", "policies/%2F/p", POLICY, [401, 401, 201, 401, 204]),
        ("PUT", "policies/other/p", POLICY, [401, 401, 401, 401, 201]),
        ("GET", "users", "", [401, 401, 401, 401, 200]),
        ("PUT", "users/new", r#"{"password":"p","tags":[]}"#, [401, 401, 401, 401, 201]),
        ("PUT", "permissions/other/new", READ_ONLY, [401, 401, 401, 401, 201]),
        ("PUT", "vhosts/third", "", [401, 401, 401, 401, 201]),
    ] {
        assert_eq!(tags.map(|tag| ask(tag, method, path, body).0), statuses, "{method} {path}");
    }
    assert_eq!(names(ask("management", "GET", "queues", "")), ["shown"]);
    assert_eq!(names(ask("management", "GET", "vhosts", "")), ["/"]);
    assert_eq!(names(ask("monitoring", "GET", "queues", "")), ["shown", "hidden"]);
}

#[test]
fn bad_requests_are_answered_with_a_reason() {
    let cluster = Cluster::start(1);
    for (method, path, body, expected) in [
        ("GET", "nothing", "", 404),
        ("GET", "queues/%2F/missing", "", 404),
        ("GET", "queues/missing", "", 404),
        ("GET", "queues/%FF", "", 400),
        ("POST", "overview", "", 405),
        ("PUT", "users/ann", "{", 400),
        ("PUT", "users/ann", r#"{"password":"p"}"#, 400),
        ("PUT", "users/ann", r#"{"password_hash":"?","tags":""}"#, 400),
        ("PUT", "permissions/%2F/nobody", READ_ONLY, 400),
        ("PUT", "policies/%2F/p", r#"{"pattern":"","definition":{"ha-mode":"some"}}"#, 400),
        ("PUT", &format!("vhosts/{}", "v".repeat(256)), "", 400),
        ("DELETE", "users/nobody", "", 404),
        ("DELETE", "queues/%2F/q?if-empty=perhaps", "", 400),
    ] {
        let (status, answer) = cluster["n1"].api(method, path, body);
        assert!(status == expected && answer["reason"].is_string(), "{method} {path}: {status} {answer}");
    }
    assert_eq!(names(cluster["n1"].api("GET", "vhosts/", "")), ["/"]);
}
