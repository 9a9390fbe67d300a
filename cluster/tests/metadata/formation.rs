use std::time::Duration;

use leveret_cluster::metadata::Config;

use crate::harness::{Cluster, Node, eventually, free_address, logged, throughout};

const A_WHILE: Duration = Duration::from_millis(700);

#[test]
fn lone_node_needs_no_secret_and_keeps_its_state() {
    let mut cluster = Cluster::plan(1);
    (cluster.plans[0].peers, cluster.plans[0].secret) = (Vec::new(), None);
    let mut cluster = cluster.start_all();
    cluster[0].add_vhost("kept");
    cluster[0].runtime.block_on(cluster[0].metadata.shutdown());
    assert!(!cluster[0].metadata.has_lease());

    // A clean stop frees the folder and the port while the old runtime still runs.
    let restarted = cluster.plans[0].start();
    restarted.runtime.block_on(restarted.metadata.wait_for_lease());
    assert!(restarted.has_vhost("kept") && restarted.has_vhost("/"));
    drop(restarted);
    cluster.kill(0);
}

#[test]
fn nodes_form_a_cluster_in_any_order_once_all_are_there() {
    for [first, second, last] in [[0, 1, 2], [2, 1, 0], [2, 0, 1]] {
        let mut cluster = Cluster::plan(3);
        cluster.start(first);
        cluster.start(second);
        throughout(A_WHILE / 2, "nobody founds", || {
            cluster.live().all(|node| node.metadata.status().cluster.is_none())
        });
        cluster.start(last);
        cluster.settle();
        assert!(cluster.live().all(|node| node.voters().len() == 3));
    }
}

#[test]
fn bad_settings_are_refused_by_name() {
    let plan = Cluster::plan(1);
    let refusal = |edit: fn(&mut Config)| {
        let mut config = plan.plans[0].config();
        edit(&mut config);
        Node::start(config).err().unwrap().to_string()
    };
    assert!(refusal(|config| config.secret = None).contains("needs a cluster secret"));
    assert!(refusal(|config| config.secret = Some("short".into())).contains("32 characters"));
    assert!(refusal(|config| config.peers.push("no-port".into())).contains("'no-port'"));
    assert!(refusal(|config| config.advertise = "0.0.0.0:1".into()).contains("cannot dial 0.0.0.0:1"));
}

#[test]
fn peers_may_be_host_names() {
    let mut cluster = Cluster::plan(2);
    for peer in cluster.plans.iter_mut().flat_map(|plan| &mut plan.peers) {
        *peer = peer.replace("127.0.0.1", "localhost");
    }
    assert_eq!(cluster.start_all()[0].voters().len(), 2);
}

#[test]
fn later_nodes_join_through_any_member_and_the_sixth_only_learns() {
    let mut cluster = Cluster::running(3);
    cluster[0].add_vhost("early");
    let follower = cluster.plans[cluster.roles()[1]].address.clone();
    for _ in 0..3 {
        let index = cluster.add(free_address(), vec![follower.clone()]);
        cluster.start(index);
    }
    cluster.settle();
    assert_eq!((cluster[0].metadata.status().members.len(), cluster[0].voters().len()), (6, 5));
    let learner = cluster.live().find(|node| !node.voters().contains(&node.id)).unwrap();
    learner.add_vhost("late");
    assert!(cluster.live().all(|node| node.has_vhost("early") && node.has_vhost("late")));
}

#[test]
fn state_survives_the_death_of_all_nodes_and_history_is_not_observed() {
    let mut cluster = Cluster::running(3);
    cluster[1].add_vhost("kept");
    (0..3).for_each(|index| cluster.kill(index));
    let cluster = cluster.start_all();
    for node in cluster.live() {
        assert!(node.seen().states[0].1.vhosts.contains_key("kept"));
    }
}

