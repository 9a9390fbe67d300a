//! What a queue remembers when its only node stops and starts.

use std::time::{Duration, Instant};

use leveret_proto::amqp::{Properties, Value};

use super::{
    calls::{dying_into, persistent, table},
    guest,
};
use crate::harness::{Cluster, eventually};

#[test]
fn delivery_count_holds() {
    let mut cluster = Cluster::start(1);
    let mut client = guest(&cluster["n1"]).connect();
    client.declare("q", dying_into("dead").with("x-queue-type", "quorum").with("x-delivery-limit", 2));
    client.declare("dead", table! {});
    client.put("q", &["poison"]);
    for _ in 0..2 {
        let message = client.get("q").unwrap();
        client.reject(&message, true);
    }
    // Its confirm follows the earlier records to the disk.
    client.put("q", &["later"]);
    cluster["n1"].kill();
    cluster["n1"].start();
    let mut client = guest(&cluster["n1"]).connect();
    let message = client.get("q").unwrap();
    assert_eq!((message.redelivered(), message.header("x-delivery-count")), (true, Some(Value::I64(2))));
    client.reject(&message, true);
    assert_eq!(client.await_message("dead").deaths(), ["q delivery_limit 1"]);
}

#[test]
fn high_priority_overtakes_a_recovered_backlog() {
    let mut cluster = Cluster::start(1);
    let priority = |priority| Properties { priority: Some(priority), ..persistent() };
    let mut client = guest(&cluster["n1"]).connect();
    client.declare("q", table! { "x-max-priority": 5 });
    client.publish(("", "q"), &priority(1), "low");
    client.publish(("", "q"), &priority(3), "middle");
    cluster["n1"].kill();
    cluster["n1"].start();
    let mut client = guest(&cluster["n1"]).connect();
    client.publish(("", "q"), &priority(3), "later");
    client.publish(("", "q"), &priority(200), "high");
    assert_eq!(client.drain("q"), ["high", "middle", "later", "low"]);
}

#[test]
fn message_that_expires_meanwhile_is_dead_lettered() {
    let mut cluster = Cluster::start(1);
    let mut client = guest(&cluster["n1"]).connect();
    client.declare("q", dying_into("dead").with("x-message-ttl", 500));
    client.declare("dead", table! {});
    // Held by a consumer, it cannot expire before the node stops.
    client.consume("q", table! {});
    client.put("q", &["late"]);
    let published = Instant::now();
    cluster["n1"].kill();
    eventually("the message is overdue", || published.elapsed() > Duration::from_millis(500));
    cluster["n1"].start();
    assert_eq!(guest(&cluster["n1"]).connect().await_message("dead").deaths(), ["q expired 1"]);
}
