//! Nodes in network namespaces of their own, with one network for peers and one for clients.

use std::net::Ipv4Addr;

use crate::harness::*;
use crate::shell;

fn wired_cluster() -> Cluster {
    let mut cluster = Cluster::plan(3);
    shell("for net in peers clients; do ip link add $net up type bridge; done");
    shell("ip address add 10.0.1.254/24 dev clients");
    for (node, host) in cluster.nodes.iter_mut().zip(1..) {
        let name = &node.name;
        // `ip netns exec` would copy the mounts, and keep another test's disk from being unmounted.
        let inside = format!("nsenter --net=/run/netns/{name}");
        shell(&format!("ip netns add {name}; {inside} ip link set lo up"));
        for (net, subnet) in [("peers", 0), ("clients", 1)] {
            shell(&format!(
                "ip link add {net}-{name} up master {net} type veth peer name {net} netns {name}
                 {inside} ip address add 10.0.{subnet}.{host}/24 dev {net}
                 {inside} ip link set {net} up"
            ));
        }
        node.launcher = inside.split(' ').map(String::from).collect();
        node.cluster.set_ip(Ipv4Addr::new(10, 0, 0, host).into());
        node.amqp.set_ip(Ipv4Addr::new(10, 0, 1, host).into());
        node.http.set_ip(node.amqp.ip());
        node.user = "remote";
    }
    cluster.list_peers(3);
    cluster
}

#[test]
fn majority_goes_on_without_a_leader_that_is_cut_off_and_takes_it_back() {
    let mut cluster = wired_cluster();
    cluster.start_all();
    cluster["n1"].set_policy("ha", "", TWO_COPIES);
    for (lost, other) in [("n1", "n2"), ("n2", "n3"), ("n3", "n1")] {
        let (client, near, far) = (cluster[lost].client(), format!("near-{lost}"), format!("far-{lost}"));
        client.declare(&near, &[]);
        client.declare(&far, &[]);
        let (minority, majority) = (Load::start(client, &near), Load::start(cluster[other].client(), &far));

        // Off the bridge the link stays up, so the node meets silence and no error.
        shell(&format!("ip link set peers-{lost} nomaster"));
        cluster[other].await_queue(&far, "fails over", |queue| queue.has_copies(2) && !queue.is_on(lost));
        majority.await_progress();
        eventually("the minority closes its client", || minority.has_ended());
        let minority = minority.finish();
        assert_eq!(minority.error.as_ref().and_then(reply_code), Some(320));
        assert!(!cluster[lost].is_ready());

        shell(&format!("ip link set peers-{lost} master peers"));
        cluster[lost].await_ready();
        let client = cluster[lost].client();
        minority.verify(&client, &near);
        majority.finish_unharmed().verify(&client, &far);
    }
}
