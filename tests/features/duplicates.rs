use super::*;

fn keyed(number: u64, key: u64) -> (u64, BasicProperties) {
    (number, persistent().with_message_id(key.to_string().into()))
}

const ON: (&str, AMQPValue) = ("x-message-deduplication", AMQPValue::Boolean(true));

#[test]
fn window_outlives_consumption_failover_and_restart() {
    let mut cluster = Cluster::mirrored();
    cluster["n1"].client().declare("q", &[ON]);
    let client = cluster["n3"].client();
    let by_header = with_header("x-deduplication-header", AMQPValue::LongInt(1)).with_message_id("9".into());
    publish(
        &client,
        ("", "q"),
        [keyed(0, 0), keyed(1, 1), keyed(2, 0), (3, by_header), (4, persistent()), (5, persistent())],
    );
    client.expect("q", [0, 1, 4, 5]);
    fail_over(&mut cluster, "q");
    publish(&client, ("", "q"), [keyed(6, 0), keyed(7, 7)]);
    client.expect("q", [7]);
    publish(&client, ("", "q"), [keyed(8, 8)]);
    restart_all(&mut cluster);
    let client = cluster["n2"].client();
    publish(&client, ("", "q"), [keyed(9, 1), keyed(10, 7), keyed(11, 8), keyed(12, 12)]);
    client.expect("q", [8, 12]);
}

#[test]
fn key_counts_while_its_message_is_queued_or_within_the_bounds() {
    let cluster = Cluster::start(1);
    let client = cluster["n1"].client();
    client.declare("small", &[ON, ("x-cache-size", AMQPValue::LongInt(2))]);
    publish(&client, ("", "small"), [keyed(0, 0), keyed(1, 1), keyed(2, 2)]);
    publish(&client, ("", "small"), [keyed(3, 0)]);
    client.expect("small", 0..3);
    publish(&client, ("", "small"), [keyed(4, 2), keyed(5, 0)]);
    client.expect("small", [5]);

    client.declare("brief", &[ON, ("x-cache-ttl", AMQPValue::LongInt(300))]);
    let start = std::time::Instant::now();
    publish(&client, ("", "brief"), [keyed(0, 0)]);
    client.expect("brief", [0]);
    eventually("the key is forgotten", || {
        publish(&client, ("", "brief"), [keyed(1, 0)]);
        client.count("brief").unwrap() == 1
    });
    assert!(start.elapsed().as_millis() >= 300);
}

#[test]
fn nacked_message_leaves_no_key_and_a_duplicate_needs_no_room() {
    let cluster = Cluster::start(1);
    let client = cluster["n1"].client();
    client
        .declare("q", &[ON, ("x-max-length", AMQPValue::LongInt(1)), ("x-overflow", text("reject-publish"))]);
    publish(&client, ("", "q"), [keyed(0, 0), keyed(1, 0)]);
    assert!(client.send("", "q", &[0; 8], keyed(2, 2).1).unwrap().wait().unwrap().is_nack());
    client.expect("q", [0]);
    publish(&client, ("", "q"), [keyed(2, 2)]);
    client.expect("q", [2]);
}
