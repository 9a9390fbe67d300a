//! Consumers, acks, prefetch and transactions.

use leveret_proto::amqp::{Method, Properties};

use super::{
    calls::{cancel, consume, delete, persistent, table},
    everywhere,
    wire::Login,
};

everywhere! {
    acks_count_after_a_cancel,
    deleted_queue_cancels_only_clients_that_understand,
    transactional_ack_of_nothing_has_no_effect,
    rollback_leaves_a_message_unacked_and_publishes_nothing,
    commit_beyond_the_window_is_whole_even_if_the_client_leaves,
    scattered_acks_leave_exactly_the_rest,
    cancel_does_not_overtake_earlier_publishes,
    thousands_of_separate_publishes_are_not_overtaken,
    closing_thousands_of_consumers_counts_as_one_return,
    shared_prefetch_spans_queues_and_grows_while_consuming,
    shared_prefetch_is_filled_without_any_ack,
    full_channel_holds_back_auto_ack_consumers_too,
    consumers_under_shared_prefetch_take_turns,
    consumer_under_shared_prefetch_keeps_its_priority,
    single_active_consumer_hands_over_when_cancelled,
    consumer_that_never_acks_loses_its_channel,
}

fn acks_count_after_a_cancel(login: &Login) {
    let mut client = login.connect();
    client.declare("q", table! {});
    client.put("q", &["acked", "kept"]);
    client.consume("q", table! {});
    let (first, _) = (client.delivery(), client.delivery());
    client.call(&cancel("q"));
    assert_eq!(client.ready("q"), 0);
    client.ack(&first);
    client.renew_channel();
    assert_eq!(client.drain("q"), ["kept"]);
}

fn deleted_queue_cancels_only_clients_that_understand(login: &Login) {
    let (mut modern, mut old) =
        (login.connect(), Login { understands_cancel: false, ..login.clone() }.connect());
    modern.declare("q", table! {});
    modern.consume("q", table! {});
    old.consume("q", table! {});
    old.call(&delete("q"));
    let notice = modern.wait_for(|_| true).unwrap();
    assert_eq!(notice.method(), Method::BasicCancel { consumer_tag: b"q", no_wait: true });
    old.declare("q", table! {});
    old.consume("q", table! {});
    assert!(old.backlog.is_empty());
}

fn transactional_ack_of_nothing_has_no_effect(login: &Login) {
    let mut client = login.connect();
    client.declare("q", table! {});
    login.connect().put("q", &["kept"]);
    client.call(&Method::TxSelect);
    client.send(&Method::BasicAck { delivery_tag: 0, multiple: true });
    client.get("q").unwrap();
    client.call(&Method::TxCommit);
    client.renew_channel();
    assert_eq!(client.drain("q"), ["kept"]);
}

fn rollback_leaves_a_message_unacked_and_publishes_nothing(login: &Login) {
    let mut client = login.connect();
    client.declare("q", table! {});
    client.call(&Method::TxSelect);
    client.flood("q", 1);
    client.call(&Method::TxCommit);
    let message = client.get("q").unwrap();
    client.ack(&message);
    client.flood("q", 3);
    client.call(&Method::TxRollback);
    assert_eq!(client.ready("q"), 0);
    client.ack(&message);
    client.call(&Method::TxCommit);
    client.renew_channel();
    assert_eq!(client.ready("q"), 0);
}

fn commit_beyond_the_window_is_whole_even_if_the_client_leaves(login: &Login) {
    let (mut client, mut watcher) = (login.connect(), login.connect());
    client.declare("q", table! {});
    client.call(&Method::TxSelect);
    let body = |number: u32| format!("{number}{}", ".".repeat(100_000));
    for number in 0..400 {
        client.send_bytes(&client.publish_frames(("", "q"), &persistent(), body(number).as_bytes()));
        if number == 199 {
            client.call(&Method::TxCommit);
            assert_eq!(watcher.ready("q"), 200);
        }
    }
    client.send(&Method::TxCommit);
    drop(client);
    watcher.await_ready("q", 400);
    assert!(watcher.drain("q").into_iter().eq((0..400).map(body)));
}

fn scattered_acks_leave_exactly_the_rest(login: &Login) {
    let mut client = login.connect();
    client.declare("q", table! {});
    client.flood("q", 40_000);
    client.consume("q", table! {});
    let tags: Vec<_> = (0..40_000).map(|_| client.delivery().tag()).collect();
    let mut acks = Vec::new();
    for &delivery_tag in tags.iter().step_by(2) {
        leveret_proto::amqp::frame::write_method(
            &mut acks,
            1,
            &Method::BasicAck { delivery_tag, multiple: false },
        );
    }
    client.send_bytes(&acks);
    client.renew_channel();
    assert_eq!(client.ready("q"), 20_000);
    client.consume("q", table! {});
    (1..40_000).step_by(2).for_each(|number| assert_eq!(client.delivery().text(), number.to_string()));
}

