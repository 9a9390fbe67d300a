//! Times to live, length limits and dead letters.

use std::time::{Duration, Instant};

use leveret_proto::amqp::{Method, Properties, Value};

use super::{
    calls::{bind, cancel, dying_into, persistent, table, with_headers},
    everywhere,
    wire::Login,
};
use crate::harness::{Cluster, eventually};

everywhere! {
    time_to_live_of_zero_reaches_a_ready_consumer,
    get_does_not_count_expired_messages_as_remaining,
    clock_restarts_in_the_second_queue,
    republished_dead_letter_is_delayed_again,
    dead_letters_of_an_overflow_keep_their_order,
    cycle_without_a_rejection_drops_the_letter,
    new_routing_key_ends_the_routing_by_cc,
    death_lists_its_keys_in_rabbitmqs_order,
    dead_letter_waits_for_a_full_target,
    dead_letter_is_sent_before_its_queue_answers,
    message_larger_than_the_limit_is_refused_despite_a_consumer,
    requeue_into_a_full_queue_drops_the_head,
    refused_publish_is_dead_lettered_if_the_queue_says_so,
    queue_lives_one_more_period_after_its_consumer,
}

fn time_to_live_of_zero_reaches_a_ready_consumer(login: &Login) {
    let mut client = login.connect();
    client.declare("q", table! { "x-message-ttl": 0 });
    client.put("q", &["too early"]);
    assert_eq!(client.ready("q"), 0);
    client.consume("q", table! {});
    client.put("q", &["in time"]);
    let message = client.delivery();
    assert_eq!(message.text(), "in time");
    client.reject(&message, true);
    client.await_ready("q", 0);
    assert!(client.backlog.is_empty());
}

fn get_does_not_count_expired_messages_as_remaining(login: &Login) {
    let mut client = login.connect();
    client.declare("q", table! {});
    client.put("q", &["head"]);
    client.publish(("", "q"), &Properties { expiration: Some(b"0"), ..persistent() }, "expired");
    assert!(matches!(client.get("q").unwrap().method(), Method::BasicGetOk { message_count: 0, .. }));
}

fn clock_restarts_in_the_second_queue(login: &Login) {
    let mut client = login.connect();
    client.declare("first", dying_into("second").with("x-message-ttl", 200));
    client.declare("second", dying_into("last").with("x-message-ttl", 200));
    client.declare("last", table! {});
    let start = Instant::now();
    client.put("first", &["slow"]);
    let letter = client.await_message("last");
    assert!(start.elapsed() >= Duration::from_millis(398));
    assert_eq!(letter.deaths(), ["second expired 1", "first expired 1"]);
    assert_eq!(letter.header("x-first-death-queue"), Some("first".into()));
    assert_eq!(letter.header("x-last-death-queue"), Some("second".into()));
}

fn republished_dead_letter_is_delayed_again(login: &Login) {
    let mut client = login.connect();
    client.declare("delay", dying_into("work").with("x-message-ttl", 10));
    client.declare("work", table! {});
    client.put("delay", &["retry"]);
    for round in 1..=3 {
        let letter = client.await_message("work");
        assert_eq!(letter.deaths(), [format!("delay expired {round}")]);
        client.publish(("", "delay"), &letter.properties(), letter.text());
    }
}

fn dead_letters_of_an_overflow_keep_their_order(login: &Login) {
    let mut client = login.connect();
    client.declare("short", dying_into("dead").with("x-max-length", 2));
    client.declare("dead", table! {});
    client.consume("dead", table! {});
    client.flood("short", 5000);
    (0..4998).for_each(|number| assert_eq!(client.delivery().text(), number.to_string()));
    assert_eq!(client.drain("short"), ["4998", "4999"]);
}

fn cycle_without_a_rejection_drops_the_letter(login: &Login) {
    let mut client = login.connect();
    client.declare("loop", table! { "x-dead-letter-exchange": "amq.fanout", "x-message-ttl": 0 });
    client.declare("witness", table! {});
    for queue in ["loop", "witness"] {
        client.call(&bind(queue, ("amq.fanout", ""), table! {}));
    }
    client.consume("witness", table! {});
    // A letter that went round again would come before the next one.
    for body in ["a", "b", "c"] {
        client.put("loop", &[body]);
        assert_eq!(client.delivery().text(), body);
    }
}

fn new_routing_key_ends_the_routing_by_cc(login: &Login) {
    let mut client = login.connect();
    client.declare("first", dying_into("second"));
    client.declare("second", table! { "x-dead-letter-exchange": "amq.direct", "x-message-ttl": 0 });
    for (queue, key) in [("last", "second"), ("astray", "copy")] {
        client.declare(queue, table! {});
        client.call(&bind(queue, ("amq.direct", key), table! {}));
    }
    let copies = Value::from(vec![Value::from("copy")]);
    client.publish(("", "first"), &with_headers(&table! { "CC": copies.clone() }.to_bytes()), "letter");
    let message = client.get("first").unwrap();
    client.reject(&message, false);
    assert_eq!(client.await_message("last").header("CC"), Some(copies));
    assert_eq!(client.ready("astray"), 0);
}

