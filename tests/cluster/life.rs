//! Nodes come and go, by an operator's commands and under load.

use serde_json::Value;

use super::await_all_copies;
use crate::harness::*;

/// Each node's leaders and copies.
fn loads(node: &Node) -> Vec<(u64, u64)> {
    let cluster = node.api("GET", "cluster", "").1;
    let load = |node: &Value| (node["leads"].as_u64().unwrap(), node["copies"].as_u64().unwrap());
    cluster["nodes"].as_array().unwrap().iter().map(load).collect()
}

fn declare_filled(client: &Client, count: usize) -> Vec<String> {
    let names: Vec<_> = (0..count).map(|index| format!("q{index}")).collect();
    for name in &names {
        client.declare(name, &[]);
        client.fill(name, 0..5);
    }
    names
}

#[test]
fn node_joins_takes_its_share_is_cleared_and_leaves() {
    let mut cluster = Cluster::plan(4);
    cluster.list_peers(3);
    cluster["n4"].variables.retain(|(name, _)| *name != "LEVERET_PEERS");
    cluster.start_all();
    cluster["n1"].set_policy("ha", "^q", TWO_COPIES);
    let client = cluster["n1"].client();
    let names = declare_filled(&client, 11);
    client.declare("single", &[]);
    let load = Load::start(cluster["n2"].client(), "single");

    let (newcomer, address) = (&cluster["n4"], cluster["n2"].cluster.to_string());
    newcomer.client().declare("own", &[]);
    newcomer.ctl(&["join_cluster", &address]).assert_failure(69, "stop_app");
    newcomer.ctl(&["stop_app"]).success();
    newcomer.ctl(&["join_cluster", &address]).assert_failure(69, "would delete 'own'");
    for words in [&["reset"][..], &["join_cluster", &address], &["start_app"], &["rebalance", "all"]] {
        newcomer.ctl(words).success();
    }
    assert!(
        loads(newcomer).iter().all(|(leads, copies)| *leads == 3 && (5..=6).contains(copies)),
        "{:?}",
        loads(newcomer)
    );

    newcomer.ctl(&["move_queue", "single", "n4"]).success();
    assert_eq!(newcomer.queue("single").unwrap().leader, "n4");
    let visitor = newcomer.client();
    assert!(newcomer.ctl(&["drain"]).success().contains("1 queues stay on n4"));
    eventually("its clients are sent away", || {
        !visitor.connection.status().connected() && !newcomer.is_ready()
    });
    newcomer.ctl(&["revive"]).success();
    eventually("it serves again", || newcomer.is_ready());
    for words in [&["drain"][..], &["rebalance"], &["stop_app"], &["reset"]] {
        newcomer.ctl(words).success();
    }
    assert_eq!(loads(&cluster["n1"]).len(), 3);
    load.finish_unharmed().verify(&client, "single");
    names.iter().for_each(|name| client.expect(name, 0..5));
}

#[test]
fn join_that_fails_leaves_the_node_as_it_was() {
    let mut cluster = Cluster::plan(1);
    cluster["n1"].variables.push(("LEVERET_CLUSTER_SECRET", SECRET.into()));
    cluster.start_all();
    let node = &cluster["n1"];
    node.ctl(&["add_vhost", "kept"]).success();
    node.ctl(&["stop_app"]).success();
    node.ctl(&["join_cluster", &node.cluster.to_string()]).assert_failure(69, "no cluster at");
    node.ctl(&["start_app"]).success();
    assert!(node.ctl(&["list_vhosts"]).success().contains("kept"));
}

#[test]
fn node_with_the_only_copy_of_a_queue_is_removed_only_by_force() {
    let mut cluster = Cluster::start(3);
    declare_filled(&cluster["n3"].client(), 1);
    cluster["n3"].client().bind("q0", "amq.direct", "key");
    cluster["n1"].ctl(&["forget_cluster_node", "n3"]).assert_failure(69, "is running");
    cluster["n3"].ctl(&["stop_app"]).success();
    cluster["n3"].ctl(&["reset"]).assert_failure(69, "'q0'");
    cluster["n3"].kill();
    cluster["n1"].ctl(&["forget_cluster_node", "n3"]).assert_failure(69, "'q0'");
    cluster["n1"].ctl(&["forget_cluster_node", "n3", "--force"]).success();
    cluster["n1"].ctl(&["force_promote", "q0"]).assert_failure(64, "starts empty");
    assert_eq!(cluster["n1"].queue("q0").unwrap().messages, None);
    cluster["n1"].ctl(&["force_promote", "q0", "--force"]).success();
    let client = cluster["n2"].client();
    client.publish("amq.direct", "key", 7..8, 64);
    client.expect("q0", 7..8);
    cluster["n3"].spawn();
    cluster["n3"].await_log("was removed from the cluster");
}

