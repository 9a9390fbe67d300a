//! Who may join a cluster.

use crate::harness::*;

#[test]
fn later_node_joins_and_serves_what_was_declared_before() {
    let mut cluster = Cluster::plan(2);
    cluster.list_peers(1);
    cluster["n1"].start();
    let client = cluster["n1"].client();
    client.declare("early", &[]);
    client.fill("early", 0..10);
    cluster["n2"].start();
    cluster["n2"].client().expect("early", 0..10);
}

#[test]
fn node_with_the_wrong_secret_is_refused_and_says_so() {
    let mut cluster = Cluster::plan(2);
    cluster.list_peers(1);
    cluster["n1"].start();
    cluster["n2"].variables.push(("LEVERET_CLUSTER_SECRET", SECRET.to_uppercase()));
    cluster["n2"].spawn();
    cluster["n2"].await_log("secret differs");
    cluster["n1"].await_log("secret differs");
    assert_eq!(cluster["n2"].api("GET", "health/checks/ready-to-serve-clients", "").0, 503);
    assert_eq!(cluster["n1"].api("GET", "nodes", "").1.as_array().unwrap().len(), 1);
    assert!(cluster.nodes.iter().all(|node| !node.log().to_lowercase().contains(SECRET)));

    cluster["n2"].stop();
    cluster["n2"].variables.pop();
    cluster["n2"].start();
}

#[test]
fn node_without_a_majority_closes_its_clients_and_serves_again_with_one() {
    let mut cluster = Cluster::mirrored();
    let client = cluster["n1"].client();
    client.declare("q", &[]);
    let load = Load::start(client, "q");
    cluster["n2"].kill();
    cluster["n3"].kill();
    eventually("n1 closes its client", || load.has_ended());
    let tally = load.finish();
    assert_eq!(tally.error.as_ref().and_then(reply_code), Some(320));
    assert!(!cluster["n1"].is_ready());
    cluster["n1"].ctl(&["list_queues"]).assert_failure(69, "majority");

    cluster["n3"].start();
    cluster["n1"].await_ready();
    cluster["n1"].await_copies("q", 2);
    tally.verify(&cluster["n3"].client(), "q");
}
