//! Memory and disk alarms.

use std::time::Duration;

use leveret_proto::amqp::Method;

use super::{
    calls::{persistent, table},
    guest,
    wire::Client,
};
use crate::harness::{Cluster, eventually, throughout};

#[track_caller]
fn expect_block(client: &mut Client, reason: &str) {
    let notice = client.wait_for(|method| method.name() == "connection.blocked").unwrap();
    assert_eq!(notice.method(), Method::ConnectionBlocked { reason: reason.as_bytes() });
}

#[test]
fn alarm_holds_publishes_in_order_while_consumers_drain() {
    let cluster = Cluster::start(1);
    let node = &cluster["n1"];
    for (verb, raise, clear, reason) in [
        ("set_vm_memory_high_watermark", "0.000001", "0.4", "low on memory"),
        ("set_disk_free_limit", "1000000GB", "50MB", "low on disk"),
    ] {
        let [mut publisher, mut consumer] = [(); 2].map(|()| guest(node).connect());
        consumer.declare("q", table! {});
        consumer.put("q", &["before"]);
        node.ctl(&[verb, raise]).success();
        publisher.flood("q", 3);
        expect_block(&mut publisher, reason);
        assert_eq!(consumer.drain("q"), ["before"]);
        throughout(Duration::from_millis(300), "nothing is let in", || consumer.ready("q") == 0);
        publisher.send_on(2, &Method::ChannelOpen);
        assert_eq!(publisher.reply().unwrap().method(), Method::ChannelOpenOk, "its other channels go on");

        node.ctl(&[verb, clear]).success();
        assert_eq!(publisher.reply().unwrap().method(), Method::ConnectionUnblocked);
        consumer.await_ready("q", 3);
        assert_eq!(consumer.drain("q"), ["0", "1", "2"]);
        assert!(consumer.backlog.is_empty(), "one that has not published hears of no alarm");
    }
}

#[test]
fn alarm_on_one_node_blocks_all_until_that_node_is_down() {
    let mut cluster = Cluster::plan(3);
    cluster["n3"].configure("disk_free_limit.absolute = 1000000GB");
    cluster.start_all();
    let mut publisher = guest(&cluster["n1"]).connect();
    publisher.declare("q", table! {});
    publisher.call(&Method::ConfirmSelect { no_wait: false });
    let mut sent = 0;
    eventually("n1 has heard of the alarm", || {
        publisher.send_bytes(&publisher.publish_frames(("", "q"), &persistent(), b""));
        sent += 1;
        publisher.wait_for(|_| true).unwrap().method().name() == "connection.blocked"
    });
    let mut watcher = guest(&cluster["n2"]).connect();
    throughout(Duration::from_secs(4), "the last publish is held", || watcher.ready("q") == sent - 1);
    cluster["n3"].kill();
    assert_eq!(publisher.reply().unwrap().method(), Method::ConnectionUnblocked);
    watcher.await_ready("q", sent);
}

#[cfg(target_os = "linux")]
#[test]
fn memory_alarm_comes_with_a_transient_backlog_and_goes_with_it() {
    let mut cluster = Cluster::plan(1);
    cluster["n1"].configure("vm_memory_high_watermark.absolute = 24MiB");
    cluster.start_all();
    let [mut publisher, mut consumer] = [(); 2].map(|()| guest(&cluster["n1"]).connect());
    publisher.declare("q", table! {});
    publisher.call(&Method::ConfirmSelect { no_wait: false });
    let frames = publisher.publish_frames(("", "q"), &Default::default(), &[b'x'; 100_000]);
    eventually("the publisher is blocked", || {
        (0..20).any(|_| {
            publisher.send_bytes(&frames);
            publisher.wait_for(|_| true).unwrap().method().name() == "connection.blocked"
        })
    });
    assert!(!consumer.drain("q").is_empty());
    assert_eq!(publisher.reply().unwrap().method(), Method::ConnectionUnblocked);
}
