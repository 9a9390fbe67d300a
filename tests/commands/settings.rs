//! How `leveret server` takes its settings, and refuses bad ones.

use std::net::TcpListener;

use crate::harness::*;

#[test]
fn mistake_in_the_file_stops_the_start_and_is_named() {
    let mut cluster = Cluster::plan(1);
    let node = &mut cluster["n1"];
    let alone = format!("cluster.peers = {},127.0.0.1:{}", node.cluster, node.cluster.port() + 1);
    for (text, cause) in [
        (
            "# note\nnode_nam = a",
            "leveret.conf:2: there is no setting 'node_nam'; the nearest is 'node_name'",
        ),
        ("\n\nnode_name", "leveret.conf:3: expected key = value"),
        ("default_pass = 'open", "leveret.conf:1: the closing quote is missing"),
        ("listeners.tcp.default = 70000", "listeners.tcp.default: '70000' is not a port"),
        ("cluster.peers = nowhere", "'nowhere' is not HOST:PORT"),
        ("cluster.secret = a\ncluster.secret_file = b", "both give the cluster secret"),
        ("cluster.secret_file = /missing/secret", "cannot read the cluster secret from /missing/secret"),
        (&alone, "secret"),
        (&format!("{alone}\ncluster.secret = short"), "32"),
    ] {
        node.configure(text);
        run(&mut node.command()).assert_failure(1, cause);
    }
    node.flags = vec!["--config=/missing/leveret.conf".into()];
    run(&mut node.command()).assert_failure(1, "cannot read /missing/leveret.conf");
}

#[test]
fn flag_beats_variable_which_beats_the_file() {
    let mut cluster = Cluster::plan(1);
    let node = &mut cluster["n1"];
    node.configure("node_name = file\ndefault_user = file\ndefault_vhost = 'from#file' # note\n");
    node.user = "variable";
    node.flags.push("--node-name=flag".into());
    node.start();
    assert_eq!(node.api("GET", "overview", "").1["node"], "flag");
    assert_eq!(node.ctl(&["list_users", "-s"]).success(), "variable\t[administrator]\n");
    assert_eq!(node.ctl(&["list_vhosts", "-s"]).success(), "from#file\n");
}

#[test]
fn port_or_folder_in_use_stops_the_start() {
    let mut cluster = Cluster::start(1);
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let node = &mut cluster["n1"];
    run(&mut node.command()).assert_failure(1, "in use by another running node");
    node.ctl(&["list_users"]).success();
    node.stop();
    node.amqp = taken.local_addr().unwrap();
    run(&mut node.command()).assert_failure(1, &format!("cannot listen on {} (--amqp-listen)", node.amqp));
}

#[test]
fn one_rabbitmq_file_starts_a_cluster_on_every_node() {
    let mut cluster = Cluster::plan(3);
    let member = |(node, number): (&Node, u8)| {
        format!("cluster_formation.classic_config.nodes.{number} = {}@{}\n", node.name, node.cluster)
    };
    let members: String = cluster.nodes.iter().zip(1..).map(member).collect();
    for node in &mut cluster.nodes {
        node.variables.retain(|(name, _)| *name != "LEVERET_PEERS");
        node.variables.push(("LEVERET_NODE_NAME", format!("{}@127.0.0.1", node.name)));
        node.configure(&format!(
            "{members}net_ticktime = 60\nhipe_compile = false\nqueue_master_locator = min-masters\nlog.console.formatter = json"
        ));
    }
    cluster.start_all();
    assert_eq!(cluster["n2"].api("GET", "nodes", "").1.as_array().unwrap().len(), 3);
    let client = cluster["n1"].client();
    ["a", "b", "c"].iter().for_each(|queue| client.declare(queue, &[]));
    client.declare(
        "d",
        &[("x-queue-master-locator", lapin::types::AMQPValue::LongString("client-local".into()))],
    );
    let mut leaders: Vec<_> = cluster["n1"].queues().unwrap().into_iter().map(|queue| queue.leader).collect();
    leaders.sort();
    assert_eq!(leaders, ["n1", "n1", "n2", "n3"].map(|name| format!("{name}@127.0.0.1")));
    cluster["n1"].stop();
    let log = cluster["n1"].log();
    let lines = log.lines().filter(|line| !line.starts_with("(exit code"));
    let lines: Vec<serde_json::Value> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        lines[0]["message"],
        "ignoring keys that mean something only to Erlang: net_ticktime, hipe_compile"
    );
}

#[test]
fn check_shows_the_outcome_and_starts_nothing() {
    let mut cluster = Cluster::plan(1);
    let node = &mut cluster["n1"];
    node.configure("disk_free_limit.absolute = 2GB\ndefault_pass = hidden\nlog.file = rabbit.log");
    let outcome = run(node.command().arg("--check").env_remove("LEVERET_DEFAULT_PASS"));
    assert!(
        outcome.stderr.contains("no effect in Leveret: log.file")
            && !format!("{outcome:?}").contains("hidden")
    );
    assert!(outcome.success().contains("below 2000000000 bytes free"));
    assert!(!node.data_dir.exists());
    node.configure("listeners.ssl.default = 5671");
    run(node.command().arg("--check")).assert_failure(1, "a TLS listener needs ssl_options.certfile");
}
