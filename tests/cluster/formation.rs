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
