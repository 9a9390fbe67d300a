//! The output and exit codes that scripts written for `rabbitmqctl` rely on.

use std::fs::File;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::*;

#[track_caller]
pub fn ctl(node: &Node, line: &str) -> Outcome {
    node.ctl(&line.split(' ').collect::<Vec<_>>())
}

#[track_caller]
pub fn as_json(node: &Node, line: &str) -> Value {
    serde_json::from_str(&ctl(node, &format!("{line} --formatter json")).success()).unwrap()
}

#[test]
fn users_vhosts_and_permissions_are_listed_and_take_effect() {
    let cluster = Cluster::start(1);
    let node = &cluster["n1"];
    let admits = |login| Client::connect(&node.url_as(login, "/a+b")).is_ok();
    for _ in 0..2 {
        assert_eq!(ctl(node, "add_vhost /a+b").success(), "Adding vhost \"/a+b\" ...\n");
    }
    assert_eq!(ctl(node, "list_vhosts").success(), "Listing vhosts ...\nname\n/\n/a+b\n");
    assert_eq!(ctl(node, "list_permissions -p /a+b -q").success(), "");
    ctl(node, "add_user ann first").success();
    assert!(!admits("ann:first"));

    ctl(node, "-p /a+b set_permissions ann .* ^w ^r").success();
    ctl(node, "set_user_tags ann monitoring policymaker").success();
    assert!(admits("ann:first"));
    let password = node.home.join("password");
    std::fs::write(&password, "second\n").unwrap();
    let mut change = leveret(&node.home);
    change.args(["ctl", "change_password", "ann", "--data-dir"]).arg(&node.data_dir);
    run(change.stdin(File::open(password).unwrap())).success();
    assert!(admits("ann:second") && !admits("ann:first"));
    let users = "ann\t[monitoring, policymaker]\nguest\t[administrator]\n";
    assert_eq!(ctl(node, "-q list_users").success(), format!("user\ttags\n{users}"));
    assert_eq!(ctl(node, "list_users -q --no-table-headers").success(), users);
    let granted = json!([{"user": "ann", "configure": ".*", "write": "^w", "read": "^r"}]);
    assert_eq!(as_json(node, "list_permissions -p /a+b"), granted);

    ctl(node, "clear_permissions ann -p /a+b").success();
    assert!(!admits("ann:second"));
    ctl(node, "delete_vhost /a+b").success();
    ctl(node, "delete_user guest").success();
    assert_eq!(as_json(node, "list_users"), json!([{"user": "ann", "tags": ["monitoring", "policymaker"]}]));
    assert_eq!(as_json(node, "list_vhosts"), json!([{"name": "/"}]));
}

#[test]
fn queues_policies_and_nodes_are_listed_through_any_node() {
    let mut cluster = Cluster::mirrored();
    let client = cluster["n1"].client();
    client.declare("orders", &[]);
    client.fill("orders", 0..3);
    let (node, mirror) = (&cluster["n2"], &cluster["n1"].queue("orders").unwrap().mirrors[0]);
    assert_eq!(
        ctl(node, "list_queues").success(),
        "Timeout: 60.0 seconds ...\nListing queues for vhost / ...\nname\tmessages\norders\t3\n"
    );
    let listed = ctl(node, "list_queues -s name leader mirrors synchronised_slave_pids policy").success();
    assert_eq!(listed, format!("orders\tn1\t[{mirror}]\t[<{mirror}.0.0.0>]\tha\n"));
    assert_eq!(ctl(node, "list_policies -s").success(), format!("/\tha\t\tall\t{TWO_COPIES}\t0\n"));
    assert_eq!(ctl(node, "delete_queue orders --if-empty").code, Some(69));
    assert!(ctl(node, "delete_queue orders").success().contains("deleted with 3 ready messages"));
    assert_eq!(as_json(node, "list_queues"), json!([]));

    cluster["n3"].kill();
    eventually("n3 is shown as stopped", || {
        ctl(&cluster["n1"], "cluster_status").stdout.contains("Stopped Nodes\n\nn3\n")
    });
    let status = as_json(&cluster["n1"], "cluster_status");
    assert_eq!(status["disk_nodes"], json!(["n1", "n2", "n3"]));
    assert_eq!(status["running_nodes"], json!(["n1", "n2"]));
    ctl(&cluster["n3"], "cluster_status").assert_failure(69, "cannot ask the node");
}

#[test]
fn failures_have_the_exit_codes_of_rabbitmqctl() {
    let cluster = Cluster::start(1);
    let node = &cluster["n1"];
    for (line, code, cause) in [
        ("list_queus", 64, "Did you mean 'list_queues'?"),
        ("add_vhost", 64, "not enough arguments"),
        ("add_vhost a b", 64, "too many arguments"),
        ("list_users --priority 1", 64, "does not take --priority"),
        ("list_queues colour", 64, "colour"),
        ("add_user guest other", 70, "already exists"),
        ("add_user ann", 65, "Password is not provided"),
        ("set_permissions nobody .* .* .*", 67, "nobody"),
        ("set_permissions -p nowhere guest .* .* .*", 69, "nowhere"),
        ("set_permissions guest ( .* .*", 69, "("),
        (r#"set_policy -p nowhere p .* {"ha-mode":"all"}"#, 65, "nowhere"),
        ("clear_policy missing", 69, "does not exist"),
        ("list_users -n n9", 69, "is n1, not n9"),
    ] {
        ctl(node, line).assert_failure(code, cause);
    }
    for (policy, cause) in [
        (".* {", "JSON"),
        (".* {}", "Validation failed"),
        (r#"( {"ha-mode":"all"}"#, "Validation failed"),
        (r#".* {"ha-mood":"all"}"#, "ha-mood"),
        (r#".* {"ha-mode":"exactly"}"#, "ha-params"),
        (r#".* {"ha-mode":"exactly","ha-params":0}"#, "ha-params"),
        (r#".* {"ha-mode":"all","ha-params":2}"#, "does not take parameters"),
        (r#".* {"ha-mode":"nodes","ha-params":"n1"}"#, "ha-params"),
        (r#".* {"ha-mode":"nodes","ha-params":["n7"]}"#, "names no node"),
        (r#".* {"ha-sync-mode":"automatic"}"#, "ha-mode"),
        (r#".* {"ha-mode":"all"} --apply-to things"#, "things"),
    ] {
        ctl(node, &format!("set_policy p {policy}")).assert_failure(69, cause);
    }
    assert_eq!(as_json(node, "list_policies"), json!([]));
}

#[test]
fn url_needs_a_password_and_a_link_named_rabbitmqctl_is_ctl() {
    let cluster = Cluster::start(1);
    let node = &cluster["n1"];
    let link = node.home.join("rabbitmqctl");
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_leveret"), &link).unwrap();
    let list_as = |login: &str| {
        let url = format!("http://{login}@{}", node.http);
        run(Command::new(&link).args(["list_users", "-s", "--url", &url]))
    };
    assert_eq!(list_as("guest:guest").success(), "guest\t[administrator]\n");
    list_as("guest:wrong").assert_failure(65, "password is wrong");
    ctl(node, "add_user ann secret").success();
    list_as("ann:secret").assert_failure(77, "Not management user");
    run(leveret(&node.home).args(["ctl", "list_users"])).assert_failure(69, "no node has run");
}
