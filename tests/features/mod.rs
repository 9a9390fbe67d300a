//! Delays, retries, de-duplication, groups, and moving a backlog.

mod backlog;
mod delays;
mod duplicates;
mod groups;

use futures::StreamExt;
use lapin::types::AMQPValue;
use lapin::{BasicProperties, Consumer, message::Delivery};

use crate::harness::*;

fn text(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}

fn with_header(name: &str, value: AMQPValue) -> BasicProperties {
    persistent().with_headers(table(&[(name, value)]))
}

/// Numbered messages, which must all be confirmed.
fn publish(
    client: &Client,
    (exchange, key): (&str, &str),
    messages: impl IntoIterator<Item = (u64, BasicProperties)>,
) {
    let send = |(number, properties): (u64, _)| {
        client.send(exchange, key, &number.to_be_bytes(), properties).unwrap()
    };
    let confirms: Vec<_> = messages.into_iter().map(send).collect();
    assert!(confirms.into_iter().all(|confirm| confirm.wait().unwrap().is_ack()));
}

fn next(consumer: &mut Consumer) -> Delivery {
    consumer.next().wait().unwrap().unwrap()
}

/// Kills the queue's leader, and waits for its new copies.
fn fail_over(cluster: &mut Cluster, queue: &str) {
    let leader = cluster["n3"].await_copies(queue, 2).leader;
    cluster[&leader].kill();
    cluster["n3"].await_queue(queue, "fails over", |now| now.leader != leader && now.has_copies(2));
    cluster[&leader].start();
}

fn restart_all(cluster: &mut Cluster) {
    cluster.kill_all();
    cluster.start_all();
}

#[test]
fn bad_setting_is_refused_by_its_name() {
    let cluster = Cluster::start(1);
    let settings = [
        ("delayed-retry-type", r#""sometimes""#),
        ("delayed-retry-min", "0"),
        ("delayed-retry-max", r#""long""#),
        ("message-deduplication", "1"),
        ("cache-ttl", "-1"),
        ("cache-size", "0"),
        ("group-header", r#""""#),
    ];
    for (key, value) in settings {
        cluster["n1"]
            .ctl(&["set_policy", "p", "", &format!(r#"{{"{key}":{value}}}"#)])
            .assert_failure(69, key);
        let (status, answer) =
            cluster["n1"].api("PUT", "queues/%2F/q", &format!(r#"{{"arguments":{{"x-{key}":{value}}}}}"#));
        assert!(status == 400 && answer["reason"].as_str().unwrap().contains(key), "{answer}");
    }
}