fn thousands_of_separate_publishes_are_not_overtaken(login: &Login) {
    let mut client = login.connect();
    client.declare("q", table! {});
    // Neighbours that differ in persistence cannot share a publish.
    let (kinds, numbers) =
        ([persistent(), Properties::default()], (0..5000).map(|number| number.to_string()));
    let frames = |(number, kind): (String, _)| client.publish_frames(("", "q"), kind, number.as_bytes());
    let frames: Vec<_> = numbers.clone().zip(kinds.iter().cycle()).flat_map(frames).collect();
    client.send_bytes(&frames);
    assert_eq!(client.ready("q"), 5000);
    client.consume("q", table! {});
    numbers.for_each(|number| assert_eq!(client.delivery().text(), number));
}

fn closing_thousands_of_consumers_counts_as_one_return(login: &Login) {
    let mut client = login.connect();
    client.declare("q", table! {"x-delivery-limit": 1});
    (0..1200).for_each(|tag| drop(client.call(&consume("q", &tag.to_string(), false, table! {}))));
    // These stay in memory, so that they could be delivered again at once.
    client.send_bytes(&client.publish_frames(("", "q"), &Properties::default(), b"transient").repeat(1200));
    (0..1200).for_each(|_| drop(client.delivery()));
    client.renew_channel();
    assert_eq!(client.ready("q"), 1200);
}

fn cancel_does_not_overtake_earlier_publishes(login: &Login) {
    let mut client = login.connect();
    client.declare("q", table! {});
    client.consume("q", table! {});
    let mut frames = client.publish_frames(("", "q"), &persistent(), b"in time");
    leveret_proto::amqp::frame::write_method(&mut frames, 1, &cancel("q"));
    client.send_bytes(&frames);
    client.reply().unwrap();
    assert_eq!(client.backlog.len(), 1);
}

fn shared_prefetch_spans_queues_and_grows_while_consuming(login: &Login) {
    let mut client = login.connect();
    client.share_prefetch(2);
    for queue in ["one", "two"] {
        client.declare(queue, table! {});
        client.put(queue, &["a", "b", "c"]);
        client.consume(queue, table! {});
    }
    let (first, _) = (client.delivery(), client.delivery());
    assert_eq!(client.ready("one") + client.ready("two"), 4);
    client.share_prefetch(4);
    client.ack(&first);
    (0..3).for_each(|_| drop(client.delivery()));
    assert_eq!(client.ready("one") + client.ready("two"), 1);
}

fn shared_prefetch_is_filled_without_any_ack(login: &Login) {
    let mut client = login.connect();
    client.declare("q", table! {});
    client.share_prefetch(50);
    client.consume("q", table! {});
    let mut publisher = login.connect();
    (0..60).for_each(|_| publisher.flood("q", 1));
    (0..50).for_each(|_| drop(client.delivery()));
    client.await_ready("q", 10);
}

fn full_channel_holds_back_auto_ack_consumers_too(login: &Login) {
    let mut client = login.connect();
    client.share_prefetch(1);
    for (queue, no_ack) in [("manual", false), ("automatic", true)] {
        client.declare(queue, table! {});
        client.call(&consume(queue, queue, no_ack, table! {}));
    }
    client.put("manual", &["held"]);
    let held = client.delivery();
    client.put("automatic", &["a", "b"]);
    assert_eq!(client.ready("automatic"), 2);
    client.ack(&held);
    assert_eq!([client.delivery().text(), client.delivery().text()], ["a", "b"]);
}

fn consumers_under_shared_prefetch_take_turns(login: &Login) {
    let (mut limited, mut free) = (login.connect(), login.connect());
    limited.declare("q", table! {});
    limited.share_prefetch(10);
    limited.consume("q", table! {});
    free.consume("q", table! {});
    for _ in 0..3 {
        free.put("q", &["first", "second"]);
        assert_eq!([limited.delivery().text(), free.delivery().text()], ["first", "second"]);
    }
}

fn consumer_under_shared_prefetch_keeps_its_priority(login: &Login) {
    let (mut high, mut low) = (login.connect(), login.connect());
    low.declare("q", table! { "x-message-ttl": 0 });
    low.consume("q", table! {});
    high.share_prefetch(1);
    high.consume("q", table! { "x-priority": 1 });
    low.publish(("", "q"), &Properties::default(), "first");
    assert_eq!(high.delivery().text(), "first");
    low.publish(("", "q"), &Properties::default(), "second");
    assert_eq!(low.delivery().text(), "second");
}

fn single_active_consumer_hands_over_when_cancelled(login: &Login) {
    let (mut first, mut second) = (login.connect(), login.connect());
    first.declare("q", table! { "x-single-active-consumer": true });
    first.consume("q", table! {});
    second.consume("q", table! {});
    second.put("q", &["a", "b"]);
    assert_eq!([first.delivery().text(), first.delivery().text()], ["a", "b"]);
    first.call(&cancel("q"));
    second.put("q", &["c"]);
    assert_eq!(second.delivery().text(), "c");
}

fn consumer_that_never_acks_loses_its_channel(login: &Login) {
    let mut client = login.connect();
    client.declare("q", table! { "x-consumer-timeout": 200 });
    client.put("q", &["slow"]);
    client.consume("q", table! {});
    client.delivery();
    let refusal = client.reply().unwrap_err();
    assert_eq!((refusal.code, refusal.ends_connection), (406, false));
    assert!(refusal.text.contains("delivery acknowledgement on channel 1 timed out"), "{refusal:?}");
    assert!(client.await_message("q").redelivered());
}
