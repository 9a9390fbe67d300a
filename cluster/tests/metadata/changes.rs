use std::time::{Duration, Instant};

use futures::future::join_all;
use leveret_cluster::metadata::Error;
use leveret_cluster::metadata::state::Command;

use crate::harness::{Cluster, Node, add_vhost, eventually, logged};

fn delete_vhost(name: &str) -> Command {
    Command::DeleteVhost { name: name.into() }
}

/// Enough entries that the log is purged, in a snapshot of several pieces.
fn outgrow_the_log(node: &Node) -> Vec<Result<(), Error>> {
    let proposals = |round| (0..500).map(move |index| add_vhost(&format!("v{round}-{index}")));
    let round = |round| join_all(proposals(round).map(|command| node.metadata.propose(command)));
    (0..13).flat_map(|number| node.runtime.block_on(round(number))).collect()
}

#[test]
fn change_through_any_node_is_on_all_when_it_returns() {
    let cluster = Cluster::running(3);
    for round in 0..90 {
        let name = format!("v{round}");
        cluster[round % 3].add_vhost(&name);
        assert!(cluster.live().all(|node| node.has_vhost(&name)));
    }
}

#[test]
fn refusal_reaches_the_proposer() {
    let cluster = Cluster::running(3);
    for node in cluster.live() {
        let outcome = node.runtime.block_on(node.metadata.change(delete_vhost("missing")));
        assert!(matches!(outcome, Err(Error::Refused(_))));
    }
}

#[test]
fn barrier_outlasts_the_lease_of_a_node_that_has_not_applied() {
    let cluster = Cluster::running(3);
    let [_, proposer, frozen] = cluster.roles().map(|index| &cluster[index]);
    let thaw = frozen.freeze();
    proposer.runtime.block_on(proposer.metadata.propose(add_vhost("new"))).unwrap();
    proposer.runtime.block_on(proposer.metadata.barrier());
    assert!(!frozen.metadata.has_lease() && !frozen.has_vhost("new"));

    drop(thaw);
    eventually("the node routes again", || frozen.metadata.has_lease());
    assert!(frozen.has_vhost("new"));
}

#[test]
fn change_outlasts_the_lease_of_a_node_that_is_cut_off() {
    let cluster = Cluster::proxied();
    let [leader, follower, _] = cluster.roles();
    cluster.proxies_of(leader).for_each(|proxy| proxy.set_silent(true));
    cluster[follower].add_vhost("new");
    assert!(!cluster[leader].metadata.has_lease());
}

#[test]
fn change_after_a_node_is_declared_down_outlasts_its_lease() {
    for role in [0, 2] {
        let cluster = Cluster::running(3);
        let [proposer, frozen] = [1, role].map(|role| &cluster[cluster.roles()[role]]);
        let (_thaw, start) = (frozen.freeze(), std::time::Instant::now());
        eventually("the node is down", || !proposer.metadata.state().is_up(frozen.id));
        proposer.add_vhost("new");
        assert!(!frozen.metadata.has_lease());
        println!("the change was done {:?} after the freeze", start.elapsed());
    }
}

#[test]
fn retries_across_broken_connections_and_elections_apply_once() {
    let mut cluster = Cluster::proxied();
    let [leader, follower, _] = cluster.roles();
    let metadata = cluster[follower].metadata.clone();
    // A second deletion would be refused, and a late second creation would leave the vhost behind.
    let churn = cluster[follower].runtime.spawn(async move {
        let metadata = &metadata;
        let client = |client| async move {
            for round in 0..40 {
                let name = format!("v{client}-{round}");
                metadata.propose(add_vhost(&name)).await.unwrap();
                metadata.propose(delete_vhost(&name)).await.unwrap();
            }
        };
        join_all((0..20).map(client)).await;
    });
    for step in 1..=4 {
        eventually("proposals flow", || cluster[follower].seen().states.len() > step * 12);
        cluster.proxies_of(follower).for_each(|proxy| proxy.reset());
    }
    cluster.kill(leader);
    cluster[follower].runtime.block_on(churn).unwrap();
    cluster[follower].add_vhost("last");
    assert_eq!(cluster[follower].metadata.state().vhosts.len(), 2);
}

#[test]
fn node_that_missed_purged_entries_catches_up_from_a_snapshot() {
    let mut cluster = Cluster::running(3);
    let [leader, follower, absent] = cluster.roles();
    cluster.kill(absent);
    assert!(outgrow_the_log(&cluster[leader]).iter().all(Result::is_ok));
    // The leader may put off its purge for a peer that it is calling; the other follower does not.
    eventually("it has a snapshot", || cluster.plans[follower].folder.join("metadata/snapshot").exists());
    cluster.kill(leader);
    cluster.start(absent);
    cluster.settle();
    cluster.start(leader);
    cluster.settle();
    assert_eq!(cluster[absent].metadata.state().vhosts.len(), 6501);
    assert!(logged("from a snapshot"));

    (0..3).for_each(|index| cluster.kill(index));
    assert!(cluster.start_all().live().all(|node| node.metadata.state().vhosts.len() == 6501));
}

#[test]
fn storage_failure_stops_the_node_and_names_the_file() {
    let cluster = Cluster::running(3);
    let [leader, _, broken] = cluster.roles();
    std::fs::create_dir(cluster.plans[broken].folder.join("metadata/snapshot.new")).unwrap();
    assert!(outgrow_the_log(&cluster[leader]).iter().all(Result::is_ok));
    let (leader, broken) = (&cluster[leader], &cluster[broken]);
    eventually("the node is marked down", || !leader.sees_up(broken.id));
    assert!(broken.runtime.block_on(broken.metadata.failed()).contains("metadata/snapshot"));
    assert!(!broken.metadata.has_lease());
}

/// Run with `--release -- --ignored --nocapture`.
#[test]
#[ignore = "a measurement"]
fn measure_start_change_and_idle_cost() {
    for size in [1, 3] {
        let start = Instant::now();
        let cluster = Cluster::running(size);
        println!("{size} nodes: ready in {:?}", start.elapsed());
        for node in cluster.live() {
            let (metadata, id) = (node.metadata.clone(), node.id);
            let timed = node.runtime.spawn(async move {
                let mut times = Vec::new();
                for round in 0..1000 {
                    let start = Instant::now();
                    metadata.change(add_vhost(&format!("{id}-{round}"))).await.unwrap();
                    times.push(start.elapsed());
                }
                times.sort();
                times
            });
            let times = node.runtime.block_on(timed).unwrap();
            let leads = node.metadata.status().leader == Some(id);
            println!("  change (Raft leader: {leads}): median {:?}, p99 {:?}", times[500], times[990]);
        }
        let processor = || rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
        let (before, period) = (processor(), Duration::from_secs(10));
        std::thread::sleep(period);
        let used = Duration::try_from(processor() - before).unwrap();
        println!("  idle: {:.2}% of a core per node", 100.0 * used.div_duration_f64(period) / size as f64);
    }
}
