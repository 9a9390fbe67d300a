//! Frozen nodes, cut links, full queues and large syncs.

use std::time::Duration;

use lapin::types::AMQPValue;

use super::{await_all_copies, sized};
use crate::harness::*;

#[test]
fn confirms_and_declares_resume_while_a_mirror_or_a_bystander_is_frozen() {
    let mut cluster = Cluster::mirrored();
    let client = cluster["n1"].client();
    client.declare("q", &[]);
    let load = Load::start(cluster["n1"].client(), "q");
    for role in ["mirror", "bystander"] {
        let queue = cluster["n1"].await_copies("q", 2);
        let node = ["n2", "n3"].into_iter().find(|node| queue.is_on(node) == (role == "mirror")).unwrap();
        cluster[node].freeze();
        let start = std::time::Instant::now();
        client.declare(role, &[]);
        client.fill(role, 0..1);
        load.await_progress();
        println!("a frozen {role} held clients up for {:?} at most", start.elapsed());
        cluster[node].thaw();
        cluster[node].await_ready();
    }
    load.finish_unharmed().verify(&client, "q");
}

#[test]
fn cut_between_leader_and_mirror_has_one_stable_outcome() {
    let mut cluster = Cluster::plan(3);
    let proxies = [("n1", "n2"), ("n2", "n1")].map(|(from, to)| Proxy::between(&mut cluster, from, to));
    cluster.start_all();
    cluster["n3"].set_policy("ha", "", r#"{"ha-mode":"nodes","ha-params":["n1","n2"]}"#);
    cluster["n1"].client().declare("q", &[]);
    cluster["n3"].set_policy("ha", "", TWO_COPIES);
    let load = Load::start(cluster["n3"].client(), "q");
    proxies.iter().for_each(Proxy::cut);
    let settled =
        cluster["n3"].await_queue("q", "moves to n3", |queue| queue.has_copies(2) && queue.is_on("n3"));
    throughout(Duration::from_secs(sized(6, 60)), "the copies stay where they are", || {
        cluster["n3"]
            .queue("q")
            .is_some_and(|now| now.leader == settled.leader && now.synced == settled.synced)
    });
    load.await_progress();
    proxies.iter().for_each(Proxy::heal);
    cluster.nodes.iter_mut().for_each(Node::await_ready);
    load.finish_unharmed().verify(&cluster["n2"].client(), "q");
}

#[test]
#[cfg(target_os = "linux")]
fn full_queue_nacks_and_its_mirror_does_not_grow() {
    let cluster = Cluster::mirrored();
    let client = cluster["n1"].client();
    let overflow = AMQPValue::LongString("reject-publish".into());
    client.declare("q", &[("x-max-length", AMQPValue::LongInt(10)), ("x-overflow", overflow)]);
    client.fill("q", 0..10);
    let mirror = &cluster[&cluster["n1"].queue("q").unwrap().mirrors[0]];
    let memory_kib = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", mirror.pid())).unwrap();
        status
            .split_whitespace()
            .skip_while(|word| *word != "RssAnon:")
            .nth(1)
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    let before = memory_kib();
    for _ in 0..sized(20, 1000) {
        let sent: Vec<_> = (0..100).map(|_| client.send_number("", "q", 99, 32 << 10).unwrap()).collect();
        assert!(sent.into_iter().all(|confirm| confirm.wait().unwrap().is_nack()));
    }
    assert!(memory_kib() < before + (16 << 10), "from {before} to {} KiB", memory_kib());
    client.expect("q", 0..10);
}

#[test]
fn many_queues_sync_to_a_new_node_under_load_with_no_false_failover() {
    let mut cluster = Cluster::plan(4);
    cluster.list_peers(3);
    cluster.nodes[..3].iter_mut().for_each(Node::spawn);
    cluster.nodes[..3].iter_mut().for_each(Node::await_ready);
    cluster["n1"].set_policy("ha", "", r#"{"ha-mode":"nodes","ha-params":["n1","n4"]}"#);
    let (client, queues) = (cluster["n1"].client(), sized(70, 7000));
    for index in 0..queues {
        client.declare(&format!("q{index}"), &[]);
        client.publish("", &format!("q{index}"), 0..3, 128 << 10);
    }
    client.declare("busy", &[]);
    let load = Load::start(cluster["n2"].client(), "busy");
    cluster["n4"].start();
    await_all_copies(&cluster["n2"], queues as usize + 1);
    let tally = load.finish_unharmed();
    assert!(cluster.nodes.iter().all(|node| !node.log().contains("is down")), "a node was taken for dead");
    cluster["n1"].kill();
    let client = cluster["n4"].client();
    tally.verify(&client, "busy");
    (0..queues).for_each(|index| client.expect(&format!("q{index}"), 0..3));
}
