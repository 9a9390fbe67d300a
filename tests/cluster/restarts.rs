//! Nodes that die, and what becomes of their queues.

use futures::StreamExt;
use lapin::ExchangeKind;
use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};

use super::{await_all_copies, sized};
use crate::harness::*;

#[test]
fn many_queues_and_bindings_work_after_each_kind_of_restart() {
    let mut cluster = Cluster::mirrored();
    let queues: Vec<_> = (0..sized(20, 200)).map(|index| format!("q{index}")).collect();
    let clients: Vec<_> = cluster.nodes.iter().map(Node::client).collect();
    for (queue, client) in queues.iter().zip(clients.iter().cycle()) {
        client.declare(queue, &[]);
        client.bind(queue, "amq.direct", "all");
    }
    let mut sent = 0;
    let mut check = |cluster: &Cluster| {
        await_all_copies(&cluster["n1"], queues.len());
        for node in &cluster.nodes {
            node.client().publish("amq.direct", "all", sent..sent + 1, 64);
            sent += 1;
        }
    };
    cluster["n2"].kill();
    cluster["n2"].start();
    check(&cluster);
    for node in cluster.names() {
        cluster[&node].stop();
        cluster[&node].start();
        check(&cluster);
    }
    cluster.kill_all();
    cluster.start_all();
    check(&cluster);
    let clients: Vec<_> = cluster.nodes.iter().map(Node::client).collect();
    queues
        .iter()
        .zip(clients.iter().cycle().skip(1))
        .for_each(|(queue, client)| client.expect(queue, 0..sent));
}

#[test]
fn queues_of_a_node_that_is_gone_keep_their_backlogs_and_get_new_mirrors() {
    let mut cluster = Cluster::mirrored();
    let (client, backlog) = (cluster["n1"].client(), sized(200, 10_000));
    let queues: Vec<_> = (0..10).map(|index| format!("q{index}")).collect();
    for queue in &queues {
        client.declare(queue, &[]);
        client.bind(queue, "amq.fanout", "");
    }
    client.publish("amq.fanout", "", 0..backlog, 64);
    cluster["n1"].kill();
    let client = cluster["n2"].client();
    for queue in &queues {
        let moved = |queue: &Queue| queue.has_copies(2) && !queue.is_on("n1");
        assert_eq!(cluster["n2"].await_queue(queue, "has left n1", moved).messages, Some(backlog));
        client.expect(queue, 0..backlog);
    }
}

/// An auto-delete queue and exchange, both named `name`, and a consumer.
fn subscribe(node: &Node, name: &str) -> lapin::Result<(Client, lapin::Consumer)> {
    let client = node.client();
    let exchange = ExchangeDeclareOptions { auto_delete: true, ..Default::default() };
    client.channel.exchange_declare(name, ExchangeKind::Fanout, exchange, table(&[])).wait()?;
    let queue = QueueDeclareOptions { auto_delete: true, ..Default::default() };
    client.channel.queue_declare(name, queue, table(&[])).wait()?;
    client.channel.queue_bind(name, name, "", Default::default(), table(&[])).wait()?;
    let consumer = client.channel.basic_consume(name, "", Default::default(), table(&[])).wait()?;
    Ok((client, consumer))
}

#[test]
fn transient_queue_redeclared_elsewhere_is_spared_by_the_clean_up() {
    let mut cluster = Cluster::start(3);
    let declare = |node: &Node, name: &str| {
        let client = node.client();
        client.channel.queue_declare(name, Default::default(), table(&[])).wait()?;
        client.bind(name, "amq.fanout", "");
        lapin::Result::Ok(())
    };
    declare(&cluster["n1"], "q").unwrap();
    declare(&cluster["n1"], "abandoned").unwrap();
    cluster["n1"].kill();
    eventually("the queue is declared anew", || declare(&cluster["n2"], "q").is_ok());
    eventually("the clean-up has run", || cluster["n3"].api("GET", "queues/%2F/abandoned", "").0 == 404);
    cluster["n1"].start();
    cluster["n1"].client().publish("amq.fanout", "", 0..5, 64);
    cluster["n3"].client().expect("q", 0..5);
}

