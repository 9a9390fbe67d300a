//! The verbs beyond users and vhosts, and the tools that `ctl` stands in for.

use std::process::Command;

use super::ctl::{as_json, ctl};
use crate::harness::*;

#[test]
fn policy_that_takes_mirrors_says_so_and_can_be_tried_first() {
    let cluster = Cluster::mirrored();
    let node = &cluster["n1"];
    node.client().declare("orders", &[]);
    let mirror = node.await_copies("orders", 2).mirrors.remove(0);
    let ttl = r#"set_policy ttl ^ord {"message-ttl":5000}"#;
    assert!(
        ctl(node, &format!("{ttl} --dry-run --priority -1")).success().contains("orders: keeps policy ha")
    );
    let loss =
        format!("  orders: policy ha -> ttl; copies 2 -> 1; loses its copy on {mirror}; message-ttl 5000\n");
    let tried = ctl(node, &format!("{ttl} --priority 1 --dry-run")).success();
    assert!(tried.contains(&format!("would lose mirrors (1):\n{loss}")), "{tried}");
    assert!(
        ctl(node, "explain_queue orders")
            .success()
            .contains(&format!("n1: leader\n{mirror}: mirror, in sync\n"))
    );

    let set = ctl(node, &format!("{ttl} --priority 1 -q"));
    assert!(set.stderr.contains(&loss) && set.success().is_empty());
    let explained = ctl(node, "explain_queue orders").success();
    assert!(
        explained.contains("policy ttl: applies")
            && explained.contains("policy ha: matches but is outranked"),
        "{explained}"
    );
    assert!(ctl(node, "clear_policy ttl --dry-run").success().contains("copies 1 -> 2"));
    assert_eq!(node.queue("orders").unwrap().mirrors.len(), 0);

    ctl(node, "clear_policy ha").success();
    node.client().declare("backlog", &[]);
    node.client().fill("backlog", 0..7);
    node.set_policy("manual", "^backlog", r#"{"ha-mode":"all","ha-sync-mode":"manual"}"#);
    eventually("the mirrors say what they lack", || {
        ctl(node, "explain_queue backlog")
            .success()
            .contains("mirror, not in sync, lacks 7 messages\nWanted: 3, missing: 2")
    });
}

#[test]
fn what_is_set_is_listed_as_rabbitmqctl_lists_it() {
    let cluster = Cluster::start(1);
    let node = &cluster["n1"];
    for (change, listing, expected) in [
        ("trace_on", "list_vhosts name tracing", "/\ttrue"),
        ("update_vhost_metadata / --tags a,b", "list_vhosts tags tracing", "[a, b]\ttrue"),
        (r#"set_vhost_limits {"max-queues":5}"#, "list_vhost_limits", r#"{"max-queues":5}"#),
        ("ping", "list_parameters", "vhost-limits\tlimits\t{\"max-queues\":5}"),
        ("clear_vhost_limits", "list_vhost_limits", ""),
        (
            r#"set_user_limits guest {"max-channels":9,"max-connections":-1}"#,
            "list_user_limits --user guest",
            r#"{"max-channels":9,"max-connections":-1}"#,
        ),
        (
            "clear_user_limits guest max-connections",
            "list_user_limits --global",
            "guest\t{\"max-channels\":9}",
        ),
        (
            "set_topic_permissions guest amq.topic w r",
            "list_user_topic_permissions guest",
            "/\tamq.topic\tw\tr",
        ),
        (
            r#"set_operator_policy cap . {"max-length":1}"#,
            "list_operator_policies",
            "/\tcap\t.\tall\t{\"max-length\":1}\t0",
        ),
        ("set_cluster_name shop", "list_global_parameters", "cluster_name\t\"shop\""),
        (
            "set_permissions_globally guest c w r",
            "list_user_permissions guest --formatter csv",
            r#""/","c","w","r""#,
        ),
    ] {
        ctl(node, change).success();
        assert_eq!(ctl(node, &format!("{listing} -s")).success(), format!("{expected}\n"), "{change}");
    }
    assert_eq!(as_json(node, "clear_topic_permissions guest")["result"], "ok");
    ctl(node, "authenticate_user guest guest").success();
    ctl(node, "clear_password guest").success();
    ctl(node, "authenticate_user guest guest").assert_failure(65, "invalid credentials");
    ctl(node, "set_parameter shovel s {}").assert_failure(69, "does not have the component shovel");
    ctl(node, r#"set_operator_policy cap . {"dead-letter-exchange":"x"}"#)
        .assert_failure(69, "not a recognised operator");
}

#[test]
fn names_cannot_forge_rows_and_a_connection_closes_by_its_pid() {
    let cluster = Cluster::start(1);
    let (node, client) = (&cluster["n1"], cluster["n1"].client());
    client.declare("a\tb\x1b[2J", &[]);
    assert_eq!(ctl(node, "list_queues -s name").success(), "a\\tb\\u001b[2J\n");
    assert_eq!(as_json(node, "list_queues name")[0]["name"], "a\tb\x1b[2J");
    let pid = ctl(node, "list_connections -s pid").success();
    assert_eq!(ctl(node, "list_channels -s connection").success(), pid);
    ctl(node, &format!("close_connection {} später", pid.trim())).success();
    eventually("the connection is closed", || !client.connection.status().connected());
    node.await_log("später");
}

#[test]
fn links_are_the_other_tools_and_the_node_stops_and_starts_under_them() {
    let mut cluster = Cluster::start(1);
    let node = &cluster["n1"];
    let tool = |name: &str, line: &str| {
        let link = node.home.join(name);
        drop(std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_leveret"), &link));
        run(Command::new(link).args(line.split(' ')).env("LEVERET_DATA_DIR", &node.data_dir))
    };
    tool("rabbitmq-plugins", "enable --offline rabbitmq_management").success();
    tool("rabbitmq-plugins", "enable rabbitmq_management rabbitmq_mqtt")
        .assert_failure(70, "does not have rabbitmq_mqtt.");
    assert_eq!(tool("rabbitmq-plugins", "list -e -m prom").success(), "rabbitmq_prometheus\n");
    assert!(
        tool("rabbitmq-queues", "set_policy --help")
            .success()
            .contains("Example:\n  rabbitmq-queues set_policy ha")
    );
    assert!(tool("rabbitmqctl", "completions bash").success().contains("--dry-run"));
    assert!(ctl(node, "completions zsh").success().contains("explain_queue"));

    let check = |line| tool("rabbitmq-diagnostics", line).code;
    assert_eq!(
        ["check_port_connectivity", "check_local_alarms", "check_port_listener 1"].map(check),
        [0, 0, 69].map(Some)
    );
    ctl(node, "set_disk_free_limit 1000000GB").success();
    tool("rabbitmq-diagnostics", "check_alarms").assert_failure(69, "\"resource\":\"disk\"");
    assert_eq!(as_json(node, "status")["alarms"][0]["resource"], "disk");
    ctl(node, "set_disk_free_limit 1MB").success();
    ctl(node, "stop_app").success();
    assert_eq!(["ping", "check_running", "await_startup -t 1"].map(check), [0, 69, 75].map(Some));
    ctl(node, "start_app").success();
    node.client().declare("back", &[]);
    ctl(node, "stop").success();
    assert_eq!(cluster["n1"].finish().code, Some(0));
}
