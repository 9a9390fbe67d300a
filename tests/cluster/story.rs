//! The main job from end to end, as a user of RabbitMQ would do it.

use std::collections::BTreeSet;

use futures::StreamExt;
use lapin::ExchangeKind;
use lapin::options::ExchangeDeclareOptions;
use lapin::types::AMQPValue;

use crate::harness::*;

const QUEUE: &str = "events_#ha#_";
const KEY: &str = "com.shop.order.paid";
const HA: &str = r#"{"ha-mode":"exactly","ha-params":2,"ha-sync-mode":"automatic"}"#;

fn connect(node: &Node) -> Client {
    Client::connect(&node.url_as("name:password", "/path")).unwrap()
}

#[track_caller]
fn await_two_copies(node: &Node, holds: impl Fn(&Queue) -> bool) -> Queue {
    let look = || node.queue_in("/path", QUEUE).filter(|queue| queue.has_copies(2) && holds(queue));
    eventually("the queue has two copies in sync", || look().is_some());
    look().unwrap()
}

#[test]
fn mirrored_queue_survives_its_leader_and_then_the_whole_cluster() {
    let mut cluster = Cluster::start(3);
    let commands: [&[&str]; 5] = [
        &["add_vhost", "/path"],
        &["add_user", "name", "password"],
        &["set_permissions", "-p", "/path", "name", ".*", ".*", ".*"],
        &["set_policy", "ha-two", ".*_#ha#_", HA, "-p", "/path"],
        &["set_policy", "ha-cluster-2", "^#cluster#_", HA, "-p", "/path"],
    ];
    for (command, node) in commands.iter().zip(cluster.nodes.iter().cycle()) {
        node.ctl(command).success();
    }

    let owner = connect(&cluster["n1"]);
    let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
    owner.channel.exchange_declare("shop", ExchangeKind::Topic, durable, table(&[])).wait().unwrap();
    let arguments = [("x-max-priority", AMQPValue::LongInt(10)), ("x-expires", AMQPValue::LongInt(600_000))];
    owner.declare(QUEUE, &arguments);
    owner.bind(QUEUE, "shop", "com.shop.#");
    let before = cluster["n2"].queue_in("/path", QUEUE).unwrap();
    assert!(before.leader == "n1" && before.has_copies(2), "{before:?}");

    let reader = connect(&cluster["n3"]);
    reader.channel.basic_qos(10, Default::default()).wait().unwrap();
    let mut consumer = reader.consume(QUEUE);
    let load = Load::through(connect(&cluster["n2"]), "shop", KEY, 1024);
    let (mut seen, mut unflagged) = (BTreeSet::new(), BTreeSet::new());
    let mut take = || {
        let delivery = consumer.next().wait().expect("the consumer was cancelled").unwrap();
        assert!(delivery.redelivered || unflagged.insert(number(&delivery)), "a repeat lacks its flag");
        delivery.ack(Default::default()).wait().unwrap();
        seen.insert(number(&delivery));
        seen.len()
    };
    while take() < 30 {}

    cluster["n1"].kill();
    load.await_progress();
    let after = await_two_copies(&cluster["n2"], |queue| !queue.is_on("n1"));
    assert_eq!(after.leader, before.mirrors[0]);
    cluster[&after.leader].await_log("mirror is in sync");
    cluster["n1"].start();
    let tally = load.finish_unharmed();
    while take() < tally.acked.len() {}
    assert_eq!(seen, tally.acked);
    reader.connection.close(200, "").wait().unwrap();
    await_two_copies(&cluster["n1"], |queue| queue.messages == Some(0));

    let writer = connect(&cluster["n1"]);
    writer.publish("shop", KEY, 1..100, 64);
    writer.publish("shop", "org.other", 500..510, 64);
    let urgent = writer.send("shop", "com.shop", &0u64.to_be_bytes(), persistent().with_priority(9));
    assert!(urgent.unwrap().wait().unwrap().is_ack());
    cluster.kill_all();
    cluster.start_all();
    await_two_copies(&cluster["n3"], |_| true);
    let policies = cluster["n2"].ctl(&["list_policies", "-p", "/path", "-s"]).success();
    assert_eq!(policies.lines().count(), 2, "{policies}");
    let client = connect(&cluster["n2"]);
    client.declare(QUEUE, &arguments);
    client.publish("shop", KEY, 100..110, 64);
    client.expect(QUEUE, 0..110);
}
