//! Clients on other nodes than their queue's leader, and what they see when it dies.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use leveret_proto::amqp::{Method, Properties, Value};

use super::{
    calls::{cancel, consume, declare_as, dying_into, persistent, table},
    guest,
};
use crate::harness::{Cluster, eventually};

const REPLY_TO: &str = "amq.rabbitmq.reply-to";

/// Each queue is led by the node that it is declared on.
fn mirrored() -> Cluster {
    let cluster = Cluster::start(3);
    cluster["n1"]
        .ctl(&["set_policy", "two", "^(?!quorum)", r#"{"ha-mode":"exactly","ha-params":2}"#])
        .success();
    cluster
}

#[test]
fn direct_reply_finds_a_client_on_another_node() {
    let cluster = mirrored();
    guest(&cluster["n1"]).connect().declare("requests", table! {});
    let (mut asker, mut server) = (guest(&cluster["n2"]).connect(), guest(&cluster["n3"]).connect());
    asker.call(&consume(REPLY_TO, "replies", true, table! {}));
    asker.publish(
        ("", "requests"),
        &Properties { reply_to: Some(REPLY_TO.as_bytes()), ..persistent() },
        "question",
    );
    let request = server.await_message("requests");
    let address = str::from_utf8(request.properties().reply_to.unwrap()).unwrap();
    let probe = declare_as(address, (true, false), table! {});
    server.call(&probe);
    server.put(address, &["answer"]);
    assert_eq!(asker.delivery().text(), "answer");
    asker.call(&cancel("replies"));
    assert_eq!(server.try_call(&probe).unwrap_err().code, 404);
}

#[test]
fn consumers_keep_their_terms_through_a_failover() {
    let mut cluster = mirrored();
    let mut home = guest(&cluster["n1"]).connect();
    home.declare("watched", table! {});
    home.declare("limited", table! {});
    home.declare("single", table! { "x-single-active-consumer": true });
    home.declare("timed", table! { "x-consumer-timeout": 3000 });
    home.declare("quorum", table! { "x-queue-type": "quorum" });
    let [mut watcher, mut limited, mut standby, mut slow] = [(); 4].map(|()| guest(&cluster["n2"]).connect());
    let [mut stayer, mut active, mut counter] = [(); 3].map(|()| guest(&cluster["n3"]).connect());

    watcher.consume("watched", table! { "x-cancel-on-ha-failover": true });
    stayer.consume("watched", table! {});
    limited.share_prefetch(2);
    limited.consume("limited", table! {});
    home.put("limited", &["a", "b", "c", "d"]);
    let (held, _) = (limited.delivery(), limited.delivery());
    active.consume("single", table! {});
    standby.consume("single", table! {});
    home.put("single", &["before"]);
    assert_eq!(active.delivery().text(), "before");
    home.put("quorum", &["counted"]);
    let message = counter.get("quorum").unwrap();
    counter.reject(&message, true);
    counter.put("quorum", &["later"]);
    slow.consume("timed", table! {});
    home.put("timed", &["forgotten"]);
    slow.delivery();
    cluster["n1"].kill();

    assert_eq!(watcher.wait_for(|_| true).unwrap().method().name(), "basic.cancel");
    watcher.put("watched", &["a", "b"]);
    assert_eq!([stayer.delivery().text(), stayer.delivery().text()], ["a", "b"]);

    assert_eq!((limited.ready("limited"), limited.backlog.len()), (2, 0));
    limited.ack(&held);
    assert_eq!((limited.delivery().text(), limited.ready("limited")), ("c", 1));

    standby.put("single", &["after"]);
    assert_eq!(active.delivery().text(), "after");
    drop(active);
    assert_eq!([standby.delivery().text(), standby.delivery().text()], ["before", "after"]);

    assert_eq!(counter.get("quorum").unwrap().header("x-delivery-count"), Some(Value::I64(1)));

    assert_eq!(slow.reply().unwrap_err().code, 406);
    assert_eq!(slow.await_message("timed").text(), "forgotten");
}

#[test]
fn no_dead_letter_is_lost_when_a_node_dies_midway() {
    const COUNT: u32 = 5000;
    let mut cluster = mirrored();
    // The node that dies leads the source of one stream of letters, and the target of another.
    let (mut doomed, mut client) = (guest(&cluster["n1"]).connect(), guest(&cluster["n2"]).connect());
    doomed.declare("leaving", dying_into("safe"));
    client.declare("safe", table! {});
    client.declare("staying", dying_into("doomed"));
    doomed.declare("doomed", table! {});
    for source in ["leaving", "staying"] {
        client.flood(source, COUNT);
        client.consume(source, table! {});
    }
    let deliveries: Vec<_> = (0..2 * COUNT).map(|_| client.delivery()).collect();
    client.put("leaving", &["fence"]);
    for tag in 1..=deliveries.len() as u64 {
        // Both streams flow at once, since the queues' deliveries are taken from both ends.
        let at = if tag % 2 == 0 { tag / 2 } else { u64::from(2 * COUNT) - tag / 2 };
        client.send(&Method::BasicReject { delivery_tag: at, requeue: false });
        if tag == u64::from(COUNT) {
            eventually("letters flow", || doomed.ready("safe") > 0 && doomed.ready("doomed") > 0);
        } else if tag == u64::from(COUNT) * 3 / 2 {
            cluster["n1"].kill();
        }
    }
    for target in ["safe", "doomed"] {
        let (mut reader, mut missing) = (guest(&cluster["n3"]).connect(), BTreeSet::from_iter(0..COUNT));
        reader.consume(target, table! {});
        while !missing.is_empty() {
            missing.remove(&reader.delivery().text().parse().unwrap());
        }
    }
}

/// Set `LARGE_MESSAGE_MIB=128` with `--release --nocapture` to measure the pause.
#[test]
fn large_message_survives_its_leader_and_stalls_no_other_queue() {
    let mebibytes = std::env::var("LARGE_MESSAGE_MIB").map_or(16, |size| size.parse().unwrap());
    let body = rand::random::<[u8; 1024]>().repeat(mebibytes << 10);
    let mut cluster = mirrored();
    for queue in ["large", "small"] {
        guest(&cluster["n1"]).connect().declare(queue, table! {});
    }
    let (mut publisher, mut consumer, mut other) =
        (guest(&cluster["n2"]).connect(), guest(&cluster["n3"]).connect(), guest(&cluster["n2"]).connect());
    let (mut confirms, mut worst) = (0, Duration::ZERO);
    std::thread::scope(|scope| {
        let transfer = scope.spawn(|| {
            assert_eq!(publisher.try_publish(("", "large"), &persistent(), &body), Ok(true));
            assert!(consumer.get("large").unwrap().body == body);
            consumer.renew_channel();
        });
        while !transfer.is_finished() {
            let start = Instant::now();
            other.put("small", &["small"]);
            (confirms, worst) = (confirms + 1, worst.max(start.elapsed()));
        }
    });
    println!("{confirms} confirms on the other queue, the slowest after {worst:?}");
    assert!(confirms > 2, "the other queue waited for the large message");
    cluster["n1"].kill();
    assert!(consumer.get("large").unwrap().body == body);
}