#[test]
fn auto_delete_client_that_reconnects_elsewhere_gets_messages_or_an_error() {
    let mut cluster = Cluster::start(3);
    cluster["n1"].set_policy("ha", "mirrored", TWO_COPIES);
    let names = ["plain", "mirrored"];
    let _before = names.map(|name| subscribe(&cluster["n1"], name).unwrap());
    cluster["n1"].kill();
    let mut after = names.map(|name| subscribe(&cluster["n2"], name).ok());
    cluster["n1"].start();
    for (name, subscription) in names.iter().zip(&mut after) {
        // Each refusal or cancel is answered by subscribing again. Silence runs into the limit of `wait`.
        eventually("a message arrives", || {
            let subscription = subscription.take().or_else(|| subscribe(&cluster["n2"], name).ok());
            let Some((_client, mut consumer)) = subscription else { return false };
            let _ = cluster["n3"].client().send_number(name, "", 7, 8).map(Wait::wait);
            matches!(consumer.next().wait(), Some(Ok(delivery)) if number(&delivery) == 7)
        });
    }
}

#[test]
fn each_publish_is_answered_once_across_two_quick_failovers() {
    let mut cluster = Cluster::start(5);
    cluster["n1"].set_policy("ha", "", r#"{"ha-mode":"nodes","ha-params":["n1","n2","n3"]}"#);
    cluster["n1"].client().declare("q", &[]);
    let load = Load::start(cluster["n5"].client(), "q");
    // The frozen mirror misses the tail that the other two have.
    cluster["n2"].freeze();
    cluster["n1"].await_queue("q", "has a tail", |queue| queue.messages > Some(load.acks()));
    cluster["n1"].kill();
    cluster["n2"].thaw();
    let second = cluster["n5"].await_queue("q", "has left n1", |queue| queue.leader != "n1").leader;
    cluster[&second].kill();
    for node in ["n1", &second] {
        cluster[node].start();
    }
    let tally = load.finish_unharmed();
    cluster["n5"].await_copies("q", 3);
    // The count must not depend on which copy leads.
    for node in ["n1", "n2", "n3"] {
        let leader = cluster["n5"].await_copies("q", 3).leader;
        assert_eq!(cluster[node].client().count("q"), Ok(tally.sent as u32), "led by {leader}");
        cluster[&leader].kill();
        cluster[&leader].start();
    }
    tally.verify(&cluster["n4"].client(), "q");
}

#[test]
fn mirror_that_returns_with_an_empty_disk_does_not_count_as_in_sync() {
    let mut cluster = Cluster::start(3);
    let policy = r#"{"ha-mode":"nodes","ha-params":["n1","n2"],"ha-sync-mode":"manual"}"#;
    cluster["n1"].set_policy("ha", "", policy);
    let client = cluster["n1"].client();
    client.declare("q", &[]);
    client.fill("q", 0..50);
    cluster["n2"].kill();
    cluster["n2"].wipe();
    cluster["n2"].start();
    let queue = cluster["n3"].await_queue("q", "is mirrored again", |queue| queue.is_on("n2"));
    assert!(queue.synced.is_empty(), "{queue:?}");
    cluster["n1"].kill();
    cluster["n3"].await_log("queue is down until its leader returns");
    cluster["n1"].start();
    cluster["n2"].client().expect("q", 0..50);
}

#[test]
fn new_messages_are_not_taken_for_those_settled_before_a_crash() {
    let mut cluster = Cluster::mirrored();
    let client = cluster["n1"].client();
    client.declare("q", &[]);
    // Transient messages never reach the disk, so their acks run ahead of all that is there.
    client.fill("q", 0..1);
    for number in 1..100u64 {
        client.send("", "q", &number.to_be_bytes(), Default::default()).unwrap().wait().unwrap();
    }
    client.expect("q", 0..100);
    client.fill("q", 100..101);
    cluster.kill_all();
    cluster.start_all();
    cluster["n2"].client().fill("q", 101..300);
    cluster.kill_all();
    cluster.start_all();
    cluster["n3"].client().expect("q", 100..300);
}