#[test]
fn wiped_node_replaces_its_old_self() {
    let mut cluster = Cluster::running(3);
    cluster[1].add_vhost("kept");
    for index in 0..3 {
        let old = cluster[index].id;
        cluster.wipe(index);
        cluster.start(index);
        cluster.settle();
        assert!(cluster[index].has_vhost("kept"));
        assert!(!cluster[index].metadata.state().members.contains_key(&old));
        assert_eq!(cluster[index].metadata.status().members.len(), 3);
        assert_eq!(cluster[index].voters(), cluster.live().map(|node| node.id).collect::<Vec<_>>());
    }
}

#[test]
fn two_wiped_nodes_found_no_second_cluster() {
    let mut cluster = Cluster::running(3);
    (0..2).for_each(|index| cluster.wipe(index));
    (0..2).for_each(|index| cluster.start(index));
    let old = cluster[2].metadata.status().cluster;
    throughout(A_WHILE, "the wiped nodes wait", || {
        (0..2)
            .map(|index| &cluster[index].metadata)
            .all(|metadata| !metadata.has_lease() && [None, old].contains(&metadata.status().cluster))
    });
}

#[test]
fn all_members_can_move_to_new_addresses() {
    let mut cluster = Cluster::running(3);
    (0..3).for_each(|index| cluster.kill(index));
    let peers: Vec<_> = (0..3).map(|_| free_address()).collect();
    for (plan, address) in cluster.plans.iter_mut().zip(&peers) {
        (plan.address, plan.peers) = (address.clone(), peers.clone());
    }
    let cluster = cluster.start_all();
    let listed: Vec<_> =
        cluster[0].metadata.status().members.into_iter().map(|member| member.address).collect();
    assert_eq!(listed, peers);
}

#[test]
fn node_with_the_wrong_secret_is_refused_and_both_sides_say_so() {
    let mut cluster = Cluster::running(1);
    let member = cluster.plans[0].address.clone();
    let stranger = cluster.add(free_address(), vec![member.clone()]);
    cluster.plans[stranger].secret = Some("x".repeat(32));
    cluster.start(stranger);
    eventually("both sides complain", || {
        logged(&format!("cannot connect to {member}: its cluster secret differs"))
            && logged("refused a node at 127.0.0.1: its cluster secret differs")
    });
    assert_eq!(cluster[0].metadata.status().members.len(), 1);
    assert_eq!(cluster[stranger].metadata.status().cluster, None);
}

#[test]
fn node_with_the_name_of_a_running_member_is_refused() {
    let mut cluster = Cluster::running(1);
    let twin = cluster.add(free_address(), vec![cluster.plans[0].address.clone()]);
    cluster.plans[twin].name = "n0".to_owned();
    cluster.start(twin);
    eventually("the leader complains", || logged("another running node is named n0"));
    assert_eq!(cluster[0].voters(), [cluster[0].id]);
}

#[test]
fn peer_of_another_cluster_is_reported_and_not_merged() {
    let (other, mut cluster) = (Cluster::running(1), Cluster::running(1));
    cluster.kill(0);
    cluster.plans[0].peers.push(other.plans[0].address.clone());
    cluster.start(0);
    let complaint = format!("{}: n0 and n0 belong to different clusters", other.plans[0].address);
    eventually("the node complains", || logged(&complaint));
    assert_eq!((other[0].voters().len(), cluster[0].voters().len()), (1, 1));
}

#[test]
fn follower_restored_from_a_backup_catches_up() {
    let mut cluster = Cluster::running(3);
    let [leader, follower, _] = cluster.roles();
    let (folder, backup) = (cluster.plans[follower].folder.clone(), tempfile::tempdir().unwrap());
    cluster.kill(follower);
    let copy = std::process::Command::new("cp").arg("-R").arg(folder.join(".")).arg(backup.path()).status();
    assert!(copy.unwrap().success());
    cluster.start(follower);
    cluster.settle();
    cluster[leader].add_vhost("after-backup");

    cluster.kill(follower);
    cluster.plans[follower].folder = backup.path().to_owned();
    cluster.start(follower);
    cluster.settle();
    assert!(cluster[follower].seen().states[0].1.vhosts.contains_key("after-backup"));
}
