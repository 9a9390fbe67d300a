//! Members that leave, are forgotten, or are lost for good.

use crate::harness::*;

#[test]
fn forgotten_voter_is_replaced_by_a_learner_and_refused_when_it_returns() {
    let mut cluster = Cluster::running(6);
    let gone = (0..6).find(|index| cluster[0].voters().contains(&cluster[*index].id)).unwrap();
    let (id, other) = (cluster[gone].id, (gone + 1) % 6);
    cluster.kill(gone);
    cluster[other].runtime.block_on(cluster[other].metadata.forget(id)).unwrap();
    eventually("the five that are left vote", || {
        cluster.live().all(|node| node.voters().len() == 5 && node.metadata.status().members.len() == 5)
    });
    cluster.start(gone);
    throughout(std::time::Duration::from_secs(2), "it stays out", || {
        !cluster[gone].metadata.has_lease() && cluster[other].metadata.status().members.len() == 5
    });
}

#[test]
fn leaders_leave_one_by_one_until_a_single_node_serves() {
    let mut cluster = Cluster::running(3);
    let mut gone = Vec::new();
    for left in [2, 1] {
        let leads = |node: &Node| node.metadata.status().leader == Some(node.id);
        eventually("a node leads", || cluster.live().any(leads));
        let index = (0..3).find(|index| !gone.contains(index) && leads(&cluster[*index])).unwrap();
        gone.push(index);
        cluster[index].runtime.block_on(cluster[index].metadata.leave()).unwrap();
        cluster.kill(index);
        cluster.live().for_each(|node| node.add_vhost("still serving"));
        assert!(cluster.live().all(|node| node.metadata.state().members.len() == left));
    }
}

#[test]
fn survivors_rebuild_and_the_lost_majority_cannot_undo_it() {
    let mut cluster = Cluster::running(5);
    cluster[0].add_vhost("before");
    let lost = [0, 1, 2].map(|index| cluster[index].id);
    let rebuild = |node: &Node| node.runtime.block_on(node.metadata.rebuild(lost));
    assert!(rebuild(&cluster[4]).unwrap_err().contains("needs no rebuild"));
    (0..3).for_each(|index| cluster.kill(index));
    eventually("the survivors stop", || cluster.live().all(|node| !node.metadata.has_lease()));
    rebuild(&cluster[4]).unwrap();
    cluster[3].add_vhost("after");
    eventually("both have it", || {
        cluster.live().all(|node| node.has_vhost("before") && node.has_vhost("after"))
    });

    (0..3).for_each(|index| cluster.start(index));
    eventually("the lost nodes serve each other", || cluster[0].metadata.has_lease());
    cluster[0].add_vhost("stray");
    cluster[4].add_vhost("later");
    for node in [&cluster[3], &cluster[4]] {
        assert!(node.has_vhost("after") && node.has_vhost("later") && !node.has_vhost("stray"));
        assert_eq!(node.voters().len(), 2);
    }
}
