use std::collections::BTreeSet;

use serde_json::Value;

use super::*;

fn numbered(number: u64) -> (u64, BasicProperties) {
    (
        number,
        with_header("rest", AMQPValue::LongInt(number as i32 % 10))
            .with_message_id(number.to_string().into()),
    )
}

fn browse(node: &Node, options: &[&str]) -> Vec<u64> {
    let output = node.ctl(&[&["browse_queue", "q", "--formatter", "json"], options].concat()).success();
    let id = |message: &Value| message["properties"]["message_id"].as_str().unwrap().parse().unwrap();
    serde_json::from_str::<Vec<Value>>(&output).unwrap().iter().map(id).collect()
}

#[test]
fn browsing_finds_any_part_of_a_queue_on_disk_and_changes_nothing() {
    let mut cluster = Cluster::mirrored();
    cluster["n1"].client().declare("q", &[]);
    publish(&cluster["n1"].client(), ("", "q"), (0..6000).map(numbered));
    cluster["n1"].stop();
    let node = &cluster["n2"];
    assert_eq!(browse(node, &["--offset", "5990"]), Vec::from_iter(5990..6000));
    assert_eq!(
        browse(node, &["--limit", "9000", "--header", "rest=7"]),
        Vec::from_iter((7..6000).step_by(10))
    );
    assert_eq!(browse(node, &["--routing-key", "other"]), [0; 0]);
    assert!(node.api("GET", "queues/%2F/q", "").1["oldest_message_age_ms"].is_u64());
    let all = node.client().drain("q");
    assert!(all.iter().map(number).eq(0..6000) && all.iter().all(|delivery| !delivery.redelivered));
}

#[test]
fn move_takes_what_matches_spreads_it_and_stops_at_a_full_target() {
    let cluster = Cluster::start(1);
    let (node, client) = (&cluster["n1"], cluster["n1"].client());
    ["a", "b"].iter().for_each(|queue| client.declare(queue, &[]));
    // A move that fails must not count as a delivery.
    client.declare("q", &[("x-delivery-limit", AMQPValue::LongInt(0))]);
    client
        .declare("full", &[("x-max-length", AMQPValue::LongInt(3)), ("x-overflow", text("reject-publish"))]);
    publish(&client, ("", "q"), (0..40).map(numbered));
    let holder = node.client();
    let held = holder.channel.basic_get("q", Default::default()).wait().unwrap().unwrap();
    assert!(
        node.ctl(&["move_messages", "q", "a", "--header", "rest=0"])
            .success()
            .contains("Moved 3 messages, and left 1")
    );
    client.expect("a", [10, 20, 30]);
    node.ctl(&["move_messages", "q", "a", "b", "--limit", "4"]).success();
    client.expect("a", [2, 4]);
    client.expect("b", [1, 3]);
    node.ctl(&["move_messages", "q", "full"]).assert_failure(69, "'full' is full");
    client.expect("full", 5..8);
    assert_eq!(number(&held), 0);
    client.expect("q", (8..40).filter(|number| number % 10 != 0));
}

#[test]
fn dead_letters_go_back_even_into_a_window_that_knows_their_keys() {
    let cluster = Cluster::start(1);
    let client = cluster["n1"].client();
    let dying = [("x-dead-letter-exchange", text("")), ("x-dead-letter-routing-key", text("dead"))];
    client.declare("dead", &[]);
    client.declare("q", &[&dying[..], &[("x-message-deduplication", AMQPValue::Boolean(true))]].concat());
    client.bind("q", "amq.direct", "key");
    publish(&client, ("amq.direct", "key"), (0..3).map(numbered));
    publish(&client, ("", "dead"), [numbered(9)]);
    for _ in 0..3 {
        let got = client.channel.basic_get("q", Default::default()).wait().unwrap().unwrap();
        got.reject(Default::default()).wait().unwrap();
    }
    cluster["n1"].await_queue("dead", "gets them", |queue| queue.messages == Some(4));
    assert!(cluster["n1"].ctl(&["redrive_queue", "dead"]).success().contains("Moved 3 messages, and left 1"));
    let back = client.drain("q");
    assert!(
        back.iter().map(number).eq(0..3)
            && back.iter().all(|delivery| delivery.routing_key.as_str() == "key")
    );
    client.expect("dead", [9]);
}

#[test]
fn move_loses_nothing_when_its_node_dies_midway() {
    const COUNT: u64 = 30_000;
    let mut cluster = Cluster::mirrored();
    let client = cluster["n1"].client();
    ["q", "target"].iter().for_each(|queue| client.declare(queue, &[]));
    client.fill("q", 0..COUNT);
    let mut command = leveret(&cluster["n1"].home);
    let _mover = Process::spawn(
        command
            .args(["ctl", "move_messages", "q", "target"])
            .env("LEVERET_DATA_DIR", &cluster["n1"].data_dir),
    );
    cluster["n2"].await_queue("target", "begins to fill", |queue| queue.messages > Some(0));
    cluster["n1"].kill();
    cluster["n2"].ctl(&["move_messages", "q", "target"]).success();
    let found: BTreeSet<_> = cluster["n2"].client().drain("target").iter().map(number).collect();
    assert!(found.into_iter().eq(0..COUNT));
}
