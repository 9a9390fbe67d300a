//! How `leveret server` takes its settings, and refuses bad ones.

use std::net::TcpListener;

use crate::harness::*;

fn configure(node: &mut Node, text: &str) {
    let path = node.home.join("leveret.conf");
    std::fs::write(&path, text).unwrap();
    node.flags = vec![format!("--config={}", path.display())];
}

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
        configure(node, text);
        run(&mut node.command()).assert_failure(1, cause);
    }
    node.flags = vec!["--config=/missing/leveret.conf".into()];
    run(&mut node.command()).assert_failure(1, "cannot read /missing/leveret.conf");
}

#[test]
fn flag_beats_variable_which_beats_the_file() {
    let mut cluster = Cluster::plan(1);
    let node = &mut cluster["n1"];
    configure(node, "node_name = file\ndefault_user = file\ndefault_vhost = 'from#file' # note\n");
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