#[test]
fn two_nodes_and_a_witness_fail_over() {
    let mut cluster = Cluster::plan(3);
    cluster["n3"].variables.push(("LEVERET_WITNESS", "true".into()));
    cluster.start_all();
    cluster["n3"].set_policy("ha", "", r#"{"ha-mode":"all"}"#);
    let client = cluster["n3"].client();
    client.declare("q", &[]);
    let exclusive = lapin::options::QueueDeclareOptions { exclusive: true, ..Default::default() };
    client.channel.queue_declare("own", exclusive, table(&[])).wait().unwrap();
    let load = Load::start(cluster["n3"].client(), "q");
    assert_eq!(loads(&cluster["n3"])[2], (0, 0));
    let leader = cluster["n3"].await_copies("q", 2).leader;
    cluster[&leader].kill();
    load.finish_unharmed().verify(&client, "q");
    assert_eq!(loads(&cluster["n3"])[2], (0, 0));
}

#[test]
fn seven_nodes_spread_copies_over_zones_and_leaders_after_a_failover() {
    let mut cluster = Cluster::plan(7);
    for (node, zone) in cluster.nodes.iter_mut().zip(["a", "a", "a", "b", "b", "c", "c"]) {
        node.variables.push(("LEVERET_ZONE", zone.into()));
    }
    cluster.start_all();
    cluster["n1"].set_policy("ha", "", TWO_COPIES);
    let names = declare_filled(&cluster["n1"].client(), 28);
    assert_eq!(loads(&cluster["n1"]), [(28, 28), (0, 0), (0, 0), (0, 7), (0, 7), (0, 7), (0, 7)]);
    let load = Load::start(cluster["n2"].client(), "q0");
    cluster["n1"].kill();
    await_all_copies(&cluster["n2"], 28);
    assert!(loads(&cluster["n2"])[3..].iter().all(|(leads, _)| *leads == 7));
    cluster["n1"].start();
    cluster["n7"].ctl(&["rebalance"]).success();
    await_all_copies(&cluster["n2"], 28);
    assert!(loads(&cluster["n2"]).iter().all(|(leads, _)| *leads == 4), "{:?}", loads(&cluster["n2"]));
    let zone = |name: &str| ["n1 n2 n3", "n4 n5", "n6 n7"].iter().position(|zone| zone.contains(name));
    assert!(
        cluster["n2"].queues().unwrap().iter().all(|queue| zone(&queue.leader) != zone(&queue.mirrors[0]))
    );
    load.finish_unharmed();
    let client = cluster["n6"].client();
    names[1..].iter().for_each(|name| client.expect(name, 0..5));
}

#[test]
fn rolling_restart_waits_until_each_node_is_safe_to_stop() {
    let cluster = Cluster::start(3);
    let names = declare_filled(&cluster["n1"].client(), 2);
    cluster["n1"].set_policy("ha", "", r#"{"ha-mode":"exactly","ha-params":2,"ha-sync-mode":"manual"}"#);
    cluster["n2"].ctl(&["check_if_node_is_safe_to_stop", "n1"]).assert_failure(69, "'q0'");
    cluster["n2"].ctl(&["rolling_restart", "-t", "1"]).assert_failure(75, "n1 is safe to stop");
    names.iter().for_each(|name| drop(cluster["n2"].ctl(&["sync_queue", name]).success()));
    cluster["n1"].ctl(&["check_if_node_is_mirror_sync_critical"]).success();

    cluster["n1"].set_policy("ha", "", TWO_COPIES);
    let before = cluster["n1"].api("GET", "cluster", "").1;
    cluster["n2"].ctl(&["rolling_restart"]).success();
    let after = cluster["n1"].api("GET", "cluster", "").1;
    assert!((0..3).all(|at| before["nodes"][at]["boot"] != after["nodes"][at]["boot"]));
    names.iter().for_each(|name| cluster["n3"].client().expect(name, 0..5));
}

#[test]
fn survivor_of_a_lost_majority_rebuilds_with_its_mirrors() {
    let mut cluster = Cluster::start(3);
    cluster["n1"].set_policy("ha", "", r#"{"ha-mode":"all"}"#);
    declare_filled(&cluster["n1"].client(), 1);
    cluster["n3"].ctl(&["rebuild_cluster", "n1", "n2"]).assert_failure(69, "needs no rebuild");
    cluster.kill_all();
    cluster["n3"].spawn();
    cluster["n3"].await_log("not up yet");
    cluster["n3"].ctl(&["rebuild_cluster"]).assert_failure(64, "rebuild_cluster n1 n2");
    cluster["n3"].ctl(&["rebuild_cluster", "n1"]).assert_failure(69, "not those named");
    assert!(cluster["n3"].ctl(&["rebuild_cluster", "n1", "n2"]).success().contains("forget n1, n2"));
    cluster["n1"].wipe();
    cluster["n1"].start();
    cluster["n1"].await_copies("q0", 2);
    assert_eq!(cluster["n3"].api("GET", "cluster/events", "").1[0]["kind"], "mirror_in_sync");
    cluster["n1"].client().expect("q0", 0..5);
}
