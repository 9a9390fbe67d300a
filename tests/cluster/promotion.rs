//! Who leads after a leader has failed or been stopped.

use futures::StreamExt;

use crate::harness::*;

/// `q` is led by n1, and its mirror has messages 10 to 19 but not 0 to 9.
fn with_mirror_out_of_sync(more_keys: &str) -> Cluster {
    let cluster = Cluster::start(3);
    let client = cluster["n1"].client();
    client.declare("q", &[]);
    client.fill("q", 0..10);
    let definition = format!(r#"{{"ha-mode":"exactly","ha-params":2,"ha-sync-mode":"manual"{more_keys}}}"#);
    cluster["n1"].set_policy("ha", "", &definition);
    client.fill("q", 10..20);
    cluster
}

fn assert_down_until_leader_returns(mut cluster: Cluster) {
    cluster["n2"].await_log("queue is down until its leader returns");
    let refusal = cluster["n2"].client().count("q").unwrap_err();
    assert!(reply_code(&refusal) == Some(404) && refusal.to_string().contains("n1"), "{refusal}");
    let queue = cluster["n3"].queue("q").unwrap();
    assert_eq!((&*queue.leader, queue.messages), ("n1", None));
    cluster["n1"].start();
    cluster["n2"].await_queue("q", "runs again", |queue| queue.messages.is_some());
    cluster["n2"].client().expect("q", 0..20);
}

#[test]
fn mirror_out_of_sync_is_not_promoted_after_a_failure() {
    let mut cluster = with_mirror_out_of_sync("");
    cluster["n1"].kill();
    assert_down_until_leader_returns(cluster);
}

#[test]
fn mirror_out_of_sync_is_not_promoted_after_a_shutdown() {
    let mut cluster = with_mirror_out_of_sync("");
    cluster["n1"].stop();
    assert_down_until_leader_returns(cluster);
}

fn await_forced_leader(cluster: &Cluster) {
    let leads = |queue: &Queue| queue.leader != "n1" && queue.messages.is_some();
    let queue = cluster["n2"].await_queue("q", "has a new leader", leads);
    cluster[&queue.leader].await_log("although not in sync");
}

#[test]
fn promote_on_failure_always_serves_what_the_mirror_has() {
    let mut cluster = with_mirror_out_of_sync(r#","ha-promote-on-failure":"always""#);
    cluster["n1"].kill();
    await_forced_leader(&cluster);
    let client = cluster["n2"].client();
    client.fill("q", 20..30);
    client.expect("q", 10..30);
}

#[test]
fn promote_on_shutdown_always_keeps_the_queue_serving() {
    let mut cluster = with_mirror_out_of_sync(r#","ha-promote-on-shutdown":"always""#);
    cluster["n1"].stop();
    await_forced_leader(&cluster);
    let client = cluster["n2"].client();
    client.fill("q", 20..30);
    client.expect("q", 10..30);
}

#[test]
fn stopped_leader_hands_over_with_exact_redelivered_flags() {
    let mut cluster = Cluster::mirrored();
    let [local, remote] = ["n1", "n3"].map(|node| cluster[node].client());
    local.declare("q", &[]);
    local.declare("busy", &[]);
    local.fill("q", 0..30);
    let load = Load::start(cluster["n2"].client(), "busy");
    let hold_five = |client: &Client| {
        client.channel.basic_qos(5, Default::default()).wait().unwrap();
        let mut consumer = client.consume("q");
        let held: Vec<_> = (0..5).map(|_| consumer.next().wait().unwrap().unwrap()).collect();
        client.channel.basic_cancel(consumer.tag().as_str(), Default::default()).wait().unwrap();
        held
    };
    let (_given_up, kept) = (hold_five(&local), hold_five(&remote));

    cluster["n1"].stop();
    let queue = cluster["n2"].await_copies("q", 2);
    cluster[&queue.leader].await_log("it was handed over");
    kept.iter().for_each(|delivery| delivery.ack(Default::default()).wait().unwrap());
    cluster["n2"].await_queue("q", "takes acks from before", |queue| queue.messages == Some(25));
    let client = cluster["n2"].client();
    let found: Vec<_> = client.drain("q").iter().map(|found| (number(found), found.redelivered)).collect();
    assert_eq!(found, (0..5).chain(10..30).map(|number| (number, number < 5)).collect::<Vec<_>>());
    load.finish_unharmed().verify(&client, "busy");
}
