use lapin::ExchangeKind;
use lapin::options::BasicNackOptions;

use super::*;

fn grouped(number: u64, group: &str) -> (u64, BasicProperties) {
    (number, with_header("customer", text(group)))
}

fn get(client: &Client) -> Option<Delivery> {
    client.channel.basic_get("q", Default::default()).wait().unwrap().map(|got| got.delivery)
}

#[test]
fn group_goes_out_one_at_a_time_through_a_requeue_a_failover_and_a_dead_consumer() {
    let mut cluster = Cluster::mirrored();
    cluster["n1"].client().declare("q", &[("x-group-header", text("customer"))]);
    let (first, second) = (cluster["n3"].client(), cluster["n3"].client());
    publish(&first, ("", "q"), (0..3000).map(|number| grouped(number, "huge")));
    publish(&first, ("", "q"), [grouped(3000, "small"), grouped(3001, "small"), (3002, persistent())]);
    let held = [&first, &second, &second].map(|client| get(client).unwrap());
    assert_eq!(held.each_ref().map(number), [0, 3000, 3002]);
    assert!(get(&second).is_none() && second.count("q").unwrap() == 3000);

    held[0].nack(BasicNackOptions { requeue: true, multiple: false }).wait().unwrap();
    assert_eq!(number(&get(&first).unwrap()), 0);
    fail_over(&mut cluster, "q");
    assert!(get(&second).is_none());
    held[1].ack(Default::default()).wait().unwrap();
    assert_eq!(number(&get(&second).unwrap()), 3001);

    first.connection.close(200, "").wait().unwrap();
    let mut consumer = second.consume("q");
    for expected in 0..3000 {
        let delivery = next(&mut consumer);
        assert_eq!(number(&delivery), expected);
        delivery.ack(Default::default()).wait().unwrap();
    }
}

#[test]
fn length_limit_and_purge_count_the_messages_behind_a_stuck_group() {
    let cluster = Cluster::start(1);
    let client = cluster["n1"].client();
    client.declare("q", &[("x-group-header", text("customer")), ("x-max-length", AMQPValue::LongInt(3))]);
    publish(&client, ("", "q"), [grouped(0, "a")]);
    let mut consumer = client.consume("q");
    let stuck = next(&mut consumer);
    (1..10).for_each(|number| publish(&client, ("", "q"), [grouped(number, "a")]));
    assert_eq!(client.count("q").unwrap(), 3);
    stuck.ack(Default::default()).wait().unwrap();
    assert_eq!(number(&next(&mut consumer)), 7);
    assert_eq!(client.channel.queue_purge("q", Default::default()).wait().unwrap(), 2);
}

#[test]
fn consistent_hash_follows_the_weights_and_moves_only_the_keys_of_a_new_queue() {
    let cluster = Cluster::start(1);
    let client = cluster["n1"].client();
    let kind = ExchangeKind::Custom("x-consistent-hash".into());
    client
        .channel
        .exchange_declare("hash", kind, Default::default(), table(&[("hash-header", text("customer"))]))
        .wait()
        .unwrap();
    let spread = |queues: &[&str]| -> Vec<Vec<u64>> {
        publish(&client, ("hash", ""), (0..1000).map(|number| grouped(number, &number.to_string())));
        queues.iter().map(|queue| client.drain(queue).iter().map(number).collect()).collect()
    };
    ["a", "b", "c"].iter().for_each(|queue| client.declare(queue, &[]));
    client.bind("a", "hash", "1");
    client.bind("b", "hash", "3");
    let before = spread(&["a", "b"]);
    assert!((200..300).contains(&before[0].len()) && before[0].len() + before[1].len() == 1000);
    client.bind("c", "hash", "1");
    let after = spread(&["a", "b", "c"]);
    assert!((150..250).contains(&after[2].len()));
    assert!((0..2).all(|at| after[at].iter().all(|number| before[at].contains(number))));
    let refusal =
        client.channel.queue_bind("c", "hash", "many", Default::default(), table(&[])).wait().unwrap_err();
    assert_eq!(reply_code(&refusal), Some(406));
}