fn death_lists_its_keys_in_rabbitmqs_order(login: &Login) {
    let mut client = login.connect();
    client.declare("q", dying_into("dead").with("x-message-ttl", 0));
    client.declare("dead", table! {});
    let keys = |keys: &[&str]| Value::from(keys.iter().map(|key| Value::from(*key)).collect::<Vec<_>>());
    let headers = table! { "CC": keys(&["copy"]), "BCC": keys(&["q", "secret"]) };
    client.publish(("", "q"), &with_headers(&headers.to_bytes()), "letter");
    let deaths = client.await_message("dead").header("x-death").unwrap();
    let listed = deaths.as_array().unwrap()[0].as_table().unwrap().get("routing-keys");
    assert_eq!(listed, Some(&keys(&["copy", "q"])));
}

fn dead_letter_is_sent_before_its_queue_answers(login: &Login) {
    let mut client = login.connect();
    client.declare("source", dying_into("dead"));
    client.declare("dead", table! {});
    client.put("source", &["a"; 10]);
    for count in 1..=10 {
        let message = client.get("source").unwrap();
        let start = Instant::now();
        client.reject(&message, false);
        client.ready("source");
        // The queue waits only so long for its letters.
        assert!(start.elapsed() > Duration::from_millis(190) || client.ready("dead") == count);
        client.await_ready("dead", count);
    }
}

fn dead_letter_waits_for_a_full_target(login: &Login) {
    let mut client = login.connect();
    client.declare("source", dying_into("full").with("x-message-ttl", 0));
    client.declare("full", table! { "x-max-length": 1, "x-overflow": "reject-publish" });
    client.put("source", &["a", "b"]);
    assert_eq!([client.await_message("full").text(), client.await_message("full").text()], ["a", "b"]);
}

fn message_larger_than_the_limit_is_refused_despite_a_consumer(login: &Login) {
    let mut client = login.connect();
    client.declare("q", table! { "x-max-length-bytes": 4, "x-overflow": "reject-publish" });
    client.consume("q", table! {});
    assert_eq!(client.try_publish(("", "q"), &persistent(), b"large"), Ok(false));
    client.put("q", &["fits"]);
    assert_eq!(client.delivery().text(), "fits");
}

fn requeue_into_a_full_queue_drops_the_head(login: &Login) {
    let mut client = login.connect();
    client.declare("q", table! { "x-max-length": 1 });
    client.call(&Method::BasicQos { prefetch_size: 0, prefetch_count: 1, global: false });
    client.consume("q", table! {});
    client.put("q", &["old", "new"]);
    let old = client.delivery();
    client.reject(&old, true);
    assert_eq!(client.delivery().text(), "new");
}

fn refused_publish_is_dead_lettered_if_the_queue_says_so(login: &Login) {
    let mut client = login.connect();
    client.declare("q", dying_into("dead").with("x-max-length", 1).with("x-overflow", "reject-publish-dlx"));
    client.declare("dead", table! {});
    client.put("q", &["fits"]);
    assert_eq!(client.try_publish(("", "q"), &persistent(), b"extra"), Ok(false));
    assert_eq!(client.await_message("dead").deaths(), ["q maxlen 1"]);
    assert_eq!(client.drain("q"), ["fits"]);
}

fn queue_lives_one_more_period_after_its_consumer(login: &Login) {
    let mut client = login.connect();
    // Binding does not count as use.
    let exists = |queue| login.connect().try_call(&bind(queue, ("amq.direct", ""), table! {})).is_ok();
    client.declare("q", table! { "x-expires": 1500 });
    client.consume("q", table! {});
    client.declare("unused", table! { "x-expires": 1600 });
    eventually("the unused queue expires", || !exists("unused"));
    assert!(exists("q"));
    let left = Instant::now();
    client.call(&cancel("q"));
    eventually("the queue expires", || !exists("q"));
    assert!(left.elapsed() >= Duration::from_millis(1498));
}

#[test]
fn new_time_to_live_spares_the_messages_already_there() {
    let cluster = Cluster::start(1);
    let mut client = super::guest(&cluster["n1"]).connect();
    client.declare("q", table! {});
    client.put("q", &["old"]);
    cluster["n1"].set_policy("brief", "q", r#"{"message-ttl":0}"#);
    client.put("q", &["new"]);
    assert_eq!(client.drain("q"), ["old"]);
}
