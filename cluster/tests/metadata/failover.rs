use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use leveret_cluster::metadata::Error;

use crate::harness::{Cluster, add_vhost, block, eventually, throughout};

/// Raft's own timers need 1.4 s from the last heartbeat, which is at most 0.45 s old.
const SOONER_THAN_AN_ELECTION: Duration = Duration::from_millis(900);

fn time_until_down(cluster: &Cluster, victim: leveret_proto::NodeId, since: Instant) -> Duration {
    let survivors = || cluster.live().filter(|node| node.id != victim);
    eventually("the survivors see it down", || survivors().all(|node| !node.sees_up(victim)));
    let elapsed = since.elapsed();
    println!("down after {elapsed:?}");
    elapsed
}

#[test]
fn killed_node_is_down_without_waiting_for_a_timer_even_if_it_led() {
    let mut cluster = Cluster::running(3);
    for role in [0, 1, 0, 2, 0, 0] {
        let index = cluster.roles()[role];
        let (victim, start) = (cluster[index].id, Instant::now());
        cluster.kill(index);
        assert!(time_until_down(&cluster, victim, start) < SOONER_THAN_AN_ELECTION);
        assert!(cluster.live().all(|node| node.metadata.has_lease()));
        let successor = cluster.roles()[0];
        cluster.start(index);
        throughout(Duration::from_millis(150), "the return deposes nobody", || {
            cluster[successor].metadata.status().leader == Some(cluster[successor].id)
        });
        cluster.settle();
    }
}

#[test]
fn frozen_node_is_down_within_two_seconds_and_blames_nobody_when_it_thaws() {
    for role in [0, 1] {
        let cluster = Cluster::running(3);
        let victim = &cluster[cluster.roles()[role]];
        let thaw = victim.freeze();
        assert!(time_until_down(&cluster, victim.id, Instant::now()) < Duration::from_secs(2));
        eventually("its lease has ended", || !victim.metadata.has_lease());
        drop(thaw);
        cluster.settle();
        victim.add_vhost("after");
        assert!(cluster.live().all(|node| node.id == victim.id || !victim.ever_saw_down(node.id)));
    }
}

#[test]
fn metadata_goes_on_while_workers_are_busy_but_not_once_they_hang() {
    let cluster = Cluster::running(3);
    let [leader, second, _] = cluster.roles().map(|index| &cluster[index]);
    let busy = block(&leader.runtime);
    second.add_vhost("meanwhile");
    assert!(leader.has_vhost("meanwhile") && second.sees_up(leader.id));

    eventually("the others see it down", || !second.sees_up(leader.id));
    drop(busy);
    cluster.settle();
    leader.add_vhost("after");
}

#[test]
fn majority_keeps_its_lease_when_the_leader_is_cut_off() {
    let cluster = Cluster::proxied();
    let [leader, second, third] = cluster.roles();
    cluster.proxies_of(leader).for_each(|proxy| proxy.set_silent(true));
    throughout(Duration::from_millis(2500), "the majority routes", || {
        cluster[second].metadata.has_lease() && cluster[third].metadata.has_lease()
    });
    assert!(!cluster[second].sees_up(cluster[leader].id) && !cluster[leader].metadata.has_lease());
    assert!(cluster[leader].seen().links.is_empty(), "silent links break");

    cluster.proxies_of(leader).for_each(|proxy| proxy.set_silent(false));
    cluster.settle();
    assert!(!cluster[second].ever_saw_down(cluster[third].id));
}

#[test]
fn node_without_a_majority_loses_its_lease_and_regains_it() {
    let mut cluster = Cluster::running(3);
    let [leader, second, third] = cluster.roles();
    cluster.kill(second);
    cluster.kill(third);
    let start = Instant::now();
    let alone = &cluster[leader];
    eventually("the lease ends", || !alone.metadata.has_lease());
    assert!(start.elapsed() < Duration::from_millis(2500));
    assert!(matches!(
        alone.runtime.block_on(alone.metadata.propose(add_vhost("v"))),
        Err(Error::Unavailable)
    ));
    cluster.start(second);
    cluster.settle();
}

#[test]
fn clean_stop_hands_over_and_nobody_waits_for_its_lease() {
    let cluster = Cluster::running(3);
    let [leader, second, third] = cluster.roles().map(|index| &cluster[index]);
    let start = Instant::now();
    leader.runtime.block_on(leader.metadata.shutdown());
    assert!(!leader.sees_up(leader.id));
    second.add_vhost("after");
    second.runtime.block_on(second.metadata.shutdown());
    third.runtime.block_on(third.metadata.shutdown());
    assert!(start.elapsed() < Duration::from_millis(1500));
    assert!(third.sees_up(second.id), "without a majority to remain, nothing is committed");
}

#[test]
fn straggler_is_marked_down_only_after_a_few_seconds() {
    let mut cluster = Cluster::running(3);
    // The last to die has no majority left to mark it down.
    let straggler = cluster[2].id;
    (0..3).for_each(|index| cluster.kill(index));
    (0..2).for_each(|index| cluster.start(index));
    let start = Instant::now();
    cluster.settle();
    assert!(time_until_down(&cluster, straggler, start) > Duration::from_millis(2500));
}

#[test]
fn busy_processors_cause_no_failover() {
    let cluster = Cluster::running(3);
    let (stop, start) = (AtomicBool::new(false), Instant::now());
    let outcome = std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                while !stop.load(Ordering::Relaxed) {
                    std::hint::spin_loop()
                }
            });
        }
        let mut outcome = Ok(());
        while outcome.is_ok() && start.elapsed() < Duration::from_secs(2) {
            outcome = cluster[0].runtime.block_on(cluster[0].metadata.change(add_vhost("v")));
        }
        stop.store(true, Ordering::Relaxed);
        outcome
    });
    outcome.unwrap();
    assert!(cluster.live().all(|node| !cluster[0].ever_saw_down(node.id)));
}
