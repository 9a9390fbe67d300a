use std::time::{Duration, Instant};

use lapin::options::{BasicNackOptions, BasicRejectOptions};

use super::*;

fn prepare(node: &Node) -> Client {
    let client = node.client();
    client.declare_delayed(&[("x-delayed-type", text("topic"))]).unwrap();
    client.declare("q", &[]);
    client
}

fn after(ms: u64) -> BasicProperties {
    with_header("x-delay", AMQPValue::LongLongInt(ms as i64))
}

#[test]
fn delayed_messages_come_when_due_in_order_and_by_the_bindings_of_that_time() {
    let cluster = Cluster::start(1);
    let refusal = cluster["n1"].client().declare_delayed(&[]).unwrap_err();
    assert!(refusal.to_string().contains("x-delayed-type"), "{refusal}");
    let (client, start) = (prepare(&cluster["n1"]), Instant::now());
    let delays = [3_600_000, 9300, 3000, 3000, 3000, 2000];
    publish(&client, ("later", "a.b"), (0..).zip(delays.map(after)));
    client.bind("q", "later", "a.*");
    publish(&client, ("later", "a.c"), [(9, persistent())]);
    let mut consumer = client.consume("q");
    assert_eq!(number(&next(&mut consumer)), 9);
    for expected in [5, 2, 3, 4, 1] {
        let (delivery, delay) = (next(&mut consumer), delays[expected]);
        assert!(number(&delivery) == expected as u64 && start.elapsed() >= Duration::from_millis(delay));
        let headers = delivery.properties.headers().clone().unwrap();
        assert_eq!(headers.inner()["x-delay"], AMQPValue::LongLongInt(-(delay as i64)));
    }
    eventually("one waits", || {
        cluster["n1"].api("GET", "exchanges/%2F/later", "").1["messages_delayed"] == 1
    });
    client.channel.exchange_delete("later", Default::default()).wait().unwrap();
    assert_eq!(cluster["n1"].api("GET", "cluster", "").1["queues"], 1);
}

#[test]
fn full_target_holds_up_no_other_and_gets_its_messages_later() {
    let cluster = Cluster::start(1);
    let client = prepare(&cluster["n1"]);
    client
        .declare("full", &[("x-max-length", AMQPValue::LongInt(1)), ("x-overflow", text("reject-publish"))]);
    client.fill("full", 9..10);
    ["q", "full"].iter().for_each(|queue| client.bind(queue, "later", "#"));
    publish(&client, ("later", ""), [(0, after(1))]);
    cluster["n1"].await_queue("q", "gets the first", |queue| queue.messages == Some(1));
    client.channel.queue_unbind("full", "later", "#", table(&[])).wait().unwrap();
    publish(&client, ("later", ""), [(1, after(1))]);
    cluster["n1"].await_queue("q", "gets the second", |queue| queue.messages == Some(2));
    let got = client.channel.basic_get("full", Default::default()).wait().unwrap().unwrap();
    got.ack(Default::default()).wait().unwrap();
    eventually("it gets the first too", || client.count("full").unwrap() == 1);
    client.expect("full", [0]);
    client.expect("q", [0, 1]);
}

#[test]
fn waiting_messages_survive_the_loss_of_their_node_and_a_restart() {
    let mut cluster = Cluster::mirrored();
    let client = prepare(&cluster["n3"]);
    client.bind("q", "later", "#");
    publish(&client, ("later", ""), (0..50).map(|number| (number, after(12_000))));
    let leader =
        cluster["n3"].api("GET", "exchanges/%2F/later", "").1["delay_nodes"][0].as_str().unwrap().to_owned();
    cluster[&leader].kill();
    cluster[&leader].wipe();
    cluster[&leader].start();
    eventually("all copies are back", || cluster["n3"].api("GET", "cluster", "").1["short_of_copies"] == 0);
    restart_all(&mut cluster);
    cluster["n1"].await_queue("q", "gets them", |queue| queue.messages >= Some(50));
    cluster["n1"].client().expect("q", 0..50);
}

#[test]
fn retries_back_off_across_a_failover_and_end_as_dead_letters() {
    let mut cluster = Cluster::start(3);
    let retry = r#""delayed-retry-type":"failed","delayed-retry-min":1000,"delayed-retry-max":1500,"delivery-limit":3"#;
    let rest =
        r#""ha-mode":"exactly","ha-params":2,"dead-letter-exchange":"","dead-letter-routing-key":"dead""#;
    cluster["n1"].set_policy("p", "^q", &format!("{{{retry},{rest}}}"));
    cluster["n1"].client().declare("q", &[]);
    let client = cluster["n3"].client();
    client.declare("dead", &[]);
    client.fill("q", 0..1);
    let mut consumer = client.consume("q");
    let reject = |delivery: Delivery| delivery.reject(BasicRejectOptions { requeue: true }).wait().unwrap();
    let (first, start) = (next(&mut consumer), Instant::now());
    reject(first);
    let second = next(&mut consumer);
    assert!(start.elapsed() >= Duration::from_millis(1000));
    // This type of retry does not delay a nack, so a later message cannot overtake it.
    second.nack(BasicNackOptions { requeue: true, multiple: false }).wait().unwrap();
    client.fill("q", 1..2);
    let (third, other, start) = (next(&mut consumer), next(&mut consumer), Instant::now());
    assert_eq!((number(&third), number(&other)), (0, 1));
    reject(third);
    client.fill("q", 2..3);
    cluster["n1"].kill();
    let last = std::iter::repeat_with(|| next(&mut consumer)).find(|delivery| number(delivery) == 0).unwrap();
    assert!(start.elapsed() >= Duration::from_millis(1500));
    reject(last);
    cluster["n3"].await_queue("dead", "gets it", |queue| queue.messages == Some(1));
}
